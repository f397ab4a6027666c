//! The breaker by hand.

use super::{Breaker, End, Ticket};
use crate::Verdict;
use crate::time::Tick;

/// Permission for one attempt, from [`Breaker::try_acquire`].
///
/// Dropped without a verdict, it is an attempt cut short. Dropped by a panic, it is a failure.
#[derive(Debug)]
#[must_use = "record the attempt's verdict on it"]
pub struct Permit {
    breaker: Breaker,
    ticket: Option<Ticket>,
}

impl Permit {
    pub(super) fn new(breaker: Breaker, ticket: Option<Ticket>) -> Self {
        Self { breaker, ticket }
    }

    /// Ends the attempt. Its latency is the time since the permit was acquired.
    pub fn record(mut self, verdict: Verdict) {
        self.end(verdict.health.into());
    }

    fn end(&mut self, end: End) {
        if let Some(ticket) = self.ticket.take() {
            self.breaker.record(ticket, Tick::now(), None, end);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.end(if std::thread::panicking() { End::Failed } else { End::CutShort });
    }
}
