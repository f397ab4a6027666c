//! The `operate` example, as a real Prometheus sees it.

use std::path::Path;
use std::time::Instant;

use serde_json::Value;
use tokio::process::{Child, Command};

use crate::http::client;
use crate::metrics::{ODD_NAMES, dashboard_queries};
use crate::prelude::*;

/// Gives its port.
fn start_example(settings: &Path, latency_ms: u32) -> (Child, u16) {
    let (tests, port) = (std::env::current_exe().unwrap(), free_port());
    let mut example =
        Command::new(tests.parent().unwrap().with_file_name("examples").join("operate"));
    example.arg(settings).args([port.to_string(), latency_ms.to_string()]);
    (example.kill_on_drop(true).spawn().unwrap(), port)
}

struct Prometheus {
    _process: Child,
    port: u16,
}

impl Prometheus {
    fn start(folder: &Path, global: &str, targets: &[u16]) -> Self {
        let (targets, port) =
            (Vec::from_iter(targets.iter().map(|it| format!("127.0.0.1:{it}"))), free_port());
        let scrape = format!(
            "{global}\nscrape_configs: [{{job_name: example, static_configs: [{{targets: {targets:?}}}]}}]"
        );
        std::fs::write(folder.join("prometheus.yml"), scrape).unwrap();
        let listen = format!("--web.listen-address=127.0.0.1:{port}");
        let flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--log.level=error",
            &listen,
        ];
        let process =
            Command::new("prometheus").args(flags).current_dir(folder).kill_on_drop(true).spawn();
        Self { _process: process.unwrap(), port }
    }

    /// `None` if there is no series.
    async fn query(&self, query: &str) -> Option<Vec<Value>> {
        let url = format!("http://127.0.0.1:{}/api/v1/query", self.port);
        let url = reqwest::Url::parse_with_params(&url, [("query", query)]).unwrap();
        let answer: Value = client().get(url).send().await.ok()?.json().await.ok()?;
        answer["data"]["result"].as_array().cloned().filter(|series| !series.is_empty())
    }
}

#[tokio::test]
#[ignore = "needs Prometheus, and `cargo build --features full --examples`: use .ci/run"]
async fn at_its_default_scrape_interval_it_answers_the_dashboard_with_one_p99_for_two_processes() {
    let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
    let settings = folder.path().join("settings.toml");
    std::fs::write(&settings, "").unwrap();
    let [(_quick, first), (_slow, second)] = [10, 100].map(|ms| start_example(&settings, ms));
    let server = Prometheus::start(folder.path(), "", &[first, second]);
    while server.query("count(rate(resilient_budget_retries_total[4m])) == 2").await.is_none() {
        assert!(start.elapsed() < secs(240), "each is scraped twice");
        sleep(secs(1)).await;
    }

    let queries = dashboard_queries();
    assert!(queries.len() >= 10);
    for query in &queries {
        assert!(server.query(query).await.is_some(), "{query}");
    }

    // Half of the calls are each process's.
    let p99 = queries.iter().find(|query| query.starts_with("histogram_quantile(0.99")).unwrap();
    for (quantile, expected) in [("0.99", 0.1..1.0), ("0.1", 0.008..0.05)] {
        let series = server.query(&p99.replace("0.99", quantile)).await.unwrap();
        let seconds: f64 = series[0]["value"][1].as_str().unwrap().parse().unwrap();
        println!("quantile {quantile}: {seconds} s");
        assert!(series.len() == 1 && expected.contains(&seconds), "{series:?}");
    }
}

#[tokio::test]
#[ignore = "needs Prometheus, and `cargo build --features full --examples`: use .ci/run"]
async fn it_sees_the_example_follow_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("settings.toml");
    let odd_names = ODD_NAMES.map(|name| format!("[breakers.{name:?}]\n")).concat();
    std::fs::write(&settings, &odd_names).unwrap();
    let (_service, service) = start_example(&settings, 10);
    let server = Prometheus::start(folder.path(), "global: {scrape_interval: 200ms}", &[service]);
    let query = async |query: &str| server.query(query).await;
    let post = async |path| {
        client()
            .post(format!("http://127.0.0.1:{service}/{path}"))
            .send()
            .await
            .map(|answer| answer.status())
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
