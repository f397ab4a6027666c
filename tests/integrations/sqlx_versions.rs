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

#[test]
fn an_error_whose_context_can_t_be_read_may_have_been_applied() {
    /// A serialization failure, with this `Debug`.
    #[derive(thiserror::Error)]
    #[error("could not serialize access")]
    struct Conflict(&'static str);

    impl std::fmt::Debug for Conflict {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(self.0)
        }
    }

    type Source = dyn std::error::Error + Send + Sync + 'static;

    impl sqlx_core_0_8::error::DatabaseError for Conflict {
        fn message(&self) -> &str {
            "could not serialize access"
        }
        fn code(&self) -> Option<std::borrow::Cow<'_, str>> {
            Some("40001".into())
        }
        fn as_error(&self) -> &Source {
            self
        }
        fn as_error_mut(&mut self) -> &mut Source {
            self
        }
        fn into_error(self: Box<Self>) -> Box<Source> {
            self
        }
        fn kind(&self) -> sqlx_core_0_8::error::ErrorKind {
            sqlx_core_0_8::error::ErrorKind::Other
        }
    }

    for (debug, is_not_applied) in [
        ("PgDatabaseError { severity: Error, where: None, schema: None }", true),
        ("PgDatabaseError { severity: Error, context: None }", false),
        (r#"PgDatabaseError { severity: Error, where: Some("while locking", "PL/pgSQL") }"#, false),
        ("Postgres(40001)", false),
    ] {
        let verdict = Error::Database(Box::new(Conflict(debug))).classify();
        assert_eq!(
            (verdict.is_retryable(), verdict.is_not_applied()),
            (true, is_not_applied),
            "{debug}"
        );
    }
}
