//! The breaker by hand.

use super::admission::Admission;
use super::breaker::Breaker;
use crate::base::time::Tick;
use crate::breaker::machine::Finished;
use crate::breaker::window::End;
use crate::outcome::verdict::Verdict;

/// Permission for one attempt, from [`Breaker::try_acquire`].
///
/// Dropped without a verdict, it is an attempt cut short. Dropped by a panic, it is a failure.
#[derive(Debug)]
#[must_use = "record the attempt's verdict on it"]
pub struct Permit {
    breaker: Breaker,
    admission: Option<Admission>,
    started: Tick,
}

impl Permit {
    pub(super) fn new(breaker: Breaker, admission: Admission, started: Tick) -> Self {
        Self { breaker, admission: Some(admission), started }
    }

    /// Ends the attempt. Its latency is the time since the permit was acquired.
    pub fn record(mut self, verdict: Verdict) {
        self.breaker.heed(verdict, Tick::now());
        self.end(verdict.health.into());
    }

    fn end(&mut self, end: End) {
        if let Some(admission) = self.admission.take() {
            self.breaker.record(
                admission,
                Finished { started: self.started, ended: Tick::now(), limit: None, end },
                Tick::NEVER,
            );
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.end(if std::thread::panicking() { End::Failed } else { End::CutShort });
    }
}
