//! Verdicts for sqlx's errors, for whichever version of sqlx the parent module names.

use std::io;

use super::sqlx::Error as Sqlx;
use super::sqlx::error::DatabaseError;
use crate::extend::{chain, first_known, known};
use crate::integrations::mysql;
use crate::{Classify, Error, Verdict};

// A `#[error(transparent)]` wrapper hides the error that it wraps, but not that error's source.
known!(Sqlx, Box<dyn DatabaseError>);

/// A pool timeout or a lost connection counts against the breaker. A missing row or a constraint
/// violation is healthy. A serialization failure is retried and not counted.
impl Classify for Sqlx {
    as_std_error!();

    fn classify(&self) -> Verdict {
        match self {
            Self::Database(error) => error.classify(),
            Self::PoolTimedOut => Verdict::failure().retry().not_applied(),
            Self::PoolClosed | Self::Configuration(_) => Verdict::ignored().not_applied(),
            // Our own errors travel in here too.
            Self::Io(error) => {
                error.get_ref().and_then(|inner| first_known(inner)).unwrap_or(match error.kind() {
                    // "Not found" is a missing Unix socket.
                    io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {
                        Verdict::failure().retry().not_applied()
                    }
                    _ => Verdict::failure().retry(),
                })
            }
            Self::Protocol(message)
                if UNSENDABLE.iter().any(|start| message.starts_with(start)) =>
            {
                Verdict::ignored()
            }
            Self::Tls(_) | Self::Protocol(_) | Self::WorkerCrashed => Verdict::failure().retry(),
            Self::RowNotFound
            | Self::TypeNotFound { .. }
            | Self::ColumnIndexOutOfBounds { .. }
            | Self::ColumnNotFound(_)
            | Self::ColumnDecode { .. }
            | Self::Encode(_)
            | Self::Decode(_)
            | Self::AnyDriverError(_)
            | Self::InvalidArgument(_)
            | Self::InvalidSavePointStatement => Verdict::healthy(),
            // A migration's error holds the error of its query.
            _ => chain(self)
                .skip(1)
                .find_map(|link| link.downcast_ref::<Self>())
                .map_or(Verdict::ignored(), Self::classify),
        }
    }
}

/// How `Protocol` starts when it is about a query that sqlx can't send, and not about the server.
const UNSENDABLE: &[&str] = &[
    // PostgreSQL
    "PgConnection::run(): too many arguments",
    "param_types.len() too large",
    "too many parameter format codes",
    "message size out of range",
    // MySQL
    "prepared statement expected",
    // SQLite
    "query string must be smaller",
    "query string too large",
    "query contains nul bytes",
    "unsupported SQL parameter format",
    "parameters with non-integer names",
];

impl Classify for dyn DatabaseError {
    fn as_std_error(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.as_error())
    }

    fn classify(&self) -> Verdict {
        // To name a driver's type would turn that driver on for every user.
        let shown = format!("{self:?}");
        let is = |prefix| shown.starts_with(prefix);
        let code = self.code();
        let verdict = if is("MySqlDatabaseError") {
            let text = self.to_string();
            let number = text.split([' ', ':']).next().and_then(|digits| digits.parse().ok());
            number.map(|number| mysql::verdict(number, code.as_deref()))
        } else if is("SqliteError") {
            code.and_then(|code| code.parse().ok()).map(sqlite_verdict)
        } else {
            let is_fatal =
                is("PgDatabaseError { severity: Fatal") || is("PgDatabaseError { severity: Panic");
            // Another driver's code is a SQLSTATE only if it has five characters.
            code.filter(|code| code.len() == 5).map(|code| match postgres_context(&shown) {
                Some(context) => Verdict::from_postgres(&code, is_fatal, Some(&context)),
                // It may be from a procedure that has committed.
                None => Verdict::from_postgres(&code, is_fatal, None).not_applied_if(false),
            })
        };
        verdict.unwrap_or(Verdict::ignored())
    }
}

/// `PgDatabaseError::where`, from the error's `Debug`. It is empty if there is none, and `None` if it can't be read.
fn postgres_context(text: &str) -> Option<String> {
    let Some((_, rest)) = text.split_once(", where: Some(\"") else {
        return text.contains(", where: None, schema: ").then(String::new);
    };
    let (context, _) = rest.split_once("\"), schema: ")?;
    Some(context.replace("\\n", "\n").replace("\\\"", "\""))
}

/// The low byte of an extended code is its primary code.
fn sqlite_verdict(code: u32) -> Verdict {
    const BUSY_SNAPSHOT: u32 = 517;
    const BUSY_OR_LOCKED: [u32; 2] = [5, 6];
    /// NOMEM, INTERRUPT, IOERR, CORRUPT, FULL, CANTOPEN, PROTOCOL and NOTADB.
    const BROKEN: [u32; 8] = [7, 9, 10, 11, 13, 14, 15, 26];
    /// ERROR, TOOBIG, CONSTRAINT, MISMATCH and RANGE.
    const MISTAKEN: [u32; 5] = [1, 18, 19, 20, 25];

    match code & 0xff {
        _ if code == BUSY_SNAPSHOT => Verdict::ignored().retry().not_applied(),
        primary if BUSY_OR_LOCKED.contains(&primary) => Verdict::failure().retry().not_applied(),
        primary if BROKEN.contains(&primary) => Verdict::failure(),
        primary if MISTAKEN.contains(&primary) => Verdict::healthy(),
        _ => Verdict::ignored(),
    }
}

/// It travels as `sqlx::Error::Io`, whose `get_ref` has the original.
impl From<Error> for Sqlx {
    fn from(error: Error) -> Self {
        Self::Io(error.into())
    }
}
