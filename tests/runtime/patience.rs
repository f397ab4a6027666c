//! How long a call waits under a quota, and that no waiter holds up another.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use resilient::Priority;
use tokio::task::JoinSet;

use crate::prelude::*;

fn rate(attempts: u32) -> BreakerConfig {
    BreakerConfig::new().max_rate(attempts, secs(1))
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_only_while_it_has_time_left_for_its_attempt() {
    for is_callers in [false, true] {
        let (breaker, mut calls) = (owned(rate(50)), JoinSet::new());
        let (limited, plain) = (Policy::new().deadline(secs(1)), Policy::new());
        let (outer, inner) =
            if is_callers { (plain.clone().timeout(secs(1)), plain) } else { (plain, limited) };
        for _ in 0..3_750 {
            let (outer, inner) = (outer.clone(), inner.clone().breaker(&breaker));
            calls.spawn(async move { outer.call(|| inner.call(|| after(ms(50), Ok(())))).await });
            sleep(ms(16)).await;
        }
        let (succeeded, total) =
            (calls.join_all().await.iter().flatten().count(), breaker.stats().total());
        assert!(succeeded >= 3_000 && total.failed() + total.cut_short() == 0, "{succeeded}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_not_polled_holds_up_the_next_for_a_second() {
    let (breaker, clock) = (owned(rate(10).max_wait(secs(600))), Attempts::default());
    let mut pages = stream::iter(0..4).map(|_| call(&breaker, ms(1), Ok(()))).buffered(2);
    while let Some(page) = pages.next().await {
        page.and(call(&breaker, ms(1), Ok(())).await).unwrap();
    }
    assert!(clock.elapsed_ms() < 10_000, "{}", clock.elapsed_ms());
}

#[tokio::test(start_paused = true)]
async fn a_moment_with_no_slot_does_not_empty_the_queue_for_tokens() {
    let breaker = owned(rate(10).max_concurrent(2));
    let calls = (0..40).map(|index| call(&breaker, ms(if index < 2 { 210 } else { 10 }), Ok(())));
    assert_eq!(join_all(calls).await.iter().flatten().count(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_high_call_gets_the_next_token_past_a_low_call_s_fan_out() {
    let (breaker, high) = (owned(rate(10)), Attempts::default());
    let policy = |priority| Policy::new().breaker(&breaker).priority(priority);
    let fan_out =
        || async { Ok::<_, Fault>(join_all((0..45).map(|_| call(&breaker, ms(1), Ok(())))).await) };
    let low = policy(Priority::Low);
    let _ = tokio::join!(low.call(fan_out), async {
        sleep(ms(250)).await;
        policy(Priority::High).call(|| high.fail(NOT_FOUND)).await
    });
    assert_eq!(high.starts_ms(), [300]);
}

#[tokio::test(start_paused = true)]
async fn persist_with_no_backoff_sleeps_while_it_is_refused() {
    let breaker = owned(BreakerConfig::new());
    breaker.set_mode(Mode::ForcedOpen);
    let policy = Policy::new().persist(true).backoff(Duration::ZERO).breaker(&breaker);
    let mut call = started(policy.call(|| after(ms(1), Ok(())))).await;
    for _ in 0..1_000 {
        let _ = futures_util::poll!(&mut call);
        advance(ms(10)).await;
    }
    assert!(breaker.stats().total().refused() < 40);
}

#[tokio::test(start_paused = true)]
async fn slow_answers_of_long_ago_do_not_keep_quick_calls_from_waiting() {
    let breaker = owned(BreakerConfig::new().max_rate(100, secs(1)));
    futures_util::future::join_all((0..100).map(|_| call(&breaker, secs(3), Ok(())))).await;
    sleep(secs(3_600)).await;
    let policy = Policy::new().deadline(ms(500)).breaker(&breaker);
    let calls = (0..10).map(|_| policy.call(|| after(ms(5), Ok(()))));
    assert_eq!(futures_util::future::join_all(calls).await, [const { Ok(()) }; 10]);
}

#[tokio::test(start_paused = true)]
async fn many_waiters_that_are_not_polled_cost_little_more_than_one() {
    let (breaker, clock) = (owned(BreakerConfig::new().max_rate(50, secs(1))), Attempts::default());
    call(&breaker, ms(0), Ok(())).await.unwrap();
    let mut sleepers = Vec::new();
    for _ in 0..8 {
        sleepers.push(started(call(&breaker, ms(0), Ok(()))).await);
    }
    assert_eq!(call(&breaker, ms(0), Ok(())).await, Ok(()));
    assert!(clock.elapsed_ms() < 1_500, "{}", clock.elapsed_ms());
}

#[tokio::test(start_paused = true)]
async fn a_quick_call_keeps_only_its_own_function_s_time_beside_slow_ones() {
    let breaker = owned(rate(50));
    join_all((0..20).map(|_| call(&breaker, secs(10), Ok(())))).await;
    let (quick, attempts) =
        (Policy::new().deadline(secs(2)).breaker(&breaker), Attempts::default());
    let (_, result) =
        tokio::join!(call(&breaker, secs(10), Ok(())), quick.call(|| attempts.fail(NOT_FOUND)));
    assert_eq!((result, attempts.starts_ms()), (Err(NOT_FOUND), vec![20]));
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_consumer_calls_the_same_breaker_gets_the_full_rate() {
    let (breaker, clock) = (owned(rate(50)), Attempts::default());
    let mut pages = stream::iter(0..100).map(|_| call(&breaker, ms(1), Ok(()))).buffered(8);
    while let Some(page) = pages.next().await {
        page.and(call(&breaker, ms(1), Ok(())).await).unwrap();
    }
    assert!(clock.elapsed_ms() <= 4_200, "{}", clock.elapsed_ms());
}

#[tokio::test(start_paused = true)]
async fn workers_and_a_burst_wait_for_as_long_as_the_quota_keeps_serving() {
    for width in [30, 200] {
        let breaker = owned(rate(2));
        let jobs = stream::iter(0..200).map(|_| call(&breaker, ms(50), Ok(())));
        let results: Vec<_> = jobs.buffer_unordered(width).collect().await;
        assert_eq!(results.iter().flatten().count(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn workers_wait_out_a_pause_of_a_minute_but_not_a_quota_that_has_stopped() {
    let (breaker, clock) = (owned(rate(10)), Attempts::default());
    let throttled = Fault::Judged(Verdict::throttled().retry_after(secs(60)));
    let jobs = join_all((0..100).map(|_| call(&breaker, ms(0), Ok(()))));
    let (_, results) = tokio::join!(call(&breaker, ms(2_050), Err(throttled)), jobs);
    assert_eq!((results.iter().flatten().count(), clock.elapsed_ms()), (100, 69_950));

    let (breaker, clock) =
        (owned(BreakerConfig::new().max_rate(1, secs(3_600))), Attempts::default());
    call(&breaker, ms(0), Ok(())).await.unwrap();
    let result = call(&breaker, ms(0), Ok(())).await;
    assert_eq!((stopped(result), clock.elapsed_ms()), (Some(ErrorKind::Busy), 0));
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_goes_on_growing_is_refused_within_five_seconds() {
    for gap in [ms(5), ms(30), ms(80)] {
        let (breaker, mut calls) = (owned(rate(10)), JoinSet::new());
        for _ in 0..secs(60).div_duration_f32(gap) as u32 {
            let (breaker, clock) = (breaker.clone(), tokio::time::Instant::now());
            calls.spawn(
                async move { (call(&breaker, ms(1), Ok(())).await.is_ok(), clock.elapsed()) },
            );
            sleep(gap).await;
        }
        let ended = calls.join_all().await;
        let slowest = ended.iter().map(|(_, took)| *took).max().unwrap();
        let served = ended.iter().filter(|(is_ok, _)| *is_ok).count();
        assert!(slowest <= ms(5_300) && (600..660).contains(&served), "{slowest:?}, {served}");
    }
}

#[tokio::test(start_paused = true)]
async fn workers_that_start_one_by_one_like_a_crowd_lose_only_a_few_jobs() {
    let (breaker, jobs) = (owned(rate(1)), std::cell::RefCell::new(0..300));
    let worker = async |number| {
        sleep(ms(500) * number).await;
        let mut done = 0;
        while jobs.borrow_mut().next().is_some() {
            done += usize::from(call(&breaker, ms(1), Ok(())).await.is_ok());
        }
        done
    };
    let done: usize = join_all((0..12).map(worker)).await.iter().sum();
    assert!(done >= 270, "{done}");
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_s_waiters_are_each_polled_a_few_times() {
    let breaker = owned(BreakerConfig::new().max_rate(5_000, secs(3_600)).max_wait(secs(9_999)));
    let waiter = |breaker: Breaker| async move {
        let (mut call, mut polls) = (std::pin::pin!(call(&breaker, ms(0), Ok(()))), 0);
        let counted = std::future::poll_fn(|cx| {
            polls += 1;
            call.as_mut().poll(cx)
        });
        counted.await.unwrap();
        polls
    };
    let polls = JoinSet::from_iter((0..3_000).map(|_| waiter(breaker.clone()))).join_all().await;
    assert!(polls.iter().sum::<u32>() <= 15 * 3_000, "{:?}", polls.iter().max());
}

#[tokio::test(start_paused = true)]
async fn a_batch_loses_nothing_to_a_little_other_traffic_on_its_quota() {
    let by_cost = BreakerConfig::new().max_cost(10_000, secs(60));
    for (config, width, cost, gap) in [(by_cost, 4, 500, secs(5)), (rate(10), 100, 1, ms(333))] {
        let policy = Policy::new().breaker(owned(config));
        let (large, small) = (policy.clone().cost(cost), policy.cost(20));
        let jobs = stream::iter(0..300).map(|_| large.call(|| after(ms(200), Ok(()))));
        let others = join_all((0..90).map(async |index| {
            sleep(gap * index).await;
            small.call(|| after(ms(200), Ok(()))).await
        }));
        let (jobs, others) = tokio::join!(jobs.buffer_unordered(width).collect::<Vec<_>>(), others);
        assert_eq!([jobs, others].map(|all| all.iter().flatten().count()), [300, 90]);
    }
}
