//! Quotas through the clients: what each family of headers says is left, and the layers' costs and tenants.

use std::time::UNIX_EPOCH;

use axum::Router;
use axum::http::{Extensions, HeaderMap, Response};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use resilient::Breaker;
use resilient::reqwest_0_13::send;
use resilient::reqwest_middleware_0_5::PolicyMiddleware;
use resilient::tower_0_5::PolicyLayer;
use resilient_workspace::simulation::quota::{Case, Counting, Provider, Reply, Work, run};
use tower::{Layer, ServiceExt};

use crate::http::{client, odd_value, serve};
use crate::prelude::*;

const FAMILIES: [[&str; 2]; 6] = [
    ["ratelimit", "ratelimit-policy"],
    ["x-ratelimit-remaining", "x-ratelimit-reset"],
    ["x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"],
    ["x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"],
    ["anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"],
    ["anthropic-ratelimit-tokens-remaining", "anthropic-ratelimit-tokens-reset"],
];

fn headers(family: usize, Reply { left, resets_in, .. }: Reply) -> HeaderMap {
    let (now, seconds) = (UNIX_EPOCH + secs(1_800_000_000), resets_in.as_secs_f64().ceil() as u64);
    let values = match family {
        0 => [format!("\"default\";r={left};t={seconds}"), "\"default\";q=100".into()],
        1 => [left.to_string(), (1_800_000_000 + seconds).to_string()],
        2 | 3 => [
            left.to_string(),
            format!("{}m{:.3}s", resets_in.as_secs() / 60, resets_in.as_secs_f64() % 60.0),
        ],
        _ => [left.to_string(), format!("2027-01-15T08:{:02}:{:02}Z", seconds / 60, seconds % 60)],
    };
    let date = ("date", httpdate::fmt_http_date(now));
    let all = FAMILIES[family].into_iter().zip(values).chain([date]);
    all.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// Answers in place of the network, so that the clock can be paused.
struct Simulated(usize);

#[async_trait::async_trait]
impl Middleware for Simulated {
    async fn handle(
        &self,
        _: reqwest::Request,
        extensions: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let (provider, work) = extensions.get::<(Arc<Provider>, Work)>().unwrap();
        let reply = provider.ask(*work).await;
        let mut response = Response::builder()
            .status(if reply.is_throttled { 429 } else { 200 })
            .body("")
            .unwrap();
        *response.headers_mut() = headers(self.0, reply);
        Ok(response.into())
    }
}

#[tokio::test(start_paused = true)]
async fn each_family_of_headers_keeps_an_unknown_quota_nearly_full_and_seldom_throttled() {
    let mut all = Vec::new();
    for family in 0..FAMILIES.len() {
        let counting = if family < 2 { Counting::Fixed } else { Counting::Bucket };
        let case = Case {
            counting,
            quota: 100.0,
            per: 60.0,
            lasts: 1_920.0,
            latency: 0.5,
            ..Case::UNKNOWN
        };
        let client = ClientBuilder::new(client())
            .with(PolicyMiddleware::new(case.policy()))
            .with(Simulated(family))
            .build();
        let call = |provider, work| {
            let sending = client.get("http://127.0.0.1/").with_extension((provider, work)).send();
            async { drop(sending.await) }
        };
        all.push(run(case, 1, call).await);
    }
    println!("{all:.3?}");
    assert!(
        all.iter().all(|it| it.of_quota_used >= 0.9 && it.of_attempts_throttled < 0.01),
        "{all:.3?}"
    );
}

/// Whether a breaker that learns still admits a call after a reply with these headers.
async fn admits_after(client: &reqwest::Client, headers: HeaderMap) -> bool {
    let url = serve(Router::new().fallback(move || async { headers })).await;
    let breaker = Breaker::new("quota", BreakerConfig::new().learn_quota(true)).unwrap();
    Policy::new().breaker(&breaker).call(|| send(client.get(&url))).await.unwrap();
    breaker.try_acquire().is_ok()
}

#[tokio::test]
async fn send_obeys_a_real_server_s_headers_and_ignores_odd_ones() {
    let (client, mut rng) = (client(), fastrand::Rng::with_seed(1));
    for (family, [_, reset]) in FAMILIES.into_iter().enumerate() {
        let said = |left| headers(family, Reply { is_throttled: false, left, resets_in: secs(30) });
        assert!(
            admits_after(&client, said(1)).await && !admits_after(&client, said(0)).await,
            "{family}"
        );
        for _ in 0..20 {
            let mut odd = said(u64::MAX);
            odd.insert(reset, odd_value(&mut rng));
            assert!(admits_after(&client, odd).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_tower_layer_reads_a_cost_and_a_tenant_from_each_request() {
    let config = BreakerConfig::new().max_cost(100, secs(60)).max_concurrent(1).max_wait(secs(9));
    let (breaker, clock) = (Breaker::new("model", config).unwrap(), tokio::time::Instant::now());
    let layer = PolicyLayer::new(Policy::new().breaker(&breaker))
        .cost(|it: &(char, u64)| it.1)
        .tenant(|it: &(char, u64)| it.0);
    let service = layer.layer(tower::service_fn(move |_| async move {
        sleep(secs(1)).await;
        Ok::<_, Fault>(clock.elapsed().as_secs())
    }));
    let calls = [('a', 10), ('a', 10), ('b', 5)].map(|request| service.clone().oneshot(request));
    assert_eq!(futures_util::future::join_all(calls).await, [Ok(1), Ok(3), Ok(2)]);
    assert_eq!(breaker.stats().cost_left(), Some(75));
}
