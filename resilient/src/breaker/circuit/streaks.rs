//! Bad results in a row. Pure.

use super::window::{Counted, share};
use crate::base::time::Tick;
use crate::outcome::attempt::AttemptOutcome;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streak {
    pub(super) length: u64,
    errors: u64,
}

impl Streak {
    fn extend(&mut self, outcome: Counted) {
        self.length += 1;
        self.errors += u64::from(outcome.end.is_error());
    }

    pub(super) fn is_all_timeouts(self, length: u64) -> bool {
        self.length >= length && self.errors == 0
    }

    /// Whether it is this long, and not just the quick errors of attempts whose slower siblings are
    /// still running. The streak must be `rate` of both together.
    pub(super) fn reaches(self, length: u32, running: u64, rate: f64) -> bool {
        // Some attempts are always running, so no streak would ever be all of them.
        const HIGHEST_RATE: f64 = 0.9;
        self.length >= length.into()
            && share(self.length, self.errors, self.length, running) >= rate.min(HIGHEST_RATE)
    }
}

#[derive(Debug, Default)]
pub(super) struct Streaks {
    pub(super) failures: Streak,
    /// Failed or slow.
    pub(super) bad: Streak,
    pub(super) bad_since: Tick,
    pub(super) ignored: u64,
    last_good: Tick,
}

impl Streaks {
    pub(super) fn after_good(at: Tick) -> Self {
        Self { last_good: at, ..Self::default() }
    }

    pub(super) fn add(&mut self, outcome: Counted, started: Tick, now: Tick) {
        if !outcome.is_bad() {
            *self = Self::after_good(now);
            return;
        }
        if self.bad.length == 0 {
            // The trouble began when this attempt did, not when it timed out.
            self.bad_since = started.max(self.last_good);
        }
        self.bad.extend(outcome);
        if outcome.failed() {
            self.failures.extend(outcome);
        } else if outcome.end == AttemptOutcome::Succeeded {
            self.failures = Streak::default();
        }
    }
}
