//! Every condition on a retry but the budget's. Pure.

use super::backoff::Backoff;
use crate::base::time::Nanos;
use crate::outcome::verdict::Verdict;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retries {
    pub(crate) max: u32,
    pub(crate) backoff: Backoff,
    pub(crate) idempotent: bool,
    pub(crate) despite_nested: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) retried: u32,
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
            Self::MayHaveBeenApplied => "not idempotent",
            Self::SpentInEarlierAttempt => "retried in an earlier attempt of the caller",
            Self::Breaker => "the breaker refuses calls",
            Self::RetryAfterTooLong => "retry_after is above max_backoff",
            Self::Deadline => "the deadline is too near",
            Self::Budget => "the budget is drained",
        }
    }
}

impl Retries {
    pub(crate) const NONE: Self =
        Self { max: 0, backoff: Backoff::DEFAULT, idempotent: true, despite_nested: false };

    /// The wait before the next attempt, for a verdict that asks for one.
    pub(crate) fn wait(&self, verdict: Verdict, now: Situation) -> Result<Nanos, Halt> {
        // At least half of what the delay leaves is for the attempt itself.
        let spare =
            now.time_left.map_or(Nanos::MAX, |left| left.saturating_sub(verdict.not_before) / 2);
        let floor = self.backoff.after_delay(verdict.not_before, spare, now.random);
        let wait = self.backoff.wait(now.retried, now.random).max(floor);
        let obstacles = [
            (now.nested_gave_up && !self.despite_nested, Halt::NestedGaveUp),
            (now.retried >= self.max, Halt::NoRetriesLeft),
            (!self.idempotent && !verdict.not_applied, Halt::MayHaveBeenApplied),
            (now.spent_in_earlier_attempt, Halt::SpentInEarlierAttempt),
            (now.breaker_open, Halt::Breaker),
            (verdict.not_before > self.backoff.cap(), Halt::RetryAfterTooLong),
            (now.time_left.is_some_and(|left| wait >= left), Halt::Deadline),
        ];
        obstacles.into_iter().find(|(applies, _)| *applies).map_or(Ok(wait), |(_, halt)| Err(halt))
    }
}
