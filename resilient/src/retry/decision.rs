//! Every condition on a retry but the budget's. Pure.

use super::backoff::Backoff;
use crate::base::time::{Limit, Nanos, SECOND};
use crate::outcome::verdict::{Retry, Verdict};

/// The longest delay that `persist` obeys, unless `max_backoff` is longer.
const LONGEST_PERSISTENT_DELAY: Nanos = 300 * SECOND;

/// A throttle that gives no delay backs off from this.
const THROTTLE_BACKOFF: Nanos = SECOND / 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retries {
    pub(crate) max: u32,
    pub(crate) backoff: Backoff,
    /// The longest delay that it obeys, if that was given.
    pub(crate) max_delay: Limit,
    pub(crate) idempotent: Option<bool>,
    pub(crate) despite_nested: bool,
    pub(crate) persist: bool,
    pub(crate) has_budget: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cost {
    Free,
    Paid,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) retried: u32,
    /// Since the backoff last started over.
    pub(crate) earlier_waits: u16,
    /// An attempt has made a write that may have been applied, and that no key makes safe to repeat.
    pub(crate) has_written: bool,
    pub(crate) nested_gave_up: bool,
    pub(crate) spent_in_earlier_attempt: bool,
    pub(crate) breaker_open: bool,
    pub(crate) time_left: Option<Nanos>,
    pub(crate) random: u64,
}

/// Why a retryable result is not retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    NestedGaveUp,
    NoRetriesLeft,
    MayHaveBeenApplied,
    SpentInEarlierAttempt,
    Breaker,
    RetryAfterTooLong,
    Deadline,
    Budget,
}

impl Halt {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::NestedGaveUp => "a nested call gave up",
            Self::NoRetriesLeft => "no retries left",
            Self::MayHaveBeenApplied => "a write may have been applied",
            Self::SpentInEarlierAttempt => "retried in an earlier attempt of the caller",
            Self::Breaker => "the breaker refuses calls",
            Self::RetryAfterTooLong => "retry_after is above max_retry_after",
            Self::Deadline => "the deadline is too near",
            Self::Budget => "the budget is drained",
        }
    }
}

impl Retries {
    pub(crate) const NONE: Self = Self {
        max: 0,
        backoff: Backoff::DEFAULT,
        max_delay: Limit::NONE,
        idempotent: None,
        despite_nested: false,
        persist: false,
        has_budget: true,
    };

    /// Whether this verdict asks this function for a retry, and at what cost.
    pub(crate) fn cost(&self, verdict: Verdict) -> Option<Cost> {
        match verdict.retry {
            _ if self.max == 0 => None,
            Retry::Yes => Some(Cost::Paid),
            Retry::Free => Some(Cost::Free),
            Retry::IfFailingOver if self.despite_nested || self.persist => Some(Cost::Free),
            Retry::IfPersisting if self.persist => Some(Cost::Paid),
            _ => None,
        }
    }

    /// The wait before the next attempt, for a verdict that asks for one.
    pub(crate) fn wait(&self, verdict: Verdict, cost: Cost, now: Situation) -> Result<Nanos, Halt> {
        // Fail-over goes elsewhere, so it need not outlast a refusal.
        let delay = if self.persist { verdict.not_before } else { verdict.delay_nanos() };
        let obstacles = [
            (now.nested_gave_up && !self.despite_nested && !self.persist, Halt::NestedGaveUp),
            (now.retried >= self.max, Halt::NoRetriesLeft),
            (now.has_written && self.idempotent != Some(true), Halt::MayHaveBeenApplied),
            (now.spent_in_earlier_attempt && cost == Cost::Paid, Halt::SpentInEarlierAttempt),
            (now.breaker_open && !self.persist, Halt::Breaker),
            (delay > self.longest_delay() && !self.persist, Halt::RetryAfterTooLong),
        ];
        let obstacle = obstacles.into_iter().find(|(applies, _)| *applies);
        match obstacle {
            Some((_, halt)) => Err(halt),
            None if verdict.is_throttled() && delay == 0 => {
                let first = self.backoff.first.max(THROTTLE_BACKOFF);
                let delay =
                    Backoff { first, jitter: false, ..self.backoff }.wait(now.earlier_waits, 0);
                let delay = delay.max(THROTTLE_BACKOFF);
                self.wait_between(delay, self.backoff.cap().max(delay), now)
            }
            None => self.wait_at_least(delay, now),
        }
    }

    fn longest_delay(&self) -> Nanos {
        let by_default =
            self.backoff.cap().max(if self.persist { LONGEST_PERSISTENT_DELAY } else { 0 });
        self.max_delay.get().unwrap_or(by_default)
    }

    pub(crate) fn wait_at_least(&self, delay: Nanos, now: Situation) -> Result<Nanos, Halt> {
        self.wait_between(delay.min(self.longest_delay()), self.longest_delay(), now)
    }

    /// Jitter does not take `delay` past `longest`.
    fn wait_between(&self, delay: Nanos, longest: Nanos, now: Situation) -> Result<Nanos, Halt> {
        // At least half of what the delay leaves is for the attempt itself.
        let spare = now.time_left.map_or(Nanos::MAX, |left| left.saturating_sub(delay) / 2);
        let floor = self.backoff.after_delay(delay, spare.min(longest - delay), now.random);
        let wait = self.backoff.wait(now.earlier_waits, now.random).max(floor);
        if now.time_left.is_some_and(|left| wait >= left) { Err(Halt::Deadline) } else { Ok(wait) }
    }
}
