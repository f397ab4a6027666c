//! What a member says is about that member: its throttles, its delays, and its errors that look healthy.

use std::cell::Cell;

use futures_util::{StreamExt, stream};
use resilient::Replicas;

use crate::prelude::*;
use crate::replicas::{ask, named};

fn throttle(delay: Duration) -> Fault {
    Fault::Judged(Verdict::throttled().retry_after(delay))
}

/// The members that 3,000 calls ask last, 8 at a time, and how many fail.
async fn traffic(
    policy: &Policy,
    hosts: &Replicas<char>,
    is_rejected: impl Fn(char) -> bool,
) -> (String, usize) {
    let answer =
        async |host| if is_rejected(host) { Err(NOT_FOUND) } else { after(ms(20), Ok(())).await };
    let calls = stream::iter(0..3_000).map(|_| ask(policy, hosts, answer)).buffer_unordered(8);
    let all: Vec<_> = calls.collect().await;
    (
        all.iter().flat_map(|it| it.0.chars().last()).collect(),
        all.iter().filter(|it| it.1.is_err()).count(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_member_that_only_rejects_is_set_aside_and_comes_back() {
    for policy in [Policy::new(), Policy::new().retries(2)] {
        let (_guard, hosts) =
            (isolate(), Replicas::new(fresh_name(), "abc".chars().map(|it| (it, it))));
        let (_, failed) = traffic(&policy, &hosts, |host| host == 'a').await;
        assert!(failed <= 15 && hosts.available() == 2, "{failed}");
        assert!(resilient::snapshot().to_string().contains("rejecting"));
        for _ in 0..4 {
            traffic(&policy, &hosts, |_| false).await;
        }
        assert!(traffic(&policy, &hosts, |_| false).await.0.matches('a').count() > 600);
    }
}

#[tokio::test(start_paused = true)]
async fn so_is_one_whose_errors_are_ignored() {
    let hosts = Replicas::new(fresh_name(), "abc".chars().map(|it| (it, it)));
    const IGNORED: Fault = Fault::Judged(Verdict::ignored());
    let policy = Policy::new();
    let answer = async |host| if host == 'a' { Err(IGNORED) } else { after(ms(20), Ok(())).await };
    let calls = stream::iter(0..3_000).map(|_| ask(&policy, &hosts, answer)).buffer_unordered(8);
    let failed = calls.collect::<Vec<_>>().await.iter().filter(|it| it.1.is_err()).count();
    assert!(failed <= 15 && hosts.available() == 2, "{failed}");
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_rejects_all_or_some_gives_way() {
    let policy = Policy::new().retries(1);
    let hosts = named("a").standby([('s', 's')]);
    assert!(traffic(&policy, &hosts, |host| host == 'a').await.1 < 60);
    let hosts = named("abc");
    assert!(traffic(&policy, &hosts, |host| host == 'a' && fastrand::bool()).await.1 < 60);
}

#[tokio::test(start_paused = true)]
async fn a_slow_member_takes_over_from_one_that_only_rejects() {
    let (policy, hosts) = (Policy::new().retries(1), named("ab"));
    let mut failed = 0;
    for number in 0..2_000 {
        let answer = async |host| match (host, number) {
            ('b', 100..) => after(ms(200), Ok(())).await,
            ('a', 1_000..) => Err(NOT_FOUND),
            _ => after(ms(5), Ok(())).await,
        };
        failed += usize::from(ask(&policy, &hosts, answer).await.1.is_err());
    }
    assert!(failed < 40, "{failed}");
}

#[tokio::test(start_paused = true)]
async fn quick_rejections_are_retried_elsewhere_long_before_the_first_value_comes() {
    let (policy, hosts) = (Policy::new().retries(1), named("abc"));
    let answer = async |host| match host {
        'a' => after(ms(20), Err(NOT_FOUND)).await,
        _ => after(secs(5), Ok(())).await,
    };
    let calls = stream::iter(0..1_000).map(|_| ask(&policy, &hosts, answer)).buffer_unordered(300);
    let failed = calls.filter(|(_, result)| std::future::ready(result.is_err())).count().await;
    assert!(failed < 10, "{failed}");
}

#[tokio::test(start_paused = true)]
async fn errors_that_every_member_gives_set_nobody_aside_and_cost_one_attempt() {
    let (policy, number) = (Policy::new().retries(2), Cell::new(0));
    let in_runs = |_| number.get() / 500 % 3 == 0;
    for is_rejected in [&(|_| fastrand::u8(..3) == 0) as &dyn Fn(char) -> bool, &in_runs] {
        for names in ["ab", "abc", "abcdefghijklmnopqrst"] {
            let hosts = named(names);
            number.set(0);
            let counted = |host| {
                assert_eq!(hosts.available(), names.len());
                number.set(number.get() + 1);
                is_rejected(host)
            };
            let (asked, _) = traffic(&policy, &hosts, counted).await;
            assert!(
                names.chars().all(|host| asked.matches(host).count() > 1_500 / names.len()),
                "{asked}"
            );
            assert_eq!(number.get(), 3_000);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_key_that_is_much_in_demand_does_not_condemn_its_owner() {
    let (hosts, policy) = (named("abc"), Policy::new());
    for _ in 0..5_000 {
        let key = if fastrand::bool() { 0 } else { fastrand::u32(1..) };
        let read = || async {
            let _host = hosts.pick_for(key)?;
            after(ms(2), if key == 0 { Err(NOT_FOUND) } else { Ok(()) }).await
        };
        drop(policy.call(read).await);
        assert_eq!(hosts.available(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_s_delay_sends_the_call_elsewhere_at_once_and_pauses_no_other() {
    let unavailable = Fault::Judged(Verdict::failure().retry_after(secs(50)));
    for fault in [throttle(secs(50)), throttle(secs(3_000)), unavailable] {
        let breaker =
            owned(BreakerConfig::new().max_rate(1_000, secs(1)).burst(10).learn_quota(true));
        let (alone, hosts) = (Policy::new().breaker(&breaker), named("ab"));
        let (retrying, clock) = (alone.clone().retries(1), Attempts::default());
        let answer = async |host| match host {
            'a' => clock.fail(fault.clone()).await,
            _ => after(ms(100), Ok(())).await,
        };
        for _ in 0..400 {
            ask(&retrying, &hosts, answer).await.1.unwrap();
        }
        assert_eq!((clock.count(), clock.elapsed_ms()), (1, 40_000));

        let (outer, hosts) = (Policy::new().retries(1), named("ab"));
        for _ in 0..100 {
            outer.call(|| async { ask(&alone, &hosts, answer).await.1 }).await.unwrap();
        }
        assert_eq!((clock.count(), clock.elapsed_ms()), (2, 50_000));
    }
}

#[tokio::test(start_paused = true)]
async fn when_all_members_rest_calls_wait_for_the_first_to_wake() {
    let (policy, hosts, clock) =
        (Policy::new().retries(3).jitter(false), named("ab"), Attempts::default());
    let answer = async |host| match (host, clock.elapsed_ms()) {
        ('a', ..5_000) => clock.fail(throttle(secs(5))).await,
        ('b', ..2_000) => clock.fail(throttle(secs(2))).await,
        _ => after(ms(1), Ok(())).await,
    };
    let later = async {
        sleep(secs(1)).await;
        tokio::join!(ask(&policy, &hosts, answer), hosts.acquire())
    };
    let (first, (second, acquired)) = tokio::join!(ask(&policy, &hosts, answer), later);
    assert!(
        first.0.ends_with('b') && first.1.is_ok() && second == ("b".into(), Ok(())),
        "{first:?} {second:?}"
    );
    assert_eq!(
        (*acquired.unwrap(), clock.starts_ms(), clock.elapsed_ms()),
        ('b', vec![0, 0], 2_001)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_for_any_member_is_sent_and_its_delay_is_obeyed() {
    let (hosts, later) = (named("ab"), throttle(secs(1_800)));
    let (asked, result) =
        ask(&Policy::new().retries(5), &hosts, async |_| Err(later.clone())).await;
    assert_eq!((asked.len(), result), (2, Err(later)));
    assert_eq!(ask(&Policy::new(), &hosts, async |_| Ok(())).await.1, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_member_rejects_is_never_repeated() {
    recognize_faults();
    let (hosts, policy) = (named("abc"), Policy::new().retries(2));
    traffic(&policy, &hosts, |host| host == 'a').await;
    let mut asked = String::new();
    for _ in 0..3_000 {
        let write = async |host| {
            resilient::write(after(ms(9), if host == 'a' { Err(NOT_FOUND) } else { Ok(()) })).await
        };
        asked += &ask(&policy, &hosts, write).await.0;
    }
    assert!(asked.len() == 3_000 && asked.contains('a'));
}
