//! What a result means.

use std::fmt;
use std::time::Duration;

use crate::base::time::{Nanos, nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Healthy,
    Failure,
    /// A failure that `record_if` asked for, which no rule of ours may excuse.
    RecordedFailure,
    /// An error that nothing is known about. It is taken for a failure, with a doubt.
    Unexplained,
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    No,
    /// Only if the time that the peer ran out of was the attempt's own `timeout`.
    IfOurTimeout,
    /// A nested call was refused. Only under `retry_nested` or `persist`.
    IfFailingOver,
    /// A nested call ran past its own deadline. Only under `persist`.
    IfPersisting,
    Yes,
    Free,
}

/// Answers two separate questions about a result: is the dependency well, and is another attempt
/// worth making?
///
/// ```
/// # use resilient::Verdict;
/// # use std::time::Duration;
/// let not_found = Verdict::healthy();
/// let connection_refused = Verdict::failure().retry().not_applied();
/// let rate_limited = Verdict::ignored().retry_after(Duration::from_secs(2));
/// assert!(rate_limited.is_retryable() && !rate_limited.is_failure());
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Verdict {
    pub(crate) health: Health,
    pub(crate) retry: Retry,
    pub(crate) not_before: Nanos,
    pub(crate) not_applied: bool,
    pub(crate) is_throttle: bool,
    /// The peer gave no delay, so `not_before` is its quota's reset. Some of the quota may be back sooner.
    pub(crate) is_until_reset: bool,
    /// The peer says that it has retried already, as a nested call that gave up would.
    pub(crate) peer_gave_up: bool,
    /// The peer ran out of time, which may be the time that we told it it had.
    pub(crate) peer_expired: bool,
    /// It is on an HTTP request that is counted as a write, which `not_applied` would take back.
    pub(crate) is_on_a_write: bool,
    /// It is on a refusal of ours, which some other call has met.
    pub(crate) is_refusal: bool,
}

impl Verdict {
    const fn of(health: Health) -> Self {
        Self {
            health,
            retry: Retry::No,
            not_before: 0,
            not_applied: false,
            is_throttle: false,
            is_until_reset: false,
            peer_gave_up: false,
            peer_expired: false,
            is_on_a_write: false,
            is_refusal: false,
        }
    }

    /// The dependency answered, if only with "not found". A success for the breaker.
    pub const fn healthy() -> Self {
        Self::of(Health::Healthy)
    }

    /// Counts against the breaker.
    pub const fn failure() -> Self {
        Self::of(Health::Failure)
    }

    /// Says nothing about the dependency's health, and is not counted.
    pub const fn ignored() -> Self {
        Self::of(Health::Ignored)
    }

    /// The peer asks us to slow down, as with a 429. It is ignored by the breaker and worth another attempt,
    /// after at least half a second unless [`retry_after`](Self::retry_after) says when.
    pub const fn throttled() -> Self {
        Self { is_throttle: true, ..Self::ignored().retry() }
    }

    /// Nothing is known of the error, which may be an outage or a "not found". It is a failure worth retrying,
    /// which is slow to open a breaker.
    pub const fn unknown() -> Self {
        Self::of(Health::Unexplained).retry()
    }

    /// The peer ran out of time, as with a statement timeout. That may be the time that we told it it had.
    ///
    /// So if the attempt's own time is nearly over too, it is treated as that `timeout` or deadline. Otherwise it
    /// is a failure.
    pub const fn out_of_time() -> Self {
        Self { retry: Retry::IfOurTimeout, peer_expired: true, ..Self::failure() }
    }

    /// The verdict on an HTTP status.
    ///
    /// | Status | Verdict |
    /// |---|---|
    /// | 429 | [`throttled`](Self::throttled) |
    /// | 408, 421, 425 | ignored, and worth a retry |
    /// | 407, which is a proxy's | ignored |
    /// | 501, 505 | a failure |
    /// | 504 | [`out_of_time`](Self::out_of_time), and worth a retry |
    /// | any other 5xx | a failure worth retrying |
    /// | the rest | healthy |
    pub const fn from_status(status: u16) -> Self {
        match status {
            429 => Self::throttled(),
            408 | 421 | 425 => Self::ignored().retry(),
            407 => Self::ignored(),
            501 | 505 => Self::failure(),
            504 => Self::out_of_time().retry(),
            500.. => Self::failure().retry(),
            _ => Self::healthy(),
        }
    }

    /// Worth another attempt.
    pub const fn retry(mut self) -> Self {
        if !matches!(self.retry, Retry::Yes | Retry::Free) {
            (self.retry, self.not_before) = (Retry::Yes, 0);
        }
        self
    }

    /// Worth another attempt, as ordinary control flow and not as trouble: after a token refresh, say.
    ///
    /// That retry takes nothing from the budget, and running out of them is not giving up. `retries`
    /// still bounds them.
    pub const fn free(self) -> Self {
        Self { retry: Retry::Free, ..self.retry() }
    }

    /// Worth another attempt, but not before `wait`. A wait above `max_retry_after` ends the call.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { not_before: nanos(wait), is_until_reset: false, ..self.retry() }
    }

    /// The operation certainly had no effect, so even a write may be retried.
    pub const fn not_applied(mut self) -> Self {
        self.not_applied = true;
        self
    }

    /// Sets [`not_applied`](Self::not_applied), or clears it.
    pub const fn not_applied_if(mut self, is_certain: bool) -> Self {
        self.not_applied = is_certain;
        self
    }

    /// The peer says that it has retried already. Neither this call nor those around it retry.
    pub const fn given_up(mut self) -> Self {
        self.peer_gave_up = true;
        self
    }

    /// Whether the breaker counts it as a success.
    pub fn is_healthy(&self) -> bool {
        self.health == Health::Healthy
    }

    /// Whether it counts against the breaker.
    pub fn is_failure(&self) -> bool {
        matches!(self.health, Health::Failure | Health::RecordedFailure | Health::Unexplained)
    }

    /// Whether it is [`throttled`](Self::throttled), or is ignored and has a delay.
    pub fn is_throttled(&self) -> bool {
        self.health == Health::Ignored && (self.is_throttle || self.delay().is_some())
    }

    /// Whether it asks for another attempt.
    pub fn is_retryable(&self) -> bool {
        self.asks_for_retry() && !self.peer_gave_up
    }

    /// Whether the operation that failed certainly had no effect.
    ///
    /// That says nothing of what the call did before it: ask
    /// [`Report::may_have_written`](crate::Report::may_have_written).
    pub fn is_not_applied(&self) -> bool {
        self.not_applied
    }

    /// The wait that it asks for before a retry, as from a `Retry-After`.
    pub fn delay(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.delay_nanos())).filter(|delay| !delay.is_zero())
    }
}

impl Verdict {
    /// Unlike `is_retryable`, it does not ask whether the peer has retried already.
    #[inline]
    pub(crate) fn asks_for_retry(&self) -> bool {
        matches!(self.retry, Retry::Yes | Retry::Free)
    }

    /// What `retry_after` was given.
    pub(crate) fn delay_nanos(&self) -> Nanos {
        if self.asks_for_retry() { self.not_before } else { 0 }
    }

    /// Nothing follows from it but a success for the breaker.
    #[inline]
    pub(crate) fn is_plain_success(&self) -> bool {
        self.health == Health::Healthy && !self.asks_for_retry()
    }
}

impl PartialEq for Verdict {
    /// Compares what the public methods can build.
    fn eq(&self, other: &Self) -> bool {
        let visible = |v: &Self| {
            (
                v.is_healthy(),
                v.is_failure(),
                v.is_retryable(),
                v.retry == Retry::Free,
                v.delay(),
                v.not_applied,
                v.is_throttled(),
            )
        };
        visible(self) == visible(other)
    }
}

impl Eq for Verdict {}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.health {
            Health::Healthy => "healthy",
            Health::Failure | Health::RecordedFailure | Health::Unexplained => "failure",
            Health::Ignored if self.is_throttled() => "throttled",
            Health::Ignored => "ignored",
        })
    }
}
