//! Changing functions, modes and defaults from a file.

use std::io;

use resilient::Config;
use tokio::time::Instant;

use crate::prelude::*;

fn file(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

struct Users;
struct Carts;

impl Users {
    #[resilient(retries = 1)]
    async fn fetch(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Carts {
    #[resilient(timeout = "1s", deadline = "1m", retries = 1, jitter = false)]
    async fn fetch(&self) -> io::Result<()> {
        std::future::pending().await
    }
}

async fn time_of<T>(call: impl Future<Output = T>) -> Duration {
    let start = Instant::now();
    call.await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn an_entry_changes_a_function_until_a_reload_leaves_it_out() {
    let (_guard, logs) = (isolate(), Logs::capture());
    file("[functions.'Carts::fetch']\ntimeout = '2s'\nretries = 2\nbackoff = '1s'\nbackoffFactor = 3").reload().unwrap();
    assert_eq!(time_of(Carts.fetch()).await, secs(2 + 1 + 2 + 3 + 2));
    let under_way = tokio::spawn(time_of(Carts.fetch()));
    sleep(ms(1)).await;
    file("[defaults]").reload().unwrap();
    assert_eq!((time_of(Carts.fetch()).await, under_way.await.unwrap()), (ms(2_100), secs(10)));
    let changes = logs.with(r#"name="integrations::reload::Carts::fetch" key="timeout""#);
    assert!(
        changes[0].ends_with(r#"from="unset" to="2s""#)
            && changes[1].ends_with(r#"from="2s" to="unset""#)
    );
}

#[tokio::test(start_paused = true)]
async fn a_wrong_entry_is_refused_with_the_fix_and_changes_nothing() {
    let (_guard, _search) = (isolate(), Policy::new().name("search").retries(1));
    let _hedged = Policy::new().name("hedged").deadline(secs(2)).hedge(secs(1));
    for (entry, fix) in [
        ("[functions.fetch]", "Carts::fetch\" at tests/integrations/reload.rs"),
        ("[functions.'Cart::fetch']", "did you mean \"Carts::fetch\"?"),
        ("[functions.nothing_like_it]", "no function has this name"),
        ("[functions.'Users::fetch']\ntimeout = '1s'", "its code has no `timeout`"),
        ("[functions.'Users::fetch']\nhedge = '1s'", "its code has no `hedge`"),
        ("[policies.hedged]\nmax_retry_after = '1m'", "remove `max_retry_after`, or add `retries`"),
        ("[functions.'Users::fetch']\nidempotent = true", "only the code can set `idempotent`"),
        ("[functions.'Users::fetch']\n[functions.'reload::Users::fetch']", "merge the two"),
        ("[functions.'Carts::fetch']\ntimeout = '2m'", "longer than `deadline` at 60s"),
        ("[functions.'Carts::fetch']\ntimeout = '0s'", "above zero"),
        ("[functions.'Carts::fetch']\nbackoff_factor = 11", "from 1 to 10"),
        ("[policies.search]\ndeadline = '1s'", "its code has no `deadline`"),
        ("[functions.'Carts::fetch']\ndeadline = '0s'", "above zero"),
        ("[policies.hedged]\nhedge = '2s'", "would never start before the `deadline` of 2s"),
        ("[defaults]\nprobes = 0", "`defaults`: `probes` is 0"),
        (
            "[defaults]\nmax_cooldown = '6s'\n[breakers.b]\ncooldown = '7s'",
            "breaker \"b\": `max_cooldown`",
        ),
    ] {
        let config =
            toml::from_str::<Config>(&format!("[breakers.a]\nmode = 'forced-open'\n{entry}"));
        let error = config.map_or_else(
            |error| error.to_string(),
            |config| config.reload().unwrap_err().to_string(),
        );
        assert!(error.contains(fix), "{entry}: {error}");
        assert_eq!(resilient::breaker("a").state(), State::Closed);
    }
    Users.fetch().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_policy_made_after_the_file_takes_only_the_keys_that_it_has() {
    let (_guard, logs) = (isolate(), Logs::capture());
    file("[policies.search]\ntimeout = '3s'\nretries = 5\nhedge = '2s'").reload().unwrap();
    let (policy, starts) =
        (Policy::new().name("search").timeout(secs(1)).hedge(ms(1)), AtomicUsize::new(0));
    let call = policy.call(|| {
        starts.fetch_add(1, Relaxed);
        std::future::pending::<io::Result<()>>()
    });
    assert_eq!((time_of(call).await, starts.load(Relaxed)), (secs(5), 2));
    assert_eq!(logs.with("no policy has this name yet").len(), 1);

    feed(&resilient::breaker("recommendations"), "S");
    let urgent = "breakers.recomendations.mode = 'forced-open'";
    file(&format!("{urgent}\n[policies.search]\ntimeout = '3s'\nretries = 5\nhedge = '2s'"))
        .reload()
        .unwrap();
    assert!(logs.with("is it misspelt?")[0].contains(r#"similar="recommendations""#));
}

#[test]
fn code_and_the_file_each_undo_only_their_own_mode() {
    let (_guard, own) = (isolate(), BreakerConfig::new().max_concurrent(3));
    let (breaker, forced) =
        (configured("orders", own.clone()), file("[breakers.orders]\nmode = 'FORCED_OPEN'"));
    forced.reload().unwrap();
    breaker.set_mode(Mode::Observe);
    assert_eq!([breaker.state(), breaker.for_key("new").state()], [State::Open; 2]);
    assert_eq!(breaker.config(), own);
    file("[defaults]").reload().unwrap();
    assert_eq!([breaker.stats().mode(), breaker.for_key("new").stats().mode()], [Mode::Observe; 2]);

    breaker.set_mode(Mode::ForcedOpen);
    forced.reload().unwrap();
    file("[breakers.orders]\nmode = 'observe'").reload().unwrap();
    assert_eq!(breaker.state(), State::Open);
}

#[test]
fn defaults_lie_under_every_named_breaker_s_own_settings() {
    let (_guard, new) = (isolate(), BreakerConfig::new);
    let (early, owned) = (
        configured("early", new().min_calls(20)),
        resilient::Breaker::new("early", new()).unwrap(),
    );
    let key = early.for_key("host");
    file("[defaults]\nadaptive = false\nmin_calls = 5\n[breakers.listed]\nadaptive = true")
        .reload()
        .unwrap();
    owned.configure(new()).unwrap();
    assert_eq!(
        [early.config(), key.config(), owned.config()],
        [new().adaptive(false), new().adaptive(false), new()]
    );
    assert_eq!(resilient::breaker("late").config(), new().adaptive(false).min_calls(5));
    assert_eq!(resilient::breaker("listed").config(), new().min_calls(5));
    assert_eq!(
        configured("late", new().probes(2)).config(),
        new().adaptive(false).min_calls(5).probes(2)
    );

    file("[defaults]").reload().unwrap();
    assert_eq!([key.config(), resilient::breaker("listed").config()], [new(), new()]);
    assert_eq!(resilient::breaker("late").config(), new().probes(2));
}

#[test]
fn an_entry_wins_over_code_until_a_reload_leaves_it_out() {
    let (_guard, probes) = (isolate(), |count| BreakerConfig::new().probes(count));
    let (a, b) = (configured("a", probes(1)), configured("b", probes(1)));
    for count in [7, 8] {
        file(&format!(
            "breakers.a.probes = {count}\nbreakers.b.probes = {count}\nbudgets.a.reserve = 1"
        ))
        .reload()
        .unwrap();
    }
    b.configure(probes(2)).unwrap();
    drop((isolate(), file("[defaults]").reload()));
    assert_eq!([a.config(), b.config()], [probes(8), probes(8)]);
    file("[defaults]").reload().unwrap();
    assert_eq!([a.config(), b.config()], [probes(1), probes(2)]);
    assert_eq!(resilient::budget("a").config(), resilient::BudgetConfig::new());
}

#[test]
fn any_usual_spelling_of_a_key_works_and_doubtful_names_get_a_warning() {
    let (_guard, logs) = (isolate(), Logs::capture());
    for key in ["failureRate", "FAILURE_RATE", "Failure-Rate", "failurerate"] {
        assert_eq!(file(&format!("Breakers.a.{key} = 0.3")), file("breakers.a.failure_rate = 0.3"));
    }
    resilient::breaker("userDb");
    file("[breakers.default]\n[breakers.USER_DB]\n[breakers.userDb]").reload().unwrap();
    assert_eq!(
        [logs.with("move its keys to `[defaults]`").len(), logs.with("spell both alike").len()],
        [1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_percentile_from_the_file_stops_hedging_when_its_hedges_keep_losing() {
    let (_guard, logs) = (isolate(), Logs::capture());
    let policy = Policy::new().name("search").breaker("search").hedge(secs(1)).no_budget();
    for hedge in ["2s", "p90"] {
        file(&format!("policies.search.hedge = '{hedge}'")).reload().unwrap();
    }
    for length in [2; 900].into_iter().chain([9; 30]) {
        let body = async || {
            sleep(ms(length)).await;
            io::Result::Ok(())
        };
        policy.call(body).await.unwrap();
    }
    assert_eq!(resilient::breaker("search").stats().total().hedged(), 12);
    assert!(logs.with("setting changed")[1].ends_with(r#"from="2s" to="p90""#));
}

#[test]
fn a_reload_logs_each_changed_value_of_a_breaker_and_a_budget() {
    let (_guard, logs) = (isolate(), Logs::capture());
    for (limit, reserve) in [(8, 20), (9, 5)] {
        file(&format!("breakers.a.max_concurrent = {limit}\nbudgets.a.reserve = {reserve}"))
            .reload()
            .unwrap();
    }
    let changes = logs.with("setting changed");
    assert_eq!(
        Vec::from_iter(changes.iter().map(|line| line.split_once("key=").unwrap().1)),
        [
            r#""max_concurrent" from="unset" to="8""#,
            r#""max_concurrent" from="8" to="9""#,
            r#""reserve" from="20" to="5""#,
        ]
    );
}

#[test]
fn the_layers_merge_key_by_key_in_whatever_order_they_come() {
    let code = BreakerConfig::new().max_concurrent(20).min_calls(7).probes(2);
    let text =
        "defaults = { min_calls = 5, max_keys = 9 }\nbreakers.db = { probes = 4, cooldown = '1s' }";
    for code_is_first in [true, false] {
        let (_guard, db) = (isolate(), resilient::breaker("db"));
        let key = db.for_key("host");
        for is_code in [code_is_first, !code_is_first] {
            if is_code { db.configure(code.clone()) } else { file(text).reload() }.unwrap();
        }
        let merged = code.clone().max_keys(9).probes(4).cooldown(secs(1));
        assert_eq!([db.config(), key.config()], [merged.clone(), merged]);
        let held = Vec::from_iter((0..99).flat_map(|_| db.try_acquire()));
        assert_eq!(held.len(), 20);

        // Settings that were read back don't make the file's permanent.
        db.configure(db.config().failure_rate(0.3)).unwrap();
        file("[defaults]").reload().unwrap();
        assert_eq!(db.config(), code.clone().failure_rate(0.3));
    }
}

#[test]
fn a_budget_s_layers_merge_key_by_key_too() {
    let (_guard, code) = (isolate(), resilient::BudgetConfig::new().ratio(0.5).reserve(9));
    file("budgets.db.reserve = 1").reload().unwrap();
    resilient::budget("db").configure(code.clone()).unwrap();
    assert_eq!(resilient::budget("db").config(), code.reserve(1));
}

#[test]
fn a_higher_layer_turns_a_limit_off() {
    let (_guard, new) = (isolate(), BreakerConfig::new);
    let limits = "max_concurrent = 1, max_rate = '1/s', burst = 2, consecutive_failures = 1, slow_calls = { over = '1s', rate = 1 }";
    let off = "max_concurrent = 'off', max_rate = 'OFF', consecutive_failures = 'off', slow_calls = 'off'";
    file(&format!("defaults = {{ {limits} }}\nbreakers.by_file = {{ {off} }}")).reload().unwrap();
    let none = new().no_max_concurrent().no_max_rate().no_consecutive_failures().no_slow_calls();
    for breaker in [resilient::breaker("by_file"), configured("by_code", none)] {
        assert_eq!(breaker.config(), new().burst(2).no_consecutive_failures());
        assert_eq!(Vec::from_iter((0..9).flat_map(|_| breaker.try_acquire())).len(), 9);
    }
}

#[test]
fn layers_that_are_wrong_only_together_are_refused_whichever_comes_last() {
    let (_guard, long) = (isolate(), BreakerConfig::new().cooldown(secs(9)));
    let entry = file("breakers.db.max_cooldown = '6s'");
    let db = configured("db", long.clone());
    assert!(entry.reload().unwrap_err().to_string().contains("at least `cooldown`, which is 9s"));
    db.configure(BreakerConfig::new()).unwrap();
    entry.reload().unwrap();
    assert!(db.configure(long).is_err());
    assert_eq!(db.config(), BreakerConfig::new().max_cooldown(secs(6)));
}

#[test]
fn a_file_with_no_section_is_refused_after_one_that_had_any() {
    let _guard = isolate();
    file("").reload().unwrap();
    file("breakers.db.mode = 'forced-open'").reload().unwrap();
    for half_saved in ["", "\u{feff}\r\n", "# Settings for the shop\n"] {
        assert!(file(half_saved).reload().unwrap_err().to_string().contains("bare `[defaults]`"));
        assert_eq!(resilient::breaker("db").state(), State::Open);
    }
    file("[defaults]").reload().unwrap();
    assert_eq!(resilient::breaker("db").state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_near_a_known_policy_s_gets_a_warning_and_works() {
    let (_guard, logs) = (isolate(), Logs::capture());
    let shard = |name| Policy::new().name(name).timeout(secs(1));
    let _first = shard("shard-1");
    file("policies.shard-2.timeout = '3s'").reload().unwrap();
    assert!(logs.with("no policy has this name yet")[0].contains(r#"similar="shard-1""#));
    let second = shard("shard-2");
    assert_eq!(time_of(second.call(std::future::pending::<io::Result<()>>)).await, secs(3));
}

#[tokio::test(start_paused = true)]
async fn the_file_turns_details_on_and_off_over_the_code() {
    let _guard = isolate();
    let says_why = async || {
        let logs = Logs::capture();
        Policy::new().call(|| async { Err::<(), _>(io::Error::other("why")) }).await.unwrap_err();
        logs.with(r#"error="why""#).len() == 1
    };
    for (in_code, text, is_on) in [
        (false, "log_details = true", true),
        (false, "", false),
        (true, "log-details = 'off'\n[defaults]", false),
        (true, "[defaults]", true),
    ] {
        resilient::log_details(in_code);
        file(text).reload().unwrap();
        assert_eq!(says_why().await, is_on, "{text}");
    }
    assert!(file("log_details = true").reload().is_err(), "it may be the start of a longer file");
    let misplaced = toml::from_str::<resilient::Config>("[defaults]\nlog_details = true");
    assert!(misplaced.unwrap_err().to_string().contains("before any section"));
}

#[tokio::test]
async fn the_file_s_unknown_names_and_its_overrides_are_reported() {
    let _guard = isolate();
    let built = Policy::new().timeout(secs(1)).retries(1).breaker("orders").name("search");
    built.call(|| async { io::Result::Ok(()) }).await.unwrap();
    let config = file(
        "breakers = { orders.mode = 'observe', ordres.mode = 'forced-open', usres.probes = 2 }
        budgets = { orders.reserve = 5, odrers.reserve = 5 }
        policies = { search.timeout = '2s', serach.timeout = '2s' }",
    );
    config.reload().unwrap();
    resilient::breaker("orders").set_mode(Mode::ForcedOpen);
    assert_eq!(config.unknown_names(), ["odrers", "ordres", "serach", "usres"]);
    let snapshot = resilient::snapshot();
    assert_eq!(Vec::from_iter(snapshot.unknown_names()), config.unknown_names());
    assert!(snapshot.to_string().contains("search           timeout  2s"), "{snapshot}");
    assert_eq!(
        Vec::from_iter(snapshot.overrides().map(|it| (it.breaker(), it.mode(), it.set_by()))),
        [
            ("orders", Mode::ForcedOpen, "code"),
            ("orders", Mode::Observe, "file"),
            ("ordres", Mode::ForcedOpen, "file")
        ]
    );
}

#[test]
fn the_log_says_off_for_a_limit_that_is_turned_off() {
    let (_guard, logs) = (isolate(), Logs::capture());
    file("breakers.orders = { max_concurrent = 'off', probes = 2 }").reload().unwrap();
    assert!(logs.with(r#"key="max_concurrent""#)[0].ends_with(r#"to="off""#));
    assert!(logs.with(r#"key="probes""#)[0].ends_with(r#"to="2""#));
}
