//! Counts the attempts that later ones have long since overtaken. Pure.
//!
//! Such an attempt is lost, or very long, or not being polled. It is not in the dependency's queue, so it
//! must not hold the adaptive limit shut.

use super::slots::Slot;
use crate::base::time::{Nanos, Tick};

#[derive(Debug, Default)]
pub(super) struct Overtaken {
    /// Of the running attempts: those that are overtaken, those that are next to be, and the rest.
    counts: [u64; 3],
    /// The newest slot of each of the first two.
    newest: [Option<Slot>; 2],
    marked_at: Tick,
    last_begun: Option<Slot>,
    /// Whether the attempts that began with no limit in force, and have no slot, are overtaken.
    pub(super) includes_uncounted: bool,
}

impl Overtaken {
    pub(super) fn count(&self) -> u64 {
        self.counts[0]
    }

    fn age_of(&self, slot: Slot) -> usize {
        self.newest.iter().filter(|newest| **newest < Some(slot)).count()
    }

    pub(super) fn begin(&mut self, slot: Slot) {
        (self.counts[2], self.last_begun) = (self.counts[2] + 1, Some(slot));
    }

    pub(super) fn end(&mut self, slot: Slot) {
        self.counts[self.age_of(slot)] -= 1;
    }

    /// An answer to one of the newest overtakes all that began before the last mark, once that is `long` ago.
    pub(super) fn note_answer(&mut self, slot: Slot, long: Nanos, now: Tick) {
        if self.age_of(slot) == 2 && now.since(self.marked_at) >= long {
            self.includes_uncounted = true;
            (self.newest, self.marked_at) = ([self.newest[1], self.last_begun], now);
            let [overtaken, next, rest] = self.counts;
            self.counts = [overtaken + next, rest, 0];
        }
    }

    /// A limit has started.
    pub(super) fn restart(&mut self, now: Tick) {
        (self.marked_at, self.includes_uncounted) = (now, false);
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
