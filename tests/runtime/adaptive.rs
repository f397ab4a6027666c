//! The rules around the adaptive limit. tests/outages.rs has how well it does.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;

use crate::prelude::*;

/// Lets a few attempts time out, which leaves a limit of one.
async fn overload(breaker: &Breaker) {
    let policy = Policy::new().timeout(ms(100)).breaker(breaker);
    while breaker.stats().limit() != Some(1) {
        policy.call(|| after(secs(9), Ok(()))).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_logged_once_refuses_as_busy_and_is_lifted() {
    let (_guard, logs) = (isolate(), Logs::capture());
    let breaker = configured("orders", BreakerConfig::new());
    overload(&breaker).await;
    let held = breaker.try_acquire().unwrap();
    let error = breaker.try_acquire().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert!(error.to_string().ends_with("not keeping up, and the adaptive limit is 1"));
    assert!(
        resilient::snapshot()
            .to_string()
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .rev()
            .take(3)
            .eq(["-", "0", "1"])
    );
    drop(held);

    for _ in 0..2_000 {
        Policy::new()
            .timeout(ms(100))
            .breaker(&breaker)
            .call(|| after(ms(5), Ok(())))
            .await
            .unwrap();
    }
    assert_eq!(breaker.stats().limit(), None);
    assert_eq!(
        [logs.with("limiting"), logs.with("lifted")].concat(),
        [
            " WARN resilient: timing out: limiting attempts breaker=\"orders\" limit=1 keyed=false",
            " INFO resilient: limit lifted breaker=\"orders\" keyed=false",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn an_attempt_lends_its_slot_to_one_nested_attempt_at_a_time() {
    let breaker = owned(BreakerConfig::new());
    overload(&breaker).await;
    let nested = || call(&breaker, ms(1), Ok(()));
    let outer = || async {
        let attempts = Attempts::default();
        tokio::try_join!(nested(), nested())?;
        assert_eq!(attempts.elapsed_ms(), 2);
        nested().await
    };
    Policy::new().breaker(&breaker).call(outer).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_limit_which_observing_ignores_and_a_reset_lifts() {
    let breaker = owned(BreakerConfig::new());
    let key = breaker.for_key("slow");
    overload(&key).await;
    assert_eq!((breaker.stats().limit(), breaker.stats().limited_keys()), (None, 1));
    breaker.configure(BreakerConfig::new().max_concurrent(9)).unwrap();
    breaker.set_mode(Mode::Observe);
    let permits = [key.try_acquire(), key.try_acquire()];
    assert_eq!((permits.iter().flatten().count(), key.stats().limit()), (2, Some(1)));
    breaker.reset();
    assert_eq!(key.stats().limit(), None);
}

#[tokio::test(start_paused = true)]
async fn there_is_one_set_of_defaults_and_classic_is_the_textbook_s() {
    let failures_to_open = |config| {
        let breaker = owned(config);
        feed(&breaker, &"S".repeat(100));
        let failures = (1..).find(|_| (feed(&breaker, "F"), breaker.state()).1 == State::Open);
        (failures.unwrap(), breaker.try_acquire().unwrap_err().retry_after().unwrap())
    };
    let (new, classic) = (BreakerConfig::new, BreakerConfig::classic);
    assert_eq!(failures_to_open(new()), (40, ms(100)));
    assert_eq!(failures_to_open(new().adaptive(false)), (40, ms(100)));
    assert_eq!(failures_to_open(new().min_calls(50)), (100, ms(100)));
    assert_eq!(failures_to_open(classic()), (100, secs(5)));
    assert_eq!(failures_to_open(classic().failure_rate(0.2).cooldown(secs(60))), (25, secs(60)));
}

fn timed(breaker: &Breaker, timeout: Duration) -> Policy {
    Policy::new().timeout(timeout).breaker(breaker)
}

/// A breaker with a limit of one, whose slot is taken.
async fn full(config: BreakerConfig) -> (Breaker, resilient::Permit) {
    let breaker = owned(config);
    overload(&breaker).await;
    let permit = breaker.try_acquire().unwrap();
    (breaker, permit)
}

#[tokio::test(start_paused = true)]
async fn a_wait_spends_the_timeout_and_is_not_held_against_the_dependency() {
    let ((breaker, permit), attempts) = (full(BreakerConfig::new()).await, Attempts::default());
    let (policy, failed) = (timed(&breaker, ms(100)), breaker.stats().total().failed());
    let (result, ()) = tokio::join!(policy.call(|| attempts.hang()), async {
        sleep(ms(60)).await;
        permit.record(Verdict::ignored());
    });
    assert_eq!((stopped(result), attempts.starts_ms()), (Some(ErrorKind::Timeout), vec![60]));
    assert_eq!((attempts.elapsed_ms(), breaker.stats().total().failed()), (100, failed));
}

#[tokio::test(start_paused = true)]
async fn max_wait_caps_the_wait_and_max_concurrent_counts_the_waiters() {
    let (breaker, _permit) = full(BreakerConfig::new().max_wait(ms(20))).await;
    let attempts = Attempts::default();
    let result = timed(&breaker, secs(9)).call(|| attempts.hang()).await;
    assert_eq!((stopped(result), attempts.elapsed_ms()), (Some(ErrorKind::Busy), 20));

    let (breaker, _permit) = full(BreakerConfig::new().max_concurrent(3)).await;
    let (policy, attempts) = (timed(&breaker, secs(9)), Attempts::default());
    let wait = || started(policy.call(|| attempts.hang()));
    let _waiting = [wait().await, wait().await];
    assert_eq!(stopped(policy.call(|| attempts.hang()).await), Some(ErrorKind::Busy));
    assert_eq!((attempts.elapsed_ms(), breaker.stats().waiting()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_time_limit_is_never_refused_even_when_waiting_is_futile() {
    let (breaker, worker) =
        (owned(BreakerConfig::new()), std::sync::Arc::new(tokio::sync::Mutex::new(())));
    let (mut calls, mut refused) = (JoinSet::new(), [0, 0]);
    for index in 0..4_000 {
        let (is_patient, worker) = (index % 50 == 0, worker.clone());
        let policy =
            if is_patient { Policy::new().breaker(&breaker) } else { timed(&breaker, secs(1)) };
        let work = async move || {
            let _turn = worker.lock().await;
            after(ms(10), Ok(())).await
        };
        calls.spawn(async move { (is_patient, stopped(policy.call(|| work()).await)) });
        sleep(ms(if index < 200 { 20 } else { 3 })).await;
    }
    for (is_patient, stop) in calls.join_all().await {
        refused[usize::from(is_patient)] += usize::from(stop == Some(ErrorKind::Busy));
    }
    assert!(refused[0] > 2_000 && refused[1] == 0, "{refused:?}");
}

/// Sends 100 calls at once to a healthy peer, and gives how many succeed.
async fn batch(breaker: &Breaker) -> usize {
    let policy = timed(breaker, secs(1));
    join_all((0..100).map(|_| policy.call(|| after(ms(20), Ok(()))))).await.iter().flatten().count()
}

/// Makes a call every 10 ms, each of which takes `latency`, and gives how many succeed.
async fn steady(policy: &Policy, length: Duration, latency: Duration) -> usize {
    let mut calls = JoinSet::new();
    for _ in 0..length.as_millis() / 10 {
        let policy = policy.clone();
        calls.spawn(async move { policy.call(|| after(latency, Ok(()))).await });
        sleep(ms(10)).await;
    }
    calls.join_all().await.iter().flatten().count()
}

#[tokio::test(start_paused = true)]
async fn open_streams_do_not_count_toward_it() {
    let breaker = owned(BreakerConfig::new());
    let (policy, streaming) = (timed(&breaker, secs(1)), Policy::new().breaker(&breaker));
    let open = || async { Ok(stream::iter([Ok::<_, Fault>(())]).chain(stream::pending())) };
    let mut streams = Vec::from_iter((0..20).map(|_| Box::pin(streaming.stream(open))));
    for stream in &mut streams {
        stream.next().await.unwrap().unwrap();
    }
    steady(&policy, secs(3), secs(9)).await;
    assert!(breaker.stats().limit().is_some_and(|limit| limit < 20));
    steady(&policy, secs(2), ms(20)).await;
    assert_eq!((steady(&policy, secs(1), ms(20)).await, breaker.stats().in_flight()), (100, 20));
}

#[tokio::test(start_paused = true)]
async fn what_it_learnt_ends_with_time_and_not_with_traffic() {
    for idle in [secs(10), secs(3_600)] {
        let breaker = owned(BreakerConfig::new());
        steady(&timed(&breaker, secs(1)), secs(3), secs(9)).await;
        assert_ne!(breaker.state(), State::Closed);
        sleep(idle).await;
        assert_eq!((breaker.stats().limit(), reason(&breaker)), (None, Some(Reason::Idle)));
        assert_eq!(batch(&breaker).await, 100);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_s_haste_teaches_nothing() {
    for has_other_calls in [false, true] {
        let breaker = owned(BreakerConfig::new());
        let policy = timed(&breaker, secs(1));
        for _ in 0..30 {
            steady(&policy, if has_other_calls { secs(1) } else { secs(0) }, ms(50)).await;
            let hasty = || deadline::within(ms(10), policy.call(|| after(ms(50), Ok(()))));
            join_all((0..12).map(|_| hasty())).await;
            assert_eq!(breaker.stats().limit(), None);
            sleep(secs(2)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn attempts_that_are_never_answered_do_not_keep_the_rest_out() {
    let (breaker, _never_ends) = full(BreakerConfig::new()).await;
    let policy = timed(&breaker, secs(1));
    steady(&policy, secs(2), ms(5)).await;
    assert_eq!(steady(&policy, secs(1), ms(5)).await, 100);
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_drifts_slower_with_no_queue_soon_serves_everyone_again() {
    let policy = Policy::new().timeout(secs(1)).retries(3).breaker(fresh_name());
    let mut calls = Vec::new();
    for number in 0..8_000u64 {
        let (policy, latency) = (policy.clone(), 20 + (number.saturating_sub(2_000) / 3).min(500));
        calls.push(tokio::spawn(async move { policy.call(|| after(ms(latency), Ok(()))).await }));
        sleep(ms(5)).await;
    }
    for call in calls.split_off(6_500) {
        assert_eq!(call.await.unwrap(), Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_error_that_comes_as_the_time_runs_out_is_a_sign_of_overload() {
    let ignored = Fault::Judged(Verdict::ignored());
    for (takes, fault, limits) in
        [(ms(950), DOWN, true), (ms(850), DOWN, false), (ms(950), ignored, false)]
    {
        let breaker = owned(BreakerConfig::new().min_calls(999));
        let policy = Policy::new().timeout(secs(1)).breaker(&breaker);
        for _ in 0..8 {
            policy.call(|| after(ms(10), Ok(()))).await.unwrap();
        }
        for _ in 0..10 {
            policy.call(|| after(takes, Err(fault.clone()))).await.unwrap_err();
        }
        assert_eq!(breaker.stats().limit().is_some(), limits, "{takes:?} {fault:?}");
    }
}
