//! What a limiter is told to allow.

use std::time::Duration;

use crate::base::time::Nanos;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) adaptive: bool,
    pub(crate) max_concurrent: Option<u32>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) max_rate: Option<(u32, Duration)>,
    pub(crate) burst: u32,
    pub(crate) max_cost: Option<(u64, Duration)>,
    pub(crate) learn_quota: bool,
    /// How long slots stay in reserve after a `High` call.
    pub(crate) window: Nanos,
    /// Everyone goes at once, and is only counted.
    pub(crate) only_observes: bool,
}

impl Limits {
    pub(super) fn has_quota(&self) -> bool {
        self.max_rate.is_some() || self.max_cost.is_some() || self.learn_quota
    }

    /// The least cost of a call that needs a pass from the fleet, under these shares of `max_rate` and `max_cost`.
    /// That is a call that takes over two seconds' share, unless the share of `burst` covers it.
    pub(crate) fn passes_from(&self, [of_rate, of_cost]: [f64; 2]) -> Option<u64> {
        let in_two_seconds =
            |most: f64, per: Duration, share: f64| 2.0 * most * share / per.as_secs_f64();
        let is_slow = |(calls, per): (u32, _)| in_two_seconds(calls.into(), per, of_rate) < 1.0;
        if self.max_rate.is_some_and(is_slow) && f64::from(self.burst) * of_rate < 1.0 {
            return Some(0);
        }
        let (most, per) = self.max_cost.filter(|_| of_cost < 1.0)?;
        Some((in_two_seconds(most as f64, per, of_cost) as u64).saturating_add(1))
    }
}
