//! What a breaker says in the log of its refusals, and of errors that it can't judge. Its keys share its lines.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::meter::Event;
use crate::base::throttle::Throttle;
use crate::base::time::Tick;
use crate::breaker::Breaker;
use crate::outcome::error::Refusal;

const LIMITS: [&str; 6] =
    ["open", "forced-open", "max_concurrent", "adaptive", "max_rate", "quota"];
const NO_LIMIT: u8 = u8::MAX;

fn place_in_limits(refusal: Refusal) -> u8 {
    match refusal {
        Refusal::Open { .. } => 0,
        Refusal::ForcedOpen => 1,
        Refusal::Full { .. } => 2,
        Refusal::Overloaded { .. } => 3,
        Refusal::NoToken { .. } => 4,
        Refusal::NoQuota { .. } | Refusal::TooCostly { .. } => 5,
        Refusal::NoReplicas | Refusal::Resting { .. } | Refusal::StoppedWaiting => NO_LIMIT,
    }
}

#[derive(Debug)]
pub(super) struct Warnings {
    of_refusals: Throttle,
    /// The total of refusals at the last line.
    refusals_logged: AtomicU64,
    /// What has caused the latest refusal since that line.
    limit: AtomicU8,
    /// The types of the errors that had no verdict.
    unexplained: Mutex<Vec<&'static str>>,
}

impl Warnings {
    pub(super) fn new() -> Self {
        Self {
            of_refusals: Throttle::new(),
            refusals_logged: AtomicU64::new(0),
            limit: AtomicU8::new(NO_LIMIT),
            unexplained: Mutex::default(),
        }
    }
}

impl Breaker {
    #[inline]
    pub(crate) fn count_refusal(&self, refusal: Refusal, now: Tick) {
        self.count(Event::Refused, now);
        let (limit, place) = (&self.named_meter().warnings.limit, place_in_limits(refusal));
        // A store would take the cache line from every other thread, even if it changed nothing.
        if limit.load(Relaxed) != place {
            limit.store(place, Relaxed);
        }
        self.log_any_refusals(now);
    }

    /// Admitted calls ask too, or the last refusals of an outage would wait for the next outage.
    #[inline]
    pub(in crate::breaker) fn log_any_refusals(&self, now: Tick) {
        let warnings = &self.named_meter().warnings;
        if warnings.limit.load(Relaxed) != NO_LIMIT && warnings.of_refusals.allows(now) {
            self.log_refusals(now);
        }
    }

    #[cold]
    fn log_refusals(&self, now: Tick) {
        let meter = self.named_meter();
        let limit = LIMITS.get(usize::from(meter.warnings.limit.swap(NO_LIMIT, Relaxed)));
        let total = meter.read(now).total[Event::Refused];
        let refused = total.saturating_sub(meter.warnings.refusals_logged.swap(total, Relaxed));
        if refused > 0 {
            tracing::warn!(target: "resilient", breaker = self.name(), refused, limit, "refused calls");
        }
    }

    /// Whether this is the first error of its type that had no verdict.
    pub(crate) fn is_first_unexplained(&self, error_type: &'static str) -> bool {
        let types = &self.named_meter().warnings.unexplained;
        let mut types = types.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = !types.contains(&error_type);
        types.extend(is_first.then_some(error_type));
        is_first
    }
}
