//! What stays on the heap. The counts are the whole process's, so this is one test in a binary of its own.

use std::alloc::System;

use resilient::{Breaker, BreakerConfig, Policy, resilient};
use resilient_workspace::{DOWN, Fault, configured, feed, secs};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[resilient(retries = 1, breaker = breaker)]
async fn own(breaker: &Breaker) -> Result<(), Fault> {
    Ok(())
}

#[resilient(timeout = "1s", retries = 1, breaker = "hosts", key = host)]
async fn fetch(host: usize) -> Result<(), Fault> {
    Ok(())
}

/// The bytes that `work` allocated in all, and those that it left behind.
async fn bytes(work: impl Future) -> (usize, usize) {
    let region = Region::new(ALLOCATOR);
    work.await;
    let change = region.change();
    (change.bytes_allocated, change.bytes_allocated.saturating_sub(change.bytes_deallocated))
}

async fn owned_breakers(count: usize) {
    let new = |number| Breaker::new(format!("own {number}"), BreakerConfig::new()).unwrap();
    for breaker in &(0..count).map(new).collect::<Vec<_>>() {
        own(breaker).await.unwrap();
    }
}

async fn names(count: usize) {
    let _guard = resilient::testing::isolate();
    for number in 0..count {
        configured(&format!("configured {number}"), BreakerConfig::new());
        feed(&resilient::breaker(format!("only used: {number}")), "S");
    }
}

async fn keys(count: usize) {
    let breaker = Breaker::new("keys", BreakerConfig::new().max_keys(u32::MAX)).unwrap();
    (0..count).for_each(|key| feed(&breaker.for_key(key), "S"));
}

async fn tenants(policy: &Policy, count: usize) {
    for tenant in 0..count {
        policy.clone().tenant(tenant).call(|| async { Ok::<_, Fault>(()) }).await.unwrap();
    }
}

async fn nested_failures(count: usize) {
    let inner = Policy::new().retries(1).backoff(secs(0));
    inner.call(|| async { Ok::<_, Fault>(()) }).await.unwrap();
    let side_by_side = || async {
        futures_util::future::join_all(
            (0..count).map(|_| inner.call(|| async { Err::<(), _>(DOWN) })),
        )
        .await;
        Ok::<_, Fault>(())
    };
    Policy::new().timeout(secs(9)).call(side_by_side).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn memory_is_small_grows_linearly_and_goes_with_its_owner() {
    // The test harness finishes allocating for this thread's start while it is running.
    std::thread::sleep(secs(1) / 10);
    owned_breakers(1).await;
    assert!(bytes(owned_breakers(5_000)).await.1 < 1_000);

    let (_, unused) =
        bytes(async { (0..1_000).for_each(|number| drop(resilient::breaker(number.to_string()))) })
            .await;
    println!("an unused breaker takes {} bytes", unused / 1_000);
    assert!(unused < 1_000 * 4_000, "{unused}");

    let quota = BreakerConfig::new().max_cost(u64::MAX, secs(60));
    let policy = Policy::new().breaker(Breaker::new("tenants", quota).unwrap());
    let (_, kept) = bytes(tenants(&policy, 100_000)).await;
    println!("100,000 tenants leave {kept} bytes");
    assert!(kept < 100_000, "{kept}");

    fetch(1).await.unwrap();
    assert_eq!(bytes(fetch(1)).await.0, 0, "a known key");

    for (what, small, large) in [
        ("names", bytes(names(200)).await.0, bytes(names(2_000)).await.0),
        ("keys", bytes(keys(1_000)).await.0, bytes(keys(10_000)).await.0),
        (
            "nested calls",
            bytes(nested_failures(1_000)).await.0,
            bytes(nested_failures(10_000)).await.0,
        ),
    ] {
        println!("{what}: {small} bytes, and {large} for ten times as many");
        assert!(large < 12 * small, "{what}");
    }
}
