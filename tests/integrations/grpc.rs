use std::convert::Infallible;
use std::pin::Pin;

use axum::http::{self, HeaderValue};
use resilient::tonic_0_14::{ServerLayer, propagate};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::{Layer, ServiceExt};

use crate::http::{listen, odd_value};
use crate::prelude::*;

pub type Answer = Pin<Box<dyn Future<Output = Result<(), Status>> + Send>>;

struct Handler<F>(F);

#[tonic::async_trait]
impl<F: Fn() -> Answer + Send + Sync + 'static> Health for Handler<F> {
    type WatchStream = tonic::codegen::BoxStream<HealthCheckResponse>;

    async fn check(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        self.0().await.map(|()| Response::new(HealthCheckResponse::default()))
    }

    #[resilient(timeout = "10ms", retries = 1, backoff = "0s", borrow(request))]
    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        assert!(request.get_ref().service.is_empty());
        self.0().await?;
        std::future::pending().await
    }
}

pub async fn serve(handler: impl Fn() -> Answer + Send + Sync + 'static) -> String {
    let (listener, url) = listen().await;
    let router = Server::builder()
        .layer(ServerLayer::new(secs(60)))
        .add_service(HealthServer::new(Handler(handler)));
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))));
    url
}

pub fn channel(url: &str) -> Channel {
    Channel::from_shared(url.to_owned()).unwrap().connect_lazy()
}

pub async fn check(channel: &Channel) -> Result<(), Status> {
    HealthClient::with_interceptor(channel.clone(), propagate)
        .check(HealthCheckRequest::default())
        .await
        .map(drop)
}

#[tokio::test]
async fn the_attribute_works_on_a_tonic_handler() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let url = serve(move || {
        counted.fetch_add(1, Relaxed);
        Box::pin(async { Ok(()) })
    });
    let status = HealthClient::new(channel(&url.await))
        .watch(HealthCheckRequest::default())
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.message(), runs.load(Relaxed)),
        (Code::DeadlineExceeded, "deadline exceeded", 2)
    );
}

#[tokio::test]
async fn each_code_and_pushback_has_its_verdict_after_crossing_the_wire() {
    for (code, pushback, verdict) in [
        (Code::NotFound, None, Verdict::healthy()),
        (Code::Unavailable, None, LOST),
        (Code::Unavailable, Some("250"), LOST.retry_after(ms(250))),
        (Code::Unavailable, Some("-1"), Verdict::failure()),
        (Code::Unavailable, Some("soon"), Verdict::failure()),
        (Code::Internal, Some("250"), Verdict::failure()),
        (Code::DeadlineExceeded, None, Verdict::failure()),
        (Code::ResourceExhausted, None, Verdict::ignored()),
        (Code::ResourceExhausted, Some("5"), Verdict::ignored().retry_after(ms(5))),
        (Code::Cancelled, None, Verdict::ignored()),
    ] {
        let url = serve(move || {
            let mut status = Status::new(code, "");
            pushback.map(|value| {
                status.metadata_mut().insert("grpc-retry-pushback-ms", value.parse().unwrap())
            });
            Box::pin(async { Err(status) })
        });
        assert_eq!(
            verdict_on(check(&channel(&url.await)).await.unwrap_err()),
            verdict,
            "{code:?} {pushback:?}"
        );
    }
}

#[tokio::test]
async fn a_refused_connection_was_not_applied_but_a_lost_one_may_have_been() {
    let refused = check(&channel(&format!("http://127.0.0.1:{}", free_port()))).await.unwrap_err();
    assert_eq!(verdict_on(refused), UNREACHED);

    let (listener, url) = listen().await;
    tokio::spawn(async move {
        let connection = listener.accept().await;
        sleep(ms(100)).await;
        drop(connection);
    });
    assert_eq!(verdict_on(check(&channel(&url)).await.unwrap_err()), LOST);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_unavailable_with_its_cooldown() {
    let _guard = isolate();
    let breaker = configured("secret name", BreakerConfig::classic().min_calls(1));
    feed(&breaker, "F");
    let status = Status::from(breaker.try_acquire().unwrap_err());
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "service unavailable"));
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "5000");
    assert_eq!(status.classify(), Verdict::ignored().not_applied());
}

#[tokio::test(start_paused = true)]
async fn any_deadline_makes_a_valid_timeout_and_a_spent_one_is_still_sent() {
    let sent = |own: Option<Duration>| {
        let mut request = Request::new(());
        own.into_iter().for_each(|own| request.set_timeout(own));
        Some(
            propagate(request)
                .unwrap()
                .metadata()
                .get("grpc-timeout")?
                .to_str()
                .unwrap()
                .to_owned(),
        )
    };
    for (limit, own, expected) in [
        (Duration::from_nanos(1), None, "1n"),
        (ms(1_500), None, "1500000u"),
        (secs(28 * 3_600), None, "100800S"),
        (secs(9), Some(ms(5)), "5000000n"),
        (ms(5), Some(secs(9)), "5000000n"),
    ] {
        assert_eq!(deadline::within(limit, async { sent(own) }).await.unwrap().unwrap(), expected);
    }
    let longest = deadline::within(Duration::MAX, async { sent(None) }).await.unwrap().unwrap();
    assert!(longest.ends_with('H') && longest.len() <= 9, "{longest}");

    let too_late = async {
        sleep(secs(1)).await;
        sent(None)
    };
    assert_eq!(deadline::within(secs(1), too_late).await.unwrap().unwrap(), "1n");
    assert_eq!(sent(None), None);
}

/// What the handler sees, or `None` if it never runs.
async fn time_left(values: &[HeaderValue]) -> Option<Duration> {
    let handler = tower::service_fn(async |_| {
        Ok::<_, Infallible>(http::Response::new(deadline::remaining()))
    });
    let request = values
        .iter()
        .fold(http::Request::builder(), |request, value| request.header("grpc-timeout", value));
    ServerLayer::new(secs(5))
        .margin(ms(100))
        .layer(handler)
        .oneshot(request.body(()).unwrap())
        .await
        .unwrap()
        .into_body()
}

#[tokio::test(start_paused = true)]
async fn a_caller_s_timeout_is_used_within_the_limit_or_ignored() {
    for (value, left) in [
        ("1S", Some(900)),
        ("300m", Some(200)),
        ("99999999H", Some(5_000)),
        ("100000000n", Some(5_000)),
        ("-1S", Some(5_000)),
        ("0m", None),
    ] {
        assert_eq!(time_left(&[value.parse().unwrap()]).await, left.map(ms), "{value}");
    }
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..2_000 {
        assert!(
            time_left(&[odd_value(&mut random), odd_value(&mut random)]).await <= Some(secs(5))
        );

        let headers = [("grpc-retry-pushback-ms".parse().unwrap(), odd_value(&mut random))]
            .into_iter()
            .collect();
        let status = Status::with_metadata(
            Code::Unavailable,
            "",
            tonic::metadata::MetadataMap::from_headers(headers),
        );
        let attempts = Attempts::default();
        drop(
            Policy::new().retries(1).call(|| attempts.fail(Fault::Judged(status.classify()))).await,
        );
        assert!(attempts.elapsed_ms() <= 10_000);
    }
}

fn pushing_back() -> Status {
    let mut status = Status::unavailable("");
    status.metadata_mut().insert("grpc-retry-pushback-ms", 2.into());
    status
}

#[resilient(timeout = "20s", retries = 3, backoff = "1ms")]
async fn check_with_retries(channel: Channel) -> Result<(), Status> {
    check(&channel).await
}

#[tokio::test]
async fn three_hops_that_relay_a_pushback_delay_send_four_requests() {
    let (_guard, requests) = (isolate(), Arc::new(AtomicUsize::new(0)));
    let counted = requests.clone();
    let mut url = serve(move || {
        counted.fetch_add(1, Relaxed);
        Box::pin(async { Err(pushing_back()) })
    })
    .await;
    for _ in 0..2 {
        let next = channel(&url);
        url = serve(move || Box::pin(check_with_retries(next.clone()))).await;
    }
    check_with_retries(channel(&url)).await.unwrap_err();
    assert_eq!(requests.load(Relaxed), 4);
}

#[tokio::test]
async fn a_handler_s_own_delay_stays_though_its_call_gave_up() {
    let _guard = isolate();
    let dead = channel(&format!("http://127.0.0.1:{}", free_port()));
    let url = serve(move || {
        let gives_up = check_with_retries(dead.clone());
        Box::pin(async { gives_up.await.map_err(|_| pushing_back()) })
    });
    let status = check(&channel(&url.await)).await.unwrap_err();
    assert_eq!(verdict_on(status), LOST.retry_after(ms(2)));
}

#[tokio::test]
async fn an_answer_that_is_not_grpc_is_not_healthy() {
    for (status, reset, verdict) in [
        (404, None, Verdict::failure()),
        (403, None, Verdict::ignored()),
        (200, None, LOST),
        (200, Some(h2::Reason::ENHANCE_YOUR_CALM), LOST),
    ] {
        let (listener, url) = listen().await;
        tokio::spawn(async move {
            let socket = listener.accept().await.unwrap().0;
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
            let response = http::Response::builder().status(status).body(()).unwrap();
            match reset {
                Some(reason) => respond.send_reset(reason),
                None => drop(respond.send_response(response, true).unwrap()),
            }
            connection.accept().await;
        });
        let error = check(&channel(&url)).await.unwrap_err();
        let seen = format!("{error:?}");
        assert_eq!(verdict_on(error), verdict, "{seen}");
    }
}

#[tokio::test]
async fn a_channel_that_cannot_connect_has_applied_nothing() {
    let endpoint = Channel::from_shared(format!("http://127.0.0.1:{}", free_port())).unwrap();
    assert_eq!(anyhow::Error::new(endpoint.connect().await.unwrap_err()).classify(), UNREACHED);
}

#[tokio::test]
async fn a_connection_errors_text_does_not_reach_the_caller() {
    let (listener, hangs_up) = listen().await;
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let polite = serve(|| Box::pin(async { Err(Status::not_found("no such order")) })).await;
    let refuses = format!("http://127.0.0.1:{}", free_port());

    for (peer, message) in [(refuses, ""), (hangs_up, ""), (polite, "no such order")] {
        let peer = channel(&peer);
        assert_ne!(check(&peer).await.unwrap_err().message(), "");
        let relay = serve(move || {
            let peer = peer.clone();
            Box::pin(async move { check(&peer).await })
        });
        let status = check(&channel(&relay.await)).await.unwrap_err();
        assert_eq!(status.message(), message, "{status:?}");
    }
}

#[tokio::test]
async fn a_handler_that_has_written_finishes_after_its_callers_deadline() {
    static ROWS: AtomicUsize = AtomicUsize::new(0);
    let url = serve(|| {
        Box::pin(async {
            resilient::write(async { Ok::<_, Status>(()) }).await?;
            let add_row = || async {
                sleep(ms(1_500)).await;
                ROWS.fetch_add(1, Relaxed);
                Ok(())
            };
            Policy::new().timeout(secs(9)).call(add_row).await
        })
    });
    let (channel, hurried) = (channel(&url.await), Policy::new().timeout(secs(1)));
    hurried.call(|| check(&channel)).await.unwrap_err();
    eventually("the row is written", async || ROWS.load(Relaxed) == 1).await;
}
