use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity};

use super::postgres_driver;
use crate::extend::known;
use crate::{Classify, Verdict};

// A `#[error(transparent)]` wrapper hides the error that it wraps, but not that error's source.
known!(Error, DbError);

/// A lost connection counts against the breaker. A wrong number of rows or a constraint violation
/// is healthy. A serialization failure is retried and not counted.
impl Classify for Error {
    as_std_error!();

    fn classify(&self) -> Verdict {
        if let Some(error) = self.as_db_error() {
            return error.classify();
        }
        postgres_driver::verdict(&self.to_string()).unwrap_or(Verdict::ignored())
    }
}

impl Classify for DbError {
    as_std_error!();

    fn classify(&self) -> Verdict {
        // PgBouncer sends only the severity that a server may translate.
        let is_fatal = match self.parsed_severity() {
            Some(severity) => matches!(severity, Severity::Fatal | Severity::Panic),
            None => matches!(self.severity(), "FATAL" | "PANIC"),
        };
        Verdict::from_postgres(self.code().code(), is_fatal, self.where_())
    }
}
