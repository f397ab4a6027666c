//! Many calls in flight, and many keys.
//!
//! A binary of its own, because counting allocations would slow the peers that make them.

use std::alloc::System;
use std::sync::Arc;
use std::time::{Duration, Instant};

use resilient::{Breaker, BreakerConfig, Verdict, resilient};
use resilient_benches::{current_thread, median};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::sync::Semaphore;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() {
    in_flight();
    println!();
    memory();
}

fn heap_bytes() -> f64 {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

async fn wait(gate: &Semaphore) -> std::io::Result<()> {
    gate.acquire().await.map(drop).map_err(std::io::Error::other)
}

#[resilient(timeout = limit, retries = 3, breaker = "in flight")]
async fn guarded(gate: &Semaphore, limit: Duration) -> std::io::Result<()> {
    wait(gate).await
}

/// Nanoseconds and bytes for each call, its task included.
async fn hold<F>(calls: u32, call: impl Fn(Arc<Semaphore>, Duration) -> F) -> (f64, f64)
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let gate = Arc::new(Semaphore::new(0));
    let mut tasks = Vec::with_capacity(calls as usize);
    let (start, before) = (Instant::now(), heap_bytes());
    // Timeouts from 5 s to 60 s, in no order.
    let limit = |index: u32| Duration::from_millis(u64::from(5_000 + index * 7_919 % 55_000));
    tasks.extend((0..calls).map(|index| tokio::spawn(call(gate.clone(), limit(index)))));
    // Tasks run in order, so all the others are waiting once this one has run.
    tokio::spawn(async {}).await.unwrap();
    let bytes = heap_bytes() - before;
    gate.add_permits(calls as usize);
    for task in tasks {
        task.await.unwrap().unwrap();
    }
    (start.elapsed().as_nanos() as f64 / f64::from(calls), bytes / f64::from(calls))
}

fn in_flight() {
    println!("| calls in flight | bare, ns | resilient, ns | bare, bytes | resilient, bytes |");
    println!("|--:|--:|--:|--:|--:|");
    let runtime = current_thread();
    for calls in [10_000, 100_000] {
        let round = |_| {
            let bare = runtime.block_on(hold(calls, |gate, _| async move { wait(&gate).await }));
            let ours = runtime
                .block_on(hold(calls, |gate, limit| async move { guarded(&gate, limit).await }));
            [bare.0, ours.0, bare.1, ours.1]
        };
        let rounds: Vec<_> = (0..11).map(round).collect();
        let cells = (0..4).map(|column| {
            format!(" {:.0} |", median(rounds.iter().map(|round| round[column]).collect()))
        });
        println!("| {calls} |{}", cells.collect::<String>());
    }
}

fn memory() {
    drop(resilient::transitions());
    let before = heap_bytes();
    let breaker = Breaker::new("hosts", BreakerConfig::new()).unwrap();
    let alone = heap_bytes();
    for host in 0..10_000 {
        breaker
            .for_key(format_args!("host-{host}.example"))
            .try_acquire()
            .unwrap()
            .record(Verdict::healthy());
    }
    println!(
        "A breaker takes {} bytes, and each key {:.0}.",
        alone - before,
        (heap_bytes() - alone) / 10_000.0
    );
}
