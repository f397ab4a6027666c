//! Tells the start of an overload from a dependency that is only slow, distant or uneven. Pure.

use super::round::{Summary, seconds};
use crate::base::time::Tick;

/// A queue shows as a ramp: the quickest answer grows by this much, this many times, while more
/// attempts are in flight and no more are answered. Distance is a single step.
const RAMP_STEP: f64 = 1.25;
const RAMP_STEPS: u32 = 3;

/// Fewer attempts than this are no backlog, however long they have gone unanswered.
const BACKLOG: u64 = 16;
/// In mean latencies, and in seconds. A shorter silence may be a pause, or a longer way to the peer.
const LONG_SILENCE: f64 = 48.0;
const SHORTEST_SILENCE: f64 = 1.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Ramp {
    steps: u32,
    quickest: f64,
    in_flight: u64,
    /// At the foot of the ramp.
    answers_a_second: f64,
    /// The answers since then, and the time since the first of those attempts was sent.
    answered: u64,
    lasted: f64,
}

impl Ramp {
    /// For a round that was slower than the aim.
    pub(super) fn after(so_far: Option<Self>, round: &Summary, in_flight: u64) -> Self {
        let (quickest, answers_a_second) = (round.quickest, round.answers_a_second());
        let goes_on = |it: &Self| {
            quickest >= it.quickest / 2.0 && answers_a_second <= 2.0 * it.answers_a_second
        };
        let ramp = match so_far.filter(goes_on) {
            None => Self {
                steps: 0,
                quickest,
                in_flight,
                answers_a_second,
                answered: 0,
                lasted: quickest,
            },
            Some(ramp) if quickest > RAMP_STEP * ramp.quickest && in_flight > ramp.in_flight => {
                Self { steps: ramp.steps + 1, quickest, in_flight, ..ramp }
            }
            Some(ramp) => ramp,
        };
        let lasted = if round.answered > 0 { round.lasted } else { 0.0 };
        Self { answered: ramp.answered + round.answered, lasted: ramp.lasted + lasted, ..ramp }
    }

    pub(super) fn throughput(self) -> f64 {
        self.answered as f64 / self.lasted
    }

    pub(super) fn is_rising(self, in_flight: u64) -> bool {
        in_flight >= self.in_flight
    }

    pub(super) fn is_a_queue(self, time_limit: f64) -> bool {
        // Near the time limit, there would be no answers to show the further steps.
        let is_near = |steps, share| self.steps >= steps && self.quickest >= share * time_limit;
        self.steps >= RAMP_STEPS || is_near(2, 0.33) || is_near(1, 0.55)
    }
}

/// Whether attempts time out because all of them are slow, and not because some are lost or uneven.
pub(super) fn is_near_the_limit(round: &Summary, time_limit: f64) -> bool {
    round.late_share >= 0.2 && round.low >= 0.75 * time_limit
}

/// Attempts pile up, and none is answered. A stalled dependency shows nothing else before its timeouts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Silence(Option<(Tick, u64)>);

impl Silence {
    pub(super) fn is_a_stall(&mut self, in_flight: u64, mean_latency: f64, now: Tick) -> bool {
        self.0 = (in_flight >= BACKLOG).then(|| self.0.unwrap_or((now, in_flight)));
        self.0.is_some_and(|(since, at_first)| {
            seconds(now.since(since)) >= SHORTEST_SILENCE.max(LONG_SILENCE * mean_latency)
                && in_flight >= 2 * at_first
        })
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
