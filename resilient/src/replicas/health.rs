//! What is known of one replica. Pure: the time is an argument. Latencies are nanoseconds.

use crate::base::time::{Nanos, SECOND, Tick};
use crate::outcome::attempt::AttemptOutcome;

/// So many failures in a row open it.
const FAILURES_TO_OPEN: u32 = 3;
/// A latency of this many times the set's usual one opens it, and a sample under half of that closes it.
const TOO_SLOW: f64 = 8.0;
/// A failure scores as this many times the usual latency, or a replica that fails fast would draw every call.
const FAILURE: f64 = 4.0;
/// What one answer counts for in its latency.
const WEIGHT: f64 = 0.4;

/// However few the picks, a latency is forgotten after this long.
const FADES_IN: Nanos = 30 * SECOND;

/// One that is new or back starts at a tenth of its load, and has all of it after this long.
const WARM_UP: Nanos = 10 * SECOND;

#[derive(Clone, Debug, Default)]
pub(super) struct Health {
    pub(super) in_flight: u32,
    /// Zero until it is known.
    latency: f64,
    failures: u32,
    /// When it last answered, or else when it last turned busy.
    heard: Tick,
    /// The number of the set's pick that last chose it, and when that was.
    last_pick: u64,
    pub(super) picked: Tick,
    warm_at: Tick,
}

impl Health {
    pub(super) fn warming(now: Tick) -> Self {
        Self { warm_at: now.after(WARM_UP), ..Self::default() }
    }

    pub(super) fn latency(&self) -> Option<f64> {
        (self.latency > 0.0).then_some(self.latency)
    }

    /// The share of its load that it should have by now.
    pub(super) fn warmth(&self, now: Tick) -> f64 {
        if now >= self.warm_at {
            1.0
        } else {
            1.0 - 0.9 * self.warm_at.since(now) as f64 / WARM_UP as f64
        }
    }

    fn silence(&self, now: Tick) -> f64 {
        if self.in_flight > 0 { now.since(self.heard) as f64 } else { 0.0 }
    }

    /// Whether it may have hung.
    pub(super) fn is_suspect(&self, usual: f64, now: Tick) -> bool {
        self.silence(now) > FAILURE * usual.max(self.latency)
    }

    /// Lower is better. A high latency fades by `fading` for each pick that passes it over, so that one slow
    /// moment does not starve it.
    pub(super) fn score(&self, usual: f64, pick: u64, fading: f64, now: Tick) -> f64 {
        let faded = ((pick - self.last_pick) as f64 * fading)
            .max(now.since(self.picked) as f64 * (1.0 / FADES_IN as f64));
        let trust = if self.latency == 0.0 { 0.0 } else { (1.0 - faded).max(0.0) };
        let latency = trust * self.latency + (1.0 - trust) * 0.8 * usual;
        latency.max(self.silence(now)) * (f64::from(self.in_flight) + 1.0)
    }

    pub(super) fn begin(&mut self, pick: u64, now: Tick) {
        if self.in_flight == 0 {
            self.heard = now;
        }
        (self.in_flight, self.last_pick, self.picked) = (self.in_flight + 1, pick, now);
    }

    pub(super) fn learn(&mut self, outcome: AttemptOutcome, started: Tick, usual: f64, now: Tick) {
        let (ran, is_silent) = (now.since(started) as f64, self.heard <= started);
        let latency = if self.latency == 0.0 { usual } else { self.latency };
        let toward = |sample: f64| latency + WEIGHT * (sample - latency);
        let (latency, failures) = match outcome {
            AttemptOutcome::Succeeded => {
                // What a failure scored was no measurement, so an answer replaces it.
                let latency = if self.failures > 0 { ran } else { toward(ran) };
                (self.latency, self.failures, self.heard) = (latency.max(1.0), 0, now);
                return;
            }
            AttemptOutcome::TimedOut if is_silent => (latency, FAILURES_TO_OPEN),
            AttemptOutcome::TimedOut | AttemptOutcome::Failed | AttemptOutcome::Unexplained => {
                (latency.max(FAILURE * usual), 1)
            }
            // As with a 429: no failure, but no reason to send more.
            AttemptOutcome::Ignored | AttemptOutcome::Relayed => (latency.max(FAILURE * usual), 0),
            // It would have taken at least this long.
            AttemptOutcome::CutShort | AttemptOutcome::Outrun => {
                (toward(ran.max(latency)), u32::from(is_silent && ran > latency))
            }
        };
        (self.latency, self.failures) = (latency, self.failures.saturating_add(failures));
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failures >= FAILURES_TO_OPEN
    }

    pub(super) fn is_slow(&self, usual: f64) -> bool {
        self.latency > 3.0 * usual
    }

    pub(super) fn is_too_slow(&self, usual: f64) -> bool {
        self.latency > TOO_SLOW * usual
    }

    pub(super) fn is_quick_enough(ran: f64, usual: f64) -> bool {
        ran <= TOO_SLOW / 2.0 * usual
    }

    pub(super) fn come_back(&mut self, ran: f64, now: Tick) {
        (self.latency, self.warm_at) = (ran.max(1.0), now.after(WARM_UP));
    }
}
