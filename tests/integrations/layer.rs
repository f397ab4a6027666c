//! A policy as a tower layer, over tower's own services.

use std::io;

use resilient::ErrorKind;
use resilient::tower_0_5::PolicyLayer;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::prelude::*;

fn policy() -> Policy {
    Policy::new().timeout(secs(1)).retries(3).jitter(false).breaker("layer")
}

fn kind(error: BoxError) -> ErrorKind {
    error.downcast::<resilient::Error>().unwrap().kind()
}

/// Both services panic if they are called without being ready.
#[tokio::test(start_paused = true)]
async fn each_attempt_readies_the_service_that_it_calls() {
    let (_guard, runs) = (isolate(), Arc::new(AtomicUsize::new(0)));
    let counted = runs.clone();
    let service = ServiceBuilder::new()
        .layer(PolicyLayer::new(policy()).idempotent(|_: &u32| true))
        .buffer(1)
        .concurrency_limit(1)
        .service_fn(move |id: u32| {
            let run = counted.fetch_add(1, Relaxed);
            async move {
                sleep(ms(10)).await;
                if run < 3 { Err(io::Error::other("down")) } else { Ok(id) }
            }
        });
    let calls = (0..5).map(|id| service.clone().oneshot(id));
    assert_eq!(futures_util::future::try_join_all(calls).await.unwrap(), [0, 1, 2, 3, 4]);
    assert_eq!(runs.load(Relaxed), 8);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_bounds_the_wait_for_readiness_and_an_open_breaker_skips_it() {
    let _guard = isolate();
    let never_ready = ServiceBuilder::new()
        .layer(PolicyLayer::new(policy().retries(0)))
        .concurrency_limit(0)
        .service_fn(async |()| Ok::<_, BoxError>(()));
    assert_eq!(kind(never_ready.clone().oneshot(()).await.unwrap_err()), ErrorKind::Timeout);
    resilient::breaker("layer").set_mode(Mode::ForcedOpen);
    assert_eq!(kind(never_ready.oneshot(()).await.unwrap_err()), ErrorKind::Open);
}

#[tokio::test(start_paused = true)]
async fn services_from_one_layer_share_a_limit() {
    let _guard = isolate();
    resilient::breaker("layer").configure(BreakerConfig::new().max_concurrent(1)).unwrap();
    let layer = PolicyLayer::new(policy());
    let slow = service_fn(async |()| {
        sleep(ms(10)).await;
        Ok::<_, BoxError>(())
    });
    let (first, second) =
        tokio::join!(layer.layer(slow).oneshot(()), layer.layer(slow).oneshot(()));
    assert_eq!((first.ok(), kind(second.unwrap_err())), (Some(()), ErrorKind::Busy));
}

#[tokio::test(start_paused = true)]
async fn classify_and_key_open_only_the_failing_shard_and_the_caller_gets_its_response() {
    let _guard = isolate();
    let service = PolicyLayer::new(policy().retries(1))
        .classify(|result: &Result<u16, String>| match result {
            Ok(200) => Verdict::healthy(),
            _ => Verdict::failure().retry(),
        })
        .key(|shard: &u8| *shard)
        .layer(service_fn(async |shard: u8| Ok(if shard == 0 { 503 } else { 200 })));
    assert_eq!(service.clone().oneshot(0).await, Ok(503));
    for _ in 0..30 {
        drop(service.clone().oneshot(0).await);
        assert_eq!(service.clone().oneshot(1).await, Ok(200));
    }
    assert!(service.oneshot(0).await.unwrap_err().contains("is open"));
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_is_hedged() {
    let (_guard, start) = (isolate(), tokio::time::Instant::now());
    let service = PolicyLayer::new(policy().hedge(ms(50))).idempotent(|(): &()| true).layer(
        service_fn(async |()| {
            let attempt = resilient::attempt().unwrap();
            sleep(ms(if attempt.is_hedge() { 10 } else { 900 })).await;
            Ok::<_, BoxError>(attempt.number())
        }),
    );
    assert_eq!((service.oneshot(()).await.unwrap(), start.elapsed()), (2, ms(60)));
}

#[tokio::test(start_paused = true)]
async fn a_function_above_retries_only_if_the_layer_has_no_retries() {
    let (write, read) = (|| policy().idempotent(false), || policy().idempotent(true));
    let once = || Policy::new().timeout(secs(1));
    for (layer, hangs, sent) in [
        (write(), false, 1),
        (write(), true, 1),
        (read(), false, 4),
        (once().idempotent(true), false, 3),
        (once(), false, 1),
    ] {
        let (_guard, runs) = (isolate(), Arc::new(AtomicUsize::new(0)));
        let service =
            PolicyLayer::new(layer).layer(service_fn(move |runs: Arc<AtomicUsize>| async move {
                runs.fetch_add(1, Relaxed);
                sleep(if hangs { secs(9) } else { ms(1) }).await;
                Err::<(), _>(BoxError::from(io::Error::from(io::ErrorKind::ConnectionReset)))
            }));
        let above = Policy::new().retries(2);
        above.call(|| service.clone().oneshot(runs.clone())).await.unwrap_err();
        assert_eq!(runs.load(Relaxed), sent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_is_a_write_unless_it_is_said_to_be_idempotent() {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset};

    for (request, error, sent) in
        [("get", ConnectionReset, 4), ("put", ConnectionReset, 1), ("put", ConnectionRefused, 4)]
    {
        let (_guard, runs) = (isolate(), Arc::new(AtomicUsize::new(0)));
        let counted = runs.clone();
        let layer = PolicyLayer::new(policy()).idempotent(|request: &&str| *request == "get");
        let service = layer.layer(service_fn(move |_: &str| {
            counted.fetch_add(1, Relaxed);
            async move { Err::<(), _>(io::Error::from(error)) }
        }));
        service.oneshot(request).await.unwrap_err();
        assert_eq!(runs.load(Relaxed), sent, "{request} {error}");
    }
}
