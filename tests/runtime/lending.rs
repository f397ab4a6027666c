//! Calls that are nested on one breaker: whose slot they use, and what is counted.

use std::cell::Cell;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use resilient::Priority;

use crate::prelude::*;

fn slots(count: u32) -> Breaker {
    owned(BreakerConfig::new().max_concurrent(count))
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_stays_within_the_limit_and_all_of_it_is_served() {
    for (limit, lasts) in [(1, 120), (3, 40), (12, 10)] {
        let (breaker, attempts) = (slots(limit), Attempts::default());
        let fan_out = || try_join_all((0..12).map(|_| call(&breaker, ms(10), Ok(()))));
        Policy::new().breaker(&breaker).call(fan_out).await.unwrap();
        assert_eq!((attempts.elapsed_ms(), breaker.stats().in_flight()), (lasts, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn nested_calls_go_ahead_of_new_ones_of_the_same_priority_only() {
    for (priority, new_call_starts) in [(Priority::Normal, 30), (Priority::High, 10)] {
        let breaker = owned(BreakerConfig::new().max_rate(100, secs(1)));
        let (policy, new) = (Policy::new().breaker(&breaker), Attempts::default());
        let outer = policy.call(|| async {
            sleep(ms(1)).await;
            try_join_all((0..2).map(|_| call(&breaker, ms(0), Ok(())))).await
        });
        let policy = policy.clone().priority(priority);
        let (outer, _) = tokio::join!(biased; outer, policy.call(|| new.fail(NOT_FOUND)));
        assert_eq!((outer.is_ok(), new.starts_ms()), (true, vec![new_call_starts]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_waits_no_longer_than_max_wait_or_its_deadline() {
    let (config, policy) = (BreakerConfig::new().max_concurrent(1), Policy::new());
    for (config, policy) in
        [(config.clone().max_wait(ms(50)), policy.clone()), (config, policy.deadline(ms(50)))]
    {
        let (breaker, attempts) = (owned(config), Attempts::default());
        let outer = || async {
            let _borrower = started(call(&breaker, secs(9), Ok(()))).await;
            policy.clone().breaker(&breaker).call(|| attempts.hang()).await
        };
        let result = Policy::new().breaker(&breaker).call(outer).await;
        assert_eq!((stopped(result), attempts.elapsed_ms()), (Some(ErrorKind::Busy), 50));
    }
}

#[tokio::test(start_paused = true)]
async fn a_borrower_that_is_no_longer_polled_does_not_hold_up_its_siblings_for_ever() {
    let breaker = slots(1);
    let policy = Policy::new().breaker(&breaker);
    let nested = policy.clone().timeout(secs(1));
    let outer = || async {
        let mut pages =
            stream::iter(0..4).map(|_| nested.call(|| after(ms(1), Ok(())))).buffered(2);
        while let Some(page) = pages.next().await {
            page.and(nested.call(|| after(ms(1), Ok(()))).await)?;
        }
        Ok::<_, Fault>(())
    };
    tokio::time::timeout(secs(20), policy.call(outer)).await.unwrap().unwrap();
    assert_eq!(breaker.stats().in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_borrower_that_outlives_its_lender_keeps_the_slot() {
    let breaker = slots(1);
    let outer = || async {
        let breaker = breaker.clone();
        tokio::spawn(deadline::inherit(async move { call(&breaker, ms(9), Ok(())).await }));
        after(ms(1), Ok(())).await
    };
    Policy::new().breaker(&breaker).call(outer).await.unwrap();
    assert!(breaker.try_acquire().is_err());
    sleep(ms(9)).await;
    assert_eq!((breaker.stats().in_flight(), breaker.stats().total().succeeded()), (0, 2));
}

/// Each leaf takes some time, and some callers give up half-way.
async fn tree(
    breaker: &Breaker,
    seed: u64,
    depth: u32,
    leaves: &Cell<(u32, u32)>,
) -> Result<(), Fault> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (policy, seed) = (Policy::new().breaker(breaker), random.u64(..));
    let call = policy.call(|| async {
        let mut random = fastrand::Rng::with_seed(seed);
        if depth == 0 || random.u8(..4) == 0 {
            let (now, most) = leaves.get();
            leaves.set((now + 1, most.max(now + 1)));
            let _ended = OnDrop(|| leaves.set((leaves.get().0 - 1, leaves.get().1)));
            return after(ms(random.u64(1..9)), Ok(())).await;
        }
        let children =
            (0..random.u8(1..4)).map(|_| tree(breaker, random.u64(..), depth - 1, leaves));
        Box::pin(try_join_all(children)).await.map(drop)
    });
    let patience = if random.u8(..5) == 0 { ms(random.u64(..20)) } else { Duration::MAX };
    tokio::time::timeout(patience, call).await.unwrap_or(Ok(()))
}

#[tokio::test(start_paused = true)]
async fn random_trees_finish_within_the_limit_and_leave_nothing_behind() {
    for seed in 0..500 {
        let (limit, leaves) = (seed as u32 % 4 + 1, Cell::new((0, 0)));
        let breaker = owned(BreakerConfig::new().max_concurrent(limit).max_wait(secs(60)));
        let trees = join_all((0..4).map(|root| tree(&breaker, seed * 4 + root, 3, &leaves)));
        let results = tokio::time::timeout(ms(900), trees).await.expect("it never stalls");
        assert!(results.iter().all(Result::is_ok) && leaves.get().1 <= limit, "seed {seed}");
        assert_eq!((breaker.stats().in_flight(), breaker.stats().waiting()), (0, 0), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_that_passes_through_several_functions_is_counted_once() {
    for (result, counts) in [(Err(DOWN), (0, 1)), (Ok(()), (1, 0))] {
        let breaker = owned(BreakerConfig::new());
        let policy = Policy::new().breaker(&breaker);
        let middle = || policy.call(|| call(&breaker, ms(1), result.clone()));
        assert_eq!(policy.call(middle).await, result);
        let window = breaker.stats().window();
        assert_eq!((window.succeeded(), window.failed()), counts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_s_own_failure_still_counts() {
    let (breaker, attempts) = (owned(BreakerConfig::new()), Attempts::default());
    let policy = Policy::new().breaker(&breaker);
    let (retrying, flaky) = (policy.clone().retries(1), || {
        after(ms(1), if attempts.start() == 1 { Err(DOWN) } else { Ok(()) })
    });
    policy.call(|| async { retrying.call(flaky).await.and(Err::<(), _>(DOWN)) }).await.unwrap_err();
    let window = breaker.stats().window();
    assert_eq!((window.succeeded(), window.failed()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_slot_stays_lent_while_a_task_that_borrowed_it_in_turn_is_running() {
    let (breaker, clock) = (slots(1), Attempts::default());
    let policy = Policy::new().breaker(&breaker);
    let row = || async {
        let breaker = breaker.clone();
        tokio::spawn(deadline::inherit(async move { call(&breaker, ms(100), Ok(())).await }));
        after(ms(1), Ok(())).await
    };
    policy.call(|| async { policy.call(row).await.and(policy.call(row).await) }).await.unwrap();
    assert_eq!((clock.elapsed_ms(), breaker.stats().in_flight()), (101, 1));
}

#[tokio::test(start_paused = true)]
async fn nested_streams_take_turns_but_give_way_to_the_calls_for_their_items() {
    let (policy, clock) = (Policy::new().breaker(slots(1)), Attempts::default());
    let open = || async { Ok(stream::iter([10, 90]).then(|length| after(ms(length), Ok(())))) };
    let three =
        || async { Ok::<_, Fault>(join_all((0..3).map(|_| policy.stream(open).count())).await) };
    assert_eq!((policy.call(three).await, clock.elapsed_ms()), (Ok(vec![2; 3]), 300));

    let for_item = |_| policy.call(|| after(ms(1), Ok(())));
    let each = || async { Ok::<_, Fault>(policy.stream(open).then(for_item).count().await) };
    assert_eq!((policy.call(each).await, clock.elapsed_ms()), (Ok(2), 402));
}

#[tokio::test(start_paused = true)]
async fn a_borrower_with_no_time_limit_that_is_not_polled_gives_way_in_the_end() {
    let breaker = slots(1);
    let outer = || async {
        let parked = started(call(&breaker, ms(100), Ok(()))).await;
        call(&breaker, ms(1), Ok(())).await.and(parked.await)
    };
    let policy = Policy::new().breaker(&breaker);
    assert_eq!(tokio::time::timeout(secs(61), policy.call(outer)).await, Ok(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_runs_out_of_time_while_its_calls_wait_is_no_failure() {
    let breaker = slots(1);
    let rows = || async {
        join_all((0..20).map(|_| call(&breaker, ms(90), Ok(())))).await;
        after(secs(1), Ok(())).await
    };
    Policy::new().timeout(secs(1)).breaker(&breaker).call(rows).await.unwrap_err();
    assert_eq!(breaker.stats().total().failed(), 0);
}

#[tokio::test(start_paused = true)]
async fn long_nested_calls_with_no_time_limit_stay_within_the_limit() {
    let breaker = owned(BreakerConfig::new().max_concurrent(2));
    let (policy, running) = (Policy::new().breaker(&breaker), std::cell::Cell::new(0));
    let upload = || async {
        running.set(running.get() + 1);
        let at_once = running.get();
        sleep(secs(600)).await;
        running.set(running.get() - 1);
        Ok::<_, Fault>(at_once)
    };
    let all = || futures_util::future::try_join_all((0..40).map(|_| policy.call(upload)));
    assert_eq!(policy.call(all).await.unwrap().into_iter().max(), Some(2));
}
