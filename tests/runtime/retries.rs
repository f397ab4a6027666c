use std::rc::Rc;

use crate::prelude::*;

fn steady(retries: u32) -> Policy {
    Policy::new().retries(retries).jitter(false)
}

async fn starts(policy: Policy, fault: Fault) -> Vec<u64> {
    let attempts = Attempts::default();
    assert_eq!(policy.call(|| attempts.fail(fault.clone())).await, Err(fault));
    assert_eq!(
        Some(attempts.elapsed_ms()),
        attempts.starts_ms().pop(),
        "it slept after the last attempt"
    );
    attempts.starts_ms()
}

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_up_to_its_cap() {
    assert_eq!(starts(steady(3), DOWN).await, [0, 100, 300, 700]);
    assert_eq!(starts(steady(3).backoff(ms(50)), DOWN).await, [0, 50, 150, 350]);
    assert_eq!(starts(steady(3).max_backoff(ms(150)), DOWN).await, [0, 100, 250, 400]);
    assert_eq!(starts(steady(2).backoff(secs(8)), DOWN).await, [0, 8_000, 18_000]);
    assert_eq!(starts(steady(2).backoff(secs(20)), DOWN).await, [0, 20_000, 40_000]);
}

#[tokio::test(start_paused = true)]
async fn the_backoff_stays_within_its_cap_past_attempt_64() {
    let attempts = Attempts::default();
    let policy = steady(u32::MAX);
    policy
        .call(|| async { if attempts.start() < 200 { Err(DOWN) } else { Ok(()) } })
        .await
        .unwrap();
    assert!(attempts.starts_ms()[7..].windows(2).all(|pair| pair[1] - pair[0] == 10_000));
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_callers_across_the_whole_cap() {
    fastrand::seed(7);
    let mut tenths = [0; 10];
    for _ in 0..1_000 {
        let wait = starts(Policy::new().retries(1).backoff(secs(10)), DOWN).await[1];
        tenths[(wait as usize - 1) / 1_000] += 1;
    }
    assert!(tenths.iter().all(|callers| (60..140).contains(callers)), "{tenths:?}");
}

#[tokio::test(start_paused = true)]
async fn no_backoff_still_yields() {
    let other = tokio::spawn(async {});
    let policy = steady(1).backoff(Duration::ZERO);
    let attempts = Attempts::default();
    let once_the_other_has_run = || async {
        attempts.start();
        if other.is_finished() { Ok(()) } else { Err(DOWN) }
    };
    policy.call(once_the_other_has_run).await.unwrap();
    assert_eq!(attempts.starts_ms(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn only_a_verdict_that_asks_is_retried() {
    for verdict in [Verdict::healthy(), Verdict::failure(), Verdict::ignored()] {
        assert_eq!(starts(steady(1), Fault::Judged(verdict)).await, [0]);
        assert_eq!(starts(steady(1), Fault::Judged(verdict.retry())).await, [0, 100]);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_a_floor_and_above_the_cap_ends_the_call() {
    let busy_for = |wait| Fault::Judged(Verdict::ignored().retry_after(wait));
    assert_eq!(starts(steady(2), busy_for(ms(150))).await, [0, 150, 350]);
    assert_eq!(starts(steady(1), busy_for(secs(10))).await, [0, 10_000]);
    assert_eq!(starts(steady(1), busy_for(ms(10_001))).await, [0]);
    assert_eq!(starts(steady(1), busy_for(Duration::MAX)).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_must_end_before_the_deadline() {
    assert_eq!(starts(steady(9).deadline(ms(300)), DOWN).await, [0, 100]);
    assert_eq!(starts(steady(9).deadline(ms(301)), DOWN).await, [0, 100, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_write_repeats_only_what_was_not_applied() {
    let write = || steady(1).idempotent(false).timeout(secs(1));
    assert_eq!(starts(write(), DOWN).await, [0]);
    assert_eq!(
        starts(write(), Fault::Judged(Verdict::failure().retry().not_applied())).await,
        [0, 100]
    );
    let attempts = Attempts::default();
    assert_eq!(
        (stopped(write().call(|| attempts.hang()).await), attempts.count()),
        (Some(ErrorKind::Timeout), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn retries_end_when_the_breaker_opens_for_longer_than_their_backoffs() {
    let breaker = owned(BreakerConfig::classic().min_calls(2));
    assert_eq!(starts(steady(5).breaker(&breaker), DOWN).await, [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_during_the_wait_refuses_the_retry() {
    let breaker = owned(BreakerConfig::new());
    let policy = steady(9).breaker(&breaker);
    let attempts = Attempts::default();
    let waiting = started(policy.call(|| attempts.fail(DOWN))).await;
    breaker.set_mode(Mode::ForcedOpen);
    assert_eq!((stopped(waiting.await), attempts.count()), (Some(ErrorKind::Open), 1));
}

#[tokio::test(start_paused = true)]
async fn the_failed_result_is_dropped_before_the_wait() {
    let connection = Rc::new(());
    let policy = steady(1);
    let failing = policy
        .call_with(|_| Verdict::failure().retry(), || async { Err::<(), _>(connection.clone()) });
    let _waiting = started(failing).await;
    assert_eq!(Rc::strong_count(&connection), 1);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_value_can_ask_for_another_attempt() {
    let attempts = Attempts::default();
    let until_done = |result: &Result<usize, ()>| match result {
        Ok(3) => Verdict::healthy(),
        _ => Verdict::healthy().retry(),
    };
    let poll = || async { Ok(attempts.start()) };
    assert_eq!(steady(9).call_with(until_done, poll).await.unwrap(), 3);
    assert_eq!(steady(1).call_with(until_done, poll).await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn no_duration_panics() {
    let forever = Duration::MAX;
    let config = BreakerConfig::classic()
        .window(forever)
        .cooldown(forever)
        .slow_calls(forever, 1.0)
        .min_calls(2);
    let breaker = owned(config);
    let policy =
        steady(u32::MAX).timeout(forever).deadline(forever).backoff(forever).breaker(&breaker);
    deadline::within(forever, policy.call(|| after(ms(1), Ok(())))).await.unwrap().unwrap();
    let waiting = steady(1).backoff(forever);
    tokio::time::timeout(secs(86_400), waiting.call(|| after(ms(1), Err(DOWN)))).await.unwrap_err();
    feed(&breaker, "F");
    assert!(breaker.try_acquire().unwrap_err().retry_after() > Some(secs(86_400 * 365)));
}

#[tokio::test(start_paused = true)]
async fn callers_who_are_told_one_delay_return_over_a_quarter_more() {
    fastrand::seed(7);
    let told = || Fault::Judged(Verdict::ignored().retry_after(secs(1)));
    for (policy, latest) in [
        (Policy::new(), 1_250),
        (Policy::new().max_backoff(ms(1_100)), 1_100),
        (Policy::new().deadline(ms(1_100)), 1_050),
    ] {
        let mut returns = Vec::new();
        for _ in 0..20 {
            returns.push(starts(policy.clone().retries(1), told()).await[1]);
        }
        returns.sort_unstable();
        assert!(returns[0] >= 1_000 && returns[19] <= latest, "{returns:?}");
        assert!(returns[19] - returns[0] > (latest - 1_000) / 2, "{returns:?}");
    }
}
