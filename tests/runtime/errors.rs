use std::io;
use std::sync::Arc;

use resilient::{Cause, Classify, Error};

use crate::prelude::*;

async fn error_of(policy: Policy) -> Error {
    match policy.call_with(|_| Verdict::healthy(), std::future::pending::<Result<(), ()>>).await {
        Err(Cause::Stopped(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn each_error_names_its_cause_and_has_a_verdict() {
    let breaker = owned(BreakerConfig::classic().min_calls(3).max_concurrent(1).probes(1));
    let guarded = || Policy::new().breaker(&breaker);
    let mut errors = vec![
        error_of(guarded().timeout(secs(1))).await,
        error_of(guarded().deadline(secs(2))).await,
    ];
    errors
        .push(deadline::within(secs(1), error_of(Policy::new().deadline(secs(1)))).await.unwrap());
    let permit = breaker.try_acquire().unwrap();
    errors.push(error_of(guarded()).await);
    permit.record(Verdict::failure());
    errors.push(error_of(guarded()).await);
    advance(secs(5)).await;
    let _probe = breaker.try_acquire().unwrap();
    errors.push(error_of(guarded()).await);
    breaker.set_mode(Mode::ForcedOpen);
    errors.push(error_of(guarded()).await);

    let (db, refused) = (Some("db"), Verdict::ignored().not_applied());
    let expected = [
        ("timed out after 1s", db, None, Verdict::failure().retry()),
        ("deadline of 2s exceeded", db, None, Verdict::ignored()),
        ("the caller's deadline was exceeded", None, None, Verdict::ignored()),
        ("breaker \"db\" is busy: max_concurrent is 1", db, None, refused),
        ("breaker \"db\" is open for another 5.0s", db, Some(secs(5)), refused),
        ("breaker \"db\" is open while its probes run", db, Some(secs(0)), refused),
        ("breaker \"db\" is forced open", db, None, refused),
    ];
    for (error, expected) in errors.iter().zip(expected) {
        assert_eq!(
            (&*String::from(error.clone()), error.breaker(), error.retry_after(), error.classify()),
            expected
        );
        assert_eq!(io::Error::from(error.clone()).classify(), expected.3);
    }
    assert_eq!(io::Error::from(errors.remove(0)).kind(), io::ErrorKind::TimedOut);
}

#[test]
fn io_errors_are_judged_by_kind_also_behind_a_pointer() {
    for (kind, verdict) in [
        (io::ErrorKind::NotFound, Verdict::healthy()),
        (io::ErrorKind::ConnectionReset, Verdict::failure().retry()),
        (io::ErrorKind::ConnectionRefused, Verdict::failure().retry().not_applied()),
    ] {
        let error = || io::Error::from(kind);
        assert_eq!(
            [error().classify(), Box::new(error()).classify(), Arc::new(error()).classify()],
            [verdict; 3]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn call_with_says_which_way_a_call_failed() {
    let policy = Policy::new();
    let only_even = |result: &Result<u8, &str>| match result {
        Ok(1) => Verdict::failure(),
        _ => Verdict::healthy(),
    };
    assert!(matches!(policy.call_with(only_even, || async { Ok(2) }).await, Ok(2)));
    assert!(matches!(
        policy.call_with(only_even, || async { Ok(1) }).await,
        Err(Cause::BadValue(1))
    ));
    assert!(matches!(
        policy.call_with(only_even, || async { Err("no") }).await,
        Err(Cause::Failed("no"))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_cause_turns_back_into_the_call_s_result() {
    let timeout = error_of(Policy::new().timeout(secs(1))).await;
    let causes = [Cause::Stopped(timeout), Cause::Failed("no".to_owned()), Cause::BadValue(1)];
    assert_eq!(
        causes.map(Cause::into_result),
        [Err("timed out after 1s".into()), Err("no".into()), Ok(1)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_be_shared_between_tasks() {
    let policy = Arc::new(Policy::new().timeout(secs(1)).retries(1));
    let task = tokio::spawn(async move { policy.call(|| after(ms(1), Ok(()))).await });
    assert_eq!(task.await.unwrap(), Ok(()));
}
