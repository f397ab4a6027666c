//! Spaces attempts in proportion to their cost. Pure: the time is an argument.

use super::rate::CATCH_UP;
use crate::base::time::{Nanos, SECOND, Tick};

/// An attempt goes when the last ones have been paid for, so a large one waits no longer than a small one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pacer {
    per_second: f64,
    paid_at: Tick,
}

impl Pacer {
    pub(super) fn new(per_second: f64, now: Tick) -> Self {
        Self { per_second, paid_at: now }
    }

    pub(super) fn per_second(&self) -> f64 {
        self.per_second
    }

    fn time_for(&self, cost: f64) -> Nanos {
        (cost / self.per_second * SECOND as f64) as Nanos
    }

    /// When an attempt may go, if attempts of this cost go first.
    pub(super) fn turn(&self, cost_ahead: f64, now: Tick) -> Tick {
        self.paid_at.max(now).after(self.time_for(cost_ahead))
    }

    pub(super) fn take(&mut self, cost: u64, now: Tick) {
        self.paid_at = self
            .paid_at
            .max(Tick(now.0.saturating_sub(CATCH_UP)))
            .after(self.time_for(cost as f64));
    }

    pub(super) fn refund(&mut self, cost: u64) {
        self.paid_at = Tick(self.paid_at.0.saturating_sub(self.time_for(cost as f64)));
    }

    /// What is still owed is paid at the new rate.
    pub(super) fn change(&mut self, per_second: f64, now: Tick) {
        if self.paid_at > now {
            self.paid_at =
                now.after((self.paid_at.since(now) as f64 * self.per_second / per_second) as Nanos);
        }
        self.per_second = per_second;
    }

    pub(super) fn forgive_after(&mut self, time: Tick) {
        self.paid_at = self.paid_at.min(time);
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
