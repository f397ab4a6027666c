//! Permits that are taken by hand.

use futures_util::future::join_all;
use resilient::{Demand, Priority};
use tokio::time::Instant;

use crate::prelude::*;

fn one_at_a_time() -> Breaker {
    owned(BreakerConfig::new().max_concurrent(1).max_wait(secs(60)))
}

/// Each holds its permit for a second. Gives the second in which each got it.
async fn turns<const N: usize>(breaker: &Breaker, demands: [Demand; N]) -> Vec<u64> {
    let start = Instant::now();
    let take = async |demand| {
        let (permit, at) = (send(breaker.acquire(demand)).await.unwrap(), start.elapsed());
        sleep(secs(1)).await;
        permit.record(Verdict::healthy());
        at.as_secs()
    };
    join_all(demands.map(take)).await
}

#[tokio::test(start_paused = true)]
async fn waiters_go_by_priority_and_tenants_take_turns() {
    let [low, normal, high] =
        [Priority::Low, Priority::Normal, Priority::High].map(|it| Demand::new().priority(it));
    assert_eq!(turns(&one_at_a_time(), [normal, low, normal, high]).await, [0, 3, 2, 1]);

    let [busy, quiet] = ["busy", "quiet"].map(|it| Demand::new().tenant(it));
    let turns = turns(&one_at_a_time(), [busy, busy, busy, busy, quiet]).await;
    assert!(turns[4] <= 2, "{turns:?}");
}

#[tokio::test(start_paused = true)]
async fn a_cost_is_waited_for_and_one_that_can_never_fit_is_refused() {
    let breaker = owned(BreakerConfig::new().max_cost(100, secs(10)).max_wait(secs(60)));
    let turns = turns(&breaker, [Demand::new().cost(100); 2]).await;
    assert!(turns[1] >= 10, "{turns:?}");
    let refusal = breaker.acquire(Demand::new().cost(101)).await.unwrap_err();
    assert_eq!((refusal.kind(), breaker.stats().total().refused()), (ErrorKind::Busy, 1));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_with_its_callers_deadline_or_a_drop_or_an_opening_and_leaves_nothing() {
    let breaker = one_at_a_time();
    let (held, start) = (breaker.try_acquire().unwrap(), Instant::now());
    let waited = deadline::within(secs(2), breaker.acquire(Demand::new())).await;
    assert!(!matches!(waited, Ok(Ok(_))) && start.elapsed() <= secs(2));
    drop(started(breaker.acquire(Demand::new())).await);

    let waiter = started(breaker.acquire(Demand::new())).await;
    breaker.set_mode(Mode::ForcedOpen);
    assert_eq!(waiter.await.unwrap_err().kind(), ErrorKind::Open);
    drop(held);
    assert_eq!((breaker.stats().waiting(), breaker.stats().in_flight()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn none_is_given_once_the_deadline_has_passed() {
    let (breaker, mut late) = (owned(BreakerConfig::new()), None);
    _ = deadline::within(secs(1), async {
        late = Some(deadline::inherit(breaker.acquire(Demand::new())));
    })
    .await;
    sleep(secs(2)).await;
    assert_eq!(late.unwrap().await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_asks_for_one_as_its_time_ends_has_timed_out() {
    let (breaker, policy) = (owned(BreakerConfig::new()), Policy::new().timeout(secs(1)));
    let late = || async {
        sleep(secs(1)).await;
        breaker.acquire(Demand::new()).await
    };
    assert_eq!(policy.call(late).await.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test(start_paused = true)]
async fn an_answered_permit_is_one_success_and_holds_its_slot_until_it_ends() {
    let failure = Some(Verdict::failure());
    for (end, failed) in [(None, 0), (Some(Verdict::healthy()), 0), (failure, 1)] {
        let breaker = owned(BreakerConfig::new().max_concurrent(1));
        let mut permit = breaker.acquire(Demand::new()).await.unwrap();
        permit.answered();
        permit.answered();
        assert_eq!(breaker.try_acquire().unwrap_err().kind(), ErrorKind::Busy);
        match end {
            Some(verdict) => permit.record(verdict),
            None => drop(permit),
        }
        let total = breaker.stats().total();
        assert_eq!((total.succeeded(), total.failed(), total.cut_short()), (1, failed, 0));
        assert!(breaker.try_acquire().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_only_before_the_answer() {
    for is_answered in [false, true] {
        let breaker = owned(BreakerConfig::new());
        let mut permit = breaker.try_acquire().unwrap();
        let task = tokio::spawn(async move {
            if is_answered {
                permit.answered();
            }
            panic!("with {permit:?}");
        });
        task.await.unwrap_err();
        assert_eq!(breaker.stats().total().failed(), u64::from(!is_answered));
    }
}
