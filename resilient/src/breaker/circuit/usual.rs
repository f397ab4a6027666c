//! What the dependency was like in the window that ended with its last success. Pure.

use std::ops::AddAssign;

use super::callers::Health;
use crate::base::counters::{Ring, STEPS};
use crate::base::time::{MILLISECOND, Nanos, Tick};

/// A wait for a success that is this many times the usual one is no longer chance.
const UNUSUAL: u64 = 10;

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    successes: u64,
    micros: u64,
    /// The errors with no verdict that came between those successes.
    unexplained: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.successes += other.successes;
        self.micros = self.micros.saturating_add(other.micros);
        self.unexplained += other.unexplained;
    }
}

#[derive(Debug)]
pub(super) struct Usual {
    /// Only a success turns it, so it outlasts an outage of any length.
    counts: Ring<Counts>,
    created: Tick,
    last_success: Tick,
    /// From the success before that one.
    last_gap: Nanos,
    /// Since the last success.
    unexplained: u64,
}

impl Usual {
    pub(super) fn new(step: Nanos, now: Tick) -> Self {
        let counts = Ring::new(now, step);
        Self { counts, created: now, last_success: now, last_gap: 0, unexplained: 0 }
    }

    pub(super) fn resize(&mut self, step: Nanos) {
        self.counts.resize(step);
    }

    pub(super) fn add_successes(&mut self, successes: u64, micros: u64, at: Tick) {
        let unexplained = std::mem::take(&mut self.unexplained);
        self.counts.advance(at);
        self.counts.add(Counts { successes, micros, unexplained });
        (self.last_gap, self.last_success) =
            (at.since(self.last_success), self.last_success.max(at));
    }

    pub(super) fn add_unexplained(&mut self) {
        self.unexplained += 1;
    }

    /// The errors since the last success were an outage, and so are no part of what is usual.
    pub(super) fn note_outage(&mut self) {
        self.unexplained = 0;
    }

    /// Whether an attempt ran twice as long as a healthy one does or, if none has been seen, a tenth of its limit.
    pub(super) fn is_overdue(&self, ran: Nanos, limit: Option<Nanos>) -> bool {
        let Counts { successes, micros, .. } = self.counts.sum();
        let twice_the_mean = micros.saturating_mul(2_000).checked_div(successes);
        twice_the_mean.or(limit.map(|limit| limit / 10)).is_some_and(|patience| ran > patience)
    }

    /// Whether the next success may simply not have been asked for yet, although the results have been bad
    /// since `bad_since`.
    pub(super) fn expects_a_success(&self, bad_since: Tick, now: Tick) -> bool {
        self.gap().is_some_and(|gap| {
            now.since(bad_since.max(self.last_success))
                < self.counts.step().max(gap.saturating_mul(UNUSUAL))
        })
    }

    /// The mean time from one success to the next.
    fn gap(&self) -> Option<Nanos> {
        let step = self.counts.step();
        // A young breaker has seen only a part of a window, and its first few successes may have come together.
        let watched = self.last_success.since(self.created).saturating_add(step);
        let span = watched.min(step.saturating_mul(STEPS)).max(self.last_gap);
        span.checked_div(self.counts.sum().successes)
    }

    /// `None` if it has never had a success.
    pub(super) fn health(&self) -> Option<Health> {
        let Counts { successes, micros, .. } = self.counts.sum();
        Some(Health { gap: self.gap()?, latency: (micros / successes).saturating_mul(1_000) })
    }

    /// Twice the mean, and no less than it takes to start a task on a busy runtime.
    pub(super) fn longest_usual_time(&self) -> Nanos {
        self.health().map_or(0, |it| it.latency.saturating_mul(2)).max(10 * MILLISECOND)
    }

    pub(super) fn last_success(&self) -> Tick {
        self.last_success
    }

    /// How many errors with no verdict may come in a row while it is well.
    pub(super) fn unexplained_in_a_row(&self) -> u64 {
        let Counts { successes, unexplained, .. } = self.counts.sum();
        unexplained.saturating_mul(UNUSUAL).checked_div(successes).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    #[test]
    fn with_no_healthy_call_to_go_by_an_attempt_must_outlast_a_tenth_of_its_limit() {
        let usual = Usual::new(SECOND, Tick(0));
        let overdue =
            [2 * SECOND, 2 * SECOND + 1].map(|ran| usual.is_overdue(ran, Some(20 * SECOND)));
        assert_eq!(overdue, [false, true]);
    }
}
