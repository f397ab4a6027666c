//! What the newest results say of a dependency: whether it is down, or has just come back. Pure.

use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};

/// Nothing is succeeding once this many attempts have failed in a row.
const FAILURES_IN_AN_OUTAGE: u32 = 16;

/// The gap between the retries that scout for a recovery doubles while they fail.
const FIRST_GAP: Nanos = 100 * MILLISECOND;
const LONGEST_GAP: Nanos = 2 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Streak {
    failures: u32,
    has_had_a_success: bool,
    is_back: bool,
    gap: Nanos,
    next_scout: Option<Tick>,
}

impl Streak {
    fn is_down(&self) -> bool {
        self.failures >= FAILURES_IN_AN_OUTAGE
    }

    pub(super) fn do_some_succeed(&self) -> bool {
        self.has_had_a_success && !self.is_down()
    }

    /// Whether it was down, and every result since has been a success.
    pub(super) fn is_back(&self) -> bool {
        self.is_back
    }

    /// Whether a success would change anything.
    pub(super) fn wants_successes(&self) -> bool {
        self.failures > 0 || !self.has_had_a_success
    }

    pub(super) fn note_failure(&mut self) {
        (self.failures, self.is_back) = (self.failures.saturating_add(1), false);
    }

    pub(super) fn note_success(&mut self) {
        let is_back = self.is_back || self.is_down();
        *self = Self { has_had_a_success: true, is_back, ..Self::default() };
    }

    /// When every caller of a batch is waiting, only a retry can find out that the outage is over.
    pub(super) fn sends_a_scout(&mut self, now: Tick) -> bool {
        let is_due = self.is_down() && now >= *self.next_scout.get_or_insert(now.after(FIRST_GAP));
        if is_due {
            self.gap = (2 * self.gap.max(FIRST_GAP)).min(LONGEST_GAP);
            self.next_scout = Some(now.after(self.gap));
        }
        is_due
    }
}
