use ::config::{Environment, File, FileFormat};
use resilient::{BudgetConfig, Config};
use serde_json::json;

use crate::prelude::*;

const TOML: &str = r#"
[breakers.orders]
failure_rate = 0.333
min_calls = 10
window = "1m"
slow_calls = { over = "2s", rate = 0.6 }
consecutive_failures = 5
cooldown = "10s"
max_cooldown = "1m 30s"
probes = 2
max_concurrent = 20
max_keys = 99

[breakers.users]
window_calls = 50

[budgets.orders]
ratio = 0.2
reserve = 5
"#;

const YAML: &str = "
breakers:
  orders:
    failure-rate: 33.3%
    min-calls: 10
    window: 1M
    slow-calls: { over: 2 s, rate: 60 % }
    consecutive-failures: 5
    cooldown: 10 seconds
    max-cooldown: 90s
    probes: 2.0
    max-concurrent: '20'
    max-keys: 99
  users:
    window-calls: 50
    cooldown:
budgets:
  orders: { ratio: 20%, reserve: 5 }
";

const JSON: &str = r#"{
  "breakers": {
    "orders": {
      "failure_rate": 0.333, "min_calls": 10, "window": "60s", "slow_calls": { "over": "2000ms", "rate": 0.6 },
      "consecutive_failures": 5, "cooldown": "10s", "max_cooldown": "1.5m", "probes": 2, "max_concurrent": 20, "max_keys": 99
    },
    "users": { "window_calls": 50, "probes": null }
  },
  "budgets": { "orders": { "ratio": 0.2, "reserve": 5 } }
}"#;

const ENVIRONMENT: &str = "BREAKERS__ORDERS__FAILURE_RATE=0.333 BREAKERS__ORDERS__MIN_CALLS=10 BREAKERS__ORDERS__WINDOW=1m
BREAKERS__ORDERS__SLOW_CALLS__OVER=2s BREAKERS__ORDERS__SLOW_CALLS__RATE=60% BREAKERS__ORDERS__CONSECUTIVE_FAILURES=5
BREAKERS__ORDERS__COOLDOWN=10s BREAKERS__ORDERS__MAX_COOLDOWN=90s BREAKERS__ORDERS__PROBES=2 BREAKERS__ORDERS__MAX_CONCURRENT=20
BREAKERS__ORDERS__MAX_KEYS=99 BREAKERS__USERS__WINDOW_CALLS=50 BUDGETS__ORDERS__RATIO=0.2 BUDGETS__ORDERS__RESERVE=5";

fn load(source: impl ::config::Source + Send + Sync + 'static) -> Config {
    ::config::Config::builder().add_source(source).build().unwrap().try_deserialize().unwrap()
}

#[test]
fn toml_yaml_json_and_the_environment_give_the_same_breaker() {
    let variables =
        ENVIRONMENT.split_whitespace().map(|variable| variable.split_once('=').unwrap());
    let variables =
        variables.map(|(name, value)| (format!("RESILIENT__{name}"), value.to_owned())).collect();
    let orders = BreakerConfig::new()
        .failure_rate(0.333)
        .min_calls(10)
        .window(secs(60))
        .slow_calls(secs(2), 0.6)
        .consecutive_failures(5)
        .cooldown(secs(10))
        .max_cooldown(secs(90))
        .probes(2)
        .max_concurrent(20)
        .max_keys(99);

    for config in [
        toml::from_str(TOML).unwrap(),
        toml::from_str(&format!("\u{feff}{}", TOML.replace('\n', "\r\n"))).unwrap(),
        serde_json::from_str(JSON).unwrap(),
        load(File::from_str(YAML, FileFormat::Yaml)),
        load(Environment::with_prefix("RESILIENT").separator("__").source(Some(variables))),
    ] {
        let _guard = isolate();
        Config::reload(&config).unwrap();
        assert_eq!(resilient::breaker("orders").config(), orders);
        assert_eq!(resilient::breaker("users").config(), BreakerConfig::new().window_calls(50));
        assert_eq!(resilient::budget("orders").config(), BudgetConfig::new().ratio(0.2).reserve(5));
    }
}

#[test]
fn a_mistake_is_refused_with_its_key_and_the_fix_and_nothing_is_applied() {
    for (mistake, message) in [
        (
            "[breakers.z]\nfailure_rat = 0.5",
            "breaker \"z\": unknown key \"failure_rat\"; did you mean `failure_rate`?",
        ),
        (
            "[budgets.z]\nhedge = 1",
            "budget \"z\": unknown key \"hedge\"; use one of: ratio, reserve",
        ),
        ("[breaker.z]", "unknown key \"breaker\"; did you mean `breakers`?"),
        (
            "[breakers.z]\nfailure_rate = 50",
            "breaker \"z\": `failure_rate` is 50.0, but must be above 0 and at most 1 (for 50%, write 0.5)",
        ),
        ("[budgets.z]\nratio = 50", "budget \"z\": `ratio` is 50.0, but must be"),
        (
            "[breakers.z]\nfailure_rate = '0,5'",
            "`failure_rate` is \"0,5\"; write a share such as 0.5",
        ),
        ("[breakers.z]\nwindow = 30", "`window` is \"30\"; add a unit, such as \"30s\""),
        ("[breakers.z]\ncooldown = '2 days'", "`cooldown` is \"2 days\"; write at most \"24h\""),
        ("[breakers.z]\ncooldown = '18446744073709551615s 1000ms'", "write at most \"24h\""),
        ("[breakers.z]\ncooldown = ['1s']", "`cooldown` is a list; write a number and a unit"),
        ("[breakers.z]\nprobes = -1", "`probes` is \"-1\"; write a whole number"),
        ("[breakers.z]\nprobes = 'off'", "or remove the key for its default"),
        ("[breakers.z]\nslow_calls = '2s'", "`slow_calls`: give both `over` and `rate`"),
        ("[breakers.z]\nratio = 0.1", "`ratio` belongs to a name under `budgets`"),
        ("[breakers.z]\nretries = 3", "`retries` belongs to a function"),
        ("[breakers.z]\nmode = 'open'", "write \"forced-open\""),
        ("[defaults]\nmode = 'observe'", "`mode` belongs to a name under `breakers`"),
        ("[breakers.api.example.com]", "if it is part of a name with dots, quote the whole name"),
        ("[breakers.z]\nslow_calls = { over = '1s' }", "`slow_calls`: give both `over` and `rate`"),
        ("[breakers.z]\nwindow = '1s'\nwindow_calls = 30", "two kinds of window; remove one"),
        ("[breakers.z]\nmin_calls = 1\nmin-calls = 2", "`min_calls` is given twice"),
        ("[breakers]\nprobes = 1", "breaker \"probes\": expected a table"),
        ("[breakers.'']", "a breaker's name can't be empty"),
    ] {
        let _guard = isolate();
        let applied = || {
            anyhow::Ok(
                toml::from_str::<Config>(&format!("{mistake}\n[breakers.a]\nprobes = 9"))?
                    .reload()?,
            )
        };
        let error = applied().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(resilient::snapshot().breakers().count(), 0);
    }
}

/// The message of each loader for one document.
fn refusals(document: &serde_json::Value) -> [String; 3] {
    let json = document.to_string();
    let layered = ::config::Config::builder().add_source(File::from_str(&json, FileFormat::Json));
    [
        serde_json::from_str::<Config>(&json).unwrap_err().to_string(),
        toml::from_str::<Config>(&toml::to_string(document).unwrap()).unwrap_err().to_string(),
        layered.build().unwrap().try_deserialize::<Config>().unwrap_err().to_string(),
    ]
}

fn assert_short_and_has(error: &str, message: &str) {
    assert!(error.len() < 1_000, "{} bytes, for {message}", error.len());
    assert!(error.contains(message), "{error}");
}

#[test]
fn a_huge_value_key_or_name_is_cut_short_in_the_error() {
    // Three bytes each, so that a cut by bytes would fall inside one.
    let huge = "€".repeat(3_500_000);
    for (document, message) in [
        (r#"{"breakers": {"z": {"window": "@"}}}"#, "€\"... (10500000 bytes); write a number"),
        (r#"{"breakers": {"z": {"@": 1}}}"#, "€\"... (10500000 bytes); use one of: failure_rate"),
        (r#"{"breakers": {"z": "@"}}"#, "expected a table of keys and values, not \"€"),
        (r#"{"@": 1}"#, "unknown key \"€"),
        (r#"{"budgets": {"@": {"ratio": "x"}}}"#, "a name can be at most 256 bytes"),
    ] {
        let error = serde_json::from_str::<Config>(&document.replace('@', &huge)).unwrap_err();
        assert_short_and_has(&error.to_string(), message);
    }
    // Some loaders quote the line or the key that an error came from.
    let long = "x".repeat(10_000);
    for document in [json!({ &long: 1 }), json!({ "breakers": { "z": { "window": long } } })] {
        for error in refusals(&document) {
            assert_short_and_has(&error, "x\"... (10000 bytes)");
        }
    }
}

#[test]
fn a_name_is_at_most_256_bytes() {
    let _guard = isolate();
    let named = |length| json!({ "breakers": { "n".repeat(length): { "probes": 2 } } });
    serde_json::from_value::<Config>(named(256)).unwrap().reload().unwrap();
    assert_eq!(resilient::breaker("n".repeat(256)).config(), BreakerConfig::new().probes(2));
    for error in refusals(&named(257)) {
        assert_short_and_has(&error, "(257 bytes): a name can be at most 256 bytes; shorten it");
    }
}

#[test]
fn a_section_has_at_most_ten_thousand_entries() {
    let section = |count| {
        let entries = (0..count).map(|index| (format!("b{index}"), json!({})));
        json!({ "budgets": entries.collect::<serde_json::Map<_, _>>() })
    };
    serde_json::from_value::<Config>(section(10_000)).unwrap();
    for error in refusals(&section(10_001)) {
        assert_short_and_has(&error, "\"budgets\" has more than 10000 entries");
    }
}

#[test]
fn reading_stops_at_the_limit_on_entries() {
    for (start, entry) in [(r#"{"breakers": {"#, r#""a": {},"#), (r#"{"breakers": ["#, "1,")] {
        let document = format!("{start}{}", entry.repeat(100_000));
        let mut unread = document.as_bytes();
        let error = serde_json::from_reader::<_, Config>(&mut unread).unwrap_err();
        assert_short_and_has(&error.to_string(), "\"breakers\" has more than 10000 entries");
        assert!(unread.len() > document.len() * 8 / 10);
    }
}

#[test]
fn tables_and_lists_nest_at_most_sixteen_deep() {
    let wrappers: [fn(_) -> _; 2] = [|inner| json!({ "a": inner }), |inner| json!([inner])];
    for wrap in wrappers {
        let nested = |depth| json!({ "a": (1..depth).fold(json!(1), |inner, _| wrap(inner)) });
        for error in refusals(&nested(16)) {
            assert_short_and_has(&error, "unknown key \"a\"");
        }
        for error in refusals(&nested(17)) {
            assert_short_and_has(&error, "\"a\" is nested more than 16 deep");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_serializes() {
    let _guard = isolate();
    feed(&configured("orders", toml::from_str("min_calls = 1\ncooldown = '5s'").unwrap()), "F");
    sleep(secs(6)).await;
    resilient::budget("orders");
    let json = serde_json::to_value(resilient::snapshot()).unwrap();
    let orders = &json["breakers"]["orders"];
    assert_eq!([&orders["state"], &orders["reason"]], ["half-open", "cooldown-over"]);
    assert_eq!([&orders["total"]["failed"], &json["budgets"]["orders"]["available"]], [1, 20]);
    assert_eq!(orders["seconds_since_transition"], 1.0);
}

#[test]
fn limits_are_read_as_people_write_them() {
    let read =
        |text: &str| toml::from_str::<BreakerConfig>(text).map_err(|error| error.to_string());
    for (rate, turns, per) in [
        ("50/s", 50, secs(1)),
        ("5000/h", 5_000, secs(3_600)),
        ("10/250ms", 10, ms(250)),
        (" 3 / Minute", 3, secs(60)),
        ("200_000/m", 200_000, secs(60)),
        ("1,200,000/MIN", 1_200_000, secs(60)),
    ] {
        let expected =
            BreakerConfig::new().adaptive(true).max_rate(turns, per).burst(2).max_wait(ms(100));
        assert_eq!(
            read(&format!("adaptive = 'True'\nmax_rate = '{rate}'\nburst = 2\nmax_wait = '100ms'")),
            Ok(expected)
        );
    }
    for rate in [
        "50",
        "'50'",
        "'0.5/s'",
        "'50/'",
        "'50/2'",
        "'1,5/s'",
        "'0,500/s'",
        "'1,00/s'",
        "'1000,000/s'",
    ] {
        assert!(
            read(&format!("max_rate = {rate}")).unwrap_err().contains("such as \"50/s\""),
            "{rate}"
        );
    }
    for quota in ["max_rate = '60/M'", "max_cost = '60 / 1 M'"] {
        assert!(read(quota).unwrap_err().contains("a minute or a month?"), "{quota}");
    }
    assert_eq!(
        read("max_cost = '200,000/m'\nmax_keys = '20_000'"),
        Ok(BreakerConfig::new().max_cost(200_000, secs(60)).max_keys(20_000))
    );
    assert!(read("adaptive = 'maybe'").unwrap_err().contains("write true or false"));
}

#[tokio::test(start_paused = true)]
async fn a_file_gives_a_replica_its_limits() {
    let (_guard, hosts) = (isolate(), resilient::Replicas::new("models", [("east", ())]));
    let file = "[breakers.\"models/east\"]\nmax_concurrent = 1";
    let config: Config = toml::from_str(file).unwrap();
    config.reload().unwrap();
    let _held = hosts.pick().unwrap();
    assert_eq!(hosts.pick().unwrap_err().kind(), resilient::ErrorKind::Busy);
    assert!(config.unknown_names().is_empty());
}
