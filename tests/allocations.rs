//! Heap use. The counts are the whole process's, so this is one test in a binary of its own.

use std::alloc::System;
use std::io;

use resilient::{BreakerConfig, State, resilient};
use resilient_workspace::{configured, feed, secs};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[resilient(timeout = "1s", retries = 3, breaker = "orders", map_err = |error| error.kind())]
async fn order(suspends: bool) -> Result<(), resilient::ErrorKind> {
    if suspends {
        tokio::task::yield_now().await;
    }
    Ok(())
}

#[resilient(breaker = "hosts", key = host)]
async fn fetch(host: u32) -> io::Result<()> {
    Ok(())
}

async fn allocations_when_warm(suspends: bool, refused: bool) -> usize {
    let calls = async |count| {
        for _ in 0..count {
            assert_eq!(order(suspends).await.is_err(), refused);
        }
    };
    calls(10).await;
    tokio::time::advance(secs(1)).await;
    let region = Region::new(ALLOCATOR);
    // Enough to fill the lock-free counts and, on the way, to turn the window.
    calls(20_000).await;
    tokio::time::advance(secs(3)).await;
    calls(20_000).await;
    region.change().allocations + region.change().reallocations
}

fn heap_bytes() -> usize {
    ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated
}

#[tokio::test(start_paused = true)]
async fn warm_calls_allocate_nothing_and_keys_take_bounded_memory() {
    // The test harness finishes allocating for this thread's start while it is running.
    std::thread::sleep(secs(1) / 10);
    assert_eq!(allocations_when_warm(false, false).await, 0, "ready");
    assert_eq!(allocations_when_warm(true, false).await, 0, "suspending");
    feed(
        &configured("orders", BreakerConfig::new().consecutive_failures(1).cooldown(secs(60))),
        "F",
    );
    assert_eq!(allocations_when_warm(false, true).await, 0, "refused");

    let hosts = configured("hosts", BreakerConfig::new().min_calls(1));
    feed(&hosts.for_key("dead"), "F");
    let mut early = 0;
    for host in 1..=1_000_000 {
        fetch(host).await.unwrap();
        if host == 100_000 {
            early = heap_bytes();
        }
    }
    println!("{early} bytes after 100,000 keys, and {} after 1,000,000", heap_bytes());
    assert!(heap_bytes().abs_diff(early) < early / 10);
    assert_eq!(hosts.for_key("dead").state(), State::Open);
}
