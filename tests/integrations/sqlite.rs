use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{Connection, Executor, SqliteConnection, SqlitePool};

use crate::prelude::*;

#[resilient(timeout = "10s", retries = 3, backoff = "1ms", breaker = "db")]
async fn run(pool: &SqlitePool, sql: &'static str, attempts: &mut u32) -> sqlx::Result<i64> {
    *attempts += 1;
    sqlx::query_scalar(sql).fetch_one(pool).await
}

async fn database() -> (SqlitePool, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let options = SqliteConnectOptions::new()
        .filename(folder.path().join("db"))
        .create_if_missing(true)
        .busy_timeout(ms(1));
    let pool = SqlitePoolOptions::new()
        .max_connections(1)
        .acquire_timeout(secs(1))
        .connect_with(options)
        .await
        .unwrap();
    pool.execute("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
        .await
        .unwrap();
    (pool, folder)
}

#[tokio::test]
async fn a_violation_or_a_missing_row_is_healthy_and_not_retried() {
    let (_guard, (pool, _folder)) = (isolate(), database().await);
    for sql in ["INSERT INTO t VALUES (1) RETURNING id", "SELECT id FROM t WHERE id = 2"] {
        let mut attempts = 0;
        assert_eq!(
            (verdict_on(run(&pool, sql, &mut attempts).await.unwrap_err()), attempts),
            (Verdict::healthy(), 1)
        );
    }
    assert_eq!(resilient::breaker("db").stats().window().succeeded(), 2);
}

#[tokio::test]
async fn a_locked_database_is_retried_and_counted() {
    let (_guard, (pool, _folder)) = (isolate(), database().await);
    let mut locker = SqliteConnection::connect_with(&pool.connect_options()).await.unwrap();
    locker.execute("BEGIN EXCLUSIVE").await.unwrap();
    let mut attempts = 0;
    assert_eq!(
        (verdict_on(run(&pool, "SELECT id FROM t", &mut attempts).await.unwrap_err()), attempts),
        (UNREACHED, 4)
    );
}

#[tokio::test]
async fn a_pool_timeout_opens_the_breaker_and_its_refusal_is_not_taken_for_an_io_error() {
    let (_guard, (pool, _folder)) = (isolate(), database().await);
    configured("db", BreakerConfig::new().min_calls(1).cooldown(secs(60)));
    let (_held, mut attempts) = (pool.acquire().await.unwrap(), 0);
    let timed_out = run(&pool, "SELECT 1", &mut attempts).await.unwrap_err();
    assert!(matches!(timed_out, sqlx::Error::PoolTimedOut));
    assert_eq!(verdict_on(timed_out), UNREACHED);
    let refused = run(&pool, "SELECT 1", &mut attempts).await.unwrap_err();
    assert_eq!((verdict_on(refused), attempts), (Verdict::ignored().not_applied(), 1));
}

#[tokio::test]
async fn a_transparent_wrapper_does_not_hide_a_database_error() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(sqlx::Error);

    let (pool, _folder) = database().await;
    let violation = pool.execute("INSERT INTO t VALUES (1)").await.unwrap_err();
    assert_eq!(anyhow::Error::new(Transparent(violation)).classify(), Verdict::healthy());
}

#[tokio::test]
async fn a_file_that_is_not_a_database_is_a_failure() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "not a database\n".repeat(100)).unwrap();
    let pool = SqlitePool::connect_lazy_with(SqliteConnectOptions::new().filename(&file));
    let error = pool.execute("SELECT * FROM t").await.unwrap_err();
    assert_eq!(error.as_database_error().unwrap().code().unwrap(), "26");
    assert_eq!(verdict_on(error), Verdict::failure());
}

#[tokio::test]
async fn only_mistakes_in_a_statement_are_healthy() {
    let (pool, _folder) = database().await;
    for (sql, code, verdict) in [
        ("SELEKT", "1", Verdict::healthy()),
        ("SELECT zeroblob(2000000000)", "18", Verdict::healthy()),
        ("INSERT INTO t VALUES ('text')", "20", Verdict::healthy()),
        ("PRAGMA max_page_count = 1; CREATE TABLE u (id)", "13", Verdict::failure()),
        ("PRAGMA query_only = 1; INSERT INTO t VALUES (2)", "8", Verdict::ignored()),
    ] {
        let error = pool.execute(sql).await.unwrap_err();
        assert_eq!(error.as_database_error().unwrap().code().unwrap(), code);
        assert_eq!(verdict_on(error), verdict, "{sql}");
    }
}

#[tokio::test]
async fn a_parameter_that_sqlx_cannot_bind_is_not_counted() {
    let (pool, _folder) = database().await;
    for sql in ["SELECT :name", "SELECT $name"] {
        let error = sqlx::query(sql).bind(1).execute(&pool).await.unwrap_err();
        assert!(matches!(error, sqlx::Error::Protocol(_)), "{error}");
        assert_eq!(verdict_on(error), Verdict::ignored(), "{sql}");
    }
}

#[tokio::test]
async fn an_error_with_no_labels_is_judged_by_the_sqlx_error_inside_it() {
    #[derive(Debug, thiserror::Error)]
    enum Unlabelled {
        #[error("the query failed")]
        Query(#[from] sqlx::Error),
        #[error("stopped")]
        Stopped(#[from] resilient::Error),
    }

    #[resilient(timeout = "9s", retries = 3, breaker = name)]
    async fn missing(name: &'static str, pool: &sqlx::SqlitePool) -> Result<(), Unlabelled> {
        Ok(sqlx::query("SELECT 1 WHERE 0").fetch_one(pool).await.map(drop)?)
    }

    let (name, pool) = (fresh_name(), sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap());
    for _ in 0..5 {
        missing(name, &pool).await.unwrap_err();
    }
    let total = resilient::breaker(name).stats().total();
    assert_eq!((total.succeeded(), total.failed()), (5, 0));
}
