use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity};

use super::sqlstate;
use crate::outcome::classify::Classify;
use crate::outcome::recognize::known;
use crate::outcome::text::log_text_with_sources;
use crate::outcome::verdict::Verdict;

// A `#[error(transparent)]` wrapper hides the error that it wraps, but not that error's source.
known!(Error, DbError);

/// A lost connection counts against the breaker. A wrong number of rows or a constraint violation
/// is healthy. A serialization failure is retried and not counted.
impl Classify for Error {
    log_text_with_sources!();

    fn classify(&self) -> Verdict {
        if let Some(error) = self.as_db_error() {
            return error.classify();
        }
        // The error's kind is private, and shows only in its message.
        match self.to_string().as_str() {
            "error connecting to server" | "error performing TLS handshake" => {
                Verdict::failure().retry().not_applied()
            }
            "connection closed"
            | "error communicating with the server"
            | "timeout waiting for server"
            | "unexpected message from server" => Verdict::failure().retry(),
            "authentication error" => Verdict::failure().not_applied(),
            "invalid connection string" | "invalid configuration" => {
                Verdict::ignored().not_applied()
            }
            message if MISTAKES.iter().any(|start| message.starts_with(start)) => {
                Verdict::healthy()
            }
            // These include errors of encoding and of parsing. A NUL in the SQL or too many binds
            // causes either, depending on the method.
            _ => Verdict::ignored(),
        }
    }
}

/// How the messages about a caller's parameters, rows and columns start.
const MISTAKES: &[&str] = &[
    "error serializing parameter",
    "error deserializing column",
    "invalid column",
    "query returned an unexpected number of",
    "expected ",
];

impl Classify for DbError {
    log_text_with_sources!();

    fn classify(&self) -> Verdict {
        // PgBouncer sends only the severity that a server may translate.
        let is_fatal = match self.parsed_severity() {
            Some(severity) => matches!(severity, Severity::Fatal | Severity::Panic),
            None => matches!(self.severity(), "FATAL" | "PANIC"),
        };
        sqlstate::verdict(self.code().code(), is_fatal, self.where_())
    }
}
