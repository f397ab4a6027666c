use std::io;

use sqlx::Error as Sqlx;
use sqlx::error::DatabaseError;

use super::sqlstate;
use crate::classify::inside;
use crate::recognize::known;
use crate::{Classify, Error, Verdict};

// A `#[error(transparent)]` wrapper hides the error that it wraps, but not that error's source.
known!(Sqlx, Box<dyn DatabaseError>);

/// A pool timeout or a lost connection counts against the breaker. A missing row or a constraint
/// violation is healthy. A serialization failure is retried and not counted.
impl Classify for Sqlx {
    fn classify(&self) -> Verdict {
        match self {
            Self::Database(error) => error.classify(),
            Self::PoolTimedOut => Verdict::failure().retry().not_applied(),
            Self::PoolClosed | Self::Configuration(_) => Verdict::ignored().not_applied(),
            // Our own errors travel in here too.
            Self::Io(error) => inside(error).unwrap_or(match error.kind() {
                // "Not found" is a missing Unix socket.
                io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {
                    Verdict::failure().retry().not_applied()
                }
                _ => Verdict::failure().retry(),
            }),
            Self::Tls(_) | Self::Protocol(_) | Self::WorkerCrashed => Verdict::failure().retry(),
            _ => Verdict::healthy(),
        }
    }
}

impl Classify for dyn DatabaseError {
    fn classify(&self) -> Verdict {
        // A SQLSTATE has five characters. SQLite's codes are shorter numbers.
        match self.code() {
            Some(code) if code.len() == 5 => sqlstate::verdict(&code),
            Some(code) => code.parse().map_or(Verdict::healthy(), sqlite_verdict),
            None => Verdict::healthy(),
        }
    }
}

/// The low byte of an extended code is its primary code.
fn sqlite_verdict(code: u32) -> Verdict {
    const BUSY_SNAPSHOT: u32 = 517;
    const BUSY_OR_LOCKED: [u32; 2] = [5, 6];
    /// NOMEM, INTERRUPT, IOERR, CORRUPT, FULL and CANTOPEN.
    const BROKEN: [u32; 6] = [7, 9, 10, 11, 13, 14];

    match code & 0xff {
        _ if code == BUSY_SNAPSHOT => Verdict::ignored().retry().not_applied(),
        primary if BUSY_OR_LOCKED.contains(&primary) => Verdict::failure().retry().not_applied(),
        primary if BROKEN.contains(&primary) => Verdict::failure(),
        _ => Verdict::healthy(),
    }
}

/// It travels as `sqlx::Error::Io`, whose `get_ref` has the original.
impl From<Error> for Sqlx {
    fn from(error: Error) -> Self {
        Self::Io(error.into())
    }
}
