//! A policy as reqwest middleware, against real servers.

use std::sync::Mutex;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error};
use resilient::ErrorKind;
use resilient::axum_0_8::ServerLayer;
use resilient::reqwest_middleware_0_5::PolicyMiddleware;

use crate::http::{self, TIMEOUT_MS, serve};
use crate::prelude::*;

fn policy() -> Policy {
    Policy::new().timeout(secs(20)).retries(3).backoff(ms(1)).breaker("hosts")
}

pub fn client(policy: Policy) -> ClientWithMiddleware {
    ClientBuilder::new(http::client()).with(PolicyMiddleware::new(policy).key_by_host()).build()
}

type Seen = Arc<Mutex<Vec<(HeaderMap, String)>>>;

/// It answers 503 after `delay`, with the request's number as the body.
async fn failing(delay: Duration, headers: &[(&'static str, &str)]) -> (String, Seen) {
    let seen = Seen::default();
    let sent: HeaderMap =
        headers.iter().map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap())).collect();
    let noted = seen.clone();
    let handler = move |headers: HeaderMap, body: String| async move {
        noted.lock().unwrap().push((headers, body));
        let number = noted.lock().unwrap().len();
        sleep(delay).await;
        (StatusCode::SERVICE_UNAVAILABLE, sent, number.to_string())
    };
    (serve(Router::new().fallback(handler)).await, seen)
}

#[tokio::test]
async fn only_a_request_that_is_safe_to_repeat_is_retried_and_the_caller_gets_the_last_response() {
    for (method, key, policy, sent) in [
        (Method::GET, None, policy(), "4"),
        (Method::PUT, None, policy(), "4"),
        (Method::POST, None, policy(), "1"),
        (Method::PATCH, None, policy().persist(true).hedge(ms(1)), "1"),
        (Method::POST, Some(""), policy(), "1"),
        (Method::POST, Some("k1"), policy(), "4"),
        (Method::POST, Some("k1"), policy().idempotent(false), "1"),
    ] {
        let (_guard, (url, seen)) = (isolate(), failing(ms(10), &[]).await);
        let mut request = client(policy).request(method.clone(), url).body("payload");
        if let Some(key) = key {
            request = request.header("Idempotency-Key", key);
        }
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 503);
        assert_eq!(response.text().await.unwrap(), sent, "{method} {key:?}");
        for (headers, body) in seen.lock().unwrap().iter() {
            let left: u64 = headers[TIMEOUT_MS].to_str().unwrap().parse().unwrap();
            assert!((1..=20_000).contains(&left) && body == "payload");
        }
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_cloned_is_sent_once() {
    let (_guard, (url, seen)) = (isolate(), failing(ms(10), &[]).await);
    let client = client(policy().persist(true).hedge(ms(1)));
    let chunks = futures_util::stream::iter(["pay", "load"].map(std::io::Result::Ok));
    for request in [
        client.put(&url).body(reqwest::Body::wrap_stream(chunks)),
        client.put(&url).multipart(reqwest::multipart::Form::new().text("file", "payload")),
    ] {
        assert_eq!(request.send().await.unwrap().status(), 503);
        let seen = std::mem::take(&mut *seen.lock().unwrap());
        assert!(matches!(&seen[..], [(_, body)] if body.contains("payload")), "{seen:?}");
    }
}

#[tokio::test]
async fn the_give_up_mark_and_a_long_retry_after_end_the_call() {
    for header in [("x-should-retry", "false"), ("retry-after", "3600")] {
        let (_guard, (url, _)) = (isolate(), failing(ms(0), &[header]).await);
        assert_eq!(client(policy()).get(url).send().await.unwrap().text().await.unwrap(), "1");
    }
}

#[tokio::test]
async fn one_dead_host_does_not_stop_the_others() {
    let (_guard, client) = (isolate(), client(policy()));
    let alive = serve(Router::new().fallback(async || "up")).await;
    let (dead, _) = failing(ms(0), &[]).await;
    for _ in 0..30 {
        drop(client.get(&dead).send().await);
        assert_eq!(client.get(&alive).send().await.unwrap().status(), 200);
    }
    let refused = client.get(&dead).send().await.unwrap_err();
    let Error::Middleware(inner) = &refused else { panic!("{refused:?}") };
    assert_eq!(inner.downcast_ref::<resilient::Error>().unwrap().kind(), ErrorKind::Open);
    assert_eq!(verdict_on(refused), Verdict::ignored().not_applied());
}

#[tokio::test]
async fn a_function_above_the_client_does_not_multiply_its_retries() {
    #[resilient(retries = 3, backoff = "1ms")]
    async fn above(client: &ClientWithMiddleware, url: &str) -> anyhow::Result<()> {
        let response = client.get(url).send().await?;
        anyhow::bail!("{} {}", response.status(), response.text().await?)
    }

    let (_guard, (url, seen)) = (isolate(), failing(ms(0), &[]).await);
    above(&client(policy()), &url).await.unwrap_err();
    assert_eq!(seen.lock().unwrap().len(), 4);
}

#[tokio::test]
async fn a_function_above_the_client_repeats_nothing_that_the_client_would_not() {
    #[resilient(retries = 3, backoff = "1ms")]
    async fn above(client: &ClientWithMiddleware, method: Method, url: &str) -> anyhow::Result<()> {
        Ok(client.request(method, url).send().await?.error_for_status().map(drop)?)
    }

    for (method, policy, retry_after, sent) in [
        (Method::POST, policy(), "0", 1),
        (Method::GET, policy(), "86400", 1),
        (Method::GET, Policy::new().timeout(secs(20)), "0", 4),
    ] {
        let (_guard, (url, seen)) =
            (isolate(), failing(ms(0), &[("retry-after", retry_after)]).await);
        above(&client(policy), method, &url).await.unwrap_err();
        assert_eq!(seen.lock().unwrap().len(), sent);
    }
}

#[tokio::test]
async fn three_services_with_only_the_layers_send_four_requests() {
    let (_guard, (mut url, seen)) = (isolate(), failing(ms(0), &[]).await);
    for _ in 0..2 {
        let (client, next) = (client(policy()), url);
        let app = Router::new()
            .fallback(move || async move { client.get(next).send().await.unwrap().status() });
        url = serve(app.layer(ServerLayer::new(secs(60)).trust_callers())).await;
    }
    assert_eq!(client(policy()).get(url).send().await.unwrap().status(), 503);
    assert_eq!(seen.lock().unwrap().len(), 4);
}
