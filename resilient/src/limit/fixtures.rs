//! Plain values for the limiter's tests.

use std::time::Duration;

use super::adaptive::standstill::Starved;
use super::latency::Origin;
use super::limits::Limits;
use super::quota::sharing::Sharing;
use super::request::{Departure, Need, Request, Stage, Uncounted, Wait};
use super::slots::Slot;
use crate::base::time::{Limit, MILLISECOND, Tick};
use crate::outcome::caller::Tenant;
use crate::outcome::priority::Priority;

pub(super) fn call() -> Request {
    Request {
        need: Need::Slot,
        wait: Wait::WhileItHasTime,
        priority: Priority::Normal,
        tenant: Tenant::NONE,
        cost: 1,
        origin: Origin::default(),
        deadline: Tick::NEVER,
        timeout: Limit::NONE,
        patience: 0,
        parent: None,
        is_probe: false,
        is_retry: false,
        may_linger: false,
    }
}

/// Limits, and whether a fleet shares them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    pub(super) limits: Limits,
    is_shared: bool,
}

macro_rules! setters {
    ($($name:ident($($argument:ident: $type:ty),*) => $value:expr;)*) => {$(
        pub(super) fn $name(mut self, $($argument: $type),*) -> Self {
            self.limits.$name = $value;
            self
        }
    )*};
}

impl Config {
    pub(super) fn new() -> Self {
        Self { limits: Limits { burst: 1, ..Limits::default() }, is_shared: false }
    }

    setters! {
        adaptive(is_on: bool) => is_on;
        learn_quota(is_on: bool) => is_on;
        burst(attempts: u32) => attempts;
        max_concurrent(slots: u32) => Some(slots);
        max_wait(wait: Duration) => Some(wait);
        max_rate(attempts: u32, per: Duration) => Some((attempts, per));
        max_cost(cost: u64, per: Duration) => Some((cost, per));
    }

    pub(super) fn shared(self, is_shared: bool) -> Self {
        Self { is_shared, ..self }
    }

    pub(super) fn fleet(self, members: u32, gets_passes: bool) -> Option<Sharing> {
        self.is_shared.then_some(Sharing { members, gets_passes })
    }
}

pub(super) fn none_uncounted() -> Uncounted {
    Uncounted::default()
}

pub(super) fn departure(slot: Slot, stage: Stage) -> Departure {
    Departure {
        slot: Some(slot),
        priority: Priority::Normal,
        origin: Origin::default(),
        as_lender: None,
        sample: None,
        usage: Default::default(),
        has_succeeded: false,
        starved: Starved::No,
        stage,
    }
}

/// So long after a start that is far from zero.
pub(super) fn at_ms(milliseconds: u64) -> Tick {
    Tick((1_000_000 + milliseconds) * MILLISECOND)
}

/// Slots, oldest first.
pub(super) fn slots<const N: usize>() -> [Slot; N] {
    let mut slots = super::slots::Slots::default();
    [(); N].map(|()| slots.take())
}

#[track_caller]
pub(super) fn assert_near(got: f64, expected: f64) {
    assert!((got - expected).abs() <= expected.abs() / 1_000.0, "{got} is not {expected}");
}
