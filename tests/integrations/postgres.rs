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

async fn admin(cluster: &Cluster) -> tokio_postgres::Client {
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

async fn sqlx_connection(url: &str) -> sqlx::Result<sqlx::PgConnection> {
    <sqlx::PgConnection as sqlx::Connection>::connect(url).await
}

fn judged_with_sqlx(error: sqlx::Error) -> (String, Verdict) {
    let code = error.as_database_error().and_then(|error| error.code());
    (code.map_or_else(|| error.to_string(), String::from), verdict_on(error))
}

fn judged_with_tokio_postgres(error: tokio_postgres::Error) -> (String, Verdict) {
    (
        error.code().map_or_else(|| format!("{error:?}"), |code| code.code().into()),
        verdict_on(error),
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn both_drivers_judge_a_statement_by_its_code() {
    let (healthy, ignored, failure) = (Verdict::healthy(), Verdict::ignored(), Verdict::failure());
    let cluster = Cluster::start();
    let locker = admin(&cluster).await;
    locker.batch_execute("CREATE TABLE t (id int); CREATE EXTENSION dblink").await.unwrap();
    locker.batch_execute("BEGIN; LOCK t").await.unwrap();

    let search = format!("SELECT websearch_to_tsquery('{}a')", "-".repeat(40));
    let dead_link = format!("SELECT dblink_connect('host=127.0.0.1 port={}')", free_port());
    let caused = [
        ("SELECT 1 / 0", "22012", healthy),
        ("SELECT (SELECT generate_series(1, 2))", "21000", healthy),
        ("SELECT repeat('ab', 1000000000)", "54000", healthy),
        ("DO $$ BEGIN RAISE 'declined'; END $$", "P0001", healthy),
        (&search, "XX000", ignored),
        ("SET TRANSACTION READ ONLY; CREATE TABLE u ()", "25006", ignored),
        ("SET lock_timeout = 1; SELECT * FROM t", "55P03", ignored),
        ("SELECT pg_read_file('missing')", "58P01", ignored),
        ("DROP DATABASE missing", "3D000", ignored),
        // The statement was already running, so it can't be called unapplied.
        (&dead_link, "08001", LOST),
    ];
    // These would take a broken or a newer server.
    let raised = [
        ("XX001", failure),
        ("XX002", failure),
        ("58030", failure),
        ("53100", failure),
        ("25P04", failure),
        ("53400", ignored),
        ("58P02", ignored),
        ("28000", ignored),
        ("ZZ999", ignored),
    ];
    let raise = |code| format!("DO $$ BEGIN RAISE SQLSTATE '{code}'; END $$");
    let caused = caused.map(|(sql, code, verdict)| (sql.to_owned(), code, verdict));
    let raised = raised.map(|(code, verdict)| (raise(code), code, verdict));

    let client = admin(&cluster).await;
    let mut connection = sqlx_connection(&cluster.url()).await.unwrap();
    for (sql, code, verdict) in caused.into_iter().chain(raised) {
        let error = client.batch_execute(&sql).await.unwrap_err();
        assert_eq!(judged_with_tokio_postgres(error), (code.into(), verdict));
        let error = connection.execute(sqlx::AssertSqlSafe(sql)).await.unwrap_err();
        assert_eq!(judged_with_sqlx(error), (code.into(), verdict));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_rejected_login_is_never_healthy() {
    let cluster = Cluster::start();
    let (admin, url) = (admin(&cluster).await, cluster.url());
    let roles = "CREATE USER stranger; CREATE USER rationed CONNECTION LIMIT 0;
        REVOKE CONNECT ON DATABASE postgres FROM PUBLIC; GRANT CONNECT ON DATABASE postgres TO rationed";
    admin.batch_execute(roles).await.unwrap();
    let rejected = Verdict::failure().not_applied();
    for (url, code, verdict) in [
        (url.replace("test@", "missing@"), "28000", rejected),
        (url.replace("test@", "stranger@"), "42501", rejected),
        (url.replace("test@", "rationed@"), "53300", UNREACHED),
        (url.replace("/postgres", "/missing"), "3D000", rejected),
        (url.replace("/postgres", "/template0"), "55000", rejected),
        (format!("{url}?options=-cwork_mem%3Dmuch"), "22023", Verdict::ignored()),
    ] {
        let error = tokio_postgres::connect(&url, NoTls).await.map(drop).unwrap_err();
        assert_eq!(judged_with_tokio_postgres(error), (code.into(), verdict));
        assert_eq!(
            judged_with_sqlx(sqlx_connection(&url).await.unwrap_err()),
            (code.into(), verdict)
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn an_idle_session_that_the_server_ended_is_retried_and_not_counted() {
    let cluster = Cluster::start();
    let admin = admin(&cluster).await;
    for (sql, code) in [
        ("SET idle_session_timeout = 50", "57P05"),
        ("BEGIN; SET idle_in_transaction_session_timeout = 50", "25P03"),
    ] {
        let expected = (code.to_owned(), Verdict::ignored().retry());
        let (client, connection) = tokio_postgres::connect(&cluster.url(), NoTls).await.unwrap();
        let ended = tokio::spawn(connection);
        client.batch_execute(sql).await.unwrap();
        assert_eq!(judged_with_tokio_postgres(ended.await.unwrap().unwrap_err()), expected);
        // The client is not told why.
        assert_eq!(verdict_on(client.batch_execute("SELECT 1").await.unwrap_err()), LOST);

        let mut connection = sqlx_connection(&cluster.url()).await.unwrap();
        connection.execute(sql).await.unwrap();
        let sessions = "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend'";
        eventually("it is ended", async || admin.query(sessions, &[]).await.unwrap().len() == 1)
            .await;
        assert_eq!(judged_with_sqlx(connection.execute("SELECT 1").await.unwrap_err()), expected);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_query_that_cannot_be_sent_is_not_a_failure() {
    use tokio_postgres::types::{ToSql, Type};

    const NUL: &str = "SELECT 'a\0b'";
    let cluster = Cluster::start();
    let marks: Vec<_> = (1..=70_000).map(|n| format!("${n}::int")).collect();
    let many = format!("SELECT ARRAY[{}]", marks.join(","));
    let one: &(dyn ToSql + Sync) = &1_i32;

    let client = admin(&cluster).await;
    for error in [
        client.query(NUL, &[]).await.unwrap_err(),
        client.batch_execute(NUL).await.unwrap_err(),
        client.query_typed(NUL, &[]).await.unwrap_err(),
        client.query_typed(&many, &vec![(one, Type::INT4); marks.len()]).await.unwrap_err(),
        client.query(&many, &vec![one; marks.len()]).await.unwrap_err(),
    ] {
        let (what, verdict) = judged_with_tokio_postgres(error);
        assert_eq!(verdict, Verdict::ignored(), "{what}");
    }

    let mut connection = sqlx_connection(&cluster.url()).await.unwrap();
    let query = marks.iter().fold(sqlx::query(sqlx::AssertSqlSafe(many)), |query, _| query.bind(1));
    assert_eq!(verdict_on(query.execute(&mut connection).await.unwrap_err()), Verdict::ignored());
    // sqlx sends the NUL, and the server answers as it does to a wrong bind.
    for error in [
        connection.execute(NUL).await.unwrap_err(),
        sqlx::query(NUL).execute(&mut connection).await.unwrap_err(),
    ] {
        assert_eq!(judged_with_sqlx(error), ("08P01".into(), Verdict::healthy()));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn of_the_drivers_own_errors_only_mistakes_about_rows_and_types_are_healthy() {
    let cluster = Cluster::start();
    let client = admin(&cluster).await;
    let row = client.query_one("SELECT 1", &[]).await.unwrap();
    for error in [
        row.try_get::<_, String>(0).unwrap_err(),
        row.try_get::<_, i32>("missing").unwrap_err(),
        client.query("SELECT $1::int", &[]).await.unwrap_err(),
        client.query("SELECT $1::int", &[&"text"]).await.unwrap_err(),
    ] {
        let (what, verdict) = judged_with_tokio_postgres(error);
        assert_eq!(verdict, Verdict::healthy(), "{what}");
    }
    for (url, verdict) in [
        ("port=many".into(), Verdict::ignored().not_applied()),
        ("user=test".into(), Verdict::ignored().not_applied()),
        (cluster.url() + "?channel_binding=require", Verdict::failure().not_applied()),
    ] {
        let error = tokio_postgres::connect(&url, NoTls).await.map(drop).unwrap_err();
        assert_eq!(verdict_on(error), verdict, "{url}");
    }
    assert_eq!(verdict_on(sqlx::Error::BeginFailed), Verdict::ignored());
}
