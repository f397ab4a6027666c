//! Plain values for the limiter's tests.

use super::scheduler::{Departure, Disposal};
use super::slots::Slot;
use crate::base::time::{Limit, Tick};
use crate::breaker::acquire::{Applicant, Purpose, Request};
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
    is_patient: false,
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
        disposal,
    }
}
