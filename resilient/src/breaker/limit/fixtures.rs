//! Plain values for the limiter's tests.

use super::round::Summary;
use super::scheduler::{Departure, Disposal};
use super::slots::Slot;
use crate::base::time::{Limit, MILLISECOND, Tick};
use crate::breaker::acquire::{Applicant, Purpose, Request};
use crate::breaker::circuit::probes::Ask;
use crate::breaker::circuit::tally::Attempts;
use crate::outcome::caller::Tenant;
use crate::outcome::priority::Priority;

pub(super) const REQUEST: Request = Request {
    purpose: Purpose::Attempt,
    priority: Priority::Normal,
    tenant: Tenant::NONE,
    cost: 1,
    deadline: Tick::NEVER,
    limit: Limit::NONE,
    ask: Ask::First,
};

pub(super) const CALL: Applicant = Applicant { request: REQUEST, parent: None };

pub(super) fn none_uncounted() -> Attempts {
    Attempts::default()
}

pub(super) fn departure(slot: Slot, disposal: Disposal) -> Departure {
    Departure {
        slot: Some(slot),
        priority: Priority::Normal,
        as_lender: None,
        sample: None,
        usage: Default::default(),
        has_succeeded: false,
        starved: super::standstill::Starved::No,
        disposal,
    }
}

/// So long after a start that is far from zero.
pub(super) fn at_ms(milliseconds: u64) -> Tick {
    Tick((1_000_000 + milliseconds) * MILLISECOND)
}

/// A second in which ten attempts were answered, each in this many seconds.
pub(super) fn round(latency: f64) -> Summary {
    Summary {
        quickest: latency,
        low: latency,
        mean: latency,
        answered: 10,
        late_share: 0.0,
        lasted: 1.0,
    }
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
