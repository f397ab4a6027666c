use sea_orm::{ConnAcquireErr, DbErr, RuntimeErr, TransactionError};

use crate::extend::{known, verdict_on};
use crate::{Classify, Error, Verdict};

// A `#[error(transparent)]` wrapper hides the error that it wraps, but not that error's source.
known!(DbErr, RuntimeErr, ConnAcquireErr, TransactionError<DbErr>);

/// An error from the database has sqlx's verdict. A missing record, or one that does not fit its model, is healthy.
impl Classify for DbErr {
    as_std_error!();

    fn classify(&self) -> Verdict {
        match self {
            Self::ConnectionAcquire(error) => error.classify(),
            Self::Conn(error) | Self::Exec(error) | Self::Query(error) => error.classify(),
            Self::RecordNotFound(_)
            | Self::RecordNotInserted
            | Self::RecordNotUpdated
            | Self::AccessDenied { .. }
            | Self::AttrNotSet(_)
            | Self::PrimaryKeyNotSet { .. }
            | Self::KeyArityMismatch { .. }
            | Self::TryIntoErr { .. }
            | Self::ConvertFromU64(_)
            | Self::Type(_)
            | Self::Json(_) => Verdict::healthy(),
            _ => Verdict::ignored(),
        }
    }
}

impl Classify for RuntimeErr {
    as_std_error!();

    fn classify(&self) -> Verdict {
        if let Self::SqlxError(error) = self { verdict_on(&**error) } else { Verdict::ignored() }
    }
}

impl Classify for ConnAcquireErr {
    as_std_error!();

    fn classify(&self) -> Verdict {
        match self {
            Self::Timeout => Verdict::failure().retry().not_applied(),
            Self::ConnectionClosed => Verdict::ignored().not_applied(),
        }
    }
}

impl<E: Classify> Classify for TransactionError<E> {
    fn classify(&self) -> Verdict {
        match self {
            Self::Connection(error) => verdict_on(error),
            Self::Transaction(error) => verdict_on(error),
        }
    }

    fn log_text(&self) -> Option<String> {
        match self {
            Self::Connection(error) => error.log_text(),
            Self::Transaction(error) => error.log_text(),
        }
    }
}

/// It travels as `DbErr::Conn`, inside sqlx's error, and keeps its verdict.
impl From<Error> for DbErr {
    fn from(error: Error) -> Self {
        Self::Conn(RuntimeErr::SqlxError(sqlx::Error::from(error).into()))
    }
}

impl<E> From<Error> for TransactionError<E> {
    fn from(error: Error) -> Self {
        Self::Connection(error.into())
    }
}
