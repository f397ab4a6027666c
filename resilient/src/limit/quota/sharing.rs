//! What a fleet decides of a shared quota. Pure.
//!
//! Each member keeps to its share, and may save up one call however small that is. Where one call is a long
//! time's share, all those calls together are far more than the quota. So such a call also needs a *pass*, which
//! the fleet gives out at the whole rate.

use crate::base::time::{Nanos, SECOND, Tick};

/// When a call that lacks a pass asks again, or is told to.
pub(super) const PASS_TIME: Nanos = SECOND;

/// The fleet that a breaker is in, as far as is known before any round.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sharing {
    pub(crate) members: u32,
    /// Nobody fetches passes for a key, or once the process has left.
    pub(crate) gets_passes: bool,
}

/// This member's part of `max_rate` and of `max_cost`, each from 0 to 1.
#[cfg(feature = "fleet")]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) of_rate: f64,
    pub(crate) of_cost: f64,
    /// The least cost of a call that needs a pass.
    pub(crate) passes_from: Option<u64>,
    pub(crate) pause: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Passes {
    /// The least cost of a call that needs one.
    pub(super) needed_from: Option<u64>,
    held_until: Tick,
    /// The cost of the last call that lacked nothing else, and until when that counts.
    wish: (u64, Tick),
    /// How far what attempts really spend is under their estimates, as a share of those.
    overestimate: f64,
}

impl Passes {
    fn are_needed_for(&self, cost: u64) -> bool {
        self.needed_from.is_some_and(|least| cost >= least)
    }

    pub(super) fn hold_back(&self, cost: u64, now: Tick) -> bool {
        self.are_needed_for(cost) && now >= self.held_until
    }

    pub(super) fn spend(&mut self, cost: u64) {
        if self.are_needed_for(cost) {
            (self.held_until, self.wish) = Default::default();
        }
    }

    pub(super) fn note_wish(&mut self, cost: u64, now: Tick) {
        self.wish = (cost, now.after(PASS_TIME));
    }

    pub(super) fn note_spent(&mut self, cost: u64, estimate: u64) {
        let share = 1.0 - cost.min(estimate) as f64 / estimate.max(1) as f64;
        self.overestimate += (share - self.overestimate) / 4.0;
    }

    /// The likely cost of the call that wants one. The fleet hears of no correction, so it is made beforehand.
    #[cfg(feature = "fleet")]
    pub(super) fn wish(&self, now: Tick) -> Option<f64> {
        let (cost, until) = self.wish;
        (now < until && self.hold_back(cost, now))
            .then_some(cost as f64 * (1.0 - self.overestimate))
    }

    /// It lapses, or the members' passes would add up as their tokens do.
    #[cfg(feature = "fleet")]
    pub(super) fn receive(&mut self, now: Tick) {
        self.held_until = now.after(2 * PASS_TIME);
    }
}
