//! A service that can be watched and retuned while it runs.
//!
//! `cargo run --features operate --example operate [-- settings.toml [port [latency in ms]]]`
//!
//! It calls its own database 50 times a second, reloads its file when that changes, and ends after
//! five minutes.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use resilient::resilient;
use sqlx::SqlitePool;
use tokio::time::{interval, sleep};

struct App {
    settings: PathBuf,
    pool: SqlitePool,
    latency_ms: u64,
    is_stalled: AtomicBool,
    prometheus: PrometheusHandle,
}

impl App {
    #[resilient(timeout = "1s", retries = 3, breaker = "orders")]
    async fn count_orders(&self) -> sqlx::Result<i64> {
        let mut connection = self.pool.acquire().await?;
        sleep(Duration::from_millis(if self.is_stalled.load(Relaxed) {
            5_000
        } else {
            self.latency_ms
        }))
        .await;
        sqlx::query_scalar("SELECT 42").fetch_one(&mut *connection).await
    }

    /// Gives the names in the file that nothing has used yet.
    fn load_settings(&self) -> anyhow::Result<String> {
        let load = || {
            let text = std::fs::read_to_string(&self.settings)?;
            let config = toml::from_str::<resilient::Config>(&text)?;
            config.reload()?;
            anyhow::Ok(format!("{:?}", config.unknown_names()))
        };
        load().with_context(|| format!("{} was not applied", self.settings.display()))
    }
}

/// An editor may empty the file before it writes, so a change must last two looks to be loaded.
async fn watch_settings(app: Arc<App>) {
    let (mut loaded, mut seen) = (None, None);
    loop {
        sleep(Duration::from_millis(250)).await;
        let now = std::fs::read(&app.settings).ok();
        if now == seen && now != loaded {
            loaded.clone_from(&now);
            if let Err(error) = app.load_settings() {
                eprintln!("{error:#}");
            }
        }
        seen = now;
    }
}

async fn metrics(State(app): State<Arc<App>>) -> String {
    resilient::metrics_0_25::publish();
    let idle = app.pool.num_idle() as f64;
    metrics::describe_gauge!("pool_connections", "Connections in the database pool");
    metrics::gauge!("pool_connections", "state" => "idle").set(idle);
    metrics::gauge!("pool_connections", "state" => "in-use").set(f64::from(app.pool.size()) - idle);
    app.prometheus.render()
}

async fn reload(State(app): State<Arc<App>>) -> Result<String, (StatusCode, String)> {
    let unknown = app
        .load_settings()
        .map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}\n")))?;
    Ok(format!("{:#?}\nunknown names: {unknown}\n", resilient::breaker("orders").config()))
}

async fn toggle_stall(State(app): State<Arc<App>>) -> &'static str {
    if app.is_stalled.fetch_not(Relaxed) {
        "the database is back\n"
    } else {
        "the database is stalled\n"
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::INFO).init();
    let mut arguments = std::env::args().skip(1);
    let settings = arguments
        .next()
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/operate.toml").into());
    let port: u16 =
        arguments.next().map_or(Ok(0), |port| port.parse()).context("the port must be a number")?;
    let app = Arc::new(App {
        settings: settings.into(),
        latency_ms: arguments
            .next()
            .map_or(Ok(10), |ms| ms.parse())
            .context("the latency must be a number")?,
        pool: SqlitePool::connect("sqlite::memory:").await?,
        is_stalled: AtomicBool::new(false),
        prometheus: PrometheusBuilder::new().install_recorder()?,
    });
    app.load_settings()?;
    tokio::spawn(watch_settings(app.clone()));

    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    println!("curl {url}/                  the snapshot");
    println!("curl {url}/metrics           for Prometheus");
    println!("curl -X POST {url}/stall     stall the database, or bring it back");
    println!(
        "curl -X POST {url}/reload    reload {} now, and show any mistake",
        app.settings.display()
    );

    let routes = axum::Router::new()
        .route("/", get(async || resilient::snapshot().to_string()))
        .route("/metrics", get(metrics))
        .route("/stall", post(toggle_stall))
        .route("/reload", post(reload));
    tokio::spawn(axum::serve(listener, routes.with_state(app.clone())).into_future());

    let mut arrivals = interval(Duration::from_millis(20));
    for _ in 0..300 * 50 {
        arrivals.tick().await;
        let app = app.clone();
        tokio::spawn(async move { app.count_orders().await });
    }
    Ok(())
}
