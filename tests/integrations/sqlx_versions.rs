//! sqlx 0.8's errors get the verdicts that 0.9's do.

use sqlx_core_0_8::Error;

use crate::prelude::*;

#[test]
fn its_errors_are_known_bare_and_inside_anyhow() {
    assert_eq!(Error::RowNotFound.classify(), Verdict::healthy());
    let timed_out = anyhow::Error::new(Error::PoolTimedOut).context("loading the cart");
    assert_eq!(timed_out.classify(), Verdict::failure().retry().not_applied());
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_real_server_s_errors_have_their_verdicts() {
    use sqlx_core_0_8::connection::Connection;
    use sqlx_core_0_8::executor::Executor;

    let cluster = postgres::Cluster::start();
    let mut connection = sqlx_postgres_0_8::PgConnection::connect(&cluster.url()).await.unwrap();
    for (sql, verdict) in [
        ("SELECT 1 / 0", Verdict::healthy()),
        // It is raised inside a routine, which may have committed.
        ("DO $$ BEGIN RAISE deadlock_detected; END $$", Verdict::ignored().retry()),
        ("SELECT pg_terminate_backend(pg_backend_pid())", Verdict::failure().retry()),
    ] {
        assert_eq!(connection.execute(sql).await.unwrap_err().classify(), verdict, "{sql}");
    }
}
