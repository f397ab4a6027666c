//! Tenants take turns under every limit.

use std::cell::{Cell, RefCell};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use resilient::Priority;
use tokio::sync::Semaphore;

use crate::prelude::*;

/// Of 22 calls, one is from each quiet tenant. Gives the share of theirs that succeed, and all successes, after 10 s.
async fn crowd(policy: &Policy, attempt: impl AsyncFn() -> Result<(), Fault>) -> (f64, usize) {
    let (mut rng, mut due, attempt) = (fastrand::Rng::with_seed(1), 0.0, &attempt);
    let calls = FuturesUnordered::new();
    while due < 50.0 {
        let tenant = rng.u8(..22).min(2);
        calls.push(async move {
            sleep(Duration::from_secs_f64(due)).await;
            let clock = Attempts::default();
            let is_ok = policy.clone().tenant(tenant).call(|| attempt()).await.is_ok();
            (tenant < 2, is_ok, due + clock.elapsed_ms() as f64 / 1e3)
        });
        due -= (1.0 - rng.f64()).ln() / 200.0;
    }
    let ended: Vec<_> = calls.collect().await;
    let quiet = Vec::from_iter(ended.iter().filter(|(is_quiet, _, at)| *is_quiet && *at >= 10.0));
    let served = ended.iter().filter(|(_, is_ok, at)| *is_ok && (10.0..50.0).contains(at)).count();
    (quiet.iter().filter(|(_, is_ok, _)| *is_ok).count() as f64 / quiet.len() as f64, served)
}

#[tokio::test(start_paused = true)]
async fn quiet_tenants_are_served_beside_a_noisy_one_under_each_limit() {
    let (new, mut all) = (BreakerConfig::new, Vec::new());
    // Each allows 100 calls a second.
    for (config, workers) in [
        (new().max_rate(100, secs(1)), 99),
        (new().max_cost(1_000, secs(10)), 99),
        (new().max_concurrent(20), 99),
        (new().max_concurrent(20).max_wait(ms(500)), 99),
        (new(), 20),
    ] {
        let (policy, workers) =
            (Policy::new().timeout(secs(2)).breaker(owned(config)), Semaphore::new(workers));
        let attempt = async || {
            let _worker = workers.acquire().await;
            after(ms(200), Ok(())).await
        };
        all.push(crowd(&policy, attempt).await);
    }
    println!("{all:?}");
    assert!(all.iter().all(|(quiet, served)| *quiet >= 0.99 && *served >= 3_800), "{all:?}");
}

#[tokio::test(start_paused = true)]
async fn quiet_tenants_keep_their_retries() {
    let rng = RefCell::new(fastrand::Rng::with_seed(1));
    let flaky = async || if rng.borrow_mut().u8(..5) == 0 { Err(DOWN) } else { Ok(()) };
    let (quiet, _) = crowd(&Policy::new().retries(3), flaky).await;
    assert!(quiet >= 0.99, "{quiet}");
}

#[tokio::test(start_paused = true)]
async fn a_tenant_is_inherited_and_priority_comes_first() {
    #[resilient(tenant = team, priority = priority)]
    async fn outer(
        team: char,
        priority: Priority,
        breaker: &Breaker,
        order: &RefCell<String>,
    ) -> Result<(), Fault> {
        let breaker = breaker.clone();
        tokio::spawn(deadline::inherit(async move { call(&breaker, ms(10), Ok(())).await }))
            .await
            .unwrap()?;
        order.borrow_mut().push(team);
        Ok(())
    }

    let (breaker, order) =
        (owned(BreakerConfig::new().max_concurrent(1).max_wait(secs(9))), RefCell::default());
    let priority = |team| if team == 'H' { Priority::High } else { Priority::Normal };
    join_all("aaaabbcHH".chars().map(|team| outer(team, priority(team), &breaker, &order))).await;
    assert_eq!(order.into_inner(), "aHHbcaaba");
}

#[tokio::test(start_paused = true)]
async fn however_many_tenants_come_max_concurrent_bounds_the_queue() {
    let (breaker, most) = (owned(BreakerConfig::new().max_concurrent(4)), Cell::new(0));
    let call = async |tenant| {
        let policy = Policy::new().breaker(&breaker).tenant(tenant);
        most.set(most.get().max(breaker.stats().waiting()));
        policy.call(|| after(secs(1), Ok(()))).await
    };
    join_all((0..100).map(call)).await;
    assert_eq!(most.get(), 4);
}

fn ten_a_second() -> Policy {
    Policy::new().breaker(owned(BreakerConfig::new().max_rate(10, secs(1))))
}

async fn ask(policy: &Policy, tenant: impl std::fmt::Display, delay: Duration) -> bool {
    sleep(delay).await;
    policy.clone().tenant(tenant).call(|| after(ms(1), Ok(()))).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_regular_tenant_among_one_off_tenants_gets_what_it_would_with_no_tenants() {
    let served = async |are_apart: bool| {
        let (policy, tenant) = (ten_a_second(), |index| if are_apart { index + 1 } else { 0 });
        let one_offs = (0..1_320).map(|index| ask(&policy, tenant(index), secs(1) * index / 11));
        let regular = (0..120).map(|index| ask(&policy, 0, ms(1_013) * index));
        tokio::join!(join_all(one_offs), join_all(regular)).1.iter().filter(|is_ok| **is_ok).count()
    };
    let (with, without) = (served(true).await, served(false).await);
    assert!(10 * with >= 9 * without && without >= 50, "{with} and {without}");
}

#[tokio::test(start_paused = true)]
async fn a_tenant_s_nested_batch_takes_only_that_tenant_s_turns() {
    let (policy, clock) = (ten_a_second(), Attempts::default());
    let batch = || async {
        Ok::<_, Fault>(join_all((0..300).map(|_| policy.call(|| after(ms(1), Ok(()))))).await)
    };
    let others = async {
        let all = join_all((0..20).map(|index| ask(&policy, "other", ms(500) * index))).await;
        (all, clock.elapsed_ms())
    };
    let importer = policy.clone().tenant("importer");
    let (nested, (others, took)) = tokio::join!(importer.call(batch), others);
    assert_eq!((nested.unwrap().iter().flatten().count(), others), (300, vec![true; 20]));
    assert!(took < 10_000, "{took}");
}

#[tokio::test(start_paused = true)]
async fn a_tiny_call_passes_another_tenant_s_large_one() {
    let policy = Policy::new().breaker(owned(BreakerConfig::new().max_cost(100, secs(60))));
    let (large, clock) = (policy.clone().cost(60), Attempts::default());
    assert!(ask(&large, "a", ms(0)).await);
    let tiny = async { (ask(&policy, "b", secs(1)).await, clock.elapsed_ms()) };
    assert_eq!(tokio::join!(ask(&large, "c", ms(0)), tiny), (true, (true, 1_002)));
}

#[tokio::test(start_paused = true)]
async fn all_waiters_go_when_their_quota_is_removed() {
    for left in [BreakerConfig::new(), BreakerConfig::new().max_concurrent(3)] {
        let breaker = owned(BreakerConfig::new().max_rate(10, secs(1)));
        let (policy, clock) = (Policy::new().breaker(&breaker), Attempts::default());
        let calls = join_all((0..40).map(|index| ask(&policy, index % 2, ms(0))));
        let remove = async {
            sleep(ms(250)).await;
            breaker.configure(left).unwrap();
        };
        assert_eq!(tokio::join!(calls, remove).0, [true; 40]);
        assert!(clock.elapsed_ms() < 300);
    }
}
