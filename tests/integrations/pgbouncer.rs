//! PgBouncer gives all its own errors one code, which PostgreSQL uses for a caller's mistake.

use anyhow::Result;
use resilient_workspace::pgbouncer::PgBouncer;
use resilient_workspace::postgres::Cluster;
use sqlx::{Connection, Executor, PgConnection};
use tokio_postgres::NoTls;

use crate::prelude::*;

const IMPATIENT: [&str; 2] = ["query_wait_timeout = 0.2", "client_login_timeout = 2"];

async fn with_sqlx(url: &str) -> sqlx::Result<()> {
    PgConnection::connect(url).await?.execute("SELECT 1").await.map(drop)
}

async fn with_tokio_postgres(url: &str) -> Result<(), tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute("SELECT 1").await
}

async fn assert_both_drivers_see_a_failure(url: &str) {
    let error = with_sqlx(url).await.unwrap_err();
    assert_eq!(
        error.as_database_error().and_then(|e| e.code()).as_deref(),
        Some("08P01"),
        "{error}"
    );
    assert_eq!(verdict_on(error), LOST);

    let error = with_tokio_postgres(url).await.unwrap_err();
    assert_eq!(error.code().map(|code| code.code()), Some("08P01"), "{error:?}");
    assert_eq!(verdict_on(error), LOST);
}

#[tokio::test]
#[ignore = "needs PgBouncer and PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn an_exhausted_pool_and_too_many_clients_are_failures() {
    let cluster = Cluster::start();
    for limit in ["default_pool_size = 1", "max_client_conn = 1"] {
        let bouncer = PgBouncer::start(&cluster, &[limit, "query_wait_timeout = 1"]);
        let mut holder = PgConnection::connect(&bouncer.url()).await.unwrap();
        holder.execute("BEGIN").await.unwrap();
        assert_both_drivers_see_a_failure(&bouncer.url()).await;
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer and PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_dead_database_opens_the_breaker() {
    #[resilient(timeout = "30s", retries = 3, backoff = "1ms", breaker = "db")]
    async fn query(url: &str, attempts: &Attempts) -> Result<()> {
        if attempts.start() == 1 {
            Ok(with_sqlx(url).await?)
        } else {
            Ok(with_tokio_postgres(url).await?)
        }
    }

    let (_guard, cluster) = (isolate(), Cluster::start());
    let bouncer = PgBouncer::start(&cluster, &IMPATIENT);
    let url = bouncer.url();
    eventually("it answers", async || with_sqlx(&url).await.is_ok()).await;
    cluster.kill();
    assert_both_drivers_see_a_failure(&url).await;

    let breaker = configured("db", BreakerConfig::new().min_calls(3).cooldown(secs(600)));
    let attempts = Attempts::default();
    query(&url, &attempts).await.unwrap_err();
    assert_eq!((breaker.state(), attempts.count()), (State::Open, 3));
}

#[tokio::test]
#[ignore = "needs PgBouncer and PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_wrong_bind_has_the_same_code_and_is_healthy() {
    let cluster = Cluster::start();
    let bouncer = PgBouncer::start(&cluster, &[]);
    for url in [cluster.url(), bouncer.url()] {
        let mut connection = PgConnection::connect(&url).await.unwrap();
        let error = sqlx::query("SELECT $1::int").execute(&mut connection).await.unwrap_err();
        assert_eq!(error.as_database_error().unwrap().code().unwrap(), "08P01");
        assert_eq!(verdict_on(error), Verdict::healthy());
    }
}
