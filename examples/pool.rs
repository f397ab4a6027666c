//! A lock stalls the database while callers keep arriving at a pool of ten. Four set-ups side by side.
//!
//! `cargo run --features pools --example pool [-- chart.svg]`
//!
//! It uses SQLite, or PostgreSQL if `DATABASE_URL` is set. There it creates and drops a table named
//! `resilient_example_stock`, and opens 41 connections.

#[path = "pool/chart.rs"]
mod chart;
#[path = "pool/record.rs"]
mod record;

use std::sync::Arc;
use std::time::Duration;

use record::{Record, Timeline};
use resilient::{BreakerConfig, resilient};
use sqlx::any::AnyPoolOptions;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, sleep_until};

const POOL_SIZE: u32 = 10;
const CALLS_PER_SECOND: u32 = 300;
const TIMELINE: Timeline = Timeline { stall: 10, recovery: 30, end: 55 };

/// A caller keeps its connection this long after the query, as a real transaction would. It sets
/// the pool's capacity at about 450 calls a second.
const WORK: Duration = Duration::from_millis(20);

struct Service {
    pool: AnyPool,
    record: Record,
}

impl Service {
    async fn unprotected(&self) -> sqlx::Result<i64> {
        query(self.borrow().await?).await
    }

    #[resilient(timeout = "1s", retries = 3)]
    async fn timeout_and_retries(&self) -> sqlx::Result<i64> {
        query(self.borrow().await?).await
    }

    async fn breaker_on_borrow(&self) -> sqlx::Result<i64> {
        query(self.guarded_borrow().await?).await
    }

    #[resilient(timeout = "1s", breaker = "borrow")]
    async fn guarded_borrow(&self) -> sqlx::Result<PoolConnection<Any>> {
        self.borrow().await
    }

    #[resilient(timeout = "1s", retries = 3, breaker = "database")]
    async fn full_attribute(&self) -> sqlx::Result<i64> {
        query(self.borrow().await?).await
    }

    async fn borrow(&self) -> sqlx::Result<PoolConnection<Any>> {
        let _waiting = self.record.waiter();
        self.pool.acquire().await
    }
}

async fn query(mut connection: PoolConnection<Any>) -> sqlx::Result<i64> {
    let stock = sqlx::query_scalar("SELECT count(*) FROM resilient_example_stock");
    let stock = stock.fetch_one(&mut *connection).await?;
    sleep(WORK).await;
    Ok(stock)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let breaker = BreakerConfig::classic()
        .window(Duration::from_secs(30))
        .min_calls(20)
        .failure_rate(0.5)
        .slow_calls(Duration::from_secs(2), 0.6)
        .cooldown(Duration::from_secs(10))
        .probes(3);
    resilient::breaker("borrow").configure(breaker.clone())?;
    resilient::breaker("database").configure(breaker.max_concurrent(2 * POOL_SIZE))?;

    sqlx::any::install_default_drivers();
    let folder = tempfile::tempdir()?;
    let sqlite = format!("sqlite://{}?mode=rwc", folder.path().join("stock.db").display());
    let url = std::env::var("DATABASE_URL").unwrap_or(sqlite);
    let mut admin = AnyConnection::connect(&url).await?;
    let database = admin.backend_name().to_owned();
    let is_sqlite = database == "SQLite";
    admin.execute("CREATE TABLE IF NOT EXISTS resilient_example_stock (item INTEGER)").await?;

    let mut pools = Vec::new();
    for _ in 0..4 {
        pools.push(connect(&url, is_sqlite).await?);
    }
    let start = Instant::now();
    let mut transitions = resilient::transitions();
    let mut load = JoinSet::new();
    let mut set_up = |name, breaker| {
        Arc::new(Service {
            pool: pools.remove(0),
            record: Record::new(name, breaker, start, TIMELINE),
        })
    };
    let services = [
        set_up("unprotected", None),
        set_up("timeout and retries", None),
        set_up("breaker on the borrow", Some("borrow")),
        set_up("full attribute", Some("database")),
    ];
    load.spawn(arrive(services[0].clone(), |service| async move { service.unprotected().await }));
    load.spawn(arrive(services[1].clone(), |service| async move {
        service.timeout_and_retries().await
    }));
    load.spawn(arrive(
        services[2].clone(),
        |service| async move { service.breaker_on_borrow().await },
    ));
    load.spawn(arrive(
        services[3].clone(),
        |service| async move { service.full_attribute().await },
    ));

    let records = services.each_ref().map(|service| &service.record);
    println!(
        "{database}, {CALLS_PER_SECOND} calls a second at each pool. Callers waiting for a connection:\n"
    );
    record::print_heading(&records);
    for second in 1..=TIMELINE.end {
        sleep_until(start + Duration::from_secs(second)).await;
        record::print_progress(&records, second);
        if second == TIMELINE.stall {
            let lock = "BEGIN; LOCK TABLE resilient_example_stock IN ACCESS EXCLUSIVE MODE";
            admin.execute(if is_sqlite { "BEGIN EXCLUSIVE" } else { lock }).await?;
        } else if second == TIMELINE.recovery {
            admin.execute("COMMIT").await?;
        }
    }
    load.join_all().await;
    admin.execute("DROP TABLE resilient_example_stock").await?;

    let transitions: Vec<_> = std::iter::from_fn(|| transitions.try_recv()).collect();
    record::print_table(&records, &transitions);
    let path = std::env::args().nth(1).unwrap_or("pool.svg".into());
    chart::draw(&path, &database, &records)?;
    println!("\nThe chart is in {path}.");
    Ok(())
}

async fn connect(url: &str, is_sqlite: bool) -> sqlx::Result<AnyPool> {
    // Like PostgreSQL, wait for a lock as long as it takes.
    let setting = if is_sqlite { "PRAGMA busy_timeout = 60000" } else { "SET lock_timeout = 0" };
    let options = AnyPoolOptions::new().min_connections(POOL_SIZE).max_connections(POOL_SIZE);
    options
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(setting).await.map(drop) })
        })
        .connect(url)
        .await
}

/// Callers arrive on time, whether or not the earlier ones have finished.
async fn arrive<F>(service: Arc<Service>, call: fn(Arc<Service>) -> F)
where
    F: Future<Output = sqlx::Result<i64>> + Send + 'static,
{
    let mut arrivals = interval(Duration::from_secs(1) / CALLS_PER_SECOND);
    let mut callers = JoinSet::new();
    for _ in 0..u64::from(CALLS_PER_SECOND) * TIMELINE.end {
        let (arrived, service) = (arrivals.tick().await, service.clone());
        callers.spawn(
            async move { service.record.call(arrived, call(service.clone()).await.is_ok()) },
        );
    }
    callers.join_all().await;
}
