//! A second attempt beside a slow one.

use std::cell::RefCell;

use resilient::Hedge;

use crate::prelude::*;

fn hedged() -> Policy {
    Policy::new().hedge(ms(10)).jitter(false)
}

/// Each attempt takes the next time and result. Gives the winner's number, the starts and the end.
async fn race(
    policy: &Policy,
    script: &[(u64, Result<(), Fault>)],
) -> (Result<u32, Fault>, Vec<u64>, u64) {
    let attempts = Attempts::default();
    let body = || async {
        let (length, result) = script[attempts.start() - 1].clone();
        after(ms(length), result).await.map(|()| resilient::attempt().unwrap().number())
    };
    (policy.call(body).await, attempts.starts_ms(), attempts.elapsed_ms())
}

const SLOW_THEN_FAST: [(u64, Result<(), Fault>); 2] = [(99, Ok(())), (5, Ok(()))];

#[tokio::test(start_paused = true)]
async fn the_first_healthy_result_wins_and_a_failure_waits_for_the_other() {
    for (script, result, end) in [
        (SLOW_THEN_FAST, Ok(2), 15),
        ([(50, Ok(())), (99, Ok(()))], Ok(1), 50),
        ([(99, Ok(())), (5, Err(NOT_FOUND))], Err(NOT_FOUND), 15),
        ([(99, Ok(())), (5, Err(DOWN))], Ok(1), 99),
        ([(20, Err(DOWN)), (50, Ok(()))], Ok(2), 60),
        ([(20, Err(DOWN)), (50, Err(DOWN))], Err(DOWN), 60),
    ] {
        assert_eq!(race(&hedged(), &script).await, (result, vec![0, 10], end));
    }
}

#[tokio::test(start_paused = true)]
async fn with_nothing_running_it_returns_or_retries_at_once() {
    assert_eq!(race(&hedged(), &[(9, Ok(()))]).await, (Ok(1), vec![0], 9));
    assert_eq!(race(&hedged(), &[(3, Err(DOWN))]).await, (Err(DOWN), vec![0], 3));
    let script = [(20, Err(DOWN)), (1, Err(DOWN)), (99, Ok(())), (1, Ok(()))];
    let policy = hedged().retries(1).backoff(ms(2));
    assert_eq!(race(&policy, &script).await, (Ok(4), vec![0, 10, 22, 32], 33));
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_its_own_timeout_and_both_share_the_deadline() {
    let script = [(99, Ok(())), (25, Ok(()))];
    assert_eq!(race(&hedged().timeout(ms(30)), &script).await, (Ok(2), vec![0, 10], 35));
    let (result, _, end) = race(&hedged().deadline(ms(30)), &script).await;
    assert_eq!((stopped(result), end), (Some(ErrorKind::DeadlineExceeded), 30));
}

#[tokio::test(start_paused = true)]
async fn the_loser_counts_against_nothing_even_near_its_timeout() {
    let (_guard, breaker) = (isolate(), owned(BreakerConfig::new().consecutive_failures(1)));
    let policy = hedged().breaker(&breaker).timeout(ms(16));
    assert_eq!(race(&policy, &SLOW_THEN_FAST).await.0, Ok(2));
    let stats = breaker.stats();
    assert_eq!((stats.state(), stats.in_flight(), stats.total().failed()), (State::Closed, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_paid_for_and_without_one_the_first_attempt_goes_on() {
    let (_guard, unhedged) = (isolate(), (Ok(1), vec![0], 99));
    resilient::budget("few").configure(BudgetConfig::new().ratio(0.0).reserve(4)).unwrap();
    let policy = hedged().budget("few");
    for _ in 0..4 {
        race(&policy, &SLOW_THEN_FAST).await.0.unwrap();
    }
    assert!(resilient::budget("few").stats().retries() > 0);
    assert_eq!(race(&policy, &SLOW_THEN_FAST).await, unhedged);

    let config = || BreakerConfig::new().max_wait(secs(5));
    let probing = owned(BreakerConfig::classic().consecutive_failures(1));
    feed(&probing, "F");
    advance(secs(10)).await;
    for breaker in
        [probing, owned(config().max_concurrent(1)), owned(config().max_rate(1, secs(1)))]
    {
        assert_eq!(race(&hedged().breaker(&breaker), &SLOW_THEN_FAST).await, unhedged);
        assert_eq!(breaker.stats().in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_knows_itself_and_shares_the_calls_id() {
    let seen = RefCell::new(Vec::new());
    let body = || {
        seen.borrow_mut().push(resilient::attempt().unwrap());
        after(ms(50), Err(DOWN))
    };
    hedged().retries(1).call(body).await.unwrap_err();
    let seen = seen.take();
    let roles: Vec<_> = seen.iter().map(|each| (each.number(), each.is_hedge())).collect();
    assert_eq!(roles, [(1, false), (2, true), (3, false), (4, true)]);
    assert!(seen.iter().all(|each| each.call_id() == seen[0].call_id()));
}

#[tokio::test(start_paused = true)]
async fn a_nested_write_runs_once_whenever_it_begins() {
    let (write, between) = (Policy::new().idempotent(false), Policy::new().timeout(secs(9)));
    // How long each attempt reads before it writes: the write may begin before the hedge, or after.
    for reads in [[0, 0], [20, 20], [20, 10], [30, 1], [30, 0]] {
        for (length, result) in [(50, Ok(())), (50, Err(DOWN)), (0, Err(DOWN))] {
            let (attempts, writes) = (Attempts::default(), Attempts::default());
            let apply = || {
                writes.start();
                after(ms(length), result.clone())
            };
            let body = || async {
                sleep(ms(reads[attempts.start() - 1])).await;
                between.call(|| write.call(apply)).await
            };
            let got = hedged().call(body).await;
            assert_eq!((got, writes.count()), (result, 1), "{reads:?}, {length}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_percentile_waits_for_a_hundred_attempts() {
    for (earlier, winner) in [(90, 1), (110, 2)] {
        let (_guard, breaker) = (isolate(), owned(BreakerConfig::new()));
        let policy = Policy::new().breaker(&breaker).hedge(Hedge::P90);
        for _ in 0..earlier {
            assert_eq!(race(&policy, &[(20, Ok(()))]).await.0, Ok(1));
        }
        advance(secs(1)).await;
        assert_eq!(race(&policy, &SLOW_THEN_FAST).await.0, Ok(winner));
    }
}

/// The p99 in milliseconds and the attempts for each call, when 3% take 50 times as long.
async fn slow_tail(policy: Policy) -> (u64, f64) {
    let (rng, attempts) = (RefCell::new(fastrand::Rng::with_seed(1)), Attempts::default());
    let body = || {
        attempts.start();
        let mut rng = rng.borrow_mut();
        after(ms(rng.u64(8..=12) * if rng.f64() < 0.03 { 50 } else { 1 }), Ok(()))
    };
    let timed = async |index: u64| {
        sleep(ms(5 * index)).await;
        let clock = Attempts::default();
        policy.call(body).await.unwrap();
        clock.elapsed_ms()
    };
    let mut times = futures_util::future::join_all((0..10_000).map(timed)).await;
    times.sort_unstable();
    (times[9_900], attempts.count() as f64 / 10_000.0)
}

#[tokio::test(start_paused = true)]
async fn p95_cuts_a_slow_tail_tenfold_for_under_a_tenth_more_attempts() {
    let _guard = isolate();
    let (before, _) = slow_tail(Policy::new()).await;
    let (after, attempts) = slow_tail(Policy::new().breaker("search").hedge(Hedge::P95)).await;
    println!("p99 goes from {before} ms to {after} ms, at {attempts} attempts for each call");
    assert!(after * 10 <= before && attempts < 1.1);
}

#[tokio::test(start_paused = true)]
async fn a_percentile_hedges_once_a_second_while_its_hedges_keep_losing() {
    let (_guard, breaker) = (isolate(), owned(BreakerConfig::new()));
    let policy = Policy::new().breaker(&breaker).hedge(Hedge::P90).no_budget();
    for _ in 0..900 {
        race(&policy, &[(2, Ok(()))]).await.0.unwrap();
    }
    let mut hedges = 0;
    for _ in 0..30 {
        hedges += race(&policy, &[(9, Ok(())), (9, Ok(()))]).await.1.len() - 1;
    }
    assert_eq!(hedges, 12);
    advance(secs(1)).await;
    for _ in 0..2 {
        assert_eq!(race(&policy, &SLOW_THEN_FAST).await.0, Ok(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_drops_each_body_inside_its_attempt() {
    let (seen, policy) = (RefCell::new(Vec::new()), hedged());
    let call = policy.call(|| async {
        let _witness =
            OnDrop(|| seen.borrow_mut().push(resilient::attempt().map(|attempt| attempt.number())));
        after(secs(9), Ok(())).await
    });
    tokio::time::timeout(ms(20), call).await.unwrap_err();
    seen.borrow_mut().sort_unstable();
    assert_eq!(seen.take(), [Some(1), Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_the_budget_denies_gives_back_its_place() {
    let (_guard, breaker) = (isolate(), owned(BreakerConfig::new().max_concurrent(2)));
    resilient::budget("none").configure(BudgetConfig::new().ratio(0.0).reserve(0)).unwrap();
    let attempts = Attempts::default();
    let slow = || {
        attempts.start();
        after(secs(1), Ok(()))
    };
    hedged().breaker(&breaker).budget("none").call(slow).await.unwrap();
    assert_eq!((attempts.count(), breaker.stats().in_flight()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn no_hedge_starts_after_retry_until_has_fired() {
    #[resilient(retries = 1, hedge = "50ms", retry_until = sleep(until))]
    async fn slow(attempts: &Attempts, until: Duration) -> Result<(), Fault> {
        attempts.start();
        after(ms(99), Ok(())).await
    }

    for (until, started) in [(ms(20), 1), (ms(70), 2)] {
        let attempts = Attempts::default();
        assert_eq!((slow(&attempts, until).await, attempts.count()), (Ok(()), started));
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_starts_no_hedge_once_its_signal_has_fired() {
    for (fires_after, expected) in [(ms(5), 1), (ms(50), 2)] {
        let (attempts, policy) = (Attempts::default(), Policy::new().retries(1).hedge(ms(10)));
        let slow = || {
            attempts.start();
            after(ms(30), Ok(()))
        };
        policy.retry_until(move || sleep(fires_after)).call(slow).await.unwrap();
        assert_eq!(attempts.count(), expected);
    }
}
