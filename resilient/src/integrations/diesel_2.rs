//! Verdicts for diesel's errors, and a [`commit`] that may be retried after a serialization failure.
//!
//! A function can return `QueryResult`. A timeout or a refusal of ours is a `QueryBuilderError`, whose box
//! downcasts to [`resilient::Error`](crate::Error).

use diesel::result::{
    ConnectionError, DatabaseErrorInformation, DatabaseErrorKind as Kind, Error, QueryResult,
    SqlState,
};

use super::postgres_driver;
use crate::extend::{first_known, known};
use crate::{Classify, Verdict};

known!(Error, ConnectionError);

/// Like [`write`](crate::write()), for a commit or for a whole `transaction(..)`. After a serialization failure or a
/// deadlock nothing has been written, so the function is retried.
///
/// `write` alone does not retry those. diesel hides whether an error comes from a procedure, which may have committed
/// already. Inside a transaction no procedure can.
pub async fn commit<T>(future: impl Future<Output = QueryResult<T>>) -> QueryResult<T> {
    let marked = |error| match error {
        Error::DatabaseError(kind, about) if is_rollback(kind, &*about) => {
            Error::DatabaseError(kind, Box::new(RolledBack(about)))
        }
        other => other,
    };
    crate::write(async { future.await.map_err(marked) }).await
}

fn is_rollback(kind: Kind, about: &dyn DatabaseErrorInformation) -> bool {
    kind == Kind::SerializationFailure
        || about.sqlstate().is_some_and(|code| code.as_str() == "40P01")
}

/// A missing row or a constraint violation is healthy. A lost connection counts against the breaker. A serialization
/// failure is retried and not counted.
impl Classify for Error {
    as_std_error!();

    fn classify(&self) -> Verdict {
        match self {
            Self::DatabaseError(kind, about) => {
                by_database(*kind, &**about).not_applied_if(about.hint() == Some(ROLLED_BACK))
            }
            // Our own errors travel in here too.
            Self::QueryBuilderError(inner) => first_known(&**inner).unwrap_or(Verdict::healthy()),
            Self::NotFound
            | Self::InvalidCString(_)
            | Self::DeserializationError(_)
            | Self::SerializationError(_)
            | Self::IntegerConversion(_)
            | Self::RollbackTransaction => Verdict::healthy(),
            Self::RollbackErrorOnCommit { commit_error, .. } => commit_error.classify(),
            // Another connection will do.
            Self::BrokenTransactionManager => Verdict::ignored().retry(),
            _ => Verdict::ignored(),
        }
    }
}

fn by_database(kind: Kind, about: &dyn DatabaseErrorInformation) -> Verdict {
    match (about.sqlstate(), kind) {
        (Some(code), _) => Verdict::from_sqlstate(code.as_str()),
        // diesel-async passes on only the message of its driver's error.
        (None, Kind::UnableToSendCommand) => {
            postgres_driver::verdict(about.message()).unwrap_or(Verdict::unknown())
        }
        (None, Kind::ClosedConnection) => Verdict::failure().retry(),
        (None, Kind::SerializationFailure) => Verdict::ignored().retry(),
        (None, Kind::ReadOnlyTransaction) => Verdict::ignored(),
        (
            None,
            Kind::UniqueViolation
            | Kind::ForeignKeyViolation
            | Kind::RestrictViolation
            | Kind::NotNullViolation
            | Kind::CheckViolation
            | Kind::ExclusionViolation,
        ) => Verdict::healthy(),
        (None, _) => Verdict::unknown(),
    }
}

/// With no connection, nothing was applied.
impl Classify for ConnectionError {
    as_std_error!();

    fn classify(&self) -> Verdict {
        let verdict = match self {
            Self::CouldntSetupConfiguration(Error::DatabaseError(kind, about)) => {
                match about.sqlstate() {
                    Some(code) => Verdict::from_postgres(code.as_str(), true, None),
                    None => by_database(*kind, &**about),
                }
            }
            Self::InvalidCString(_) | Self::InvalidConnectionUrl(_) => Verdict::ignored(),
            _ => Verdict::failure().retry(),
        };
        verdict.not_applied()
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::QueryBuilderError(Box::new(error))
    }
}

/// diesel's information can't be downcast, so this hint is the mark.
const ROLLED_BACK: &str = "The transaction was rolled back, and may succeed if it is run again.";

struct RolledBack(Box<dyn DatabaseErrorInformation + Send + Sync>);

macro_rules! pass_on {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&self) -> $type {
            self.0.$method()
        }
    )*};
}

impl DatabaseErrorInformation for RolledBack {
    pass_on!(message: &str, details: Option<&str>, statement_position: Option<i32>, sqlstate: Option<SqlState>);
    pass_on!(table_name: Option<&str>, column_name: Option<&str>, constraint_name: Option<&str>);

    fn hint(&self) -> Option<&str> {
        Some(ROLLED_BACK)
    }
}
