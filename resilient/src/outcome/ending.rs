//! How a call ended, and which endings a fallback answers.

use super::error::{ErrorKind, Stop};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// With a healthy value.
    Answered,
    HealthyError,
    /// With a result that is a failure, or ignored.
    Failure,
    /// With no result.
    Stopped(Stop),
}

impl Ending {
    #[inline]
    pub(crate) fn is_healthy(self) -> bool {
        matches!(self, Self::Answered | Self::HealthyError)
    }

    #[inline]
    pub(crate) fn kind(self) -> EndingKind {
        match self {
            Self::Answered => EndingKind::Answered,
            Self::HealthyError => EndingKind::HealthyError,
            Self::Failure => EndingKind::Failure,
            Self::Stopped(stop) => match stop.kind() {
                ErrorKind::Timeout => EndingKind::Timeout,
                ErrorKind::DeadlineExceeded => EndingKind::Deadline,
                ErrorKind::Open => EndingKind::Open,
                ErrorKind::Busy => EndingKind::Busy,
                #[cfg(feature = "chaos")]
                ErrorKind::Injected => EndingKind::Failure,
            },
        }
    }
}

/// An ending without its figures, as `on = ..` and the logs name it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndingKind {
    Answered,
    HealthyError,
    Failure,
    Timeout,
    Deadline,
    Open,
    Busy,
    /// Only in `on`: any unhealthy ending, if no attempt can have been applied.
    NotApplied,
}

impl EndingKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::HealthyError => "healthy error",
            Self::Failure => "failure",
            Self::Timeout => "timeout",
            Self::Deadline => "deadline",
            Self::Open => "open",
            Self::Busy => "busy",
            Self::NotApplied => "not applied",
        }
    }
}
