//! What an operator learns from the snapshot, and is warned of.

use resilient::Replicas;

use crate::prelude::*;

/// The rows of the table whose first line starts so.
fn rows(corner: &str) -> Vec<String> {
    let text = resilient::snapshot().to_string();
    let table = text.split("\n\n").find(|table| table.starts_with(corner)).unwrap_or_default();
    table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_breaker_says_when_most_of_its_keys_are_open() {
    let (_guard, breaker) =
        (isolate(), configured("hosts", BreakerConfig::new().consecutive_failures(1)));
    let mut seen = vec![breaker.stats().are_most_keys_open()];
    for key in ["a", "b", "c", "d"].map(|key| breaker.for_key(key)) {
        feed(&key, "F");
        seen.push(breaker.stats().are_most_keys_open());
    }
    assert_eq!(seen, [false, false, false, true, true]);
    assert!(rows("breaker")[0].starts_with("hosts most keys open"));
}

#[tokio::test(start_paused = true)]
async fn an_override_of_a_breaker_or_of_single_keys_is_listed_until_it_is_lifted() {
    let (_guard, breaker) = (isolate(), resilient::breaker("hosts"));
    let [first, second, _] = ["a", "b", "c"].map(|key| breaker.for_key(key));
    breaker.set_mode(Mode::Observe);
    [first, second].iter().for_each(|key| key.set_mode(Mode::ForcedOpen));
    assert_eq!(
        rows("override"),
        ["hosts observe code all", "hosts forced-open code 2 of its keys"]
    );
    breaker.set_mode(Mode::Automatic);
    assert_eq!(resilient::snapshot().overrides().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn each_quota_is_listed_and_one_that_is_shared_with_nobody_is_reported() {
    let (_guard, logs, new) = (isolate(), Logs::capture(), BreakerConfig::new);
    let own = configured("model", new().max_cost(6_000, secs(60)).learn_quota(true));
    let shared = configured("partner", new().max_rate(50, secs(1)).burst(9).shared(true));
    assert_eq!(
        rows("quota"),
        [
            "model max_cost 6000 in 1m 100.00/s no",
            "model learn_quota - - no",
            "partner max_rate 50 in 1s 50.00/s yes, but no fleet was joined",
        ]
    );
    let lacking = Vec::from_iter(resilient::snapshot().quotas().map(|it| it.lacks_a_fleet()));
    assert_eq!(lacking, [false, false, true]);
    let warnings = || logs.with("is in no fleet").len();
    assert_eq!(warnings(), 0, "it may still join");
    feed(&shared, "SS");
    feed(&own, "S");
    assert_eq!(warnings(), 1);
    for _ in 0..2 {
        own.configure(new().shared(true)).unwrap();
        assert_eq!(warnings(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn each_replica_is_listed_while_its_set_lives() {
    let (_guard, logs) = (isolate(), Logs::capture());
    resilient::log_details(true);
    let hosts =
        Replicas::new("search", [("dead", 0), ("slow", 900), ("well", 10)]).standby([("z\nz", 10)]);
    let policy = Policy::new().timeout(secs(5));
    for _ in 0..60 {
        let ask = || async {
            let delay = hosts.pick()?;
            after(ms(*delay), if *delay == 0 { Err(DOWN) } else { Ok(()) }).await
        };
        futures_util::future::join_all((0..12).map(|_| policy.call(ask))).await;
    }
    let (_pick, listed) = (hosts.pick().unwrap(), rows("replicas"));
    let starts =
        ["dead member failing 0", "slow member slow 0", "well member ok", "z\\nz standby ok"];
    assert_eq!(listed.len(), 4);
    assert!(
        listed.iter().zip(starts).all(|(row, start)| row.starts_with(&format!("search {start}"))),
        "{listed:?}"
    );
    assert!(listed[2].ends_with(" 10.0ms"), "{listed:?}");
    assert_eq!(resilient::snapshot().replicas().map(|it| it.in_flight()).sum::<u32>(), 1);
    assert!(
        logs.with("a replica is failing").iter().any(|line| line.contains(r#"replica="dead""#))
    );
    drop((hosts, _pick));
    assert!(rows("replicas").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_replica_s_name_is_shown_without_its_secrets() {
    let _guard = isolate();
    for (name, shown) in [
        ("eu/west 1", "eu/west 1"),
        ("postgres://app:hunter2@db:5432/shop?password=hunter2", "db:5432"),
        ("redis://:hun/ter@2@cache", "cache"),
        ("https://node.example/v3/hunter2", "node.example"),
        ("db:5432?token=hunter2", "db:5432"),
        ("postgres:///shop?host=db", "#"),
        ("host=db password=hunter2", "#"),
        ("host=db password=x@hunter2", "#"),
    ] {
        let _set = Replicas::new("db", [(name, ())]);
        let snapshot = resilient::snapshot();
        let name = snapshot.replicas().next().unwrap().name();
        assert!(name == shown || (shown == "#" && name.starts_with('#')), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mode_on_a_name_that_nothing_uses_is_in_the_log_and_the_snapshot() {
    let (_guard, logs) = (isolate(), Logs::capture());
    feed(&resilient::breaker("orders"), "S");
    feed(&resilient::breaker("hosts").for_key("a"), "S");
    configured("bnak", BreakerConfig::new().max_rate(1, secs(3_600)));
    resilient::breaker("only looked at").state();
    for name in ["orders", "hosts", "ordres", "billing"] {
        resilient::breaker(name).set_mode(Mode::ForcedOpen);
    }
    for name in ["hots", "later"] {
        resilient::breaker(name).set_mode(Mode::Observe);
    }
    let warnings = logs.with("is it misspelt?");
    let ends = [r#""ordres" similar="orders""#, r#"name="billing""#, r#""hots" similar="hosts""#];
    assert_eq!(warnings.len(), 3);
    assert!(warnings.iter().zip(ends).all(|(line, end)| line.ends_with(end)), "{warnings:?}");
    feed(&resilient::breaker("later"), "S");
    assert_eq!(rows("never used"), ["billing", "bnak", "hots", "ordres"]);
    assert_eq!(rows("quota"), ["bnak max_rate 1 in 1h 1.00/h no"]);
}

#[cfg(feature = "hooks")]
#[tokio::test(start_paused = true)]
async fn a_fault_on_a_name_that_nothing_uses_is_in_its_guard_the_log_and_the_snapshot() {
    use resilient::chaos::{self, inject};

    #[resilient(breaker = "orders")]
    async fn total() -> Result<(), Fault> {
        Ok(())
    }

    let (_guard, logs) = (isolate(), Logs::capture());
    total().await.unwrap();
    let guards = ["orders", "total", "ordres", "totl", "zebra"]
        .map(|name| inject(name, chaos::Fault::hang()));
    let unknown = Vec::from_iter(guards.iter().filter_map(|guard| guard.unknown_name()));
    assert_eq!(unknown, ["ordres", "totl", "zebra"]);
    assert_eq!(rows("never used"), unknown);
    assert_eq!(["orders", "total"].map(|it| logs.with(&format!("similar={it:?}")).len()), [1, 1]);
    drop(guards);
    assert_eq!(logs.with("a fault has ended").len(), 3);
}
