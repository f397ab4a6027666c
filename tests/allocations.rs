//! Heap use. The counts are the whole process's, so these tests have a binary of their own, and take
//! turns.

use std::alloc::System;
use std::io;

use resilient::{Breaker, BreakerConfig, State, resilient};
use resilient_workspace::{configured, feed, secs};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::sync::{Mutex, MutexGuard};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[resilient(timeout = "1s", retries = 3, breaker = "orders", map_err = |error| error.kind())]
async fn order(suspends: bool) -> Result<(), resilient::ErrorKind> {
    if suspends {
        tokio::task::yield_now().await;
    }
    Ok(())
}

#[resilient(breaker = hosts, key = host)]
async fn fetch(hosts: &Breaker, host: u32) -> io::Result<()> {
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

async fn heap_to_myself() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    // The test harness is still allocating, for the tests that start and the one that has ended.
    std::thread::sleep(secs(1) / 4);
    turn
}

#[tokio::test(start_paused = true)]
async fn warm_calls_allocate_nothing() {
    let _turn = heap_to_myself().await;
    for adaptive in [false, true] {
        configured("orders", BreakerConfig::new().adaptive(adaptive));
        assert_eq!(allocations_when_warm(false, false).await, 0, "ready");
        assert_eq!(allocations_when_warm(true, false).await, 0, "suspending");
    }
    feed(
        &configured("orders", BreakerConfig::new().consecutive_failures(1).cooldown(secs(60))),
        "F",
    );
    assert_eq!(allocations_when_warm(false, true).await, 0, "refused");
}

#[tokio::test(start_paused = true)]
async fn keys_take_bounded_memory() {
    assert_keys_take_bounded_memory("few hosts", BreakerConfig::new().max_keys(200), 20_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: a million calls"]
async fn a_million_keys_take_bounded_memory() {
    assert_keys_take_bounded_memory("hosts", BreakerConfig::new(), 1_000_000).await;
}

async fn assert_keys_take_bounded_memory(name: &str, config: BreakerConfig, keys: u32) {
    let _turn = heap_to_myself().await;
    // What other tests have left on the heap must not widen the tolerance.
    let before = heap_bytes();
    let hosts = configured(name, config.min_calls(1));
    feed(&hosts.for_key("dead"), "F");
    let mut early = 0;
    for host in 1..=keys {
        fetch(&hosts, host).await.unwrap();
        if host == keys / 10 {
            early = heap_bytes() - before;
        }
    }
    let late = heap_bytes() - before;
    println!("{early} bytes after {} keys, and {late} after {keys}", keys / 10);
    assert!(late.abs_diff(early) < early / 10);
    assert_eq!(hosts.for_key("dead").state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn futures_that_inherit_in_place_take_little_memory_however_deep() {
    #[resilient(breaker = "nested")]
    async fn nest(depth: u32) -> io::Result<usize> {
        if depth == 0 {
            return Ok(heap_bytes());
        }
        Box::pin(resilient::deadline::inherit(nest(depth - 1))).await
    }

    let _turn = heap_to_myself().await;
    let (shallow, deep) = (nest(0).await.unwrap(), nest(22).await.unwrap());
    assert!(deep - shallow < 200_000, "{}", deep - shallow);
}
