//! Members with limits of their own: `configure`, `acquire` and `pick`.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use resilient::{Priority, Replicas, spent};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::prelude::*;

/// A set whose members are numbered, and its name.
fn limited(configs: impl IntoIterator<Item = BreakerConfig>) -> (Replicas<usize>, &'static str) {
    fastrand::seed(1);
    let (configs, name) = (Vec::from_iter(configs), fresh_name());
    let hosts = Replicas::new(name, (0..configs.len()).map(|it| (it, it)));
    configs.into_iter().enumerate().for_each(|(it, config)| hosts.configure(it, config).unwrap());
    (hosts, name)
}

fn one_at_a_time() -> BreakerConfig {
    BreakerConfig::new().max_concurrent(1)
}

/// Three deployments with 60, 120 and 420 thousand tokens a minute are asked for this share of their sum, for half an
/// hour. Gives the share of calls that are answered with no wait, the share of the sum that is used, and the throttles.
async fn gateway(load: f64) -> (f64, f64, u32) {
    const QUOTAS: [u64; 3] = [60_000, 120_000, 420_000];
    let (hosts, _) = limited(QUOTAS.map(|quota| BreakerConfig::new().max_cost(quota, secs(60))));
    let policy = Policy::new().timeout(secs(30)).retries(3).idempotent(true).breaker(fresh_name());
    let (books, start) = (Arc::new(Mutex::new(([const { Vec::new() }; 3], 0))), Instant::now());
    let mut calls = JoinSet::new();
    while start.elapsed() < secs(1_800) {
        let (tokens, came) = (fastrand::u64(200..1_800), Instant::now());
        let (policy, hosts, books) =
            (policy.clone().cost(tokens * 3 / 2), hosts.clone(), books.clone());
        calls.spawn(async move {
            let attempt = || async {
                let host = *hosts.acquire().await?;
                let waited = came.elapsed();
                {
                    let (served, throttles) = &mut *books.lock().unwrap();
                    served[host].push((Instant::now(), tokens));
                    let recent =
                        served[host].iter().rev().take_while(|(at, _)| at.elapsed() < secs(60));
                    *throttles += u32::from(recent.map(|it| it.1).sum::<u64>() > QUOTAS[host]);
                }
                sleep(secs(2)).await;
                spent(tokens);
                Ok::<_, Fault>(waited)
            };
            policy.call(attempt).await == Ok(Duration::ZERO)
        });
        sleep(secs(1).mul_f64(-(1.0 - fastrand::f64()).ln() / (10.0 * load))).await;
    }
    let (calls, (served, throttles)) = (calls.join_all().await, &*books.lock().unwrap());
    let used = served
        .iter()
        .flatten()
        .filter(|(at, _)| *at < start + secs(1_800))
        .map(|it| it.1)
        .sum::<u64>();
    (
        calls.iter().filter(|it| **it).count() as f64 / calls.len() as f64,
        used as f64 / 18e6,
        *throttles,
    )
}

#[tokio::test(start_paused = true)]
async fn unequal_quotas_add_up() {
    let ((at_once, _, calm), (_, used, overloaded)) = (gateway(0.7).await, gateway(1.5).await);
    println!("at 70%, {at_once:.4} have no wait; at 150%, {used:.4} is used");
    assert!(at_once >= 0.999 && used >= 0.9 && calm + overloaded == 0);
}

#[resilient(timeout = "1s", cost = cost)]
async fn complete(hosts: &Replicas<usize>, cost: u64, takes: Duration) -> Result<usize, Fault> {
    let host = hosts.acquire().await?;
    assert_eq!(deadline::remaining(), Some(secs(1)));
    after(takes, Ok(())).await.map(|()| *host)
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_room_is_no_part_of_the_timeout_and_a_deadline_bounds_it() {
    let (hosts, _) = limited([BreakerConfig::new().max_cost(10, secs(20))]);
    let clock = Attempts::default();
    complete(&hosts, 10, ms(0)).await.unwrap();
    let hurried = Policy::new().timeout(secs(1)).deadline(secs(9)).retries(3).cost(10);
    let result = hurried.call(|| async { Ok(*hosts.acquire().await?) }).await;
    assert_eq!((stopped(result), clock.elapsed_ms()), (Some(ErrorKind::Busy), 0));
    assert_eq!(complete(&hosts, 10, ms(999)).await, Ok(0));
    assert_eq!(stopped(complete(&hosts, 10, ms(1_001)).await), Some(ErrorKind::Timeout));
    assert!((41_000..41_500).contains(&clock.elapsed_ms()));
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_its_members_quotas_and_its_breaker_sees_no_trouble() {
    let (hosts, _) = limited([10, 30].map(|calls| BreakerConfig::new().max_cost(calls, secs(60))));
    let breaker = owned(BreakerConfig::new());
    let policy = Policy::new().timeout(secs(1)).retries(3).hedge(ms(500)).breaker(&breaker);
    for workers in [8, 50, 400] {
        let clock = Attempts::default();
        let job = |_| {
            policy.call(|| async {
                let _host = hosts.acquire().await?;
                clock.start();
                after(ms(100), Ok(())).await
            })
        };
        let results: Vec<_> =
            stream::iter(0..400).map(job).buffer_unordered(workers).collect().await;
        assert_eq!((results.iter().flatten().count(), clock.count()), (400, 400), "{workers}");
        assert!(clock.elapsed_ms() < 610_000);
    }
    assert_eq!((breaker.state(), breaker.stats().limit()), (State::Closed, None));
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_a_member_is_seldom_polled() {
    let (hosts, _) = limited([BreakerConfig::new().max_rate(1, secs(50))]);
    drop(hosts.acquire().await.unwrap());
    let (mut second, mut polls) = (Box::pin(hosts.acquire()), 0);
    std::future::poll_fn(|cx| (polls += 1, second.as_mut().poll(cx)).1).await.unwrap();
    assert!(polls < 40, "{polls}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_member_has_rejected_waits_for_another_though_that_one_has_room() {
    let quota = |calls| BreakerConfig::new().max_cost(calls, secs(60));
    let ((hosts, _), policy) = (limited([60, 120, 420].map(quota)), Policy::new().retries(3));
    let attempt = || async {
        match *hosts.acquire().await? {
            2 => after(ms(20), Err(NOT_FOUND)).await,
            _ => after(ms(500), Ok(())).await,
        }
    };
    let calls = stream::iter(0..1_000).map(|_| policy.call(attempt)).buffer_unordered(300);
    let failed = calls.filter(|result| std::future::ready(result.is_err())).count().await;
    assert!(failed < 10, "{failed}");
}

#[tokio::test(start_paused = true)]
async fn pick_is_busy_if_no_member_has_room_and_a_call_with_retries_waits() {
    let (hosts, name) = limited([60, 2].map(|per| BreakerConfig::new().max_rate(1, secs(per))));
    assert_eq!(*hosts.pick().unwrap() + *hosts.pick_for("key").unwrap(), 1);
    let error = hosts.pick().unwrap_err();
    assert_eq!(
        (error.kind(), error.retry_after(), error.breaker()),
        (ErrorKind::Busy, Some(secs(2)), Some(&*format!("{name}/1")))
    );
    assert_eq!(
        Policy::new().retries(1).call(|| async { Ok::<_, Fault>(*hosts.pick()?) }).await,
        Ok(1)
    );
}

#[tokio::test(start_paused = true)]
async fn the_first_member_with_room_serves_the_waiters_by_priority_and_tenant() {
    let ((hosts, _), order) =
        (limited([one_at_a_time(), one_at_a_time()]), RefCell::new(String::new()));
    let (held, freed) = (hosts.pick().unwrap(), hosts.pick().unwrap());
    let call = async |(tenant, priority): (char, Priority)| {
        let attempt = || async {
            let host = hosts.acquire().await?;
            assert_ne!(*host, *held);
            order.borrow_mut().push(tenant);
            after(ms(10), Ok(())).await
        };
        Policy::new().tenant(tenant).priority(priority).call(attempt).await.unwrap();
    };
    let callers = [
        ('l', Priority::Low),
        ('a', Priority::Normal),
        ('a', Priority::Normal),
        ('b', Priority::Normal),
        ('h', Priority::High),
    ];
    let (calls, clock) = (started(join_all(callers.map(call))).await, Attempts::default());
    drop(freed);
    calls.await;
    assert_eq!((&**order.borrow(), clock.elapsed_ms()), ("habal", 50));
}

#[tokio::test(start_paused = true)]
async fn spent_corrects_the_member_and_a_tenant_s_cap_around_it() {
    let hundred = || BreakerConfig::new().max_cost(100, secs(60));
    let ((hosts, name), cap, inner) = (limited([hundred()]), owned(hundred()), owned(hundred()));
    let left = |breaker: &Breaker| breaker.stats().cost_left().unwrap();
    let (outer, policy) =
        (Policy::new().breaker(&cap).cost(90), Policy::new().breaker(&inner).cost(40));
    let ask = || async {
        drop(hosts.acquire().await?);
        spent(7);
        Ok::<_, Fault>(())
    };
    let open = || async {
        let host = hosts.acquire().await?;
        Ok::<_, Fault>(stream::iter(1..=3).map(move |tokens| {
            spent(tokens);
            Ok(*host)
        }))
    };
    let both = || async {
        assert_eq!(policy.stream(open).count().await, 3);
        policy.call(ask).await
    };
    outer.call(both).await.unwrap();
    assert_eq!([&resilient::breaker(format!("{name}/0")), &inner, &cap].map(left), [90; 3]);
}

#[tokio::test(start_paused = true)]
async fn limits_outlast_set_and_can_come_before_a_member_or_after_it() {
    let (hosts, name) = limited([one_at_a_time()]);
    let held = hosts.pick().unwrap();
    hosts.configure("https://new.internal/", one_at_a_time()).unwrap();
    hosts.set([("gone", 9)]);
    hosts.set([("0", 0), ("https://new.internal/", 1), ("by name", 2)]);
    configured(&format!("{name}/by name"), one_at_a_time());
    let others = [(); 2].map(|()| hosts.pick().unwrap());
    assert_eq!((*others[0] + *others[1], hosts.pick().unwrap_err().kind()), (3, ErrorKind::Busy));
    drop((held, others));
    ["0", "new.internal"]
        .iter()
        .for_each(|it| resilient::breaker(format!("{name}/{it}")).set_mode(Mode::ForcedOpen));
    assert!((0..20).all(|_| *hosts.pick().unwrap() == 2));

    let error =
        hosts.configure("postgres://me:hunter2@db/shop", one_at_a_time()).unwrap_err().to_string();
    assert!(error.contains("plain name") && !error.contains("hunter2"), "{error}");
    assert!(hosts.configure("0", BreakerConfig::new().max_concurrent(0)).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_a_member_that_joins_and_one_attempt_can_reuse_a_slot() {
    let (hosts, _) = limited([one_at_a_time()]);
    let read = async |_| {
        let _host = hosts.acquire().await?;
        after(ms(10), Ok(())).await
    };
    let many =
        || async { join_all((0..50).map(read)).await.into_iter().collect::<Result<(), _>>() };
    Policy::new().timeout(secs(2)).call(many).await.unwrap();

    let (_held, waiter) = (hosts.pick().unwrap(), started(hosts.acquire()).await);
    hosts.set([(0, 0), (1, 1)]);
    assert_eq!(*timeout(secs(1), waiter).await.unwrap().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_member_is_over_its_limit_and_nothing_is_left_under_drops_failures_and_changes() {
    for seed in 0..30 {
        let (hosts, name) =
            limited([1, 2, 3].map(|most| BreakerConfig::new().max_concurrent(most)));
        fastrand::seed(seed);
        let running = RefCell::new([0; 3]);
        let attempt = || async {
            let host = if fastrand::bool() { hosts.acquire().await } else { hosts.pick() }?;
            running.borrow_mut()[*host] += 1;
            let _ended = OnDrop(|| running.borrow_mut()[*host] -= 1);
            assert!(running.borrow()[*host] <= *host + 1, "seed {seed}");
            let throttle =
                Fault::Judged(Verdict::throttled().retry_after(ms(fastrand::u64(..300))));
            let results = [Ok(()), Ok(()), Ok(()), Err(DOWN), Err(NOT_FOUND), Err(throttle)];
            after(ms(fastrand::u64(..120)), fastrand::choice(results).unwrap()).await
        };
        let call = async |_| {
            sleep(ms(fastrand::u64(..3_000))).await;
            if fastrand::u8(..20) == 0 {
                hosts.set((0..3).filter(|_| fastrand::u8(..4) > 0).map(|it| (it, it)));
            }
            let policy = Policy::new().timeout(ms(100)).retries(fastrand::u32(..3)).hedge(ms(60));
            drop(timeout(ms(fastrand::u64(..900)), policy.call(attempt)).await);
        };
        join_all((0..300).map(call)).await;
        let snapshot = resilient::snapshot();
        assert!(snapshot.replicas().all(|it| it.set() != name || it.in_flight() == 0));
        for stats in [0, 1, 2].map(|it| resilient::breaker(format!("{name}/{it}")).stats()) {
            assert_eq!((stats.in_flight(), stats.waiting()), (0, 0), "seed {seed}");
        }
    }
}
