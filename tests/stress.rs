//! Real threads and the real clock. Nothing here depends on how fast they run.
//!
//! A test and its ignored twin, which makes a million calls, each have a breaker of their own.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use resilient::{Breaker, BreakerConfig, Mode, State, Verdict, resilient};
use resilient_workspace::{DOWN, Fault, Logs, configured, feed, ms, secs};
use tokio::task::{JoinSet, yield_now};

/// What the bodies themselves saw happen.
#[derive(Default)]
struct Truth {
    breaker: &'static str,
    started: AtomicU64,
    succeeded: AtomicU64,
    failed: AtomicU64,
    ignored: AtomicU64,
    refused: AtomicU64,
}

#[resilient(timeout = "24h", retries = 1, backoff = "0s", breaker = truth.breaker, map_err = |error| {
    truth.refused.fetch_add(1, Relaxed);
    error.into()
})]
async fn call(truth: &Truth, roll: u16) -> Result<(), Fault> {
    truth.started.fetch_add(1, Relaxed);
    if roll % 2 == 0 {
        yield_now().await;
    }
    let (count, result) = match roll {
        0..150 => (&truth.failed, Err(DOWN)),
        150..200 => (&truth.ignored, Err(Fault::Judged(Verdict::ignored()))),
        _ => (&truth.succeeded, Ok(())),
    };
    count.fetch_add(1, Relaxed);
    if roll < 5 {
        resume_unwind(Box::new("boom"));
    }
    result
}

fn random_config(rng: &mut Rng) -> BreakerConfig {
    let config = BreakerConfig::new().min_calls(rng.u32(5..50)).failure_rate(0.2 + rng.f64() * 0.6);
    let config = config.cooldown(ms(1) / 20).probes(rng.u32(1..4));
    let config =
        if rng.bool() { config.window(ms(rng.u64(1..50))) } else { config.window_calls(50) };
    let config = config.adaptive(rng.u8(..4) == 0).max_wait(ms(rng.u64(..2) * 3_600_000));
    let config =
        if rng.u8(..4) == 0 { config.max_rate(500, ms(1)).burst(rng.u32(1..50)) } else { config };
    if rng.bool() { config.max_concurrent(rng.u32(4..16)) } else { config }
}

async fn make_calls(truth: Arc<Truth>, seed: u64, calls: u32) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..calls {
        let roll = rng.u16(..1_000);
        if roll < 5 {
            let truth = truth.clone();
            drop(tokio::spawn(async move { call(&truth, roll).await }).await);
        } else if rng.u8(..10) == 0 {
            // Dropped at its first suspension, if it has one.
            tokio::select!(biased; _ = call(&truth, roll) => {}, () = async {} => {});
        } else {
            drop(call(&truth, roll).await);
        }
        match rng.u16(..2_000) {
            0..4 => resilient::breaker(truth.breaker).configure(random_config(&mut rng)).unwrap(),
            4 => resilient::breaker(truth.breaker).reset(),
            5 => resilient::breaker(truth.breaker)
                .set_mode([Mode::Automatic, Mode::Observe][rng.usize(..2)]),
            _ => {}
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn calls_with_drops_panics_and_new_settings_add_up_exactly() {
    assert_calls_add_up("stress", 48_000).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
#[ignore = "slow: a million calls"]
async fn a_million_calls_with_drops_panics_and_new_settings_add_up_exactly() {
    assert_calls_add_up("long stress", 1_000_000).await;
}

async fn assert_calls_add_up(name: &'static str, calls: u32) {
    let breaker = configured(name, random_config(&mut Rng::with_seed(0)));
    let truth = Arc::new(Truth { breaker: name, ..Truth::default() });
    let callers = (0..16).map(|seed| make_calls(truth.clone(), seed, calls / 16));
    callers.collect::<JoinSet<_>>().join_all().await;

    let (total, seen) = (breaker.stats().total(), |count: &AtomicU64| count.load(Relaxed));
    println!("{total:?}");
    let ended = seen(&truth.succeeded) + seen(&truth.failed) + seen(&truth.ignored);
    // A dropped attempt counts as timed out if the peer looked hung.
    assert_eq!(total.cut_short() + total.timed_out(), seen(&truth.started) - ended);
    assert_eq!(
        [total.succeeded(), total.failed() - total.timed_out(), total.ignored(), total.refused()],
        [&truth.succeeded, &truth.failed, &truth.ignored, &truth.refused].map(seen),
    );
    assert!(total.cut_short() > 0 && total.refused() > 0 && total.retried() > 0);
    assert_eq!(total.retried(), resilient::budget(name).stats().total_retries());
    assert_eq!((breaker.stats().in_flight(), breaker.stats().waiting()), (0, 0));

    breaker.set_mode(Mode::Automatic);
    breaker
        .configure(BreakerConfig::new().consecutive_failures(1).cooldown(ms(1)).max_concurrent(1))
        .unwrap();
    for results in ["F", "SSS"] {
        tokio::time::sleep(ms(2)).await;
        feed(&breaker, results);
    }
    assert_eq!(breaker.state(), State::Closed);
}

#[test]
fn configuring_a_thousand_times_under_load_loses_no_call_and_no_state() {
    let config = |turn: u64| {
        BreakerConfig::new()
            .window(secs(36_000 + turn))
            .cooldown(secs(3_600))
            .failure_rate(1.0)
            .min_calls(1)
    };
    let [closed, open] = [(); 2].map(|()| Breaker::new("db", config(0)).unwrap());
    feed(&open, "F");
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| {
                for _ in 0..20_000 {
                    feed(&closed, "SSSF");
                    assert!(open.try_acquire().is_err());
                }
            });
            threads.spawn(|| {
                for turn in 0..500 {
                    closed.configure(config(turn)).unwrap();
                    open.configure(config(turn)).unwrap();
                }
            });
        }
    });
    for counts in [closed.stats().window(), closed.stats().total()] {
        assert_eq!((counts.succeeded(), counts.failed()), (120_000, 40_000));
    }
    assert_eq!((open.state(), open.stats().total().refused()), (State::Open, 40_000));
}

#[test]
fn threads_that_come_and_go_lose_no_count() {
    let breaker = Breaker::new("db", BreakerConfig::new()).unwrap();
    for _ in 0..10 {
        std::thread::scope(|threads| {
            for _ in 0..80 {
                threads.spawn(|| feed(&breaker, &"S".repeat(500)));
            }
        });
    }
    assert_eq!((breaker.stats().total().succeeded(), breaker.stats().in_flight()), (400_000, 0));
}

#[tokio::test(start_paused = true)]
async fn many_refusals_log_three_lines() {
    assert_refusals_log_three_lines("dead", 10_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: a million calls"]
async fn a_million_refusals_log_three_lines() {
    assert_refusals_log_three_lines("long dead", 1_000_000).await;
}

async fn assert_refusals_log_three_lines(name: &'static str, calls: u64) {
    #[resilient(timeout = "1s", retries = 3, breaker = name, fallback = Ok(()))]
    async fn refused(name: &'static str) -> Result<(), Fault> {
        Err(DOWN)
    }

    let (logs, _never_read) = (Logs::capture(), resilient::transitions());
    feed(&configured(name, BreakerConfig::new().min_calls(1)), "F");
    for _ in 0..calls {
        refused(name).await.unwrap();
    }
    assert_eq!(
        (logs.with("").len(), resilient::breaker(name).stats().total().refused()),
        (3, calls)
    );
}
