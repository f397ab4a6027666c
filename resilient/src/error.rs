//! Why the library ended a call, and why it refused a setting.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::time::Nanos;

/// Why the library ended a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The last attempt ran past its `timeout`.
    Timeout,
    /// The call ran past its own `deadline`, or its caller's.
    DeadlineExceeded,
    /// The breaker is open, or half-open with every probe taken. The body did not run.
    Open,
    /// The breaker's `max_concurrent` was reached. The body did not run.
    Busy,
}

/// A breaker's name. Registered names live for good, so a refusal touches no reference count.
///
/// The pointers are thin, which keeps an `Error` small enough to travel in registers.
#[derive(Clone)]
pub(crate) enum Name {
    Static(&'static String),
    Shared(Arc<String>),
}

impl Name {
    #[inline]
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Static(name) => name,
            Self::Shared(name) => name,
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// The library ended a call: time ran out, or a breaker refused it.
///
/// It reaches the caller as the function's own error type, through `From` or `map_err`.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    breaker: Option<Name>,
    /// The limit that ran out, the cooldown left, or `max_concurrent`, by kind.
    figure: Option<u64>,
}

impl Error {
    pub(crate) fn timeout(limit: Nanos, breaker: Option<Name>) -> Self {
        Self { kind: ErrorKind::Timeout, breaker, figure: Some(limit) }
    }

    /// `limit` is `None` when the deadline was the caller's.
    pub(crate) fn deadline(limit: Option<Nanos>, breaker: Option<Name>) -> Self {
        Self { kind: ErrorKind::DeadlineExceeded, breaker, figure: limit }
    }

    /// `cooldown_left` is `None` when the breaker was forced open.
    #[inline]
    pub(crate) fn open(breaker: Name, cooldown_left: Option<Nanos>) -> Self {
        Self { kind: ErrorKind::Open, breaker: Some(breaker), figure: cooldown_left }
    }

    #[inline]
    pub(crate) fn busy(breaker: Name, limit: u64) -> Self {
        Self { kind: ErrorKind::Busy, breaker: Some(breaker), figure: Some(limit) }
    }

    /// What happened.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The name of the call's breaker, if it has one.
    pub fn breaker(&self) -> Option<&str> {
        self.breaker.as_ref().map(Name::as_str)
    }

    /// For [`ErrorKind::Open`], the cooldown left: zero while probes run, `None` if forced open.
    pub fn retry_after(&self) -> Option<Duration> {
        self.figure.filter(|_| self.kind == ErrorKind::Open).map(Duration::from_nanos)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.breaker().unwrap_or_default();
        let time = Duration::from_nanos(self.figure.unwrap_or_default());
        match (self.kind, self.figure) {
            (ErrorKind::Timeout, _) => write!(f, "timed out after {time:?}"),
            (ErrorKind::DeadlineExceeded, Some(_)) => write!(f, "deadline of {time:?} exceeded"),
            (ErrorKind::DeadlineExceeded, None) => write!(f, "the caller's deadline was exceeded"),
            (ErrorKind::Open, None) => write!(f, "breaker {name:?} is forced open"),
            (ErrorKind::Open, Some(0)) => {
                write!(f, "breaker {name:?} is open while its probes run")
            }
            (ErrorKind::Open, Some(_)) => {
                write!(f, "breaker {name:?} is open for another {time:.1?}")
            }
            (ErrorKind::Busy, limit) => {
                let limit = limit.unwrap_or_default();
                write!(f, "breaker {name:?} is busy: max_concurrent is {limit}")
            }
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    /// The original stays inside, where `get_ref` and [`Classify`](crate::Classify) find it.
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => io::ErrorKind::TimedOut,
            ErrorKind::Open | ErrorKind::Busy => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

/// A setting is out of range. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    message: String,
}

impl ConfigError {
    pub(crate) fn unless(
        valid: bool,
        setting: &str,
        value: impl fmt::Debug,
        range: impl fmt::Display,
    ) -> Result<(), Self> {
        if valid {
            return Ok(());
        }
        Err(Self { message: format!("`{setting}` is {value:?}, but must be {range}") })
    }

    /// Says whose setting it is, as in `breaker "orders"`.
    pub(crate) fn of(self, kind: &str, name: &str) -> Self {
        Self { message: format!("{kind} {name:?}: {}", self.message) }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}
