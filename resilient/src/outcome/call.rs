//! How a call ended, and which endings a fallback answers.

use super::error::{ErrorKind, Stop};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallOutcome {
    /// With a healthy value.
    Answered,
    HealthyError,
    /// With a result that is a failure, or ignored.
    Failure,
    /// With no result.
    Stopped(Stop),
}

impl CallOutcome {
    #[inline]
    pub(crate) fn is_healthy(self) -> bool {
        matches!(self, Self::Answered | Self::HealthyError)
    }

    #[inline]
    pub(crate) fn kind(self) -> OutcomeKind {
        match self {
            Self::Answered => OutcomeKind::Answered,
            Self::HealthyError => OutcomeKind::HealthyError,
            Self::Failure => OutcomeKind::Failure,
            Self::Stopped(stop) => match stop.kind() {
                ErrorKind::Timeout => OutcomeKind::Timeout,
                ErrorKind::DeadlineExceeded => OutcomeKind::Deadline,
                ErrorKind::Open => OutcomeKind::Open,
                ErrorKind::Busy => OutcomeKind::Busy,
                #[cfg(feature = "chaos")]
                ErrorKind::Injected => OutcomeKind::Failure,
            },
        }
    }
}

/// An ending without its figures, as `on = ..` and the logs name it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeKind {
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

impl OutcomeKind {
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
