//! How long it is worth waiting for a slot or a token. Pure.

use super::round::seconds;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::outcome::priority::Priority;

/// The latency of recent answers, smoothed as TCP smooths a round trip.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Recent {
    pub(super) mean: Nanos,
    deviation: Nanos,
    latest: Tick,
}

/// After this long with no answer, what the last ones took says nothing of the next.
const FORGOTTEN_AFTER: Nanos = 60 * SECOND;

impl Recent {
    pub(super) fn forget_if_old(&mut self, now: Tick) {
        if now.since(self.latest) > FORGOTTEN_AFTER.max(self.mean.saturating_mul(4)) {
            *self = Self::default();
        }
    }

    pub(super) fn add(&mut self, ran: Nanos, now: Tick) {
        self.latest = now;
        let mean = if self.mean == 0 { ran } else { self.mean };
        self.deviation = self.deviation - self.deviation / 8 + ran.abs_diff(mean) / 8;
        self.mean = mean - mean / 8 + ran / 8;
    }

    /// Whether answers are still coming, as they would at this latency.
    pub(super) fn is_current(&self, now: Tick) -> bool {
        now.since(self.latest) <= self.mean.saturating_mul(4)
    }

    /// How much of a call's time to keep for its attempt.
    pub(super) fn needed_of(self, time: Nanos) -> Nanos {
        let generous = (self.mean + self.mean / 2).saturating_add(self.deviation.saturating_mul(4));
        // A few long calls must not keep the short ones from waiting at all.
        generous.min((time / 2).max(self.mean + self.mean / 4))
    }
}

/// Waiting is futile once this share of recent waits has ended without an answer.
const IN_VAIN: f64 = 0.1;
const RECENT_WAITS: f64 = 32.0;

/// Whether a queue here only delays calls that will fail anyway.
///
/// A burst drains, and everyone is served. Under a lasting overload the queue grows until its callers
/// give up, and then the same share is served whether they wait or not.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Futility {
    in_vain: f64,
    /// The highest priority that has waited in vain.
    up_to: Option<Priority>,
    counted_since: Tick,
    arrivals: u64,
    /// The periods in a row in which calls arrived faster than the limit can serve them.
    overruns: u32,
}

impl Futility {
    pub(super) fn holds_for(&self, priority: Priority) -> bool {
        self.up_to >= Some(priority)
    }

    pub(super) fn note_answered(&mut self) {
        self.in_vain -= self.in_vain / RECENT_WAITS;
    }

    pub(super) fn note_in_vain(&mut self, priority: Priority) {
        self.in_vain += (1.0 - self.in_vain) / RECENT_WAITS;
        if self.in_vain >= IN_VAIN && self.overruns > 0 {
            (self.up_to, self.in_vain) = (self.up_to.max(Some(priority)), 0.0);
        }
    }

    /// Whether the queue is still being fed, unlike that of a burst.
    pub(super) fn is_lasting(&self) -> bool {
        self.overruns >= 3
    }

    pub(super) fn note_arrival(&mut self, limit: u64, latency: Nanos, target: Nanos, now: Tick) {
        let lasted = now.since(self.counted_since);
        // It takes longer to be sure of the end, since a wrong guess lets the queue grow again.
        let periods = if self.up_to.is_some() { 4 } else { 1 };
        if lasted / periods >= (SECOND / 2).max(latency.min(target).saturating_mul(4)) {
            let is_overrun =
                self.arrivals as f64 * seconds(latency) >= 0.9 * limit as f64 * seconds(lasted);
            self.overruns = if is_overrun { self.overruns.saturating_add(1) } else { 0 };
            self.up_to = self.up_to.filter(|_| is_overrun);
            (self.counted_since, self.arrivals) = (now, 0);
        }
        self.arrivals += 1;
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
