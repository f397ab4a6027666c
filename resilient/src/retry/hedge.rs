//! When to start a second attempt beside a slow one.

use std::time::Duration;

/// How long an attempt runs before a second one starts beside it. See
/// [`Policy::hedge`](crate::Policy::hedge).
///
/// A percentile follows the recent latency of the call's breaker. There is no hedge without a breaker,
/// or before it has seen 100 attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hedge {
    /// This long.
    After(Duration),
    /// As long as 90% of attempts take.
    P90,
    /// As long as 95% of attempts take.
    P95,
    /// As long as 99% of attempts take.
    P99,
}

impl Hedge {
    /// As a file or the attribute gives it.
    #[cfg(feature = "serde")]
    pub(crate) fn described(self) -> String {
        match self {
            Self::After(delay) => format!("{delay:?}"),
            percentile => format!("{percentile:?}").to_lowercase(),
        }
    }
}

impl From<Duration> for Hedge {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}
