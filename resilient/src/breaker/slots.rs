//! Calls in flight, and `max_concurrent`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::counters::Counters;
use crate::sync::AtomicU32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)] // A whole word, so that copying a ticket does not stall on a narrow store.
pub(super) enum Slot {
    /// Taken while there was no limit.
    Unlimited,
    Limited,
    /// An enclosing attempt's.
    Shared,
}

const TAKEN: usize = 0;
const GIVEN_BACK: usize = 1;

/// Only a limit needs one counter that all threads write. The calls from before it was set count
/// toward it until they end.
#[derive(Debug)]
pub(super) struct Slots {
    /// Zero for none.
    limit: AtomicU32,
    limited: AtomicU32,
    unlimited: Counters<2>,
}

impl Slots {
    pub(super) fn new(striped: bool) -> Self {
        let unlimited = Counters::new(striped);
        Self { limit: AtomicU32::new(0), limited: AtomicU32::new(0), unlimited }
    }

    pub(super) fn set_limit(&self, limit: Option<u32>) {
        self.limit.store(limit.unwrap_or(0), Relaxed);
    }

    /// The error is the limit.
    #[inline(always)]
    pub(super) fn take(&self) -> Result<Slot, u32> {
        match self.limit.load(Relaxed) {
            0 => {
                self.unlimited.increment(TAKEN);
                Ok(Slot::Unlimited)
            }
            limit if self.take_limited(limit) => Ok(Slot::Limited),
            limit => Err(limit),
        }
    }

    fn take_limited(&self, limit: u32) -> bool {
        let room = u64::from(limit).saturating_sub(self.unlimited());
        self.limited.fetch_update(AcqRel, Acquire, |n| (u64::from(n) < room).then(|| n + 1)).is_ok()
    }

    #[inline]
    pub(super) fn give_back(&self, slot: Slot) {
        match slot {
            Slot::Unlimited => self.unlimited.increment(GIVEN_BACK),
            Slot::Limited => drop(self.limited.fetch_sub(1, Release)),
            Slot::Shared => {}
        }
    }

    pub(super) fn in_flight(&self) -> u64 {
        u64::from(self.limited.load(Acquire)) + self.unlimited()
    }

    fn unlimited(&self) -> u64 {
        // In this order, every slot seen given back is also seen taken.
        let given_back = self.unlimited.get(GIVEN_BACK);
        self.unlimited.get(TAKEN) - given_back
    }
}
