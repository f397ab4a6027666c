use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use resilient::axum_0_8::ServerLayer;
use resilient::reqwest_0_13::{DirectClient, Error, send};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tower::ServiceExt;

use crate::prelude::*;

pub const TIMEOUT_MS: &str = "x-envoy-expected-rq-timeout-ms";

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

pub async fn serve(app: Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn raw(value: &str) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).unwrap()
}

/// A header value as a careless or hostile peer might send it.
pub fn odd_value(random: &mut fastrand::Rng) -> HeaderValue {
    let pieces: [&[u8]; 16] = [
        b"",
        b"-",
        b"+",
        b"0",
        b"1",
        b"250",
        b"99999999",
        b"18446744073709551616",
        b" ",
        b".",
        b"H",
        b"m",
        b"n",
        "é".as_bytes(),
        b"\xff",
        b"Sun, 06 Nov 1994 08:49:37 GMT",
    ];
    let bytes: Vec<u8> =
        (0..random.usize(..4)).flat_map(|_| random.choice(pieces).unwrap()).copied().collect();
    HeaderValue::from_bytes(&bytes).unwrap()
}

/// The error that `send` makes of this answer.
async fn answered(status: u16, headers: Vec<(&'static str, HeaderValue)>) -> Error {
    let headers: HeaderMap =
        headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value)).collect();
    let url =
        serve(Router::new().fallback(move || async move {
            (StatusCode::from_u16(status).unwrap(), headers, "why")
        }))
        .await;
    send(client().get(url + "/?token=secret")).await.unwrap_err()
}

#[tokio::test]
async fn each_status_has_its_verdict_and_keeps_its_response() {
    for (status, verdict) in [
        (404, Verdict::healthy()),
        (408, Verdict::ignored().retry()),
        (429, Verdict::throttled()),
        (500, LOST),
        (501, Verdict::failure()),
        (502, LOST),
        (503, LOST),
        (504, LOST),
    ] {
        assert_eq!(verdict_on(answered(status, vec![]).await), verdict, "{status}");
    }
    let error = answered(404, vec![]).await;
    assert_eq!((error.status(), error.response().is_some()), (Some(StatusCode::NOT_FOUND), true));
    assert_eq!(error.into_http_response().unwrap().text().await.unwrap(), "why");
}

#[tokio::test]
async fn retry_after_is_seconds_or_a_date_and_anything_else_is_ignored() {
    let verdict = async |values: &[&str]| {
        answered(503, values.iter().map(|value| ("retry-after", raw(value))).collect())
            .await
            .classify()
    };
    assert_eq!(verdict(&["2"]).await, LOST.retry_after(secs(2)));
    assert_eq!(verdict(&["1", "soon", "3"]).await, LOST.retry_after(secs(3)));
    assert_eq!(verdict(&["1.5"]).await, LOST.retry_after(ms(1_500)));
    let dates = ["Sun, 06 Nov 1994 08:49:37 GMT", "Fri, 31 Dec 9999 23:59:59 GMT"];
    for ignored in ["", "-1", "é", "99999999999999999999999"].into_iter().chain(dates) {
        assert_eq!(verdict(&[ignored]).await, LOST, "{ignored}");
    }

    let in_a_minute = verdict(&[&httpdate::fmt_http_date(SystemTime::now() + secs(60))]).await;
    tokio::time::pause();
    let attempts = Attempts::default();
    drop(
        Policy::new()
            .retries(1)
            .max_backoff(secs(99))
            .jitter(false)
            .call(|| attempts.fail(Fault::Judged(in_a_minute)))
            .await,
    );
    assert!((30_000..=60_001).contains(&attempts.starts_ms()[1]));
}

#[tokio::test]
async fn a_retry_after_date_is_read_on_the_server_s_own_clock() {
    for server_now in [SystemTime::now() + secs(60), SystemTime::now() - secs(60)] {
        let date = |time| raw(&httpdate::fmt_http_date(time));
        let headers = vec![("date", date(server_now)), ("retry-after", date(server_now + secs(1)))];
        assert_eq!(
            answered(429, headers).await.classify(),
            Verdict::ignored().retry_after(secs(1))
        );
    }
}

#[tokio::test]
async fn the_readme_s_first_example_obeys_retry_after_and_does_not_count_a_404() {
    #[resilient(timeout = "1s", retries = 3, breaker = "orders")]
    async fn order(client: &reqwest::Client, url: &str) -> anyhow::Result<String> {
        Ok(send(client.get(url)).await?.text().await?)
    }

    assert!(
        include_str!("../../README.md").contains("Ok(send(client.get(url)).await?.text().await?)")
    );
    let _guard = isolate();
    for status in [StatusCode::TOO_MANY_REQUESTS, StatusCode::NOT_FOUND] {
        let app = Router::new().fallback(move || async move { (status, [("retry-after", "30")]) });
        order(&client(), &serve(app).await).await.unwrap_err();
    }
    let total = resilient::breaker("orders").stats().total();
    assert_eq!([total.retried(), total.failed(), total.ignored(), total.succeeded()], [0, 0, 1, 1]);
}

#[tokio::test]
async fn no_retry_after_parks_a_caller() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut verdicts = vec![answered(503, vec![("retry-after", 86_400.into())]).await.classify()];
    for _ in 0..300 {
        let names = ["retry-after", "retry-after", "x-should-retry"];
        verdicts.push(
            answered(503, names.map(|name| (name, odd_value(&mut random))).into()).await.classify(),
        );
    }
    tokio::time::pause();
    for (index, verdict) in verdicts.into_iter().enumerate() {
        let attempts = Attempts::default();
        drop(Policy::new().retries(1).call(|| attempts.fail(Fault::Judged(verdict))).await);
        assert!(attempts.elapsed_ms() <= if index == 0 { 0 } else { 10_001 }, "{verdict:?}");
    }
}

#[tokio::test]
async fn through_a_direct_client_a_post_retries_a_refused_connection_and_no_error_shows_the_url() {
    #[resilient(retries = 2, backoff = "1ms", idempotent = false)]
    async fn post(url: &str, attempts: &Attempts) -> Result<reqwest::Response, Error> {
        attempts.start();
        let direct = DirectClient::build(reqwest::Client::builder().no_proxy())?;
        direct.send(direct.post(url)).await
    }

    let (logs, attempts) = (Logs::capture(), Attempts::default());
    let refused = post(&format!("http://127.0.0.1:{}/?token=secret", free_port()), &attempts)
        .await
        .unwrap_err();
    assert_eq!((refused.classify(), attempts.count()), (UNREACHED, 3));
    for (error, status, body) in [
        (refused, StatusCode::BAD_GATEWAY, "Bad Gateway"),
        (answered(503, vec![]).await, StatusCode::BAD_GATEWAY, "Bad Gateway"),
        (answered(501, vec![]).await, StatusCode::INTERNAL_SERVER_ERROR, "Internal Server Error"),
    ] {
        assert!(!format!("{error} {error:?}").contains("secret"));
        let response = error.into_response();
        assert_eq!((response.status(), &*text(response).await), (status, body));
    }
    assert!(!logs.with("resilient:").is_empty() && logs.with("secret").is_empty());
}

#[tokio::test]
async fn a_peer_s_answer_is_passed_on_as_retryable_only_if_it_was() {
    for (status, delay, passed_on) in [
        (404, None, 500),
        (500, None, 502),
        (501, None, 500),
        (429, None, 502),
        (504, None, 504),
        (429, Some(30), 503),
        (503, Some(30), 503),
    ] {
        let delay = delay.map(HeaderValue::from);
        let headers = delay.iter().map(|delay| ("retry-after", delay.clone())).collect();
        let response = answered(status, headers).await.into_response();
        assert_eq!(
            (response.status().as_u16(), response.headers().get("retry-after")),
            (passed_on, delay.as_ref())
        );
    }
}

#[tokio::test]
async fn the_mark_replaces_a_peer_s_delay_that_was_already_waited_for() {
    let handler = async || {
        let error = answered(503, vec![("retry-after", 1.into())]).await;
        drop(Policy::new().retries(1).call(|| async { Err::<(), _>(DOWN) }).await);
        error
    };
    let layer = ServerLayer::new(secs(5)).trust_callers();
    let response = ask(Router::new().fallback(handler), layer, &[]).await;
    let has = |name| response.headers().contains_key(name);
    assert_eq!(
        (response.status().as_u16(), has("x-should-retry"), has("retry-after")),
        (503, true, false)
    );
}

#[tokio::test]
async fn a_body_cut_short_is_a_failure_and_bad_json_is_not() {
    for (length, verdict) in [(99, LOST), (2, Verdict::healthy())] {
        let (listener, url) = listen().await;
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 1024]).await.unwrap() > 0);
            socket
                .write_all(
                    format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n[[").as_bytes(),
                )
                .await
                .unwrap();
        });
        assert_eq!(
            verdict_on(send(client().get(url)).await.unwrap().json::<u8>().await.unwrap_err()),
            verdict
        );
    }
}

async fn text(response: Response) -> String {
    String::from_utf8(axum::body::to_bytes(response.into_body(), 999).await.unwrap().into())
        .unwrap()
}

async fn ask(app: Router, layer: ServerLayer, timeouts: &[HeaderValue]) -> Response {
    let request =
        timeouts.iter().fold(Request::get("/"), |request, value| request.header(TIMEOUT_MS, value));
    app.layer(layer).oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
}

async fn ms_left(layer: ServerLayer, timeouts: &[HeaderValue]) -> u64 {
    let app =
        Router::new().fallback(async || deadline::remaining().unwrap().as_millis().to_string());
    text(ask(app, layer, timeouts).await).await.parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_trusted_caller_s_deadline_is_used_within_the_limit_less_a_margin() {
    let trusting = ServerLayer::new(secs(5)).trust_callers();
    for (values, left) in [
        (&["1000"][..], 980),
        (&["10"], 5),
        (&["900", "x", "300"], 280),
        (&["900, 300"], 280),
        (&["99999999999999999999999"], 5_000),
        (&[], 5_000),
        (&["0", "", "-5", "1.5", "é"], 5_000),
    ] {
        let values: Vec<_> = values.iter().copied().map(raw).collect();
        assert_eq!(ms_left(trusting, &values).await, left, "{values:?}");
    }
    assert_eq!(ms_left(trusting.margin(ms(100)), &[1_000.into()]).await, 900);
    assert_eq!(ms_left(ServerLayer::new(secs(5)), &[1_000.into()]).await, 5_000);
    assert!(
        ms_left(
            ServerLayer::new(Duration::MAX).trust_callers().margin(Duration::MAX),
            &[u64::MAX.into()]
        )
        .await
            > 0
    );

    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..2_000 {
        assert!(
            ms_left(trusting, &[odd_value(&mut random), odd_value(&mut random)]).await <= 5_000
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_async_fallback_has_half_the_margin_and_a_hung_handler_gets_a_504() {
    #[resilient(timeout = "9s", fallback = async { sleep(ms(takes)).await; Ok("spare") })]
    async fn hang(takes: u64) -> Result<&'static str, resilient::Error> {
        std::future::pending().await
    }

    for (takes, status, elapsed) in [(9, 200, 989), (11, 504, 990)] {
        let (clock, layer) = (Attempts::default(), ServerLayer::new(secs(5)).trust_callers());
        let response =
            ask(Router::new().fallback(move || hang(takes)), layer, &[1_000.into()]).await;
        assert_eq!((response.status().as_u16(), clock.elapsed_ms()), (status, elapsed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_a_503_with_retry_after_rounded_up() {
    let _guard = isolate();
    let breaker = configured("secret name", BreakerConfig::classic().min_calls(1));
    feed(&breaker, "F");
    sleep(ms(1_500)).await;
    for seconds in ["4", "1"] {
        let response = breaker.try_acquire().unwrap_err().into_response();
        assert_eq!(
            (response.status().as_u16(), &response.headers()["retry-after"]),
            (503, &seconds.parse().unwrap())
        );
        assert_eq!(text(response).await, "Service Unavailable");
        breaker.set_mode(Mode::ForcedOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn the_mark_goes_only_on_a_failure_to_a_trusted_caller_and_never_beside_a_delay() {
    let trusting = ServerLayer::new(secs(5)).trust_callers();
    for (layer, retries, status, delay, marked) in [
        (trusting, 1, 500, None, true),
        (trusting, 0, 500, None, false),
        (trusting, 1, 200, None, false),
        (trusting, 1, 503, Some(("retry-after", "1")), false),
        (ServerLayer::new(secs(5)), 1, 500, None, false),
    ] {
        let handler = move || async move {
            let clean_up = async || {
                let failed =
                    Policy::new().retries(retries).call(|| async { Err::<(), _>(DOWN) }).await;
                sleep(ms(1)).await;
                failed
            };
            drop(Policy::new().call(clean_up).await);
            (StatusCode::from_u16(status).unwrap(), axum::response::AppendHeaders(delay))
        };
        let response = ask(Router::new().fallback(handler), layer, &[]).await;
        assert_eq!(
            response.headers().get("x-should-retry").is_some_and(|value| value == "false"),
            marked
        );
    }
}

#[tokio::test]
async fn the_mark_stops_retries_even_when_the_error_is_turned_into_text() {
    let url = serve(
        Router::new().fallback(async || (StatusCode::BAD_GATEWAY, [("x-should-retry", "false")])),
    )
    .await;
    for (despite, runs) in [(false, 1), (true, 2)] {
        #[resilient(retries = 1, backoff = "1ms", retry_nested = despite)]
        async fn get(url: &str, despite: bool, attempts: &Attempts) -> Result<(), String> {
            attempts.start();
            send(client().get(url)).await.map(drop).map_err(|error| error.to_string())
        }
        let attempts = Attempts::default();
        assert_eq!(
            (get(&url, despite, &attempts).await.unwrap_err(), attempts.count()),
            ("the peer answered 502 Bad Gateway".into(), runs)
        );
    }
}

#[tokio::test]
async fn the_error_of_a_body_that_is_cut_short_hides_the_url() {
    #[resilient(timeout = "9s")]
    async fn order(url: &str) -> Result<String, Error> {
        Ok(send(client().get(url)).await?.text().await?)
    }

    let (listener, url) = listen().await;
    let cut_short = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 1_024]).await.unwrap() > 0);
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").await.unwrap();
    };
    let url = format!("{url}/?token=secret");
    let error = anyhow::Error::new(tokio::join!(order(&url), cut_short).0.unwrap_err());
    let text = format!("{error:?} {error:#?}");
    assert!(text.contains("body") && !text.contains("secret"), "{text}");
}
