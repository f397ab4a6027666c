use std::sync::{Arc, Mutex};

use fastrand::Rng;
use resilient::{Cause, Error};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::prelude::*;

fn ten_a_second() -> BreakerConfig {
    BreakerConfig::new().max_rate(10, secs(1))
}

/// When each of these calls, all made at once, started. `None` for one that was refused.
async fn starts(policy: &Policy, calls: usize) -> Vec<Option<u64>> {
    let clock = Attempts::default();
    let one = || policy.call(|| async { Ok::<_, Fault>(clock.elapsed_ms()) });
    futures_util::future::join_all((0..calls).map(|_| one()))
        .await
        .into_iter()
        .map(Result::ok)
        .collect()
}

async fn refusal(policy: Policy) -> Error {
    match policy.call_with(|_| Verdict::healthy(), || async { Ok::<_, ()>(()) }).await {
        Err(Cause::Stopped(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn turns_are_evenly_spaced_in_order_and_the_wait_is_no_timeout_or_latency() {
    let breaker = owned(ten_a_second().slow_calls(ms(50), 1.0));
    let policy = Policy::new().timeout(ms(50)).breaker(&breaker);
    assert_eq!(starts(&policy, 4).await, [0, 100, 200, 300].map(Some));
    let stats = breaker.stats();
    assert_eq!((stats.total().succeeded(), stats.total().slow(), stats.p99()), (4, 0, Some(ms(0))));
}

#[tokio::test(start_paused = true)]
async fn a_burst_goes_at_once_only_after_a_quiet_spell_and_new_settings_grant_none() {
    let breaker = owned(ten_a_second().burst(3));
    let policy = Policy::new().breaker(&breaker);
    assert_eq!(starts(&policy, 4).await, [0, 0, 0, 100].map(Some));
    breaker.configure(ten_a_second().burst(9)).unwrap();
    assert_eq!(starts(&policy, 2).await, [100, 200].map(Some));
    advance(ms(400)).await;
    assert_eq!(starts(&policy, 5).await, [0, 0, 0, 0, 100].map(Some));
}

#[tokio::test(start_paused = true)]
async fn a_turn_beyond_max_wait_or_the_deadline_is_refused_at_once_with_its_time() {
    let burst = starts(&Policy::new().breaker(owned(ten_a_second().max_wait(secs(5)))), 52).await;
    assert_eq!(burst[50..], [Some(5_000), None]);

    let (breaker, clock) = (owned(ten_a_second().max_wait(ms(250))), Attempts::default());
    let policy = Policy::new().breaker(&breaker);
    feed(&breaker, "S");
    let _waiting = (started(starts(&policy, 1)).await, started(starts(&policy, 1)).await);
    let error = refusal(policy.clone()).await;
    assert_eq!((error.kind(), error.retry_after()), (ErrorKind::Busy, Some(ms(300))));
    assert_eq!(
        error.to_string(),
        "breaker \"db\" is busy: under max_rate, the next turn is in 300.0ms"
    );

    breaker.configure(ten_a_second()).unwrap();
    assert_eq!(refusal(policy.clone().deadline(ms(300))).await.retry_after(), Some(ms(300)));
    assert_eq!(breaker.try_acquire().unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(
        (clock.elapsed_ms(), breaker.stats().waiting(), breaker.stats().total().refused()),
        (0, 2, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_dropped_waiter_gives_its_turn_back_and_one_that_is_never_polled_is_passed_over() {
    let policy = Policy::new().breaker(owned(ten_a_second()));
    starts(&policy, 1).await;
    let (first, second) = (started(starts(&policy, 1)).await, started(starts(&policy, 1)).await);
    drop(first);
    assert_eq!(second.await, [Some(100)]);

    let asleep = started(starts(&policy, 1)).await;
    advance(secs(2)).await;
    assert_eq!(starts(&policy, 1).await, [Some(0)]);
    assert_eq!(asleep.await, [Some(2_100)]);
}

#[tokio::test(start_paused = true)]
async fn retries_and_nested_calls_take_turns_too_and_each_key_has_its_own() {
    let (_guard, attempts) = (isolate(), Attempts::default());
    let policy =
        Policy::new().breaker(owned(ten_a_second().max_concurrent(1))).retries(1).backoff(ms(0));
    let nested = || async {
        attempts.start();
        policy.call(|| attempts.fail(DOWN)).await
    };
    policy.call(nested).await.unwrap_err();
    assert_eq!(attempts.starts_ms(), [0, 100, 200]);
    for key in ["a", "b"] {
        assert_eq!(starts(&policy.clone().key(key), 1).await, [Some(0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_ignored_delay_under_a_rate_pauses_every_caller_and_for_a_minute_at_most() {
    let patient = || ten_a_second().burst(5).max_wait(secs(999));
    for (config, verdict, expected) in [
        (patient(), Verdict::ignored().retry_after(secs(2)), [2_000, 2_100]),
        (patient(), Verdict::ignored().retry_after(Duration::MAX), [60_000, 60_100]),
        (patient(), Verdict::failure().retry_after(secs(2)), [0, 0]),
        (BreakerConfig::new().max_concurrent(9), Verdict::ignored().retry_after(secs(2)), [0, 0]),
    ] {
        let breaker = owned(config.clone());
        call(&breaker, ms(0), Err(Fault::Judged(verdict))).await.unwrap_err();
        breaker.configure(config).unwrap();
        assert_eq!(starts(&Policy::new().breaker(&breaker), 2).await, expected.map(Some));
    }
}

#[tokio::test(start_paused = true)]
async fn an_opening_releases_the_waiters_and_takes_no_turn() {
    let breaker = owned(BreakerConfig::new().max_rate(1, secs(2)).min_calls(1).cooldown(secs(1)));
    let (policy, clock) = (Policy::new().breaker(&breaker), Attempts::default());
    let failing = breaker.try_acquire().unwrap();
    let waiters: JoinSet<_> = (0..2).map(|_| refusal(policy.clone())).collect();
    sleep(ms(10)).await;
    failing.record(Verdict::failure());
    assert!(waiters.join_all().await.iter().all(|error| error.kind() == ErrorKind::Open));
    assert_eq!((refusal(policy.clone()).await.kind(), clock.elapsed_ms()), (ErrorKind::Open, 10));
    advance(secs(1)).await;
    assert_eq!(starts(&policy, 1).await, [Some(990)]);
}

#[tokio::test(start_paused = true)]
async fn observing_neither_waits_nor_runs_up_a_debt() {
    let breaker = owned(ten_a_second());
    let policy = Policy::new().breaker(&breaker);
    breaker.set_mode(Mode::Observe);
    assert_eq!(starts(&policy, 100).await, [Some(0); 100]);
    breaker.set_mode(Mode::Automatic);
    assert_eq!(starts(&policy, 1).await, [Some(100)]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_has_used_its_turn_is_not_evicted_for_a_fresh_one() {
    let breaker = owned(ten_a_second().max_keys(1));
    feed(&breaker.for_key("a"), "S");
    breaker.for_key("b");
    assert!(breaker.for_key("a").try_acquire().is_err());
}

#[tokio::test(start_paused = true)]
async fn no_span_holds_more_than_its_bound_and_the_rate_is_reached_however_late_timers_are() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (turns, burst, per) = (rng.u32(1..400), rng.u32(1..6), ms(rng.u64(100..1_000)));
        let config = BreakerConfig::new().max_rate(turns, per).burst(burst).max_wait(secs(999));
        let (breaker, started) = (owned(config.clone()), Arc::new(Mutex::new(Vec::new())));
        let mut calls = JoinSet::new();
        for _ in 0..turns * 4 + 10 {
            let (policy, started, patience) =
                (Policy::new().breaker(&breaker), started.clone(), rng.u64(..40_000));
            calls.spawn(async move {
                let note = || async {
                    started.lock().unwrap().push(Instant::now());
                    Ok::<_, Fault>(())
                };
                drop(tokio::time::timeout(ms(patience), policy.call(note)).await);
            });
        }
        while breaker.stats().waiting() > 0 || started.lock().unwrap().is_empty() {
            advance(Duration::from_micros(rng.u64(..4_000))).await;
            sleep(ms(0)).await;
            if rng.u8(..100) == 0 {
                breaker.configure(config.clone()).unwrap();
            }
        }

        let started = started.lock().unwrap();
        let most = (turns + burst - 1) as usize;
        assert!(started.windows(most + 1).all(|span| span[most] - span[0] >= per), "seed {seed}");
        let took = started[started.len() - 1] - started[0];
        assert!(took <= (per / turns * started.len() as u32).mul_f64(1.1), "seed {seed}: {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_turn_has_come_again_makes_room() {
    let breaker = owned(ten_a_second().max_keys(1));
    drop(breaker.for_key("old").try_acquire().unwrap());
    advance(secs(1)).await;
    drop(breaker.for_key("new").try_acquire().unwrap());
    assert!(breaker.try_acquire().is_ok(), "the new key took the named breaker's turn");
}

#[tokio::test(start_paused = true)]
async fn waiters_that_have_left_do_not_delay_a_newcomer() {
    let breaker = owned(ten_a_second());
    assert_eq!(starts(&Policy::new().breaker(&breaker), 3).await, [0, 100, 200].map(Some));
    advance(ms(100)).await;
    assert!(breaker.try_acquire().is_ok());
}
