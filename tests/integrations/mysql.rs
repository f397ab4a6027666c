//! One test, since a server takes seconds to make.

use resilient_workspace::mysql::MySql;
use sqlx::mysql::{MySqlDatabaseError, MySqlPoolOptions};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, MySqlPool};

use crate::prelude::*;

const HEALTHY: Verdict = Verdict::healthy();
const IGNORED: Verdict = Verdict::ignored();
const FAILURE: Verdict = Verdict::failure();

#[tokio::test]
#[ignore = "needs MySQL: set MYSQL_BIN, or use .ci/run"]
async fn real_errors_get_the_right_verdicts_and_an_outage_opens_the_breaker() {
    let (_guard, mut server) = (isolate(), MySql::start());
    let mut root = MySqlConnection::connect(&server.url("root", "mysql")).await.unwrap();
    let schema = "CREATE DATABASE shop; USE shop;
        CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL CHECK (n >= 0));
        INSERT INTO t VALUES (1, 0), (2, 0);
        CREATE USER app; GRANT ALL ON shop.* TO app;
        CREATE USER guarded IDENTIFIED BY 'secret';
        CREATE USER rationed WITH MAX_USER_CONNECTIONS 1; GRANT ALL ON shop.* TO rationed";
    root.execute(schema).await.unwrap();

    statements(&server).await;
    binds(&server).await;
    locks(&server).await;
    logins(&server).await;
    server_states(&server, &mut root).await;
    too_many_connections_open_the_breaker(&server, &mut root).await;
    a_crash_opens_the_breaker(&mut server, &mut root).await;
}

async fn connect(server: &MySql, user: &str) -> sqlx::Result<MySqlConnection> {
    MySqlConnection::connect(&server.url(user, "shop")).await
}

#[track_caller]
fn judged<T>(result: sqlx::Result<T>) -> (u16, Verdict) {
    let error = result.map(drop).unwrap_err();
    let Some(answer) = error.as_database_error() else { panic!("not from the server: {error}") };
    (answer.downcast_ref::<MySqlDatabaseError>().number(), verdict_on(error))
}

async fn statements(server: &MySql) {
    let fill = "SET max_heap_table_size = 16384; CREATE TABLE small (c char(255)) ENGINE = MEMORY;
        INSERT INTO small WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 900) SELECT n FROM r";
    for (sql, number, verdict) in [
        ("SELECT /*+ MAX_EXECUTION_TIME(20) */ * FROM t WHERE SLEEP(5)", 3024, FAILURE),
        (fill, 1114, FAILURE),
        ("SELEKT", 1064, HEALTHY),
        ("SELECT 1 \0 2", 1064, HEALTHY),
        ("SELECT * FROM missing", 1146, HEALTHY),
        ("INSERT INTO t VALUES (1, 0)", 1062, HEALTHY),
        ("INSERT INTO t (id) VALUES (3)", 1364, HEALTHY),
        ("INSERT INTO t VALUES (3, 'text')", 1366, HEALTHY),
        ("INSERT INTO t VALUES (3, '1x')", 1265, HEALTHY),
        ("INSERT INTO t VALUES (3, -1)", 3819, HEALTHY),
        ("SELECT 'a' REGEXP '('", 3691, HEALTHY),
        ("SIGNAL SQLSTATE '45000'", 1644, HEALTHY),
        // A login to a missing database gets the same number.
        ("SELECT * FROM missing.t", 1049, IGNORED),
        ("START TRANSACTION READ ONLY; DELETE FROM t", 1792, IGNORED),
        ("KILL QUERY CONNECTION_ID()", 1317, IGNORED),
        ("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 60000", 60_000, IGNORED),
        // These would take a broken server, a proxy or MariaDB.
        ("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1030", 1030, FAILURE),
        ("SIGNAL SQLSTATE '08S01' SET MYSQL_ERRNO = 1053", 1053, LOST),
        ("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 2013", 2013, LOST),
        ("SIGNAL SQLSTATE '70100' SET MYSQL_ERRNO = 1969", 1969, FAILURE),
        ("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 4031", 4031, IGNORED.retry()),
    ] {
        let mut connection = connect(server, "root").await.unwrap();
        assert_eq!(judged(connection.execute(sql).await), (number, verdict), "{sql}");
        connection.close().await.unwrap();
    }
}

async fn binds(server: &MySql) {
    let mut connection = connect(server, "app").await.unwrap();
    let many = format!("SELECT 1 IN (?{})", ",?".repeat(69_999));
    let query = (0..70_000).fold(sqlx::query(AssertSqlSafe(many)), |query, n| query.bind(n));
    assert_eq!(judged(query.execute(&mut connection).await), (1390, HEALTHY));
    let unbound = sqlx::query("SELECT ?, ?").bind(1).execute(&mut connection).await.unwrap_err();
    assert_eq!(verdict_on(unbound), IGNORED);
}

async fn locks(server: &MySql) {
    const FIRST: &str = "UPDATE t SET n = n + 1 WHERE id = 1";
    const SECOND: &str = "UPDATE t SET n = n + 1 WHERE id = 2";

    let mut a = connect(server, "app").await.unwrap();
    let mut b = connect(server, "app").await.unwrap();
    for (connection, update) in [(&mut a, FIRST), (&mut b, SECOND)] {
        connection.execute("SET innodb_lock_wait_timeout = 1; BEGIN").await.unwrap();
        connection.execute(update).await.unwrap();
    }
    assert_eq!(judged(b.execute("SELECT * FROM t FOR UPDATE NOWAIT").await), (3572, HEALTHY));
    assert_eq!(judged(b.execute(FIRST).await), (1205, LOST));
    // The rest of the transaction outlives that, which is why it is not `not_applied`.
    let kept = sqlx::query_scalar::<_, i32>("SELECT n FROM t WHERE id = 2").fetch_one(&mut b);
    assert_eq!(kept.await.unwrap(), 1);

    let (of_a, of_b) = tokio::join!(a.execute(SECOND), b.execute(FIRST));
    assert_eq!(judged(of_a.and(of_b)), (1213, IGNORED.retry().not_applied()));
}

async fn logins(server: &MySql) {
    // Not an unknown user: the server gives one a login method at random, and some need RSA.
    assert_eq!(judged(connect(server, "guarded").await), (1045, FAILURE));
    assert_eq!(
        judged(MySqlConnection::connect(&server.url("root", "missing")).await),
        (1049, IGNORED)
    );
    assert_eq!(
        judged(MySqlConnection::connect(&server.url("app", "mysql")).await),
        (1044, IGNORED)
    );
    let _only = connect(server, "rationed").await.unwrap();
    assert_eq!(judged(connect(server, "rationed").await), (1226, UNREACHED));
}

async fn server_states(server: &MySql, root: &mut MySqlConnection) {
    for (setting, value, number, verdict) in [
        ("read_only", 1, 1290, IGNORED),
        ("max_prepared_stmt_count", 0, 1461, FAILURE),
        ("offline_mode", 1, 3032, UNREACHED),
    ] {
        root.execute(AssertSqlSafe(format!("SET GLOBAL {setting} = {value}"))).await.unwrap();
        let write = async {
            sqlx::query("DELETE FROM t WHERE id = ?")
                .bind(9)
                .execute(&mut connect(server, "app").await?)
                .await
        };
        assert_eq!(judged(write.await), (number, verdict), "{setting}");
        root.execute(AssertSqlSafe(format!("SET GLOBAL {setting} = DEFAULT"))).await.unwrap();
    }
}

#[resilient(timeout = "30s", retries = 3, backoff = "1ms", idempotent = false, breaker = "db")]
async fn write(pool: &MySqlPool, attempts: &Attempts) -> sqlx::Result<()> {
    attempts.start();
    pool.execute("UPDATE t SET n = n + 1").await.map(drop)
}

async fn too_many_connections_open_the_breaker(server: &MySql, root: &mut MySqlConnection) {
    // One place beyond the limit is kept for root. With it taken, 1040 comes with no SQLSTATE.
    let _second = connect(server, "root").await.unwrap();
    root.execute("SET GLOBAL max_connections = 1").await.unwrap();
    let breaker = configured("db", BreakerConfig::new().min_calls(3).cooldown(secs(600)));
    let pool = MySqlPool::connect_lazy(&server.url("app", "shop")).unwrap();
    let attempts = Attempts::default();
    assert_eq!(judged(write(&pool, &attempts).await), (1040, UNREACHED));
    assert_eq!((breaker.state(), attempts.count()), (State::Open, 3));
}

async fn a_crash_opens_the_breaker(server: &mut MySql, root: &mut MySqlConnection) {
    #[resilient(retries = 3, backoff = "1ms", breaker = "crashed")]
    async fn read(pool: &MySqlPool) -> sqlx::Result<()> {
        pool.execute("SELECT 1").await.map(drop)
    }

    server.kill();
    assert_eq!(verdict_on(root.execute("SELECT 1").await.unwrap_err()), LOST);
    assert_eq!(verdict_on(connect(server, "app").await.unwrap_err()), UNREACHED);
    let breaker = configured("crashed", BreakerConfig::new().min_calls(3).cooldown(secs(600)));
    let options = MySqlPoolOptions::new().acquire_timeout(ms(50));
    read(&options.connect_lazy(&server.url("app", "shop")).unwrap()).await.unwrap_err();
    assert_eq!(breaker.state(), State::Open);
}
