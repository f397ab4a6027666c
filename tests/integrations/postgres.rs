//! The same tests for each of three pools, against a real server.

use std::panic::resume_unwind;

use anyhow::Result;
use resilient::Reason;
use resilient_workspace::postgres::Cluster;
use sqlx::Executor;
use tokio::task::JoinSet;
use tokio_postgres::NoTls;

use crate::prelude::*;

const SIZE: usize = 4;
const BORROW_TIMEOUT: Duration = secs(1);

trait Pool: Clone + 'static {
    type Connection;

    async fn connect(url: &str) -> Self;
    async fn borrow(&self) -> Result<Self::Connection>;
    /// Begins, runs `sql`, awaits `meanwhile`, and commits.
    async fn transact(
        connection: &mut Self::Connection,
        sql: &'static str,
        meanwhile: impl Future,
    ) -> Result<()>;
}

impl Pool for sqlx::PgPool {
    type Connection = sqlx::pool::PoolConnection<sqlx::Postgres>;

    async fn connect(url: &str) -> Self {
        sqlx::pool::PoolOptions::new()
            .max_connections(SIZE as u32)
            .acquire_timeout(BORROW_TIMEOUT)
            .connect_lazy(url)
            .unwrap()
    }

    async fn borrow(&self) -> Result<Self::Connection> {
        Ok(self.acquire().await?)
    }

    async fn transact(
        connection: &mut Self::Connection,
        sql: &'static str,
        meanwhile: impl Future,
    ) -> Result<()> {
        let mut transaction = sqlx::Connection::begin(&mut **connection).await?;
        transaction.execute(sql).await?;
        meanwhile.await;
        Ok(transaction.commit().await?)
    }
}

async fn transact(
    client: &mut tokio_postgres::Client,
    sql: &str,
    meanwhile: impl Future,
) -> Result<()> {
    let transaction = client.transaction().await?;
    transaction.batch_execute(sql).await?;
    meanwhile.await;
    Ok(transaction.commit().await?)
}

impl Pool for deadpool_postgres::Pool {
    type Connection = deadpool_postgres::Client;

    async fn connect(url: &str) -> Self {
        let builder = Self::builder(deadpool_postgres::Manager::new(url.parse().unwrap(), NoTls));
        builder
            .max_size(SIZE)
            .runtime(deadpool::Runtime::Tokio1)
            .wait_timeout(Some(BORROW_TIMEOUT))
            .build()
            .unwrap()
    }

    async fn borrow(&self) -> Result<Self::Connection> {
        Ok(self.get().await?)
    }

    async fn transact(
        connection: &mut Self::Connection,
        sql: &'static str,
        meanwhile: impl Future,
    ) -> Result<()> {
        transact(connection, sql, meanwhile).await
    }
}

type Bb8Manager = bb8_postgres::PostgresConnectionManager<NoTls>;

impl Pool for bb8::Pool<Bb8Manager> {
    type Connection = bb8::PooledConnection<'static, Bb8Manager>;

    async fn connect(url: &str) -> Self {
        let manager = Bb8Manager::new(url.parse().unwrap(), NoTls);
        Self::builder()
            .max_size(SIZE as u32)
            .connection_timeout(BORROW_TIMEOUT)
            .build_unchecked(manager)
    }

    async fn borrow(&self) -> Result<Self::Connection> {
        Ok(self.get_owned().await?)
    }

    async fn transact(
        connection: &mut Self::Connection,
        sql: &'static str,
        meanwhile: impl Future,
    ) -> Result<()> {
        transact(connection, sql, meanwhile).await
    }
}

async fn borrow_all<P: Pool>(pool: &P) -> Vec<P::Connection> {
    let mut all = Vec::new();
    eventually("every connection is back", async || {
        all.extend(pool.borrow().await);
        all.len() == SIZE
    })
    .await;
    all
}

pub async fn admin(cluster: &Cluster) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(&cluster.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

#[resilient(timeout = "10s", retries = 3, backoff = "1ms", breaker = "db")]
async fn run<P: Pool>(pool: &P, sql: &'static str, attempts: &Attempts) -> Result<()> {
    attempts.start();
    P::transact(&mut pool.borrow().await?, sql, async {}).await
}

async fn a_full_pool_opens_it_and_then_no_borrow_is_attempted<P: Pool>(_: &Cluster, pool: P) {
    let breaker = configured("db", BreakerConfig::new().min_calls(2).cooldown(secs(600)));
    let (held, attempts) = (borrow_all(&pool).await, Attempts::default());
    assert_eq!(run(&pool, "SELECT 1", &attempts).await.unwrap_err().classify(), UNREACHED);
    drop(held);
    for _ in 0..100 {
        run(&pool, "SELECT 1", &attempts).await.unwrap_err();
    }
    assert_eq!((attempts.count(), breaker.stats().total().refused()), (2, 100));
}

async fn slow_borrows_open_it_before_any_has_failed<P: Pool>(_: &Cluster, pool: P) {
    #[resilient(breaker = "db")]
    async fn borrow(pool: &impl Pool) -> Result<()> {
        pool.borrow().await.map(drop)
    }

    let breaker = configured("db", BreakerConfig::new().min_calls(3).slow_calls(ms(50), 0.6));
    for _ in 0..3 {
        let held = borrow_all(&pool).await;
        let waiting = started(borrow(&pool)).await;
        sleep(ms(60)).await;
        drop(held);
        waiting.await.unwrap();
    }
    let stats = breaker.stats();
    assert_eq!(
        (stats.last_transition().unwrap().0, stats.total().failed()),
        (Reason::SlowCallRate, 0)
    );
}

async fn it_opens_when_the_server_dies_and_closes_when_it_is_back<P: Pool>(
    cluster: &Cluster,
    pool: P,
) {
    let breaker = configured("db", BreakerConfig::new().min_calls(3).cooldown(ms(200)));
    let mut held = pool.borrow().await.unwrap();
    let is_now = async |state| {
        drop(run(&pool, "SELECT 1", &Attempts::default()).await);
        breaker.state() == state
    };
    assert!(is_now(State::Closed).await);
    cluster.kill();
    assert_eq!(P::transact(&mut held, "SELECT 1", async {}).await.unwrap_err().classify(), LOST);
    drop(held);

    eventually("it opens", async || is_now(State::Open).await).await;
    cluster.restart();
    eventually("it closes", async || is_now(State::Closed).await).await;
    assert_eq!(breaker.stats().window().failed(), 0);
}

async fn ten_thousand_abandoned_calls_leave_the_pool_whole<P: Pool>(cluster: &Cluster, pool: P) {
    #[resilient(timeout = limit, breaker = "db")]
    async fn doomed<P: Pool>(
        pool: &P,
        limit: Duration,
        panics: bool,
        began: &AtomicUsize,
    ) -> Result<()> {
        let never_finish = async {
            began.fetch_add(1, Relaxed);
            if panics {
                resume_unwind(Box::new("boom"));
            }
            std::future::pending::<()>().await;
        };
        P::transact(&mut pool.borrow().await?, "INSERT INTO t VALUES (1)", never_finish).await
    }

    let admin = admin(cluster).await;
    admin.batch_execute("CREATE TABLE t (id int)").await.unwrap();
    let breaker = configured("db", BreakerConfig::new());
    breaker.set_mode(Mode::Observe);
    let (began, mut random) = (Arc::new(AtomicUsize::new(0)), fastrand::Rng::with_seed(1));
    let calls = async {
        for _ in 0..10_000 / SIZE {
            let mut calls = JoinSet::new();
            for _ in 0..SIZE {
                let (pool, began, fate, polls) =
                    (pool.clone(), began.clone(), random.u8(..3), random.usize(1..12));
                calls.spawn_local(async move {
                    // A call that is to panic has time to get into its transaction on any machine.
                    let limit = if fate == 0 { ms(polls as u64 / 3) } else { secs(10) };
                    let call = doomed(&pool, limit, fate == 1, &began);
                    // Cancelled after a number of polls, to hit every await on the way.
                    let cancel = async {
                        if fate != 2 {
                            std::future::pending::<()>().await;
                        }
                        for _ in 0..polls {
                            tokio::task::yield_now().await;
                        }
                    };
                    tokio::select!(biased; result = call => assert!(result.is_err()), () = cancel => {});
                });
            }
            while let Some(ended) = calls.join_next().await {
                assert!(
                    ended
                        .err()
                        .is_none_or(|error| error.into_panic().downcast_ref() == Some(&"boom"))
                );
            }
        }
    };
    tokio::task::LocalSet::new().run_until(calls).await;

    let total = breaker.stats().total();
    println!("{} calls got into a transaction; {total:?}", began.load(Relaxed));
    assert_eq!((total.failed() + total.cut_short(), breaker.stats().in_flight()), (10_000, 0));
    assert!(began.load(Relaxed) > 3_000);
    let _all_back = borrow_all(&pool).await;
    let count = async |sql| admin.query_one(sql, &[]).await.unwrap().get::<_, i64>(0);
    let in_transaction = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'test' AND backend_type = 'client backend' AND state <> 'idle' AND pid <> pg_backend_pid()";
    eventually("no connection is in a transaction", async || count(in_transaction).await == 0)
        .await;
    assert_eq!(count("SELECT count(*) FROM t").await, 0);
}

async fn real_errors_get_the_right_verdicts<P: Pool>(cluster: &Cluster, pool: P) {
    #[resilient(retries = 3, backoff = "1ms", idempotent = false, breaker = "db")]
    async fn conflicts_once<P: Pool>(
        pool: &P,
        rival: &tokio_postgres::Client,
        attempts: &Attempts,
    ) -> Result<()> {
        // Each reads what the other writes, and the rival commits first.
        let skew = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; INSERT INTO skew SELECT count(*) FROM skew";
        let rival_commits = async {
            if attempts.start() == 1 {
                rival.batch_execute(&format!("BEGIN; {skew}; COMMIT")).await.unwrap();
            }
        };
        P::transact(&mut pool.borrow().await?, skew, rival_commits).await.inspect_err(|error| {
            assert!(format!("{error:#}").contains("could not serialize access"));
            assert_eq!(error.classify(), Verdict::ignored().retry().not_applied());
        })
    }

    let admin = admin(cluster).await;
    admin.batch_execute("CREATE TABLE skew (n bigint); CREATE TABLE t (id int UNIQUE); INSERT INTO t VALUES (1)").await.unwrap();
    let attempts = Attempts::default();
    conflicts_once(&pool, &admin, &attempts).await.unwrap();
    let total = resilient::breaker("db").stats().total();
    assert_eq!((attempts.count(), total.ignored(), total.failed()), (2, 1, 0));

    for (sql, verdict, runs) in [
        ("INSERT INTO t VALUES (1)", Verdict::healthy(), 1),
        ("SELEKT", Verdict::healthy(), 1),
        ("SET LOCAL statement_timeout = 20; SELECT pg_sleep(5)", Verdict::failure(), 1),
        ("SELECT pg_terminate_backend(pg_backend_pid())", LOST, 4),
    ] {
        let attempts = Attempts::default();
        assert_eq!(
            (run(&pool, sql, &attempts).await.unwrap_err().classify(), attempts.count()),
            (verdict, runs),
            "{sql}"
        );
    }
}

macro_rules! for_each_pool {
    ($($module:ident: $pool:ty),*) => {$(
        mod $module {
            for_each_pool!(@tests $pool:
                a_full_pool_opens_it_and_then_no_borrow_is_attempted
                slow_borrows_open_it_before_any_has_failed
                it_opens_when_the_server_dies_and_closes_when_it_is_back
                ten_thousand_abandoned_calls_leave_the_pool_whole
                real_errors_get_the_right_verdicts
            );
        }
    )*};
    (@tests $pool:ty: $($test:ident)*) => {$(
        #[tokio::test]
        #[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
        async fn $test() {
            let (_guard, cluster) = (super::isolate(), super::Cluster::start());
            super::$test(&cluster, <$pool as super::Pool>::connect(&cluster.url()).await).await;
        }
    )*};
}

for_each_pool!(with_sqlx: sqlx::PgPool, with_deadpool: deadpool_postgres::Pool, with_bb8: bb8::Pool<super::Bb8Manager>);

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_missing_row_is_healthy_and_a_refused_connection_was_not_applied() {
    let cluster = Cluster::start();
    let no_row = admin(&cluster).await.query_one("SELECT 1 WHERE false", &[]).await.unwrap_err();
    assert_eq!(verdict_on(no_row), Verdict::healthy());
    cluster.kill();
    assert_eq!(
        verdict_on(tokio_postgres::connect(&cluster.url(), NoTls).await.map(drop).unwrap_err()),
        UNREACHED
    );
    assert_eq!(
        verdict_on(
            <sqlx::PgConnection as sqlx::Connection>::connect(&cluster.url()).await.unwrap_err()
        ),
        UNREACHED
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_statement_timeout_from_the_deadline_frees_the_connection() {
    #[resilient(timeout = "500ms", retries = 3, backoff = "1ms")]
    async fn endless(pool: &sqlx::PgPool, attempts: &Attempts) -> sqlx::Result<()> {
        attempts.start();
        let mut transaction = pool.begin().await?;
        let limit = deadline::remaining().unwrap().as_millis().max(1).to_string();
        sqlx::query("SELECT set_config('statement_timeout', $1, true)")
            .bind(limit)
            .execute(&mut *transaction)
            .await?;
        transaction.execute("SELECT pg_sleep(600)").await.map(drop)
    }

    let (cluster, attempts) = (Cluster::start(), Attempts::default());
    let pool = <sqlx::PgPool as Pool>::connect(&cluster.url()).await;
    endless(&pool, &attempts).await.unwrap_err();
    assert_eq!((attempts.count(), borrow_all(&pool).await.len()), (4, SIZE));
}

#[test]
fn pool_errors_keep_their_verdicts_when_wrapped() {
    type Backend = tokio_postgres::Error;
    assert_eq!(
        verdict_on(deadpool::managed::PoolError::<Backend>::Timeout(
            deadpool::managed::TimeoutType::Wait
        )),
        UNREACHED
    );
    assert_eq!(
        verdict_on(deadpool::managed::PoolError::<Backend>::Closed),
        Verdict::ignored().not_applied()
    );
    assert_eq!(verdict_on(bb8::RunError::<Backend>::TimedOut), UNREACHED);
}
