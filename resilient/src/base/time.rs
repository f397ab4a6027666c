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
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_nanos().into())
}

/// humantime panics on a sum near `Duration::MAX`, which text with this few whole digits cannot reach.
#[allow(dead_code, reason = "only the file and `http` use it, and each is a feature")]
pub(crate) fn is_safe_to_parse(text: &str) -> bool {
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    let decimals = |after_point: &str| after_point.bytes().take_while(u8::is_ascii_digit).count();
    digits(text) - text.split('.').skip(1).map(decimals).sum::<usize>() <= 11
}

static EPOCH: Lazy<Instant> = Lazy::new(|| std::time::Instant::now().into());

/// The tick at `EPOCH`. It is above zero because a paused clock may be behind the real one.
const AT_EPOCH: u64 = 1 << 56;
const SECONDS_TO_LATEST: u64 = (Tick::LATEST.0 - AT_EPOCH) / SECOND;

/// A point in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub(crate) u64);

impl Tick {
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// Where arithmetic saturates, so that the longest limit still differs from none.
    pub(crate) const LATEST: Self = Self(u64::MAX - 1);

    #[inline]
    pub(crate) fn now() -> Self {
        let (epoch, now) = (*EPOCH, Instant::now());
        match now.checked_duration_since(epoch) {
            Some(ahead) if ahead.as_secs() < SECONDS_TO_LATEST => {
                Self(AT_EPOCH + ahead.as_secs() * SECOND + u64::from(ahead.subsec_nanos()))
            }
            Some(_) => Self::LATEST,
            None => Self(AT_EPOCH.saturating_sub(nanos(epoch - now))),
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
        match self.0.checked_sub(AT_EPOCH) {
            Some(ahead) => *EPOCH + Duration::from_nanos(ahead),
            None => *EPOCH - Duration::from_nanos(AT_EPOCH - self.0),
        }
    }
}

/// A length of time, or none. Unlike an `Option`, it is added and compared without a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Limit(Nanos);

impl Default for Limit {
    fn default() -> Self {
        Self::NONE
    }
}

impl Limit {
    pub(crate) const NONE: Self = Self(Nanos::MAX);

    /// Up to 292 years, so that the longest still ends before `Tick::NEVER`.
    #[inline]
    pub(crate) fn of(length: Nanos) -> Self {
        Self(length.min(Nanos::MAX / 2))
    }

    #[inline]
    pub(crate) fn get(self) -> Option<Nanos> {
        (self != Self::NONE).then_some(self.0)
    }

    /// When it ends, if it starts then.
    #[inline]
    pub(crate) fn from(self, start: Tick) -> Tick {
        Tick(start.0.saturating_add(self.0))
    }
}
