use std::error::Error as _;
use std::io;

use tokio_postgres::Error;
use tokio_postgres::error::DbError;

use super::sqlstate;
use crate::recognize::known;
use crate::{Classify, Verdict};

// A `#[error(transparent)]` wrapper hides the error that it wraps, but not that error's source.
known!(Error, DbError);

/// A lost connection counts against the breaker. A wrong number of rows or a constraint violation
/// is healthy. A serialization failure is retried and not counted.
impl Classify for Error {
    fn classify(&self) -> Verdict {
        if let Some(error) = self.as_db_error() {
            return error.classify();
        }
        // The error's kind is private, and shows only in its message.
        match self.to_string().as_str() {
            "error connecting to server" | "error performing TLS handshake" => {
                Verdict::failure().retry().not_applied()
            }
            "timeout waiting for server" | "unexpected message from server" => {
                Verdict::failure().retry()
            }
            _ if self.is_closed()
                || self.source().is_some_and(|source| source.is::<io::Error>()) =>
            {
                Verdict::failure().retry()
            }
            _ => Verdict::healthy(),
        }
    }
}

impl Classify for DbError {
    fn classify(&self) -> Verdict {
        sqlstate::verdict(self.code().code())
    }
}
