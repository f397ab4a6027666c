//! Calls in flight, and `max_concurrent`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::counters::{Stripes, this_thread};
use crate::sync::AtomicU32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// Taken while there was no limit, on this thread's stripe.
    Unlimited(u8),
    Limited,
    /// An enclosing attempt's.
    Shared,
}

/// Only a limit needs one counter that all threads write. The calls from before it was set count
/// toward it until they end.
#[derive(Debug)]
pub(super) struct Slots {
    /// Zero for none.
    limit: AtomicU32,
    limited: AtomicU32,
    unlimited: Stripes<AtomicU32>,
}

impl Slots {
    pub(super) fn new(striped: bool) -> Self {
        let unlimited = Stripes::new(striped);
        Self { limit: AtomicU32::new(0), limited: AtomicU32::new(0), unlimited }
    }

    pub(super) fn set_limit(&self, limit: Option<u32>) {
        self.limit.store(limit.unwrap_or(0), Relaxed);
    }

    /// The error is the limit.
    #[inline]
    pub(super) fn take(&self) -> Result<Slot, u32> {
        let limit = self.limit.load(Relaxed);
        if limit == 0 {
            let thread = this_thread();
            self.unlimited.of(thread).fetch_add(1, Relaxed);
            return Ok(Slot::Unlimited(thread));
        }
        let room = limit.saturating_sub(self.unlimited());
        let taken = self.limited.fetch_update(AcqRel, Acquire, |n| (n < room).then(|| n + 1));
        taken.map(|_| Slot::Limited).map_err(|_| limit)
    }

    #[inline]
    pub(super) fn give_back(&self, slot: Slot) {
        match slot {
            Slot::Unlimited(thread) => self.unlimited.of(thread).fetch_sub(1, Release),
            Slot::Limited => self.limited.fetch_sub(1, Release),
            Slot::Shared => return,
        };
    }

    pub(super) fn in_flight(&self) -> u64 {
        u64::from(self.limited.load(Acquire)) + u64::from(self.unlimited())
    }

    fn unlimited(&self) -> u32 {
        self.unlimited.iter().map(|count| count.load(Acquire)).sum()
    }
}
