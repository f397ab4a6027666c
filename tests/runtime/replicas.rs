//! `Replicas`, beside retries, hedges, writes and streams. tests/outages.rs has how well it chooses.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use resilient::Replicas;

use crate::prelude::*;

/// Its choices are seeded, since the tests count them.
pub fn named(names: &str) -> Replicas<char> {
    fastrand::seed(1);
    Replicas::new("hosts", names.chars().map(|name| (name, name)))
}

/// One call. Gives the replicas that it asked, and its result.
pub async fn ask(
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
async fn replicas_that_answer_within_a_millisecond_share_one_caller_s_calls() {
    let (policy, hosts, mut asked) = (Policy::new(), named("abc"), String::new());
    for _ in 0..900 {
        asked += &ask(&policy, &hosts, async |_| Ok(())).await.0;
    }
    assert!("abc".chars().all(|name| asked.matches(name).count() > 200), "{asked}");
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
async fn a_worker_that_reconnects_keeps_reading_from_the_healthy_members() {
    let (hosts, read) = (named("abc").standby([('s', 's')]), Policy::new().retries(1));
    let asked = RefCell::new(String::new());
    let answer = async |host| after(ms(5), if host == 'a' { Err(DOWN) } else { Ok(()) }).await;
    let worker = || async {
        asked.borrow_mut().clear();
        for _ in 0..300 {
            let (hosts, _) = ask(&read, &hosts, answer).await;
            asked.borrow_mut().push_str(&hosts);
        }
        // The reads that are in flight when its connection breaks have not failed either.
        let _dropped = started(join_all((0..9).map(|_| ask(&read, &hosts, answer)))).await;
        Err::<(), _>(DOWN)
    };
    Policy::new().retries(1).call(worker).await.unwrap_err();
    let count = |host| asked.borrow().matches(host).count();
    // The standby takes the dead member's third.
    assert!(count('b') + count('c') > 170 && count('a') < 5, "{asked:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pick_in_an_inherited_task_is_tried_and_teaches_the_set() {
    let (hosts, policy) = (named("abc"), Policy::new().retries(1));
    for key in 0..100 {
        let attempt = || async {
            let hosts = hosts.clone();
            let task = async move {
                after(ms(5), if *hosts.pick_for(key)? == 'a' { Err(DOWN) } else { Ok(()) }).await
            };
            tokio::spawn(deadline::inherit(task)).await.unwrap()
        };
        policy.call(attempt).await.unwrap();
    }
    assert_eq!(hosts.available(), 2);
}

#[tokio::test(start_paused = true)]
async fn open_streams_do_not_send_every_read_to_one_member() {
    for items in [0, 1] {
        let (hosts, policy) = (named("abcd"), Policy::new());
        let open = || async {
            let host = hosts.pick()?;
            Ok::<_, Fault>(stream::iter(0..items).chain(stream::pending()).map(move |_| Ok(*host)))
        };
        let _streams = started(join_all((0..3).map(|_| policy.stream(open).count()))).await;
        let asked = traffic(&hosts, "").await;
        assert!("abcd".chars().all(|host| asked.matches(host).count() > 400), "{asked}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_holds_a_quiet_stream_is_still_sampled() {
    let (hosts, policy) = (named("ab"), Policy::new());
    let open = || async {
        let host = hosts.pick()?;
        Ok::<_, Fault>(stream::pending::<()>().map(move |()| Ok(*host)))
    };
    let _streams = started(join_all((0..4).map(|_| policy.stream(open).count()))).await;
    traffic(&hosts, "a").await;
    assert_eq!(hosts.available(), 1);
    for _ in 0..4 {
        traffic(&hosts, "").await;
    }
    assert_eq!(hosts.available(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_breaks_every_stream_is_set_aside_until_one_ends_well() {
    let (hosts, policy, is_broken) = (named("abc"), Policy::new(), Cell::new(true));
    let open = || async {
        let host = *hosts.pick()?;
        let end = if host == 'a' && is_broken.get() { Err(DOWN) } else { Ok(()) };
        Ok(stream::iter([Ok(()), end])
            .then(move |item| async move { after(ms(50), item).await.map(|()| host) }))
    };
    let firsts = async |streams| {
        let all = stream::iter(0..streams).map(|_| policy.stream(open).collect::<Vec<_>>());
        all.buffered(4).map(|items| items[0].clone().unwrap()).collect::<String>().await
    };
    assert!(firsts(1_000).await.matches('a').count() < 10 && hosts.available() == 2);
    is_broken.set(false);
    firsts(2_000).await;
    assert!(firsts(300).await.matches('a').count() > 60);
}

#[tokio::test(start_paused = true)]
async fn samples_of_hung_members_keep_only_one_worker() {
    for (names, hung) in [("abcd", "a"), ("abcdefgh", "abcd")] {
        let (hosts, policy, clock) =
            (named(names), Policy::new().timeout(secs(15)).retries(3), Attempts::default());
        let answer =
            async |host| after(ms(if hung.contains(host) { 99_000 } else { 50 }), Ok(())).await;
        let worker = async |_| {
            while clock.elapsed_ms() < 120_000 {
                ask(&policy, &hosts, answer).await.1.unwrap();
                clock.start();
            }
        };
        join_all((0..20).map(worker)).await;
        let later = clock.starts_ms().into_iter().filter(|at| *at >= 20_000).count();
        assert!(later >= 100 * 20 * 18, "{names}: {later}");
    }
}

#[tokio::test(start_paused = true)]
async fn few_writes_fail_as_samples() {
    let one_write = Policy::new().retries(3).idempotent(false);
    for policy in [Policy::new(), one_write, Policy::new().retries(3)] {
        let (hosts, mut failed) = (named("abc"), 0);
        let write = async |host| {
            resilient::write(after(ms(5), if host == 'c' { Ok(()) } else { Err(DOWN) })).await
        };
        for _ in 0..3_600 {
            failed += u32::from(ask(&policy, &hosts, write).await.1.is_err());
            sleep(secs(1)).await;
        }
        assert!(failed < 18, "{failed} under {policy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_empty_for_a_moment_is_waited_out() {
    let hosts = named("");
    let refill = async || {
        hosts.set([('a', 'a'); 0]);
        sleep(ms(50)).await;
        hosts.set([('a', 'a')]);
    };
    let policy = Policy::new().retries(3);
    assert_eq!(
        tokio::join!(refill(), ask(&policy, &hosts, async |_| Ok(()))).1,
        ("a".into(), Ok(()))
    );
    assert_eq!(*tokio::join!(refill(), hosts.acquire()).1.unwrap(), 'a');
    assert_eq!(named("").acquire().await.unwrap_err().kind(), ErrorKind::Open);

    #[resilient(retries = 3, fallback = Ok('f'))]
    async fn with_fallback(hosts: &Replicas<char>) -> Result<char, Fault> {
        Ok(*hosts.pick()?)
    }
    let clock = Attempts::default();
    assert_eq!((with_fallback(&named("")).await, clock.elapsed_ms()), (Ok('f'), 0));
}
