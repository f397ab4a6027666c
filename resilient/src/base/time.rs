//! tokio's clock as plain integers, so that times fit in atomics and no arithmetic can panic.

use std::time::Duration;

use once_cell::sync::Lazy;
use tokio::time::Instant;

/// A length of time. It saturates at about 584 years.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLISECOND;

#[inline]
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

static EPOCH: Lazy<std::time::Instant> = Lazy::new(std::time::Instant::now);

/// The tick of `EPOCH`. It is above zero because a paused clock may be behind the real one.
const EPOCH_TICK: u64 = 1 << 56;

/// A point in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub(crate) u64);

impl Tick {
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// Where arithmetic saturates, so that the longest limit still differs from none.
    pub(crate) const LATEST: Self = Self(u64::MAX - 1);

    #[inline]
    pub(crate) fn now() -> Self {
        let epoch = *EPOCH;
        let now = Instant::now().into_std();
        match now.checked_duration_since(epoch) {
            Some(ahead) => Self(EPOCH_TICK).after(nanos(ahead)),
            None => Self(EPOCH_TICK.saturating_sub(nanos(epoch - now))),
        }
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
        Instant::from_std(match self.0.checked_sub(EPOCH_TICK) {
            Some(ahead) => *EPOCH + Duration::from_nanos(ahead),
            None => *EPOCH - Duration::from_nanos(EPOCH_TICK - self.0),
        })
    }
}
