//! What a fallback answers to, and how the caller learns that one did.

mod report;
#[cfg(feature = "stale")]
mod stale;

use std::fmt;

#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
pub(crate) use report::Reporting;
pub use report::{Report, report};
#[cfg(feature = "stale")]
pub use stale::StaleCache;

use crate::Error;
use crate::call::{Call, Ended};

/// Why a call has no good answer. A fallback closure gets one, and
/// [`Policy::call_with`](crate::Policy::call_with) returns one.
#[derive(Clone, Debug)]
pub enum Cause<T, E> {
    /// The library ended the call.
    Stopped(Error),
    /// The last attempt returned this error.
    Failed(E),
    /// The last attempt returned this value, and `classify` did not find it healthy.
    BadValue(T),
}

impl<T, E> Cause<T, E> {
    /// What the caller would have got with no fallback.
    ///
    /// ```
    /// # use resilient::resilient;
    /// #[resilient(timeout = "1s")]
    /// #[fallback(|cause| {
    ///     eprintln!("no stock figure: {cause}");
    ///     cause.into_result()
    /// })]
    /// async fn stock() -> anyhow::Result<u32> { Ok(3) }
    /// ```
    pub fn into_result(self) -> Result<T, E>
    where
        E: From<Error>,
    {
        match self {
            Self::Stopped(error) => Err(error.into()),
            Self::Failed(error) => Err(error),
            Self::BadValue(value) => Ok(value),
        }
    }

    pub(crate) fn of(ended: Ended<T, E>, call: &Call<'_>) -> Self {
        match ended {
            None => Self::Stopped(call.error()),
            Some(Err(error)) => Self::Failed(error),
            Some(Ok(value)) => Self::BadValue(value),
        }
    }
}

impl<T, E: fmt::Display> fmt::Display for Cause<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped(error) => error.fmt(f),
            Self::Failed(error) => error.fmt(f),
            Self::BadValue(_) => f.write_str("the answer was classified as unhealthy"),
        }
    }
}

impl<T: fmt::Debug, E: std::error::Error> std::error::Error for Cause<T, E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Failed(error) => error.source(),
            Self::Stopped(_) | Self::BadValue(_) => None,
        }
    }
}

/// A set of the ways in which a call can end badly.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct On(u8);

impl On {
    pub const NOTHING: Self = Self(0);
    pub const TIMEOUT: Self = Self(1);
    pub const DEADLINE: Self = Self(2);
    pub const OPEN: Self = Self(4);
    pub const BUSY: Self = Self(8);
    pub const FAILURE: Self = Self(16);
    pub const HEALTHY_ERROR: Self = Self(32);
    pub(crate) const REFUSED: Self = Self::OPEN.or(Self::BUSY);

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(crate) fn includes(self, ending: Self) -> bool {
        self.0 & ending.0 != 0
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::TIMEOUT => "timeout",
            Self::DEADLINE => "deadline",
            Self::OPEN => "open",
            Self::BUSY => "busy",
            Self::FAILURE => "failure",
            _ => "healthy error",
        }
    }
}
