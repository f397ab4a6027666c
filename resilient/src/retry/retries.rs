//! Whether a result may be retried, after what backoff, and with how much patience. Pure.

use super::backoff::Backoff;
use crate::base::time::{Limit, MILLISECOND, Nanos, SECOND, Tick};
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
    /// The coming attempt is not the first.
    pub(crate) has_failed: bool,
    pub(crate) retried: u32,
    /// Since the backoff last started over.
    pub(crate) earlier_waits: u16,
    /// An attempt has made a write that may have been applied, and that no key makes safe to repeat.
    pub(crate) has_written: bool,
    pub(crate) nested_gave_up: bool,
    pub(crate) spent_in_earlier_attempt: bool,
    pub(crate) now: Tick,
    pub(crate) deadline: Tick,
    pub(crate) random: u64,
}

/// Why a retryable result is not retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)] // As wide as a `Tick`, so that a `Next` is passed in registers.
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

    /// The backoff before the next attempt, for a verdict that asks for one.
    pub(crate) fn after_failure(
        &self,
        verdict: Verdict,
        cost: Cost,
        at: &Situation,
    ) -> Result<Nanos, Halt> {
        // Fail-over goes elsewhere, so it need not outlast a refusal.
        let delay = if self.persist { verdict.not_before } else { verdict.delay_nanos() };
        let obstacles = [
            (at.nested_gave_up && !self.despite_nested && !self.persist, Halt::NestedGaveUp),
            (at.retried >= self.max, Halt::NoRetriesLeft),
            (at.spent_in_earlier_attempt && cost == Cost::Paid, Halt::SpentInEarlierAttempt),
            (delay > self.longest_delay() && !self.persist, Halt::RetryAfterTooLong),
        ];
        if let Some((_, halt)) = obstacles.into_iter().find(|(applies, _)| *applies) {
            return Err(halt);
        }
        let backoff = if verdict.is_throttled() && delay == 0 {
            let delay = self.throttled().wait(at.earlier_waits, 0).max(THROTTLE_BACKOFF);
            self.backoff_between(delay, self.backoff.cap().max(delay), at)?
        } else {
            self.backoff_of_at_least(delay, at)?
        };
        // Last, since the log names a write only if nothing else stood in the way.
        let repeats_a_write = at.has_written && self.idempotent != Some(true);
        if repeats_a_write { Err(Halt::MayHaveBeenApplied) } else { Ok(backoff) }
    }

    /// The backoff of a call that persists, after a refusal that lasts this long.
    pub(super) fn after_refusal(mut self, lasts: Nanos, at: &Situation) -> Result<Nanos, Halt> {
        // A refusal takes no time, so with no backoff the call would spin.
        if self.backoff.first.min(self.backoff.cap()) < MILLISECOND {
            self.backoff = Backoff { max: Limit::of(SECOND), ..Backoff::DEFAULT };
        }
        self.backoff_of_at_least(lasts, at)
    }

    /// How long a plain loop would take to fail every attempt, if each `takes` this long.
    pub(crate) fn first_patience(&self, takes: Nanos) -> Nanos {
        let attempts = u64::from(self.max) + 1;
        self.backoff.total(0, self.max).saturating_add(takes.saturating_mul(attempts))
    }

    /// A quick bound on `first_patience`, for attempts that have this `timeout`.
    #[inline]
    pub(crate) fn most_patience(&self, timeout: Limit) -> Nanos {
        let failures = timeout.get().unwrap_or(Nanos::MAX).saturating_mul(u64::from(self.max) + 1);
        self.backoff.total_at_most(self.max).saturating_add(failures)
    }

    /// How long the retries that are left would take, if each ends as the last attempt did.
    pub(crate) fn patience(&self, verdict: Verdict, took: Nanos, at: &Situation) -> Nanos {
        let left = self.max.saturating_sub(at.retried);
        let is_guessing = verdict.is_throttled() && verdict.delay_nanos() == 0;
        let backoff = if is_guessing { self.throttled() } else { self.backoff };
        let delays = verdict.delay_nanos().saturating_mul(left.into());
        let backoffs = backoff.total(at.earlier_waits, left).max(delays);
        backoffs.saturating_add(took.saturating_mul(left.into()))
    }

    /// For a throttle that gives no delay.
    fn throttled(&self) -> Backoff {
        Backoff { first: self.backoff.first.max(THROTTLE_BACKOFF), jitter: false, ..self.backoff }
    }

    pub(crate) fn longest_delay(&self) -> Nanos {
        let by_default =
            self.backoff.cap().max(if self.persist { LONGEST_PERSISTENT_DELAY } else { 0 });
        self.max_delay.get().unwrap_or(by_default)
    }

    fn backoff_of_at_least(&self, delay: Nanos, at: &Situation) -> Result<Nanos, Halt> {
        self.backoff_between(delay.min(self.longest_delay()), self.longest_delay(), at)
    }

    /// Jitter does not take `delay` past `longest`.
    fn backoff_between(&self, delay: Nanos, longest: Nanos, at: &Situation) -> Result<Nanos, Halt> {
        let left = (at.deadline != Tick::NEVER).then(|| at.deadline.since(at.now));
        // At least half of what the delay leaves is for the attempt itself.
        let spare = left.map_or(Nanos::MAX, |left| left.saturating_sub(delay) / 2);
        let floor = self.backoff.after_delay(delay, spare.min(longest - delay), at.random);
        let wait = self.backoff.wait(at.earlier_waits, at.random).max(floor);
        if left.is_some_and(|left| wait >= left) { Err(Halt::Deadline) } else { Ok(wait) }
    }
}
