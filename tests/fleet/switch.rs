//! `set_mode` arrives, or says why it may not have.

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::prelude::*;
use crate::processes::start;
use crate::troubles::{fill, make_room, signal};

#[tokio::test]
#[ignore = "needs Redis and Valkey, and `cargo build --features full --examples`: use .ci/run"]
async fn on_a_full_server_it_reaches_members_and_newcomers_and_says_that_the_server_is_full() {
    for program in servers() {
        let (_guard, server) = (isolate(), Redis::start(&program));
        let [early] = start(&server, [1]).await;
        fill(&server);
        let fleet = Fleet::join(server.url(), "example", 2).unwrap();
        assert_eq!(fleet.snapshot().await.unwrap_err().to_string(), "Redis is out of memory");
        let error = fleet.set_mode("orders", Mode::ForcedOpen, secs(60)).await.unwrap_err();
        assert!(
            error.to_string().starts_with("Redis is out of memory. The mode is stored"),
            "{error}"
        );
        assert_eq!(resilient::breaker("orders").state(), State::Open);
        let [late] = start(&server, [1]).await;
        let are_open = || [&early, &late].map(|member| member.orders() == "open mode-changed");
        within(secs(1), "it arrives", || are_open() == [true; 2]).await;

        make_room(&server);
        fleet.set_mode("orders", Mode::Automatic, secs(60)).await.unwrap();
        within(secs(1), "it is lifted", || are_open() == [false; 2]).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn on_a_frozen_server_it_fails_in_a_second_and_abandoned_requests_do_not_hold_up_the_next() {
    let (_guard, server) = (isolate(), Redis::start("redis-server"));
    let fleet = Fleet::join(server.url(), "shop", 1).unwrap();
    fleet.snapshot().await.unwrap();
    signal(&server, "STOP");
    join_all((0..24).map(|_| timeout(ms(50), fleet.snapshot()))).await;
    let set = timeout(ms(1_200), fleet.set_mode("orders", Mode::ForcedOpen, secs(60))).await;
    assert!(set.expect("it has ended").is_err());

    signal(&server, "CONT");
    sleep(secs(1)).await;
    fleet.set_mode("search", Mode::ForcedOpen, secs(60)).await.unwrap();
    assert!(figure(&server, "cmdstat_evalsha:calls=") < 16.0);
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn tls_with_no_crypto_provider_is_an_error_that_says_so() {
    let (_guard, logs, server) = (isolate(), Logs::capture(), Redis::start("redis-server"));
    let fleet = Fleet::join(server.url().replace("redis:", "rediss:"), "shop", 1).unwrap();
    within(secs(20), "it is logged", || logs.with("no crypto provider").len() == 1).await;
    let error = fleet.set_mode("orders", Mode::ForcedOpen, secs(1)).await.unwrap_err();
    assert!(error.to_string().contains("no crypto provider"), "{error}");
    assert!(logs.with("left the fleet").is_empty());
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_mode_that_has_ended_makes_room_and_one_in_force_does_not() {
    let (_guard, server) = (isolate(), Redis::start("redis-server"));
    let fleet = Fleet::join(server.url(), "shop", 1).unwrap();
    let set = async |name: &str, mode, lasting| fleet.set_mode(name, mode, lasting).await;
    for number in 0..1_000 {
        set(&number.to_string(), Mode::Observe, secs(600)).await.unwrap();
    }
    assert!(set("first", Mode::Observe, secs(60)).await.unwrap_err().to_string().contains("1,000"));
    set("7", Mode::Automatic, secs(600)).await.unwrap();
    set("8", Mode::Observe, ms(1)).await.unwrap();
    sleep(ms(5)).await;
    for name in ["first", "second"] {
        set(name, Mode::Observe, secs(60)).await.unwrap();
    }
    set("third", Mode::Observe, secs(60)).await.unwrap_err();
    assert_eq!(fleet.snapshot().await.unwrap().overrides().count(), 1_000);
}

#[tokio::test]
#[ignore = "needs Redis, and `cargo build --features full --examples`: use .ci/run"]
async fn a_misspelt_name_is_in_the_result_the_log_and_both_snapshots() {
    let (_guard, logs, server) = (isolate(), Logs::capture(), Redis::start("redis-server"));
    let (_member, fleet) =
        (start(&server, [1]).await, Fleet::join(server.url(), "example", 2).unwrap());
    sleep(secs(1)).await;
    // Twice, since the first makes a breaker of that name on every member.
    for _ in 0..2 {
        let error = fleet.set_mode("ordres", Mode::ForcedOpen, secs(60)).await.unwrap_err();
        assert!(
            error.to_string().ends_with(r#"named "ordres": did you mean "orders"?"#),
            "{error}"
        );
        sleep(secs(1)).await;
    }
    for name in ["orders", "not deployed yet"] {
        fleet.set_mode(name, Mode::ForcedOpen, secs(60)).await.unwrap();
    }
    assert_eq!(logs.with("is it misspelt?").len(), 3);
    let snapshot = fleet.snapshot().await.unwrap();
    assert_eq!(Vec::from_iter(snapshot.unknown_names()), ["not deployed yet", "ordres"]);
    assert!(snapshot.to_string().ends_with("perhaps misspelt\nnot deployed yet\nordres\n"));
    assert_eq!(
        Vec::from_iter(resilient::snapshot().overrides().map(|it| it.set_by())),
        ["fleet"; 3]
    );
    fleet.set_mode("ordres", Mode::Automatic, secs(60)).await.unwrap();
    assert_eq!(fleet.snapshot().await.unwrap().overrides().count(), 2);
}

#[tokio::test]
#[ignore = "needs Redis and Valkey: use .ci/run"]
async fn the_documented_permissions_are_enough_but_not_to_wipe_the_server_and_the_lack_of_one_is_named()
 {
    for program in servers() {
        let (_guard, server) = (isolate(), Redis::start(&program));
        let mut quoted = include_str!("../../docs/fleet.md").split('`');
        let user =
            Vec::from_iter(quoted.find(|it| it.starts_with("ACL SETUSER")).unwrap().split(' '));
        command::<()>(&server, &[&user[..], &["-time"]].concat());
        let url = server.url().replace("//", "//shop:password@");
        let fleet = Fleet::join(url.clone(), "shop", 1).unwrap();
        assert!(fleet.snapshot().await.unwrap_err().to_string().contains("+time"));
        command::<()>(&server, &user);
        let mut as_user = redis::Client::open(url).unwrap().get_connection().unwrap();
        let refusal = redis::cmd("FLUSHALL").exec(&mut as_user).unwrap_err();
        assert_eq!(refusal.code(), Some("NOPERM"));
        fleet.set_mode("orders", Mode::ForcedOpen, secs(60)).await.unwrap();
        sleep(secs(1)).await;
        assert_eq!(fleet.snapshot().await.unwrap().members().count(), 1);
    }
}

/// Dragonfly refuses any other key, and the documentation of `EVAL` forbids it.
#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn the_script_uses_only_the_keys_that_it_declares_even_if_the_member_s_clock_jumps() {
    let (_guard, server) = (isolate(), Redis::start("redis-server"));
    let mut monitor = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    let fleet = Fleet::join(server.url(), "shop", 1).unwrap();
    feed(&configured("partner", BreakerConfig::new().max_rate(9, secs(1)).shared(true)), "S");
    fleet.snapshot().await.unwrap();
    tokio::time::pause();
    tokio::time::advance(secs(3_600)).await;
    tokio::time::resume();
    fleet.set_mode("partner", Mode::Observe, secs(60)).await.unwrap();
    sleep(secs(1)).await;
    command::<String>(&server, &["ECHO", "the end"]);

    let (mut script, mut used) = (String::new(), 0);
    let lines = std::iter::repeat_with(|| {
        redis::from_redis_value::<String>(monitor.recv_response().unwrap()).unwrap()
    });
    for line in lines.take(10_000).take_while(|line| !line.contains("the end")) {
        match line.split(' ').find(|word| word.starts_with("\"resilient:")) {
            Some(key) if line.contains(" lua] ") => {
                assert!(script.contains(key), "{key} is not in {script}");
                used += 1;
            }
            Some(_) => script = line,
            None => {}
        }
    }
    assert!(used > 20);
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_tool_that_takes_over_a_second_to_connect_still_sets_its_mode() {
    let (_guard, logs, server) = (isolate(), Logs::capture(), Redis::start("redis-server"));
    signal(&server, "STOP");
    let fleet = Fleet::join(server.url(), "shop", 1).unwrap();
    let thaw = async {
        sleep(ms(900)).await;
        signal(&server, "CONT");
        command::<()>(&server, &["CLIENT", "PAUSE", "400"]);
    };
    tokio::join!(fleet.set_mode("orders", Mode::ForcedOpen, secs(60)), thaw).0.unwrap();
    assert_eq!(logs.with("is the fleet's name right?").len(), 1);
}
