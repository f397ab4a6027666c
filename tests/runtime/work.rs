//! Batches, free retries, fail-over and writes.

use std::cell::RefCell;

use futures_util::future::join_all;

use crate::prelude::*;

const EXPIRED: Fault = Fault::Judged(Verdict::healthy().free().not_applied());
const UNREACHED: Fault = Fault::Judged(Verdict::failure().retry().not_applied());

fn successes(results: Vec<Result<(), Fault>>) -> usize {
    results.into_iter().flatten().count()
}

#[tokio::test(start_paused = true)]
async fn a_hundred_payments_outlive_their_token_at_no_cost_to_the_budget() {
    #[resilient(retries = 1, idempotent = false, breaker = "bank")]
    async fn pay() -> Result<(), Fault> {
        let is_first = resilient::attempt().unwrap().number() == 1;
        after(ms(10), if is_first { Err(EXPIRED) } else { Ok(()) }).await
    }
    let _guard = isolate();
    assert_eq!(successes(join_all((0..100).map(|_| pay())).await), 100);
    let budget = resilient::budget("bank").stats();
    assert_eq!((budget.first_attempts(), budget.retries()), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn retries_bound_free_ones_and_running_out_is_not_giving_up() {
    let (attempts, outer, inner) =
        (Attempts::default(), Policy::new().retries(1), Policy::new().retries(2));
    assert_eq!(outer.call(|| inner.call(|| attempts.fail(EXPIRED))).await, Err(EXPIRED));
    assert_eq!(attempts.count(), 6);
}

#[tokio::test(start_paused = true)]
async fn every_call_is_served_with_a_dead_replica_before_and_after_its_breaker_opens() {
    #[resilient(timeout = "1s", retries = 1, breaker = "replicas", key = host)]
    async fn read(host: u32) -> Result<(), Fault> {
        after(ms(2), if host == 0 { Err(DOWN) } else { Ok(()) }).await
    }
    #[resilient(retries = 1, retry_nested = true, budget = false, backoff = "0s")]
    async fn from_any() -> Result<(), Fault> {
        read(resilient::attempt().unwrap().number() - 1).await
    }
    let (_guard, mut states) = (isolate(), Vec::new());
    for _ in 0..300 {
        states.push(resilient::breaker("replicas").for_key(0).state());
        assert_eq!(from_any().await, Ok(()));
    }
    assert_eq!((states[0], states[299]), (State::Closed, State::Open));
}

#[tokio::test(start_paused = true)]
async fn only_retry_nested_retries_a_refusal_and_it_pays_nothing() {
    let (_guard, breaker) = (isolate(), owned(BreakerConfig::classic().consecutive_failures(1)));
    feed(&breaker, "F");
    resilient::budget("empty").configure(BudgetConfig::new().ratio(0.0).reserve(0)).unwrap();
    for (retry_nested, starts) in [(true, &[0, 100, 300][..]), (false, &[0])] {
        let attempts = Attempts::default();
        let policy = Policy::new().retries(2).jitter(false).budget("empty");
        let body = || {
            attempts.start();
            call(&breaker, ms(1), Ok(()))
        };
        let result = policy.retry_nested(retry_nested).call(body).await;
        assert_eq!((stopped(result), &*attempts.starts_ms()), (Some(ErrorKind::Open), starts));
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_factor_multiplies_each_wait_up_to_the_cap() {
    for (factor, starts) in
        [(1.0, [0, 100, 200, 300]), (1.5, [0, 100, 250, 475]), (10.0, [0, 100, 1_100, 3_100])]
    {
        let attempts = Attempts::default();
        let policy = Policy::new().retries(3).jitter(false).max_backoff(secs(2));
        policy.backoff_factor(factor).call(|| attempts.fail(DOWN)).await.unwrap_err();
        assert_eq!(attempts.starts_ms(), starts);
    }
}

#[tokio::test(start_paused = true)]
async fn attempt_describes_the_innermost_call() {
    let (policy, seen) = (Policy::new().retries(1).retry_nested(true), RefCell::new(Vec::new()));
    let note = || seen.borrow_mut().push(resilient::attempt().unwrap());
    let inner = || {
        note();
        after(ms(1), Err(EXPIRED))
    };
    let outer = || async {
        let result = policy.call(inner).await;
        note();
        result
    };
    policy.call(outer).await.unwrap_err();
    let seen = seen.take();
    assert_eq!(seen.iter().map(|each| each.number()).collect::<Vec<_>>(), [1, 2, 1, 1, 2, 2]);
    let first_with_its_id =
        seen.iter().map(|a| seen.iter().position(|b| a.call_id() == b.call_id()));
    assert_eq!(first_with_its_id.flatten().collect::<Vec<_>>(), [0, 0, 2, 3, 3, 2]);
    assert!(seen.iter().all(|each| !each.is_hedge()) && resilient::attempt().is_none());
}

#[tokio::test(start_paused = true)]
async fn not_applied_matches_only_if_no_attempt_can_have_been_applied() {
    /// Attempts past the end of `faults` hang.
    #[resilient(timeout = "1s", retries = 1, breaker = breaker, budget = false)]
    #[fallback(Ok(()), on = not_applied)]
    async fn write(breaker: &Breaker, faults: &[Fault]) -> Result<(), Fault> {
        match faults.get(resilient::attempt().unwrap().number() as usize - 1) {
            Some(fault) => Err(fault.clone()),
            None => std::future::pending().await,
        }
    }
    let breaker = owned(BreakerConfig::new());
    assert_eq!(write(&breaker, &[UNREACHED, UNREACHED]).await, Ok(()));
    for faults in [&[DOWN, UNREACHED][..], &[UNREACHED, DOWN], &[UNREACHED], &[NOT_FOUND]] {
        assert!(write(&breaker, faults).await.is_err(), "{faults:?}");
    }

    let mut refused_after_a_timeout = started(write(&breaker, &[])).await;
    advance(secs(1)).await;
    assert!(futures_util::poll!(&mut refused_after_a_timeout).is_pending());
    breaker.set_mode(Mode::ForcedOpen);
    assert_eq!(stopped(refused_after_a_timeout.await), Some(ErrorKind::Open));
    assert_eq!(write(&breaker, &[]).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn nothing_overrides_idempotent_false() {
    let write = || Policy::new().idempotent(false).retries(3);
    let keys = [
        write().persist(true),
        write().retry_nested(true),
        write().hedge(ms(1)),
        write().no_budget(),
    ];
    let open = owned(BreakerConfig::new().consecutive_failures(1).cooldown(secs(999)));
    feed(&open, "F");
    for policy in keys {
        for fault in [DOWN, Fault::Judged(Verdict::healthy().free())] {
            let attempts = Attempts::default();
            let body = || {
                attempts.start();
                after(ms(10), Err(fault.clone()))
            };
            policy.call(body).await.unwrap_err();
            assert_eq!(attempts.count(), 1);
        }
        let (attempts, nested) = (Attempts::default(), write());
        let write_then_be_refused = || async {
            nested.call(|| std::future::ready(Ok::<_, Fault>(attempts.start()))).await?;
            call(&open, ms(1), Ok(())).await
        };
        policy.call(write_then_be_refused).await.unwrap_err();
        assert_eq!(attempts.count(), 1);
    }
}
