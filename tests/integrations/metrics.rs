use std::collections::BTreeSet;
use std::process::Stdio;

use ::metrics::{
    Counter, CounterFn, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::prelude::*;

pub const ODD_NAMES: [&str; 3] = ["a\"} 1\nforged{b=\"", "back\\slash\\", "\\\"\\n"];

/// Makes calls first, and only then a recorder.
fn exposition() -> String {
    exposition_by(PrometheusBuilder::new())
}

fn exposition_by(exporter: PrometheusBuilder) -> String {
    let _guard = isolate();
    for name in ODD_NAMES.into_iter().chain(["orders"]) {
        feed(&configured(name, BreakerConfig::classic().min_calls(4)), "SSFF");
    }
    feed(&resilient::breaker("orders").for_key("secret-host"), "S");
    resilient::budget("orders");
    let policy = Policy::new().name("search");
    futures_util::FutureExt::now_or_never(policy.call(|| async { std::io::Result::Ok(()) }))
        .unwrap()
        .unwrap();
    resilient::metrics_0_25::publish();

    let recorder = exporter.build_recorder();
    ::metrics::with_local_recorder(&recorder, || {
        (0..2).for_each(|_| resilient::metrics_0_25::publish())
    });
    recorder.handle().render()
}

/// As Grafana sends them. It takes a target's `interval`, and not its panel's, for the time between scrapes.
pub fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(include_str!("../../docs/dashboard.json")).unwrap();
    let interval = |of: &Value| match of["interval"].as_str() {
        Some(time) => 60 * time.strip_suffix('m').unwrap().parse::<u32>().unwrap(),
        None => 15,
    };
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let (step, scrape) = (interval(panel).max(interval(target)), interval(target));
            let range = format!("{}s", (step + scrape).max(4 * scrape));
            queries.push(target["expr"].as_str().unwrap().replace("$__rate_interval", &range));
        }
    }
    queries
}

#[test]
fn each_query_of_the_dashboard_spans_four_slow_scrapes_and_finds_its_metric_under_either_naming() {
    for is_recommended in [false, true] {
        let text = exposition_by(PrometheusBuilder::new().with_recommended_naming(is_recommended));
        let names = BTreeSet::from_iter(text.lines().filter_map(|line| line.split('{').next()));
        for query in dashboard_queries() {
            let mut words = query.split(|it: char| !it.is_alphanumeric() && it != '_');
            assert!(words.any(|word| names.contains(word)), "{query}, {is_recommended}");
            assert!(!query.contains("rate(") || query.contains("[240s]"), "{query}");
        }
    }
}

#[test]
fn a_late_recorder_gets_every_count_once_and_names_stay_text() {
    let text = exposition();
    for line in [
        r#"resilient_breaker_state{breaker="orders",state="open"} 1"#,
        r#"resilient_breaker_state{breaker="orders",state="closed"} 0"#,
        r#"resilient_breaker_events_total{breaker="orders",event="succeeded"} 3"#,
        r#"resilient_breaker_window_events{breaker="orders",event="failed"} 2"#,
        r#"resilient_function_calls_total{function="search",ending="succeeded"} 1"#,
        r#"resilient_function_events_total{function="search",event="retries"} 0"#,
        r#"resilient_breaker_limit{breaker="orders"} 0"#,
        r#"resilient_breaker_waiting{breaker="orders"} 0"#,
        r#"resilient_breaker_keys{breaker="orders"} 1"#,
        r#"resilient_budget_available_retries{budget="orders"} 20"#,
        r#"resilient_breaker_in_flight{breaker="a\"} 1\nforged{b=\""} 0"#,
    ] {
        assert!(text.lines().any(|each| each == line), "no {line} in {text}");
    }
    assert!(!text.contains("secret-host") && !text.contains("\nforged"));
}

/// Takes only increments, as the exporters for statsd and OpenTelemetry do.
#[derive(Default)]
struct Increments(Arc<Sum>);

#[derive(Default)]
struct Sum(AtomicUsize);

impl CounterFn for Sum {
    fn increment(&self, value: u64) {
        self.0.fetch_add(value as usize, Relaxed);
    }

    fn absolute(&self, _: u64) {}
}

impl Recorder for Increments {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let is_failures = key.labels().map(|label| label.value()).eq(["increments", "failed"]);
        if is_failures { Counter::from_arc(self.0.clone()) } else { Counter::noop() }
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn a_recorder_that_takes_only_increments_gets_each_event_once_from_any_number_of_threads() {
    let (recorder, breaker) = (Increments::default(), resilient::breaker("increments"));
    breaker.set_mode(Mode::Observe);
    let fail_and_publish = || {
        for _ in 0..50 {
            feed(&breaker, "FF");
            ::metrics::with_local_recorder(&recorder, resilient::metrics_0_25::publish);
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(fail_and_publish))));
    assert_eq!(recorder.0.0.load(Relaxed), 300);
}

#[tokio::test(start_paused = true)]
async fn each_bucket_counts_the_healthy_attempts_under_its_bound() {
    let (_guard, policy) = (isolate(), Policy::new().breaker("orders"));
    for (millis, result) in
        [(1, Ok(())), (12, Ok(())), (13, Ok(())), (13, Err(DOWN)), (90_000, Ok(()))]
    {
        let attempt = || async {
            sleep(ms(millis)).await;
            result.clone()
        };
        assert_eq!(policy.call(attempt).await, result);
    }
    let recorder = PrometheusBuilder::new().build_recorder();
    ::metrics::with_local_recorder(&recorder, resilient::metrics_0_25::publish);
    let text = recorder.handle().render();
    for (bound, under) in [
        ("0.000512", 0),
        ("0.008192", 1),
        ("0.012288", 2),
        ("0.016384", 3),
        ("67.108864", 3),
        ("+Inf", 4),
    ] {
        let line = format!(
            r#"resilient_breaker_latency_seconds_bucket{{breaker="orders",le="{bound}"}} {under}"#
        );
        assert!(text.lines().any(|each| each == line), "no {line} in {text}");
    }
}

/// Gives what it has remarked on.
async fn remarks_of_promtool(arguments: &[&str], input: &str) -> (bool, String) {
    let mut promtool = Command::new("promtool");
    let mut child =
        promtool.args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

async fn promtool(arguments: &[&str], input: &str) {
    let (has_passed, remarks) = remarks_of_promtool(arguments, input).await;
    assert!(has_passed, "promtool {arguments:?}: {remarks}");
}

#[tokio::test]
#[ignore = "needs promtool: use .ci/run"]
async fn promtool_accepts_the_metrics_and_the_rules() {
    const BUCKETS: &str = "resilient_breaker_latency_seconds_bucket";
    let text = exposition();
    let others =
        text.lines().filter(|line| !line.contains(BUCKETS)).map(|line| format!("{line}\n"));
    promtool(&["check", "metrics"], &String::from_iter(others)).await;
    // The exporter declares the buckets as the counters that they are, which is against its rules of style.
    assert_eq!(
        Vec::from_iter(
            remarks_of_promtool(&["check", "metrics"], &text)
                .await
                .1
                .lines()
                .collect::<BTreeSet<_>>()
        ),
        [
            r#"counter metrics should have "_total" suffix"#,
            r#"non-histogram metrics should not have "_bucket" suffix"#,
            r#"non-histogram metrics should not have "le" label"#,
        ]
        .map(|remark| format!("{BUCKETS} {remark}"))
    );
    promtool(&["check", "rules", "docs/alerts.yml"], "").await;
    promtool(&["test", "rules", "tests/integrations/alerts.test.yml"], "").await;
}

#[cfg(feature = "older")]
#[test]
fn an_exporter_on_metrics_0_24_gets_the_same_figures() {
    let _guard = isolate();
    feed(&resilient::breaker("orders"), "SSF");
    let (older, newer) = (
        metrics_exporter_prometheus_0_18::PrometheusBuilder::new().build_recorder(),
        PrometheusBuilder::new().build_recorder(),
    );
    metrics_0_24::with_local_recorder(&older, resilient::metrics_0_24::publish);
    ::metrics::with_local_recorder(&newer, resilient::metrics_0_25::publish);
    let series = |text: String| {
        text.lines().filter(|line| line.contains("_total{")).map(str::to_owned).collect()
    };
    let [older, newer]: [BTreeSet<_>; 2] =
        [older.handle().render(), newer.handle().render()].map(series);
    assert!(older.contains(r#"resilient_breaker_events_total{breaker="orders",event="failed"} 1"#));
    assert_eq!(older, newer);
}
