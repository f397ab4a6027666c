//! Retries that wait, while everything is failing, for a sign that the dependency is back. Pure.

use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};

/// Everything is failing once this many attempts have, with no success between them.
const FAILURES_IN_A_ROW: u32 = 16;

/// The gap between the retries that go ahead doubles while they fail.
const FIRST_GAP: Nanos = 100 * MILLISECOND;
const LONGEST_GAP: Nanos = 2 * SECOND;

/// The waiting retries that each success releases.
pub(super) const RELEASED: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Blip {
    failures: u32,
    waiting: u32,
    released: u32,
    gap: Nanos,
    next_ahead: Tick,
}

impl Blip {
    pub(super) fn is_everything_failing(&self) -> bool {
        self.failures >= FAILURES_IN_A_ROW
    }

    /// Whether the newest result was a success.
    pub(super) fn is_over(&self) -> bool {
        self.failures == 0
    }

    /// Whether a success would change anything.
    pub(super) fn wants_successes(&self) -> bool {
        self.failures > 0 || self.waiting > 0
    }

    pub(super) fn note_failure(&mut self) {
        (self.failures, self.released) = (self.failures.saturating_add(1), 0);
    }

    pub(super) fn note_success(&mut self, now: Tick) {
        (self.failures, self.gap) = (0, 0);
        self.released = (self.released + RELEASED).min(self.waiting);
        self.next_ahead = self.next_ahead.min(now.after(FIRST_GAP));
    }

    pub(super) fn join(&mut self, now: Tick) {
        if self.waiting == 0 {
            self.next_ahead = self.next_ahead.max(now.after(FIRST_GAP));
        }
        self.waiting += 1;
    }

    pub(super) fn leave(&mut self) {
        self.waiting -= 1;
        self.released = self.released.min(self.waiting);
    }

    /// Lets one waiting retry go, or says when to ask again.
    pub(super) fn take_turn(&mut self, now: Tick) -> Result<(), Tick> {
        if self.released > 0 {
            self.released -= 1;
        } else if now >= self.next_ahead {
            self.gap = (2 * self.gap.max(FIRST_GAP)).min(LONGEST_GAP);
            self.next_ahead = now.after(self.gap);
        } else {
            return Err(self.next_ahead);
        }
        Ok(())
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
