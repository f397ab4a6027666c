//! Moves a limit that is in force, once a round. Pure. Times are seconds.
//!
//! By Little's law, the latency of a saturated dependency is proportional to the attempts in flight. So the limit
//! moves toward limit × target ÷ latency, by half of the way on a logarithmic scale.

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

#[derive(Clone, Copy, Debug)]
pub(super) struct Control {
    pub(super) limit: f64,
    /// The answers in a second while the queue grew, until there is a new pace. It skips the climb to that pace's limit.
    throughput: Option<f64>,
    /// Whether other clients may share the queue. A process's own runtime has no others.
    pub(super) is_shared: bool,
    pub(super) descent: Option<Descent>,
}

impl Control {
    pub(super) fn new(limit: f64, throughput: f64) -> Self {
        Self { limit: limit.max(1.0), throughput: Some(throughput), is_shared: true, descent: None }
    }

    /// `was_full` says whether the limit held any call back in this round.
    pub(super) fn adjust(&mut self, pace: &mut Pace, round: &Summary, was_full: bool) {
        let sent_at = round.most_in_flight.map_or(self.limit, |load| load as f64);
        let (load, seen) =
            (self.limit.min(sent_at), Pace { calm_mean: pace.calm_mean, ..Pace::of(round) });
        // The dependency also works on attempts from before the limit, and on those whose callers have gone.
        let is_in_backlog = sent_at > 2.0 * self.limit + BACKLOG as f64 || round.has_many_late();
        if round.low < QUICKER * pace.low {
            let mean = round.mean.max(pace.mean * round.low / pace.low);
            *pace = pace.toward(Pace { mean, ..seen }, 0.5);
        }
        let (queue, aim) = (pace.queue(round), pace.aim(round.time_limit));
        let scale = (pace.mean + aim) / (pace.mean + queue);
        let fairness = self.fairness(round, load);
        self.limit = match scale {
            _ if round.is_near_the_limit() => {
                load * scale.min(1.0 - round.late_share).max(DEEPEST_CUT)
            }
            ..1.0 => load * scale.sqrt().max(DEEPEST_CUT) + fairness,
            _ if !was_full => self.limit,
            _ => self.limit * scale.sqrt() + fairness,
        }
        .max(1.0);

        self.descent = (scale < 1.0 && !is_in_backlog)
            .then(|| Descent::after(self.descent, round.low, sent_at, load));
        if self.descent.take_if(|it| it.shows_a_new_pace(sent_at)).is_some() {
            let as_at_onset = self.throughput.take().unwrap_or(0.0) * seen.target(round.time_limit);
            (self.limit, *pace) = (as_at_onset.max(2.0 * load), seen);
        }
    }

    /// It is withheld from a descent that has stalled, which then goes on until it shows whether there is a queue.
    /// That is done for the first new pace only, or several clients would take each other's queue for the pace without end.
    fn fairness(&self, round: &Summary, load: f64) -> f64 {
        let room = (1.0 - round.mean / (FAR * round.time_limit)).max(0.0);
        let is_withheld = room > 0.0
            && self.throughput.is_some()
            && self.descent.is_some_and(Descent::has_stalled);
        if self.is_shared && !is_withheld { FAIRNESS * (1.0 + load.sqrt() * room) } else { 0.0 }
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
