//! What a result means.

use std::time::Duration;

use crate::time::{Nanos, nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Healthy,
    Failure,
    Ignored,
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
    pub(crate) retry: bool,
    pub(crate) not_before: Nanos,
    pub(crate) not_applied: bool,
    /// The peer says that it has retried already, as a nested call that gave up would.
    pub(crate) peer_gave_up: bool,
    /// The peer ran out of time, which may be the time that we told it it had.
    pub(crate) peer_expired: bool,
}

impl Verdict {
    const fn of(health: Health) -> Self {
        Self {
            health,
            retry: false,
            not_before: 0,
            not_applied: false,
            peer_gave_up: false,
            peer_expired: false,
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

    /// Worth another attempt.
    pub const fn retry(mut self) -> Self {
        self.retry = true;
        self
    }

    /// Worth another attempt, but not before `wait`. A wait above `max_backoff` ends the call.
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.not_before = nanos(wait);
        self.retry()
    }

    /// The operation certainly had no effect, so `idempotent = false` does not stop a retry.
    pub const fn not_applied(mut self) -> Self {
        self.not_applied = true;
        self
    }

    /// Whether the breaker counts it as a success.
    pub fn is_healthy(&self) -> bool {
        self.health == Health::Healthy
    }

    /// Whether it counts against the breaker.
    pub fn is_failure(&self) -> bool {
        self.health == Health::Failure
    }

    /// Whether it asks for another attempt.
    pub fn is_retryable(&self) -> bool {
        self.retry && !self.peer_gave_up
    }
}

impl PartialEq for Verdict {
    /// Compares what the public methods can build.
    fn eq(&self, other: &Self) -> bool {
        let visible = |v: &Self| (v.health, v.is_retryable(), v.not_before, v.not_applied);
        visible(self) == visible(other)
    }
}

impl Eq for Verdict {}
