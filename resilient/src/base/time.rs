//! tokio's clock as plain integers, so that times fit in atomics and no arithmetic can panic.

use std::time::Duration;

use tokio::time::Instant;

use super::clock;

/// A length of time. It saturates at about 584 years.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLISECOND;

#[inline]
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// A point in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub(crate) u64);

impl Tick {
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// Where arithmetic saturates, so that the longest limit still differs from none.
    pub(crate) const LATEST: Self = Self(u64::MAX - 1);

    #[inline]
    pub(crate) fn now() -> Self {
        Self(clock::reading(Instant::now().into_std())).min(Self::LATEST)
    }

    #[inline]
    pub(crate) fn after(self, length: Nanos) -> Self {
        Self(self.0.saturating_add(length)).min(Self::LATEST)
    }

    /// Zero if `earlier` is in fact later, as it can be across threads and runtimes.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Nanos {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) fn instant(self) -> Instant {
        Instant::from_std(clock::instant(self.0))
    }
}
