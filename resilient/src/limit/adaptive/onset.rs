//! Learns the dependency's pace while there is no limit, and tells the start of an overload from a dependency that is
//! only slow, distant or uneven. Pure. Times are seconds.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - One high climb in latency starts a limit if the backlog is deep. Otherwise seed 6221 falls from 82% of capacity
//!   to 72%.
//! - A limit starts only if the answers are alike. Otherwise "Turns to 3 s, widely spread" is taken for a queue.
//! - A limit starts after a long silence. Otherwise "Stalls, with a timeout of 30 s" fails.
//! - A ramp with no climb for 3 s is not rising. Otherwise a cache stays the pace, and seed 6083 with quick calls
//!   gets 3%.

use std::num::NonZeroU64;

use super::capacity::Capacity;
use super::pace::Pace;
use super::round::{Summary, seconds};
use crate::base::time::Tick;

/// A queue shows as a ramp: the quickest answer grows by this much, this many times, while more
/// attempts are in flight. Distance is a single step.
const RAMP_STEP: f64 = 1.25;
const RAMP_STEPS: u32 = 2;
/// In seconds a second. A gentler ramp may be work that drifts slower, and leaves time to wait for a timeout.
const STEEP: f64 = 0.2;
/// The answers from a queue are alike: the quickest takes at least this share of the mean.
const ALIKE: f64 = 0.6;
/// A ramp is over if its answers have become this many times as many. Then they were only spread out.
const RAMP_ENDS: f64 = 2.0;

/// A ramp that has had no step for this long is no longer rising.
const LONGEST_STEP: f64 = 3.0;

/// One step is enough if it is this high, and the attempts in flight would take this share of the time limit to answer.
/// To wait for another would add a backlog that outlasts the timeout.
const HIGH_STEP: f64 = 1.4;
const DEEP: f64 = 0.5;
/// A longer time limit counts as this, since a slow dependency takes long to show each step.
const LONGEST_TIME_LIMIT: f64 = 20.0;

/// The most that one round counts for in the pace.
const CALM_WEIGHT: f64 = 0.03;
/// The time in which the pace follows a higher latency. A queue that builds up must not be taken for the new normal.
const DRIFT: f64 = 30.0;
/// A round is calm if its queue is under this share of the aim.
const CALM: f64 = 1.0 / 3.0;

/// Fewer attempts than this are no backlog, however long they have gone unanswered.
pub(super) const BACKLOG: u64 = 16;
/// In mean latencies, and in seconds. A shorter silence may be a pause, or a longer way to the peer.
const LONG_SILENCE: f64 = 48.0;
const SHORTEST_SILENCE: f64 = 1.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Ramp {
    steps: u32,
    /// At its last step.
    quickest: f64,
    in_flight: u64,
    since_step: f64,
    foot: Foot,
    /// The answers since its foot began, and the time that they came in.
    answered: u64,
    lasted: f64,
}

/// A ramp's first round.
#[derive(Clone, Copy, Debug)]
struct Foot {
    quickest: f64,
    low: f64,
    answers_a_second: f64,
}

impl Ramp {
    /// For a round that was slower than the aim.
    pub(super) fn after(so_far: Option<Self>, round: &Summary, in_flight: u64) -> Self {
        let (quickest, answers_a_second) = (round.quickest, round.answers_a_second());
        let goes_on = |it: &Self| answers_a_second <= RAMP_ENDS * it.foot.answers_a_second;
        let (foot, since_step) = (Foot { quickest, low: round.low, answers_a_second }, 0.0);
        let new =
            Self { steps: 0, quickest, in_flight, since_step, foot, answered: 0, lasted: 0.0 };
        let mut ramp = so_far.filter(goes_on).unwrap_or(new);
        if quickest > RAMP_STEP * ramp.quickest && in_flight > ramp.in_flight {
            let is_steep = quickest - ramp.quickest > STEEP * (ramp.since_step + round.lasted);
            let steps = if is_steep { ramp.steps + 1 } else { 0 };
            ramp = Self { steps, quickest, in_flight, since_step, ..ramp };
        } else if ramp.answered > 0 {
            ramp.since_step += round.lasted;
        }
        let lasted = if round.answered > 0 { round.lasted } else { 0.0 };
        Self { answered: ramp.answered + round.answered, lasted: ramp.lasted + lasted, ..ramp }
    }

    /// The work on its first answers was done before they came, in a time that is not known.
    pub(super) fn capacity(self, round: &Summary) -> Capacity {
        let answered = self.answered as f64;
        // The dependency has also worked on the attempts that were late, and on those left out beside quick ones.
        let is_undercounted = round.has_many_late() || round.has_quick;
        let most = if is_undercounted { f64::MAX } else { answered / self.lasted };
        Capacity { least: answered / (self.lasted + self.foot.quickest), most }
    }

    pub(super) fn is_rising(self, in_flight: u64) -> bool {
        in_flight >= self.in_flight && self.since_step < LONGEST_STEP
    }

    pub(super) fn is_a_queue(self, round: &Summary) -> bool {
        let backlog = self.in_flight as f64 / round.answers_a_second();
        let is_urgent = backlog > DEEP * round.time_limit.min(LONGEST_TIME_LIMIT)
            && round.quickest >= HIGH_STEP * self.foot.low;
        round.quickest >= ALIKE * round.mean && self.steps >= if is_urgent { 1 } else { RAMP_STEPS }
    }
}

/// What a round counts for in the pace, if it is the one with this `number` to be counted.
pub(super) fn weight_in(pace: Pace, round: &Summary, number: u32) -> f64 {
    let is_calm = pace.queue(round) <= CALM * pace.aim(round.time_limit);
    let weight = if is_calm { CALM_WEIGHT } else { CALM_WEIGHT.min(round.lasted / DRIFT) };
    // The first rounds are averaged, since the very first has only the quickest answers.
    weight.max(1.0 / f64::from(number))
}

/// Attempts pile up, and none is answered. A stalled dependency shows nothing else before its timeouts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Silence(Option<(Tick, NonZeroU64)>);

impl Silence {
    pub(super) fn is_a_stall(&mut self, in_flight: u64, mean_latency: f64, now: Tick) -> bool {
        let backlog = NonZeroU64::new(in_flight).filter(|_| in_flight >= BACKLOG);
        self.0 = backlog.map(|backlog| self.0.unwrap_or((now, backlog)));
        self.0.is_some_and(|(since, at_first)| {
            seconds(now.since(since)) >= SHORTEST_SILENCE.max(LONG_SILENCE * mean_latency)
                && in_flight >= 2 * at_first.get()
        })
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
