//! `max_concurrent`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::base::sync::AtomicU32;
use crate::outcome::error::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// The attempt began as a plain call while there was no limit.
    Unlimited,
    Own,
    /// An enclosing attempt's.
    Shared,
}

#[derive(Debug, Default)]
pub(crate) struct Places {
    /// Zero for none.
    limit: AtomicU32,
    taken: AtomicU32,
}

impl Places {
    pub(crate) fn set_limit(&self, limit: Option<u32>) {
        self.limit.store(limit.unwrap_or(0), Relaxed);
    }

    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        self.limit.load(Relaxed) != 0
    }

    /// The attempts from before the limit was set count toward it until they end.
    pub(crate) fn take(&self, unlimited: impl FnOnce() -> u64) -> Result<Place, Refusal> {
        let max_concurrent = self.limit.load(Relaxed);
        let room = match max_concurrent {
            0 => u64::MAX,
            limit => u64::from(limit).saturating_sub(unlimited()),
        };
        let taken =
            self.taken.fetch_update(AcqRel, Acquire, |n| (u64::from(n) < room).then(|| n + 1));
        taken.map(|_| Place::Own).map_err(|_| Refusal::Full { max_concurrent })
    }

    #[inline]
    pub(crate) fn give_back(&self, place: Place) {
        if place == Place::Own {
            self.taken.fetch_sub(1, Release);
        }
    }

    pub(crate) fn taken(&self) -> u64 {
        self.taken.load(Acquire).into()
    }
}
