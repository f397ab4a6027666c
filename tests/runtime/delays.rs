//! Throttles, the delays that peers ask for, and a policy's hooks around a retry.

use std::io;
use std::sync::{Arc, Mutex};

use resilient::{Cause, Classify};

use crate::prelude::*;

async fn starts(policy: Policy, verdict: Verdict) -> Vec<u64> {
    let attempts = Attempts::default();
    policy.jitter(false).call(|| attempts.fail(Fault::Judged(verdict))).await.unwrap_err();
    attempts.starts_ms()
}

#[tokio::test(start_paused = true)]
async fn a_throttle_with_no_delay_backs_off_from_half_a_second() {
    #[derive(Classify)]
    #[classify(throttled)]
    struct SlowDown;

    let (policy, throttled) = (Policy::new().retries(3), SlowDown.classify());
    assert_eq!(starts(policy.clone(), throttled).await, [0, 500, 1_500, 3_500]);
    assert_eq!(starts(policy.clone().backoff(secs(2)), throttled).await, [0, 2_000, 6_000, 14_000]);
    assert_eq!(
        starts(policy.clone().max_backoff(ms(100)), throttled).await,
        [0, 500, 1_000, 1_500]
    );
    assert_eq!(starts(policy.backoff(ms(0)), throttled.retry_after(ms(9))).await, [0, 9, 18, 27]);
    assert_eq!(Verdict::ignored().retry_after(secs(1)), throttled.retry_after(secs(1)));
}

#[tokio::test(start_paused = true)]
async fn max_retry_after_is_the_longest_delay_that_is_obeyed() {
    #[resilient(retries = 1, jitter = false, max_retry_after = "1m")]
    async fn patient(attempts: &Attempts, delay: Duration) -> Result<(), Fault> {
        attempts.fail(Fault::Judged(Verdict::throttled().retry_after(delay))).await
    }

    for (delay, expected) in [(secs(60), &[0, 60_000][..]), (secs(61), &[0])] {
        let attempts = Attempts::default();
        patient(&attempts, delay).await.unwrap_err();
        assert_eq!(attempts.starts_ms(), expected);
    }
    let (policy, two_seconds) =
        (Policy::new().retries(1), Verdict::throttled().retry_after(secs(2)));
    assert_eq!(starts(policy.max_retry_after(secs(1)), two_seconds).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_a_hedge_was_told_holds_for_the_retry() {
    let attempts = Attempts::default();
    let body = || match attempts.start() {
        1 => after(ms(100), Err(DOWN)),
        2 => after(ms(10), Err(Fault::Judged(Verdict::throttled().retry_after(secs(5))))),
        _ => after(ms(1), Ok(())),
    };
    Policy::new().retries(1).jitter(false).hedge(ms(10)).call(body).await.unwrap();
    assert_eq!(attempts.starts_ms(), [0, 10, 5_020]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_tells_on_retry_and_stops_waiting_at_retry_until() {
    let (told, attempts) = (Arc::new(Mutex::new(Vec::new())), Attempts::default());
    let noted = told.clone();
    let policy = Policy::new().retries(9).jitter(false).retry_until(|| sleep(ms(500)));
    let policy = policy.on_retry(move |cause, wait| {
        noted.lock().unwrap().push((matches!(cause, Cause::Failed(it) if it.is_failure()), wait));
    });
    assert_eq!(send(policy.call(|| after(ms(0), Err(DOWN)))).await, Err(DOWN));
    assert_eq!(*told.lock().unwrap(), [(true, ms(100)), (true, ms(200)), (true, ms(400))]);
    assert_eq!(attempts.elapsed_ms(), 500);

    let unkept = policy.call_with(|_| Verdict::failure().retry(), || after(ms(0), Ok(()))).await;
    assert!(matches!(unkept, Err(Cause::Stopped(error)) if error.kind() == ErrorKind::Busy));
}

#[tokio::test(start_paused = true)]
async fn a_policy_takes_anyhow_s_and_eyre_s_errors_and_boxes_as_before() {
    let (policy, attempts) = (Policy::new().retries(1), Attempts::default());
    let fail = |kind: io::ErrorKind| (attempts.start(), Err::<(), _>(io::Error::from(kind))).1;
    policy.call(async || anyhow::Ok(fail(io::ErrorKind::NotFound)?)).await.unwrap_err();
    assert!(policy.call(async || eyre::Ok(fail(io::ErrorKind::TimedOut)?)).await.is_err());
    let boxed =
        async || Ok::<_, Box<dyn std::error::Error + Send + Sync>>(fail(io::ErrorKind::NotFound)?);
    policy.call(boxed).await.unwrap_err();
    assert_eq!(attempts.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_may_be_none() {
    #[resilient(timeout = limit, deadline = limit)]
    async fn slow(limit: Option<Duration>) -> Result<(), Fault> {
        after(secs(9), Ok(())).await
    }

    for (limit, stop) in [(None, None), (Some(secs(1)), Some(ErrorKind::DeadlineExceeded))] {
        let policy = Policy::new().timeout(secs(1)).timeout(limit).deadline(limit);
        assert_eq!(
            [stopped(slow(limit).await), stopped(policy.call(|| slow(None)).await)],
            [stop; 2]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_inside_an_error_with_no_labels_does_not_make_a_write_repeatable() {
    #[derive(Debug, thiserror::Error)]
    #[error("the client failed")]
    struct Unlabelled(#[from] io::Error);

    #[resilient(retries = 3, idempotent = is_idempotent)]
    async fn call(
        attempts: &Attempts,
        is_idempotent: bool,
        kind: io::ErrorKind,
    ) -> Result<(), Unlabelled> {
        attempts.start();
        Err(io::Error::from(kind).into())
    }

    use io::ErrorKind::{ConnectionRefused, NotFound};
    for (is_idempotent, kind, runs) in
        [(true, NotFound, 1), (true, ConnectionRefused, 4), (false, ConnectionRefused, 1)]
    {
        let attempts = Attempts::default();
        call(&attempts, is_idempotent, kind).await.unwrap_err();
        assert_eq!(attempts.count(), runs);
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_after_each_bare_throttle_doubles_under_jitter_too() {
    let attempts = Attempts::default();
    let throttled = || attempts.fail(Fault::Judged(Verdict::throttled()));
    Policy::new().retries(3).call(throttled).await.unwrap_err();
    assert!(attempts.elapsed_ms() >= 500 + 1_000 + 2_000);
}
