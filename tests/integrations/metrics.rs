use std::process::Stdio;

use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::http::client;
use crate::prelude::*;

const ODD_NAMES: [&str; 3] = ["a\"} 1\nforged{b=\"", "back\\slash\\", "\\\"\\n"];

/// Makes calls first, and only then a recorder.
fn exposition() -> String {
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

    let recorder = PrometheusBuilder::new().build_recorder();
    ::metrics::with_local_recorder(&recorder, || {
        (0..2).for_each(|_| resilient::metrics_0_25::publish())
    });
    recorder.handle().render()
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

async fn promtool(arguments: &[&str], input: &str) {
    let mut child = Command::new("promtool").args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    assert!(child.wait().await.unwrap().success(), "promtool {arguments:?}");
}

#[tokio::test]
#[ignore = "needs promtool: use .ci/run"]
async fn promtool_accepts_the_metrics_and_the_rules() {
    promtool(&["check", "metrics"], &exposition()).await;
    promtool(&["check", "rules", "docs/alerts.yml"], "").await;
    promtool(&["test", "rules", "tests/integrations/alerts.test.yml"], "").await;
}

#[tokio::test]
#[ignore = "needs Prometheus, and `cargo build --all-features --examples`: use .ci/run"]
async fn prometheus_sees_the_example_follow_its_file_and_answers_every_query_of_the_dashboard() {
    let (folder, service, server) = (tempfile::tempdir().unwrap(), free_port(), free_port());
    let settings = folder.path().join("settings.toml");
    let odd_names = ODD_NAMES.map(|name| format!("[breakers.{name:?}]\n")).concat();
    std::fs::write(&settings, &odd_names).unwrap();
    let example = std::env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join("operate");
    let _service = Command::new(example)
        .arg(&settings)
        .arg(service.to_string())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    let scrape = format!(
        "scrape_configs: [{{job_name: example, scrape_interval: 200ms, static_configs: [{{targets: ['127.0.0.1:{service}']}}]}}]"
    );
    std::fs::write(folder.path().join("prometheus.yml"), scrape).unwrap();
    let listen = format!("--web.listen-address=127.0.0.1:{server}");
    let flags =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error", &listen];
    let _server = Command::new("prometheus")
        .args(flags)
        .current_dir(&folder)
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    let post = async |path| {
        client()
            .post(format!("http://127.0.0.1:{service}/{path}"))
            .send()
            .await
            .map(|answer| answer.status())
    };
    let query = async |query: &str| {
        let url = reqwest::Url::parse_with_params(
            &format!("http://127.0.0.1:{server}/api/v1/query"),
            [("query", query)],
        );
        let answer: serde_json::Value =
            client().get(url.unwrap()).send().await.ok()?.json().await.ok()?;
        answer["data"]["result"].as_array().cloned().filter(|series| !series.is_empty())
    };
    eventually("the service is scraped", async || query("pool_connections").await.is_some()).await;
    let open = r#"resilient_breaker_state{breaker="orders",state="open"} == 1"#;
    assert_eq!(query(open).await, None);

    for (setting, status) in [("cooldown = 60", 422), ("cooldown = '1m'", 200)] {
        std::fs::write(&settings, format!("[breakers.orders]\n{setting}")).unwrap();
        assert_eq!(post("reload").await.unwrap(), status);
    }
    let timeouts = r#"resilient_function_calls_total{function="operate::App::count_orders",ending="timed_out"}"#;
    let successes = r#"rate(resilient_function_calls_total{ending="succeeded"}[1s]) > 0"#;
    assert_eq!(query(&format!("{timeouts} > 0")).await, None);
    for (edit, sign) in [
        (
            "[breakers.orders]\nmin_calls = 9999\n[functions.count_orders]\ntimeout = '2ms'\nretries = 0",
            format!("{timeouts} > 0"),
        ),
        ("[breakers.orders]\nmode = 'forced-open'", open.into()),
        ("[defaults]", successes.into()),
    ] {
        std::fs::write(&settings, edit).unwrap();
        eventually(&sign, async || query(&sign).await.is_some()).await;
        eventually("the successes stop", async || {
            sign == successes || query(successes).await.is_none()
        })
        .await;
    }

    let dashboard: serde_json::Value =
        serde_json::from_str(include_str!("../../docs/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let queries =
        Vec::from_iter(panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()));
    assert!(queries.len() >= 10);
    for target in queries {
        let expression = target["expr"].as_str().unwrap();
        eventually(expression, async || query(expression).await.is_some()).await;
    }

    assert_eq!(post("stall").await.unwrap(), 200);
    eventually("Prometheus has it open", async || query(open).await.is_some()).await;

    let series = query("resilient_breaker_in_flight").await.unwrap();
    assert_eq!(series.len(), ODD_NAMES.len() + 1);
    // The exporter takes the last one's backslash before a quote to be an escape already, and drops it.
    for name in [ODD_NAMES[0], ODD_NAMES[1], &ODD_NAMES[2][1..]] {
        assert!(
            series.iter().any(|each| each["metric"]["breaker"] == name),
            "no {name:?} in {series:?}"
        );
    }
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
    let [older, newer]: [std::collections::BTreeSet<_>; 2] =
        [older.handle().render(), newer.handle().render()].map(series);
    assert!(older.contains(r#"resilient_breaker_events_total{breaker="orders",event="failed"} 1"#));
    assert_eq!(older, newer);
}
