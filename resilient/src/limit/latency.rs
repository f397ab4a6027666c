//! How long each function's attempts take under a limit, and so how much time a waiter keeps for its own. Pure.

use std::panic::Location;

use crate::base::generations::Generations;
use crate::base::time::{Nanos, SECOND, Tick};

/// Tells one function's attempts from another's. Two that collide share an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin(u32);

impl Origin {
    #[inline]
    pub(crate) fn of(place: &'static Location<'static>) -> Self {
        Self(std::ptr::from_ref(place).addr() as u32)
    }

    /// Policies that one line of code builds for different work seldom have the same time limit.
    pub(crate) fn with_time_limit(self, limit: Option<Nanos>) -> Self {
        Self(self.0 ^ limit.and_then(Nanos::checked_ilog2).unwrap_or(0).reverse_bits())
    }
}

/// After this long with no answer, what the last ones took says nothing of the next.
const FORGOTTEN_AFTER: Nanos = 60 * SECOND;

/// What the newest answer counts for, as in TCP's estimate of a round trip (RFC 6298).
const SMOOTHING: u64 = 8;
const DEVIATIONS: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Latency {
    pub(super) mean: Nanos,
    deviation: Nanos,
    latest: Tick,
}

impl Latency {
    fn after(self, ran: Nanos, now: Tick) -> Self {
        let mean = if self.mean == 0 { ran } else { self.mean };
        let smooth = |old: Nanos, new: Nanos| old - old / SMOOTHING + new / SMOOTHING;
        let deviation = smooth(self.deviation, ran.abs_diff(mean));
        Self { mean: smooth(mean, ran), deviation, latest: now }
    }

    /// How much of a call's time to keep, so that its attempt is nearly sure to finish.
    pub(super) fn ample_part_of(self, time: Nanos) -> Nanos {
        let ample =
            (self.mean + self.mean / 2).saturating_add(self.deviation.saturating_mul(DEVIATIONS));
        // A few long calls must not keep the short ones from waiting at all.
        ample.min((time / 2).max(self.mean + self.mean / 4))
    }
}

#[derive(Debug, Default)]
pub(super) struct Latencies(Generations<Origin, Latency>);

impl Latencies {
    /// Zero, if nothing is known.
    pub(super) fn of(&self, origin: Origin, now: Tick) -> Latency {
        let is_recent =
            |it: &Latency| now.since(it.latest).saturating_sub(it.mean) <= FORGOTTEN_AFTER;
        self.0.get(&origin).next().filter(is_recent).unwrap_or_default()
    }

    pub(super) fn add(&mut self, origin: Origin, ran: Nanos, now: Tick) {
        *self.0.newest_mut(origin) = self.of(origin, now).after(ran, now);
    }
}
