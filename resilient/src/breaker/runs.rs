//! Bad results in a row. Pure.

use super::window::{End, Outcome, share};
use crate::base::time::Tick;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Run {
    pub(super) length: u64,
    errors: u64,
}

impl Run {
    fn extend(&mut self, outcome: Outcome) {
        self.length += 1;
        self.errors += u64::from(outcome.end == End::Failed);
    }

    /// Whether it is this long, and not just the quick errors of attempts whose slower siblings are
    /// still running. The run must be `rate` of both together.
    pub(super) fn reaches(self, length: u32, running: u64, rate: f64) -> bool {
        // Some attempts are always running, so no run would ever be all of them.
        const HIGHEST_RATE: f64 = 0.9;
        self.length >= length.into()
            && share(self.length, self.errors, self.length, running) >= rate.min(HIGHEST_RATE)
    }
}

#[derive(Debug, Default)]
pub(super) struct Runs {
    pub(super) failures: Run,
    /// Failed or slow.
    pub(super) bad: Run,
    pub(super) bad_since: Tick,
    last_good: Tick,
}

impl Runs {
    pub(super) fn after_good(at: Tick) -> Self {
        Self { last_good: at, ..Self::default() }
    }

    pub(super) fn add_bad(&mut self, outcome: Outcome, started: Tick) {
        if self.bad.length == 0 {
            // The trouble began when this attempt did, not when it timed out.
            self.bad_since = started.max(self.last_good);
        }
        self.bad.extend(outcome);
        if outcome.failed() {
            self.failures.extend(outcome);
        } else if outcome.end == End::Succeeded {
            self.failures = Run::default();
        }
    }
}
