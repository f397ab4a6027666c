//! The verdicts on a real server's errors, with sqlx and with tokio-postgres.

use resilient_workspace::postgres::Cluster;
use sqlx::Executor;
use tokio_postgres::NoTls;

use crate::postgres::admin;
use crate::prelude::*;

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

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_deadlock_inside_a_routine_may_have_been_applied() {
    let cluster = Cluster::start();
    let (rival, client) = (admin(&cluster).await, admin(&cluster).await);
    let mut connection = sqlx_connection(&cluster.url()).await.unwrap();
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
        CREATE TABLE payments (id int REFERENCES t); SET deadlock_timeout = '1h';
        CREATE PROCEDURE pay() LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO payments VALUES (NULL); COMMIT;
            UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2;
        END $$";
    rival.batch_execute(schema).await.unwrap();

    let rolled_back = Verdict::ignored().retry().not_applied();
    for (sql, verdict) in [
        ("CALL pay()", Verdict::ignored().retry()),
        ("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2", rolled_back),
        ("UPDATE t SET n = 1 WHERE id = 1; INSERT INTO payments VALUES (2)", rolled_back),
    ] {
        for is_sqlx in [false, true] {
            rival.batch_execute("BEGIN; SELECT * FROM t WHERE id = 2 FOR UPDATE").await.unwrap();
            let ours = async {
                if is_sqlx {
                    judged_with_sqlx(connection.execute(sql).await.unwrap_err())
                } else {
                    judged_with_tokio_postgres(client.batch_execute(sql).await.unwrap_err())
                }
            };
            let theirs = async {
                let waiting = "SELECT 1 FROM pg_locks WHERE NOT granted";
                eventually("ours waits", async || {
                    !rival.query(waiting, &[]).await.unwrap().is_empty()
                })
                .await;
                rival.batch_execute("UPDATE t SET n = 2 WHERE id = 1; ROLLBACK").await.unwrap();
            };
            assert_eq!(tokio::join!(ours, theirs).0, ("40P01".into(), verdict), "{sql}");
        }
    }
    assert_eq!(rival.query("SELECT 1 FROM payments", &[]).await.unwrap().len(), 2);
}
