//! One member, and all that can go wrong with its server.

use std::io;

use futures_util::FutureExt;

use crate::prelude::*;
use crate::troubles::{TROUBLES, Trouble};

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn whatever_happens_to_the_server_calls_never_wait_for_it_and_an_override_lasts_its_time() {
    for Trouble { harm, mend, warnings } in TROUBLES {
        let (_guard, logs, server) = (isolate(), Logs::capture(), Redis::start("redis-server"));
        let fleet = Fleet::join(server.url(), "shop", 1).unwrap();
        let config = BreakerConfig::new().max_rate(1_000, secs(1)).burst(100).shared(true);
        let orders =
            configured("orders", config.consecutive_failures(2).cooldown(ms(200)).probes(1));
        fleet.set_mode("search", Mode::ForcedOpen, secs(4)).await.unwrap();
        harm(&server);
        sleep(secs(2)).await;

        let policy = Policy::new().breaker("orders");
        let call = |is_ok| {
            policy.call(move || async move {
                if is_ok { Ok(()) } else { Err(io::Error::other("down")) }
            })
        };
        for is_ok in [true, false, false] {
            assert_eq!(call(is_ok).now_or_never().expect("it never waits").is_ok(), is_ok);
        }
        assert_eq!([orders.state(), resilient::breaker("search").state()], [State::Open; 2]);
        sleep(ms(250)).await;
        call(true).now_or_never().unwrap().unwrap();
        assert_eq!(orders.state(), State::Closed);
        within(secs(3), "the override expires", || {
            resilient::breaker("search").state() == State::Closed
        })
        .await;

        mend(&server);
        within(secs(5), "it rejoins", || logs.with("back in the fleet").len() == warnings).await;
        assert_eq!(logs.with("carrying on alone").len(), warnings);
    }
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn the_commands_do_not_grow_with_the_calls_and_every_key_expires() {
    let (_guard, server, start) = (isolate(), Redis::start("redis-server"), Instant::now());
    let fleet = Fleet::join(server.url(), "shop", 1).unwrap();
    let partner =
        configured("partner", BreakerConfig::new().max_rate(100_000, secs(1)).shared(true));
    fleet.set_mode("search", Mode::Observe, secs(60)).await.unwrap();
    while start.elapsed() < secs(3) {
        (0..100).for_each(|_| drop(partner.try_acquire()));
        sleep(ms(1)).await;
    }
    assert!(figure(&server, "cmdstat_evalsha:calls=") <= 2.0 * start.elapsed().as_secs_f64() + 5.0);
    let keys: Vec<String> = command(&server, &["KEYS", "*"]);
    assert!(
        keys.len() >= 3 && keys.iter().all(|key| command::<i64>(&server, &["PTTL", key]) != -1)
    );

    drop(fleet);
    within(secs(2), "leaving lifts the override", || {
        resilient::breaker("search").stats().mode() == Mode::Automatic
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_wrong_password_is_in_no_log_or_error() {
    let (_guard, logs, server) = (isolate(), Logs::capture(), Redis::start("redis-server"));
    command::<()>(&server, &["CONFIG", "SET", "requirepass", "other"]);
    let fleet = Fleet::join(server.url().replace("//", "//:hunter2@"), "shop", 1).unwrap();
    let said = format!("{fleet:?} {:?}", fleet.snapshot().await.unwrap_err());
    assert!(!said.contains("hunter2") && logs.with("hunter2").is_empty(), "{said}");
    assert_eq!(logs.with("carrying on alone").len(), 1);
}

#[tokio::test]
async fn before_it_knows_better_a_member_and_each_key_take_the_expected_share() {
    let (_guard, url) = (isolate(), format!("redis://127.0.0.1:{}", free_port()));
    let config = BreakerConfig::new().max_rate(10, secs(600)).shared(true);
    let early = configured("early", config.clone());
    let fleet = Fleet::join(url, "shop", 5).unwrap();
    let (late, local) =
        (configured("late", config.clone()), configured("local", config.shared(false)));
    // Until it has found that the server is not there, so slow a rate waits for the fleet's word.
    assert_eq!(early.try_acquire().unwrap_err().retry_after(), Some(secs(1)));
    fleet.snapshot().await.unwrap_err();
    for (breaker, interval) in
        [(early.for_key("host"), 300), (early, 300), (late, 300), (local, 60)]
    {
        breaker.try_acquire().unwrap().record(resilient::Verdict::healthy());
        let wait = breaker.try_acquire().unwrap_err().retry_after().unwrap();
        assert!(wait <= secs(interval) && wait > secs(interval - 20), "{wait:?}");
    }
}

#[tokio::test]
async fn a_wrong_argument_is_refused_with_its_cause() {
    let (_guard, url) = (isolate(), format!("redis://127.0.0.1:{}", free_port()));
    let fleet = Fleet::join(url.as_str(), "shop", 1).unwrap();
    for (error, cause) in [
        (Fleet::join("http://:hunter2@host", "shop", 1).err(), "URL"),
        (Fleet::join(url.as_str(), " ", 1).err(), "fleet's name"),
        (Fleet::join(url.as_str(), "shop", 0).err(), "expected_members"),
        (Fleet::join(url.as_str(), "other", 1).err(), "already in a fleet"),
        (fleet.set_mode("", Mode::ForcedOpen, secs(1)).await.err(), "breaker's name"),
        (fleet.set_mode("a", Mode::ForcedOpen, Duration::MAX).await.err(), "a week"),
        (fleet.set_mode("a", Mode::ForcedOpen, secs(1)).await.err(), "can't be reached"),
    ] {
        let error = error.unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    drop(fleet);
    assert!(Fleet::join(url, "other", 1).is_ok());
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn two_members_share_a_quota_of_cost_by_what_they_ask_for() {
    let url = Redis::start("redis-server");
    let member = |cost: u64, gap: u64| {
        let url = url.url();
        let run = async move || {
            let (_guard, start) = (isolate(), Instant::now());
            let _fleet = Fleet::join(url, "shop", 2).unwrap();
            configured("model", BreakerConfig::new().max_cost(10_000, secs(1)).shared(true));
            let (policy, mut spent) = (Policy::new().breaker("model").cost(cost), 0);
            while start.elapsed() < secs(8) {
                let calls = (0..20 / gap)
                    .map(|_| policy.call(|| async { io::Result::Ok(start.elapsed()) }));
                let (ended, ()) =
                    tokio::join!(futures_util::future::join_all(calls), sleep(ms(gap)));
                spent += cost
                    * ended.iter().flatten().filter(|at| (3..8).contains(&at.as_secs())).count()
                        as u64;
            }
            spent
        };
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(run())
        })
    };
    let [heavy, light] = [member(200, 1), member(20, 20)].map(|it| it.join().unwrap());
    println!("{heavy} and {light} of 50,000");
    assert!((45_000..=52_500).contains(&(heavy + light)) && light > 2_500 && heavy > 35_000);
}
