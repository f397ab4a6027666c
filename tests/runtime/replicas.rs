//! `Replicas`, beside retries, hedges, writes and streams. tests/outages.rs has how well it chooses.

use std::cell::RefCell;

use futures_util::{StreamExt, stream};
use resilient::Replicas;

use crate::prelude::*;

/// Its choices are seeded, since the tests count them.
fn named(names: &str) -> Replicas<char> {
    fastrand::seed(1);
    Replicas::new("hosts", names.chars().map(|name| (name, name)))
}

/// One call. Gives the replicas that it asked, and its result.
async fn ask(
    policy: &Policy,
    hosts: &Replicas<char>,
    answer: impl AsyncFn(char) -> Result<(), Fault>,
) -> (String, Result<(), Fault>) {
    let asked = RefCell::new(String::new());
    let attempt = || async {
        let host = *hosts.pick()?;
        asked.borrow_mut().push(host);
        answer(host).await
    };
    let result = policy.call(attempt).await;
    (asked.into_inner(), result)
}

/// The replicas that 2,000 calls ask first, one each 5 ms, while some are dead.
async fn traffic(hosts: &Replicas<char>, dead: &str) -> String {
    let (policy, mut all) = (Policy::new(), String::new());
    for _ in 0..2_000 {
        all += &ask(&policy, hosts, async |host| {
            after(ms(5), if dead.contains(host) { Err(DOWN) } else { Ok(()) }).await
        })
        .await
        .0;
    }
    all
}

#[tokio::test(start_paused = true)]
async fn retries_go_to_untried_replicas_at_once_and_then_back_off() {
    let attempts = Attempts::default();
    let (asked, _) = ask(&Policy::new().retries(3).jitter(false), &named("abc"), async |_| {
        attempts.fail(DOWN).await
    })
    .await;
    assert!("abc".chars().all(|name| asked[..3].contains(name)), "{asked}");
    assert!(attempts.starts_ms()[..3] == [0; 3] && attempts.starts_ms()[3] >= 100);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_and_a_caller_s_retry_go_to_another_replica() {
    for _ in 0..20 {
        let hosts = named("ab");
        let (asked, _) =
            ask(&Policy::new().hedge(ms(1)), &hosts, async |_| after(ms(9), Ok(())).await).await;
        assert!(["ab", "ba"].contains(&&*asked));
        let (inner, asked) = (Policy::new(), RefCell::new(String::new()));
        let nested = || async {
            let (host, result) =
                ask(&inner, &hosts, async |_| Err(Fault::Judged(Verdict::healthy().retry()))).await;
            asked.borrow_mut().push_str(&host);
            result
        };
        drop(Policy::new().retries(1).call(nested).await);
        assert!(["ab", "ba"].contains(&&**asked.borrow()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_goes_to_a_second_replica_only_if_it_was_not_applied() {
    recognize_faults();
    let policy = Policy::new().timeout(secs(1)).retries(1).hedge(ms(1));
    for (delay, fault, expected) in [
        (9_000, DOWN, 1),
        (5, DOWN, 1),
        (5, Fault::Judged(Verdict::failure().retry().not_applied()), 2),
    ] {
        let write = async |_| resilient::write(after(ms(delay), Err(fault.clone()))).await;
        assert_eq!(ask(&policy, &named("abc"), write).await.0.len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_set_is_open_a_repeated_name_keeps_its_last_value_and_a_running_call_keeps_its_pick()
 {
    let error = named("").pick().unwrap_err();
    assert_eq!((error.kind(), error.breaker()), (ErrorKind::Open, Some("hosts")));
    let hosts = Replicas::new("hosts", [("a", 'x'), ("a", 'y')]);
    let held = hosts.pick().unwrap();
    assert_eq!((hosts.available(), held.name(), *held), (1, "a", 'y'));
    let replacing = async |_| {
        hosts.clone().set([("b", 'z')]);
        Err(DOWN)
    };
    assert_eq!((&*ask(&Policy::new().retries(1), &hosts, replacing).await.0, *held), ("yz", 'y'));
}

#[tokio::test(start_paused = true)]
async fn members_keep_their_history_and_a_new_one_gets_its_load_gradually() {
    let hosts = named("abc");
    traffic(&hosts, "a").await;
    hosts.set("dcba".chars().map(|name| (name, name)));
    assert_eq!(hosts.available(), 3);
    let (first, later) = (traffic(&hosts, "a").await, traffic(&hosts, "a").await);
    assert!(first[..200].matches('d').count() < 30 && later.matches('d').count() > 500);
    assert!(later.matches('a').count() <= 11);
}

#[tokio::test(start_paused = true)]
async fn standbys_take_traffic_as_the_others_fail() {
    for (dead, expected) in [("", 0..1), ("a", 400..600), ("abcd", 1_950..2_000)] {
        let hosts = named("abcd").standby([('s', 's')]);
        let taken = traffic(&hosts, dead).await.matches('s').count();
        assert!(expected.contains(&taken), "{dead}: {taken}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_all_bad_still_picks_and_is_ready_again_after_a_quiet_spell() {
    let hosts = named("ab");
    assert_eq!((traffic(&hosts, "ab").await.len(), hosts.available()), (2_000, 0));
    sleep(secs(10)).await;
    assert_eq!(hosts.available(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_key_stays_with_its_replica_unless_that_leaves_or_is_loaded() {
    let owners = |hosts: &Replicas<char>| {
        Vec::from_iter((0..5_000).map(|key| *hosts.pick_for(key).unwrap()))
    };
    let hosts = named("abcdefghij");
    let before = owners(&hosts);
    assert_eq!(before, owners(&named("jihgfedcba")));
    let held = Vec::from_iter((0..10).map(|_| hosts.pick_for(0).unwrap()));
    assert!(*held[2] == before[0] && *held[9] != before[0]);
    drop(held);
    hosts.set("bcdefghij".chars().map(|name| (name, name)));
    let moved = Vec::from_iter(before.iter().zip(owners(&hosts)).filter(|(was, is)| *was != is));
    println!("{} of 5,000 keys moved", moved.len());
    assert!(moved.iter().all(|(was, _)| **was == 'a') && (400..750).contains(&moved.len()));
}

#[tokio::test(start_paused = true)]
async fn a_stream_resumes_on_another_replica_and_a_dropped_call_leaves_no_load() {
    let hosts = named("ab");
    let open = |()| async { Ok(stream::iter([Ok(*hosts.pick()?), Err(DOWN)])) };
    let items: Vec<_> =
        Policy::new().retries(1).resume((), open, |(), _| {}).take(2).collect().await;
    assert!(items[0].is_ok() && items[1].is_ok() && items[0] != items[1]);

    let (hosts, policy) = (named("ab"), Policy::new());
    let owner = *hosts.pick_for(1).unwrap();
    for _ in 0..50 {
        let hang = || async {
            assert_eq!(*hosts.pick_for(1)?, owner);
            after(secs(9), Ok(())).await
        };
        drop(started(policy.call(hang)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_tail_sends_nothing_to_the_standby() {
    let (hosts, policy) = (named("abc").standby([('s', 's')]), Policy::new());
    for number in 0..2_000 {
        let latency = ms(if number % 20 == 19 { 500 } else { 10 });
        assert_ne!(ask(&policy, &hosts, async |_| after(latency, Ok(())).await).await.0, "s");
    }
    assert_eq!(hosts.available(), 4);
}

#[tokio::test(start_paused = true)]
async fn one_failure_does_not_sideline_a_replica_of_a_quiet_service() {
    let (hosts, policy, mut asked) = (named("abc"), Policy::new(), String::new());
    traffic(&hosts, "").await;
    let failed = ask(&policy, &hosts, async |_| Err(DOWN)).await.0;
    for _ in 0..90 {
        sleep(secs(10)).await;
        asked += &ask(&policy, &hosts, async |_| after(ms(5), Ok(())).await).await.0;
    }
    assert!(asked.matches(&failed).count() > 15, "{asked}");
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_hedge_goes_to_a_replica_that_neither_has_tried() {
    // The first attempt fails before its hedge, and then after it.
    for takes_ms in [[10, 10, 1], [20, 1, 1]] {
        let (policy, hosts, asked) =
            (Policy::new().hedge(ms(8)).retries(1), named("abc"), RefCell::new(String::new()));
        let attempt = || async {
            // By a key, since a failure alone would turn any other pick away.
            asked.borrow_mut().push(*hosts.pick_for("key")?);
            let number = resilient::attempt().unwrap().number().min(3);
            after(ms(takes_ms[number as usize - 1]), Err(DOWN)).await
        };
        policy.call(attempt).await.unwrap_err();
        assert!("abc".chars().all(|host| asked.borrow().contains(host)), "{takes_ms:?}: {asked:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_that_of_the_picks_still_in_use_also_inside_a_deadline() {
    let (_guard, policy) = (isolate(), Policy::new());
    let [first, other] = [named("ab"), Replicas::new("other", [("x", 'x')])];
    let failing = || {
        Vec::from_iter(
            resilient::snapshot()
                .replicas()
                .filter(|it| it.is_failing())
                .map(|it| it.name().to_owned()),
        )
    };
    let [done, used] =
        ['a', 'b'].map(|host| (0..).find(|key| *first.pick_for(key).unwrap() == host).unwrap());
    let attempt = || async {
        drop((first.pick_for(done)?, other.pick()?));
        deadline::within(secs(1), async { first.pick_for(used).map(drop) }).await??;
        after(ms(1), Err(DOWN)).await
    };
    for _ in 0..3 {
        policy.call(attempt).await.unwrap_err();
    }
    assert_eq!(failing(), ["b", "x"]);
}

#[tokio::test(start_paused = true)]
async fn every_pick_that_an_attempt_still_holds_hears_its_verdict() {
    let (_guard, policy, hosts) = (isolate(), Policy::new(), named("ab"));
    let keys =
        ['a', 'b'].map(|host| (0..).find(|key| *hosts.pick_for(key).unwrap() == host).unwrap());
    let attempt = || async {
        let _both = keys.map(|key| hosts.pick_for(key));
        after(ms(1), Err(DOWN)).await
    };
    for _ in 0..3 {
        policy.call(attempt).await.unwrap_err();
    }
    assert_eq!(hosts.available(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_on_another_replica_obeys_a_peer_s_delay_of_up_to_a_long_backoff() {
    let (policy, clock) =
        (Policy::new().retries(1).backoff(secs(20)).jitter(false), Attempts::default());
    let later = Fault::Judged(Verdict::failure().retry_after(secs(15)));
    let (asked, _) = ask(&policy, &named("ab"), async |_| Err(later.clone())).await;
    assert_eq!((asked.len(), clock.elapsed_ms()), (2, 15_000));
}
