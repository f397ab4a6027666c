//! `max_cost`, `spent` and `learn_quota`.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use resilient::spent;
use resilient_workspace::simulation::quota::{Case, Counting, run_resilient};
use tokio::time::{Instant, timeout};

use crate::prelude::*;

fn hundred() -> Breaker {
    owned(BreakerConfig::new().max_cost(100, secs(10)))
}

fn left(breaker: &Breaker) -> u64 {
    breaker.stats().cost_left().unwrap()
}

#[resilient(breaker = breaker, cost = estimate)]
async fn spend(
    breaker: &Breaker,
    estimate: u64,
    cost: Option<u64>,
    result: Result<(), Fault>,
) -> Result<(), Fault> {
    cost.into_iter().for_each(spent);
    result
}

#[tokio::test(start_paused = true)]
async fn the_estimate_stands_unless_it_is_corrected_or_nothing_was_done() {
    let judged = |verdict| Err(Fault::Judged(verdict));
    for (cost, result, expected) in [
        (None, Ok(()), 60),
        (None, Err(DOWN), 60),
        (Some(10), Ok(()), 90),
        (Some(70), Err(DOWN), 30),
        (Some(u64::MAX), Ok(()), 0),
        (None, judged(Verdict::failure().not_applied()), 100),
        (None, judged(Verdict::throttled()), 100),
        (Some(5), judged(Verdict::throttled()), 95),
    ] {
        let breaker = hundred();
        drop(spend(&breaker, 40, cost, result).await);
        assert_eq!(left(&breaker), expected, "{cost:?}");
        sleep(secs(11)).await;
        assert_eq!(left(&breaker), 100);
    }
}

#[tokio::test(start_paused = true)]
async fn spent_is_heard_from_a_stream_a_nested_call_and_a_task() {
    let (breaker, ok) = (hundred(), Ok::<_, Fault>);
    let policy = Policy::new().breaker(&breaker).cost(50);
    let mut items =
        policy.stream(|| async { Ok(stream::iter([1, 2, 3]).inspect(|n| spent(*n)).map(ok)) });
    assert_eq!((items.next().await, left(&breaker)), (Some(Ok(1)), 50));
    assert_eq!((items.count().await, left(&breaker)), (2, 97));
    let (inner, say) = (Policy::new().timeout(secs(1)), || async {
        spent(7);
        ok(0)
    });
    policy.call(|| inner.call(say)).await.unwrap();
    policy
        .call(|| async {
            ok(tokio::spawn(deadline::inherit(async {
                spent(10);
                0
            }))
            .await
            .unwrap())
        })
        .await
        .unwrap();
    assert_eq!(left(&breaker), 80);
}

#[tokio::test(start_paused = true)]
async fn a_cost_above_the_quota_is_busy_at_once_and_says_so_and_zero_is_free() {
    let (breaker, attempts) = (hundred(), Attempts::default());
    for cost in [101, u64::MAX] {
        let policy = Policy::new().persist(true).breaker(&breaker).cost(cost);
        let error = policy.call(|| async { std::io::Result::Ok(()) }).await.unwrap_err();
        assert!(error.to_string().contains("more than all of max_cost, which is 100"), "{error}");
    }
    for cost in [60, 40, 0, 0] {
        spend(&breaker, cost, None, Ok(())).await.unwrap();
    }
    assert_eq!((attempts.elapsed_ms(), left(&breaker.for_key("other"))), (0, 100));
}

#[tokio::test(start_paused = true)]
async fn small_calls_do_not_starve_a_large_one() {
    let breaker = &hundred();
    let later = async |delay, cost| {
        sleep(delay).await;
        spend(breaker, cost, None, Ok(())).await.is_ok()
    };
    let small = join_all((0..4_000).map(|number| later(ms(50 * number), 1)));
    let large = join_all((1..=8).map(|number| later(ms(23_010 * number), 90)));
    let (small, large) = tokio::join!(small, large);
    let [small, large] =
        [small, large].map(|all| all.iter().filter(|it| **it).count() as f64 / all.len() as f64);
    assert!(small >= 0.25 && large >= 0.25, "{small} and {large}");
}

#[tokio::test(start_paused = true)]
async fn no_span_costs_more_than_the_quota_under_drops_corrections_and_new_settings() {
    for seed in 0..40 {
        let (mut rng, breaker) = (fastrand::Rng::with_seed(seed), hundred());
        // The quota, and each attempt's start and its cost as best known.
        let books = Arc::new(Mutex::new((100, Vec::<(Instant, u64)>::new())));
        let mut calls = Vec::new();
        for _ in 0..300 {
            sleep(ms(rng.u64(..400))).await;
            if rng.u8(..40) == 0 {
                let quota = rng.u64(20..300);
                books.lock().unwrap().0 = quota;
                breaker.configure(BreakerConfig::new().max_cost(quota, secs(10))).unwrap();
            }
            let estimate = [0, u64::MAX].get(rng.usize(..30)).copied().unwrap_or(rng.u64(..30));
            let (cost, takes, patience) =
                (rng.bool().then(|| rng.u64(..40)), rng.u64(..3_000), rng.u64(..9_000));
            let policy = Policy::new().breaker(&breaker).cost(estimate).tenant(rng.u8(..3));
            let books = books.clone();
            calls.push(tokio::spawn(async move {
                let attempt = || async {
                    let index = {
                        let (quota, list) = &mut *books.lock().unwrap();
                        list.push((Instant::now(), estimate));
                        let recent = list.iter().filter(|(at, _)| at.elapsed() <= secs(10));
                        assert!(recent.map(|(_, cost)| cost).sum::<u64>() <= *quota, "seed {seed}");
                        list.len() - 1
                    };
                    sleep(ms(takes)).await;
                    cost.into_iter().for_each(spent);
                    books.lock().unwrap().1[index].1 = cost.unwrap_or(estimate);
                    Ok::<_, Fault>(())
                };
                drop(timeout(ms(patience), policy.call(attempt)).await);
            }));
        }
        join_all(calls).await.into_iter().for_each(Result::unwrap);
        assert!(books.lock().unwrap().1.len() > 10);
        assert_eq!((breaker.stats().in_flight(), breaker.stats().waiting()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_of_tokens_is_nearly_all_used_with_no_throttle() {
    for seed in 1..4 {
        let shares = run_resilient(Case::TOKENS, seed).await;
        println!("{shares:?}");
        assert!(shares.of_quota_used >= 0.9 && shares.of_attempts_throttled == 0.0, "{shares:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_quota_is_learnt_from_bare_throttles_as_it_halves_and_doubles() {
    let mut all = Vec::new();
    for counting in [Counting::Bucket, Counting::Fixed, Counting::Sliding] {
        for (quota, per, lasts) in [(20.0, 1.0, 480.0), (120.0, 60.0, 4_800.0)] {
            all.push(run_resilient(Case { counting, quota, per, lasts, ..Case::UNKNOWN }, 1).await);
        }
    }
    println!("{all:.3?}");
    assert!(
        all.iter().all(|it| it.of_quota_used >= 0.8 && it.of_attempts_throttled < 0.05),
        "{all:.3?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_paced_retry_takes_no_budget_and_the_rate_is_forgotten() {
    let (name, attempts) = (fresh_name(), Attempts::default());
    let breaker = configured(name, BreakerConfig::new().learn_quota(true));
    resilient::budget(name).configure(BudgetConfig::new().ratio(0.0).reserve(0)).unwrap();
    let throttled = || attempts.fail(Fault::Judged(Verdict::throttled()));
    drop(Policy::new().retries(2).breaker(name).call(throttled).await);
    assert_eq!((attempts.count(), breaker.stats().learnt_rate().is_some()), (3, true));
    sleep(secs(121)).await;
    assert_eq!(breaker.stats().learnt_rate(), None);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_refused_behind_another_is_told_when_there_will_be_room() {
    let breaker = owned(BreakerConfig::new().max_cost(100, secs(60)).max_rate(1, secs(1)));
    spend(&breaker, 100, None, Ok(())).await.unwrap();
    let policy = Policy::new().breaker(&breaker);
    let call = async |policy: Policy| {
        policy.call_with(|_| Verdict::healthy(), || async { Ok::<_, ()>(()) }).await
    };
    let hurried = policy.clone().deadline(secs(5));
    let (Ok(()), Err(resilient::Cause::Stopped(error))) = tokio::join!(call(policy), call(hurried))
    else {
        panic!()
    };
    assert_eq!(error.retry_after().unwrap().as_secs(), 55);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_overtaken_at_the_front_goes_on_waiting() {
    let breaker = hundred();
    spend(&breaker, 90, None, Ok(())).await.unwrap();
    let urgent = async {
        sleep(secs(7)).await;
        let policy = Policy::new().breaker(&breaker).cost(20).priority(resilient::Priority::High);
        policy.call(|| after(ms(0), Ok(()))).await
    };
    assert_eq!(tokio::join!(spend(&breaker, 50, None, Ok(())), urgent), (Ok(()), Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_shorter_span_holds_from_when_it_is_set() {
    let breaker = owned(BreakerConfig::new().max_cost(100, secs(86_400)));
    spend(&breaker, 100, None, Ok(())).await.unwrap();
    breaker.configure(BreakerConfig::new().max_cost(100, secs(10))).unwrap();
    assert_eq!(spend(&breaker, 100, None, Ok(())).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn ten_workers_wait_for_a_learnt_limit_on_tokens() {
    let breaker = owned(BreakerConfig::new().learn_quota(true));
    let (policy, recent) = (
        Policy::new().retries(5).max_retry_after(secs(60)).breaker(&breaker).cost(1_000),
        Mutex::new(Vec::new()),
    );
    // It allows 30 such calls in a minute.
    let model = || async {
        let is_throttled = {
            let mut recent = recent.lock().unwrap();
            recent.retain(|at: &Instant| at.elapsed() < secs(60));
            let is_full = recent.len() >= 30;
            recent.extend((!is_full).then(Instant::now));
            is_full
        };
        let throttled = Fault::Judged(Verdict::throttled().retry_after(secs(20)));
        after(ms(500), if is_throttled { Err(throttled) } else { Ok(()) }).await
    };
    let jobs = stream::iter(0..200).map(|_| policy.call(model)).buffer_unordered(10);
    let results: Vec<_> = jobs.collect().await;
    assert!(results.iter().flatten().count() >= 195);
    assert_eq!(results.into_iter().find_map(stopped), None);
}

#[tokio::test(start_paused = true)]
async fn one_throttle_in_a_quiet_spell_is_outgrown_within_two_minutes() {
    let breaker = owned(BreakerConfig::new().learn_quota(true));
    for result in [Ok(()), Ok(()), Err(Fault::Judged(Verdict::throttled()))] {
        sleep(secs(20)).await;
        drop(call(&breaker, ms(50), result).await);
    }
    let arrive = async |number: u64| {
        sleep(ms(20 * number)).await;
        call(&breaker, ms(50), Ok(())).await.is_ok()
    };
    let served = join_all((0..50 * 180).map(arrive)).await;
    let last_refused = served.iter().rposition(|is_served| !is_served).unwrap_or(0);
    println!("the last call to be refused came after {} s", last_refused / 50);
    assert!(last_refused < 50 * 120);
}

#[tokio::test(start_paused = true)]
async fn a_permit_s_cost_is_corrected_by_hand() {
    let breaker = hundred();
    let mut permit = breaker.acquire(resilient::Demand::new().cost(80)).await.unwrap();
    permit.spent(30);
    permit.record(Verdict::healthy());
    assert_eq!(left(&breaker), 70);
}
