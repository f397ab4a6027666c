//! Why the library ended a call.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::base::time::Nanos;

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
    /// The breaker's `max_concurrent`, quota or adaptive limit was reached. The body did not run.
    Busy,
    /// A [fault](crate::chaos) that was injected ended the last attempt.
    #[cfg(feature = "chaos")]
    Injected,
}

/// A breaker's name. Registered names live for good, so a refusal touches no reference count.
///
/// The pointers are thin, which keeps an `Error` small.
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

/// Why a breaker turned a call away. The figures are of one size, so that it is passed in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Open {
        cooldown_left: Nanos,
    },
    ForcedOpen,
    /// A set of replicas is empty.
    NoReplicas,
    /// Every replica that is well has asked for a pause.
    Resting {
        wait: Nanos,
    },
    Full {
        max_concurrent: u64,
    },
    Overloaded {
        limit: u64,
    },
    NoToken {
        wait: Nanos,
    },
    /// Under `max_cost`, or a quota that was learnt.
    NoQuota {
        wait: Nanos,
    },
    TooCostly {
        max_cost: u64,
    },
    /// `retry_until` ended the wait for a slot or a token.
    StoppedWaiting,
}

impl Refusal {
    /// How long it will go on, if that is known.
    pub(crate) fn lasts(self) -> Option<Nanos> {
        match self {
            Self::Open { cooldown_left: wait }
            | Self::Resting { wait }
            | Self::NoToken { wait }
            | Self::NoQuota { wait } => Some(wait),
            Self::ForcedOpen
            | Self::NoReplicas
            | Self::Full { .. }
            | Self::Overloaded { .. }
            | Self::TooCostly { .. }
            | Self::StoppedWaiting => None,
        }
    }
}

/// Why the library ended a call, with the figure that its message gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Timeout(Nanos),
    OwnDeadline(Nanos),
    CallersDeadline,
    Refused(Refusal),
    #[cfg(feature = "chaos")]
    Injected,
}

impl Stop {
    #[inline]
    pub(crate) fn kind(self) -> ErrorKind {
        match self {
            Self::Timeout(_) => ErrorKind::Timeout,
            Self::OwnDeadline(_) | Self::CallersDeadline => ErrorKind::DeadlineExceeded,
            Self::Refused(Refusal::Open { .. } | Refusal::ForcedOpen | Refusal::NoReplicas) => {
                ErrorKind::Open
            }
            Self::Refused(_) => ErrorKind::Busy,
            #[cfg(feature = "chaos")]
            Self::Injected => ErrorKind::Injected,
        }
    }
}

/// The library ended a call: time ran out, or a breaker refused it.
///
/// It reaches the caller as the function's own error type, through `From` or `map_err`.
#[derive(Clone)]
pub struct Error {
    stop: Stop,
    breaker: Option<Name>,
    function: Option<&'static String>,
}

impl Error {
    #[inline]
    pub(crate) fn new(stop: Stop, breaker: Option<Name>) -> Self {
        Self { stop, breaker, function: None }
    }

    #[inline]
    pub(crate) fn in_function(self, function: Option<&'static String>) -> Self {
        Self { function, ..self }
    }

    /// The name of the annotated function or the named [`Policy`](crate::Policy) whose call it ended.
    pub fn function(&self) -> Option<&str> {
        self.function.map(String::as_str)
    }

    /// What happened.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.stop.kind()
    }

    /// The name of the call's breaker, if it has one.
    pub fn breaker(&self) -> Option<&str> {
        self.breaker.as_ref().map(Name::as_str)
    }

    /// For [`ErrorKind::Open`], the cooldown left: zero while probes run, `None` if forced open.
    /// For [`ErrorKind::Busy`] under a quota, how long until the call would have had its turn.
    pub fn retry_after(&self) -> Option<Duration> {
        let Stop::Refused(refusal) = self.stop else { return None };
        refusal.lasts().map(time)
    }
}

fn time(length: Nanos) -> Duration {
    Duration::from_nanos(length)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stop {
            Stop::Timeout(limit) => write!(f, "timed out after {:?}", time(limit)),
            Stop::OwnDeadline(limit) => write!(f, "deadline of {:?} exceeded", time(limit)),
            Stop::CallersDeadline => write!(f, "the caller's deadline was exceeded"),
            #[cfg(feature = "chaos")]
            Stop::Injected => write!(f, "a fault was injected"),
            Stop::Refused(Refusal::StoppedWaiting) if self.breaker.is_none() => {
                write!(f, "the call stopped waiting")
            }
            Stop::Refused(refusal @ (Refusal::NoReplicas | Refusal::Resting { .. })) => {
                write!(
                    f,
                    "the set of replicas {:?} is {refusal}",
                    self.breaker().unwrap_or_default()
                )
            }
            Stop::Refused(refusal) => {
                write!(f, "breaker {:?} is {refusal}", self.breaker().unwrap_or_default())
            }
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::StoppedWaiting => write!(f, "busy, and the call stopped waiting"),
            Self::ForcedOpen => write!(f, "forced open"),
            Self::NoReplicas => write!(f, "empty"),
            Self::Resting { wait } => {
                write!(
                    f,
                    "busy: its members have asked for a pause, which ends in {:.1?}",
                    time(wait)
                )
            }
            Self::Open { cooldown_left: 0 } => write!(f, "open while its probes run"),
            Self::Open { cooldown_left } => {
                write!(f, "open for another {:.1?}", time(cooldown_left))
            }
            Self::Full { max_concurrent } => write!(f, "busy: max_concurrent is {max_concurrent}"),
            Self::Overloaded { limit } => {
                write!(
                    f,
                    "busy: the dependency is not keeping up, and the adaptive limit is {limit}"
                )
            }
            Self::NoQuota { wait } => {
                write!(f, "busy: its quota has no room for {:.1?}", time(wait))
            }
            Self::TooCostly { max_cost } => {
                write!(f, "busy: the call costs more than all of max_cost, which is {max_cost}")
            }
            Self::NoToken { wait } => {
                write!(f, "busy: under max_rate, the next turn is in {:.1?}", time(wait))
            }
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    /// The original stays inside, where `get_ref` and [`Classify`](crate::Classify) find it.
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}
