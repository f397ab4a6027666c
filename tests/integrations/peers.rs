//! What real APIs say with their statuses and headers, through `send` and through the middleware.

use std::sync::Mutex;

use axum::Router;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use reqwest_middleware::ClientBuilder;
use resilient::StaleCache;
use resilient::axum_0_8::ServerLayer;
use resilient::reqwest_0_13::{Error, send, verdict};
use resilient::reqwest_middleware_0_5::PolicyMiddleware;
use tokio::time::Instant;

use crate::http::{client, odd_value, serve};
use crate::prelude::*;

type Headers = &'static [(&'static str, &'static str)];
type Arrivals = Arc<Mutex<Vec<Instant>>>;

async fn peer(status: u16, headers: Headers) -> (String, Arrivals) {
    let headers: HeaderMap =
        headers.iter().map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap())).collect();
    let arrivals = Arrivals::default();
    let noted = arrivals.clone();
    let answer = move || async move {
        noted.lock().unwrap().push(Instant::now());
        (StatusCode::from_u16(status).unwrap(), headers)
    };
    (serve(Router::new().fallback(answer)).await, arrivals)
}

fn one_retry(name: &'static str) -> Policy {
    Policy::new()
        .timeout(secs(20))
        .retries(1)
        .backoff(ms(1))
        .max_retry_after(secs(5))
        .jitter(false)
        .breaker(name)
}

/// For each way of calling: the wait before the retry, if there was one, and the breaker's healthy and failed counts.
async fn both_ways(status: u16, headers: Headers) -> [(Option<Duration>, [u64; 2]); 2] {
    let call = async |is_middleware| {
        let ((url, arrivals), name) = (peer(status, headers).await, fresh_name());
        if is_middleware {
            let client =
                ClientBuilder::new(client()).with(PolicyMiddleware::new(one_retry(name))).build();
            assert_eq!(client.get(url).send().await.unwrap().status(), status);
        } else {
            let client = client();
            let error = one_retry(name).call(|| send(client.get(&url))).await.unwrap_err();
            assert_eq!(error.status().unwrap(), status);
        }
        let (arrivals, total) =
            (arrivals.lock().unwrap(), resilient::breaker(name).stats().total());
        (arrivals.get(1).map(|retry| *retry - arrivals[0]), [total.succeeded(), total.failed()])
    };
    tokio::join!(call(false), call(true)).into()
}

#[tokio::test]
async fn each_row_of_the_table() {
    const HEALTHY: [u64; 2] = [1, 0];
    const FAILED: [u64; 2] = [0, 1];
    const IGNORED: [u64; 2] = [0, 0];
    let (at_once, throttled) = (Some(ms(0)), Some(ms(500)));
    let mut rows: Vec<(u16, Headers, Option<Duration>, [u64; 2])> = vec![
        (429, &[], throttled, IGNORED),
        (403, &[], None, HEALTHY),
        (401, &[("retry-after", "1")], None, HEALTHY),
        (403, &[("retry-after", "0.2")], Some(ms(200)), IGNORED),
        (403, &[("x-ratelimit-remaining", "0")], throttled, IGNORED),
        (403, &[("x-ratelimit-remaining", "7")], None, HEALTHY),
        (403, &[("ratelimit", "\"day\";r=9;t=5, \"minute\";r=0;t=5")], throttled, IGNORED),
        (429, &[("retry-after", "1.0")], Some(secs(1)), IGNORED),
        (429, &[("retry-after-ms", "700.5"), ("retry-after", "9")], Some(ms(700)), IGNORED),
        (503, &[("x-ms-retry-after-ms", "300")], Some(ms(300)), FAILED),
        (429, &[("retry-after", "6")], None, IGNORED),
        (409, &[("x-should-retry", "true")], at_once, HEALTHY),
        (501, &[("Stripe-Should-Retry", "TRUE")], at_once, FAILED),
        (500, &[("stripe-should-retry", "false")], None, FAILED),
        (429, &[("x-should-retry", "false")], None, IGNORED),
        (503, &[("retry-after", "-1"), ("retry-after-ms", "1e9")], at_once, FAILED),
        (
            503,
            &[("retry-after", "99999999999999999999999"), ("retry-after-ms", "inf")],
            at_once,
            FAILED,
        ),
    ];
    rows.extend([500, 502, 503, 504, 520, 524, 529, 599].map(|it| (it, &[][..], at_once, FAILED)));
    rows.extend([501, 505].map(|it| (it, &[][..], None, FAILED)));
    rows.extend([408, 421, 425].map(|it| (it, &[][..], at_once, IGNORED)));
    let check = async |(status, headers, least_wait, each): (_, _, Option<Duration>, [u64; 2])| {
        for (wait, counts) in both_ways(status, headers).await {
            let attempts = 1 + u64::from(least_wait.is_some());
            assert_eq!(
                (wait.is_some(), counts),
                (least_wait.is_some(), each.map(|it| it * attempts)),
                "{status} {headers:?}"
            );
            assert!(wait >= least_wait, "{status} {headers:?}: {wait:?}");
        }
    };
    futures_util::future::join_all(rows.into_iter().map(check)).await;
}

#[test]
fn no_header_panics_or_asks_for_a_century() {
    let names = [
        "retry-after",
        "retry-after-ms",
        "x-ms-retry-after-ms",
        "ratelimit",
        "x-ratelimit-remaining",
        "date",
    ];
    let (mut random, huge) =
        (fastrand::Rng::with_seed(1), HeaderValue::try_from("9".repeat(100_000)).unwrap());
    for _ in 0..20_000 {
        let mut response =
            axum::http::Response::builder().status([403, 429, 503][random.usize(..3)]);
        for _ in 0..3 {
            let value = if random.u8(..) == 0 { huge.clone() } else { odd_value(&mut random) };
            response = response.header(random.choice(names).unwrap(), value);
        }
        assert!(verdict(&response.body("").unwrap().into()).delay() < Some(secs(3_200_000_000)));
    }
}

#[tokio::test]
async fn a_throttle_or_a_408_gets_the_stale_value_and_a_denial_does_not() {
    #[resilient(timeout = "20s")]
    #[fallback(stale = cache, key = 0)]
    async fn get(cache: &StaleCache<u8, u16>, url: &str) -> Result<u16, Error> {
        Ok(send(client().get(url)).await?.status().as_u16())
    }

    let rows: [(u16, Headers, _); 4] = [
        (403, &[("retry-after", "9")], Some(200)),
        (408, &[], Some(200)),
        (401, &[], None),
        (403, &[], None),
    ];
    for (status, headers, answer) in rows {
        let cache = StaleCache::new(9, secs(60));
        get(&cache, &peer(200, &[]).await.0).await.unwrap();
        assert_eq!(get(&cache, &peer(status, headers).await.0).await.ok(), answer, "{status}");
    }
}

#[tokio::test]
async fn three_services_send_a_500_four_requests_and_a_404_one() {
    for (status, requests) in [(500, 4), (404, 1)] {
        let (mut url, arrivals) = peer(status, &[]).await;
        let retrying = || one_retry(fresh_name()).retries(3);
        for _ in 0..2 {
            let (policy, client) = (retrying(), client());
            let relay =
                move || async move { policy.call(|| send(client.get(&url))).await.map(drop) };
            url = serve(
                Router::new().fallback(relay).layer(ServerLayer::new(secs(60)).trust_callers()),
            )
            .await;
        }
        retrying().call(|| send(client().get(&url))).await.unwrap_err();
        assert_eq!(arrivals.lock().unwrap().len(), requests, "{status}");
    }
}

#[tokio::test]
async fn the_middleware_takes_its_own_table_and_a_request_s_own_policy() {
    let not_yet = |response: &reqwest::Response| match response.status().as_u16() {
        404 => Verdict::healthy().retry(),
        _ => Verdict::failure(),
    };
    let middleware = PolicyMiddleware::new(one_retry(fresh_name())).classify(not_yet);
    let client = ClientBuilder::new(client()).with(middleware).build();
    let patient = one_retry(fresh_name()).retries(3);
    for (status, is_post, own, requests) in [
        (404, false, None, 2),
        (503, false, None, 1),
        (404, true, None, 1),
        (404, false, Some(patient), 4),
    ] {
        let (url, arrivals) = peer(status, &[]).await;
        let request = if is_post { client.post(url) } else { client.get(url) };
        own.into_iter()
            .fold(request, |request, own| request.with_extension(own))
            .send()
            .await
            .unwrap();
        assert_eq!(arrivals.lock().unwrap().len(), requests);
    }
}
