//! Moves a limit that is in force, once a round. Pure. Times are seconds.
//!
//! By Little's law, the latency of a saturated dependency is proportional to the attempts in flight. So the limit
//! moves toward limit × target ÷ latency, by half of the way on a logarithmic scale.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - Near the time limit, the limit is cut by the share that is late. Otherwise "600 ms on 20 workers" fails.
//! - A limit that was not reached does not grow. Otherwise "50 clients" recovers late.
//! - Quicker answers lower the pace. Otherwise a pace from a slow spell could never fall. No simulated world shows
//!   the harm.
//! - The old pace comes back if the new one gets far more. Otherwise "10 clients" has five times the latency.
//! - A later new pace needs both few answers and a descent, or a very long descent. Otherwise "10 clients" has six
//!   times the latency.
//! - The first new pace gets the limit that the onset's throughput needs. Otherwise "600 ms on 20 workers" climbs too
//!   slowly.

use super::capacity::{Capacity, Served};
use super::descent::Descent;
use super::onset::BACKLOG;
use super::pace::Pace;
use super::round::Summary;

/// Added in each round, and more while latency is far from the time limit. Of several clients, those with
/// small limits then grow while the others shrink, toward fair shares.
const FAIRNESS: f64 = 0.35;
/// A latency is far from the time limit if it is under this share of it.
const FAR: f64 = 0.6;

/// No round takes more than this share off the limit.
const DEEPEST_CUT: f64 = 0.5;

/// The pace goes halfway to a round whose latency is under this share of it.
const QUICKER: f64 = 0.85;

/// Shares of the capacity. Under the first, a latency that is still too high is no queue. A later change of pace needs the
/// second and a descent, or several clients would take each other's queue for the pace without end.
const IDLE: f64 = 0.7;
const FAR_IDLE: f64 = 0.4;
/// Under this limit the descent is enough, or a client would be left behind by those that have changed theirs.
const SQUEEZED: f64 = 1.6;
/// Over this share, the new pace was other clients' queue after all.
const GREEDY: f64 = 1.3;

/// The limit doubles while the queue is under this share of the aim.
const NO_QUEUE: f64 = 0.5;

/// As in TCP. A pause leaves the limit at one, from where it would take dozens of rounds to climb.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SlowStart {
    Due,
    On,
    Over,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Control {
    pub(super) limit: f64,
    /// Whether other clients may share the queue. A process's own runtime has no others.
    pub(super) is_shared: bool,
    pub(super) descent: Option<Descent>,
    capacity: Capacity,
    served: Served,
    slow_start: SlowStart,
    has_had_a_new_pace: bool,
    /// To go back to.
    old_pace: Option<Pace>,
}

impl Control {
    pub(super) fn new(limit: f64, capacity: Capacity) -> Self {
        Self {
            limit: limit.max(1.0),
            is_shared: true,
            descent: None,
            capacity,
            served: Served::default(),
            slow_start: if capacity.least == 0.0 { SlowStart::Due } else { SlowStart::Over },
            has_had_a_new_pace: false,
            old_pace: None,
        }
    }

    /// It holds the load where it is.
    pub(super) fn at(in_flight: u64) -> Self {
        Self::new(in_flight as f64 + 1.0, Capacity::UNKNOWN)
    }

    /// `was_full` says whether the limit held any call back in this round.
    pub(super) fn adjust(&mut self, pace: &mut Pace, round: &Summary, was_full: bool) {
        let sent_at = round.most_in_flight.map_or(self.limit, |load| load as f64);
        let (load, seen) =
            (self.limit.min(sent_at), Pace { calm_mean: pace.calm_mean, ..Pace::of(round) });
        // The dependency also works on attempts from before the limit, and on those whose callers have gone.
        let is_in_backlog = sent_at > 2.0 * self.limit + BACKLOG as f64 || round.has_many_late();
        if round.answered > 0 && round.low < QUICKER * pace.low {
            let mean = round.mean.max(pace.mean * round.low / pace.low);
            *pace = pace.toward(Pace { mean, ..seen }, 0.5);
        }
        if self
            .old_pace
            .take_if(|old| pace.low - old.low <= NO_QUEUE * old.aim(round.time_limit))
            .is_some()
        {
            // The slow spell is over, and the next is judged as the first was.
            self.has_had_a_new_pace = false;
        }
        let (queue, aim) = (pace.queue(round), pace.aim(round.time_limit));
        let scale = (pace.mean + aim) / (pace.mean + queue);
        let has_no_queue = round.late_share == 0.0 && queue <= NO_QUEUE * aim;
        self.slow_start = match self.slow_start {
            _ if round.answered == 0 && load < 2.0 => SlowStart::Due,
            SlowStart::Due | SlowStart::On if has_no_queue => SlowStart::On,
            SlowStart::Due if is_in_backlog => SlowStart::Due,
            SlowStart::On if scale >= 1.0 && !round.has_many_late() => SlowStart::On,
            _ => SlowStart::Over,
        };
        let fairness = self.fairness(round, load);
        self.limit = match scale {
            _ if round.is_near_the_limit() => {
                load * scale.min(1.0 - round.late_share).max(DEEPEST_CUT)
            }
            ..1.0 => load * scale.sqrt().max(DEEPEST_CUT) + fairness,
            _ if !was_full => self.limit,
            _ if has_no_queue && self.slow_start == SlowStart::On => 2.0 * self.limit,
            _ => self.limit * scale.sqrt() + fairness,
        }
        .max(1.0);

        self.served =
            if was_full && !is_in_backlog { self.served.after(round) } else { Served::default() };
        self.descent = (scale < 1.0 && !is_in_backlog)
            .then(|| Descent::after(self.descent, round.low, sent_at, load));
        if self.shows_a_new_pace(sent_at) {
            // The first time, this skips the climb to the new pace's limit.
            let throughput = if self.has_had_a_new_pace { 0.0 } else { self.capacity.least };
            self.limit = (throughput * seen.target(round.time_limit)).max(2.0 * load);
            self.old_pace.get_or_insert(std::mem::replace(pace, seen));
            (self.descent, self.served, self.has_had_a_new_pace) = (None, Served::default(), true);
        } else if self.served.is_over(GREEDY, self.capacity) {
            *pace = self.old_pace.take().unwrap_or(*pace);
        }
    }

    fn shows_a_new_pace(&self, load: f64) -> bool {
        let Some(descent) = self.descent else { return false };
        let is_under = |share| self.served.is_under(share, self.capacity);
        if self.has_had_a_new_pace {
            // The capacity may have been measured far too low, or not at all.
            let is_sure = is_under(FAR_IDLE)
                || self.limit < SQUEEZED
                || self.capacity.least == 0.0
                || descent.is_endless();
            descent.shows_a_new_pace(load) && is_sure
        } else {
            descent.shows_a_new_pace(load) || is_under(IDLE)
        }
    }

    /// It is withheld from a descent that has stalled, which then goes on until it shows whether there is a queue.
    /// That is done for the first new pace only, or several clients would take each other's queue for the pace.
    fn fairness(&self, round: &Summary, load: f64) -> f64 {
        let room = (1.0 - round.mean / (FAR * round.time_limit)).max(0.0);
        let is_withheld = room > 0.0
            && !self.has_had_a_new_pace
            && self.descent.is_some_and(Descent::has_stalled);
        if self.is_shared && !is_withheld { FAIRNESS * (1.0 + load.sqrt() * room) } else { 0.0 }
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
