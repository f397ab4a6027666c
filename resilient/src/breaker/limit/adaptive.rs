//! Finds how many attempts an overloaded dependency can take at once. Pure.
//!
//! Latency is the share of its time limit that an attempt used, so functions with different timeouts
//! can share a breaker. There is no limit until attempts are both slow and timing out. Then it holds
//! latency at a target: by Little's law, the latency of a saturated dependency is proportional to the
//! attempts in flight, so once a round the limit is scaled by target ÷ latency.

use crate::base::time::{Nanos, Tick};

/// A limit starts only once this share of a round is late. Latency alone may be a healthy burst.
const LATE_TO_START: f64 = 0.2;
const ROUND_RESULTS: u32 = 8;
/// The median of fewer is too noisy to follow all the way.
const FEW_RESULTS: u32 = 16;
const MOST_KEPT: usize = 255;
/// With no answer at all, the queue is longer than the time limit, and must drain first.
const DRAIN: f64 = 0.2;
/// Two latencies are alike if the smaller is this share of the larger.
const ALIKE: f64 = 0.75;
const FASTEST_CLIMB: f64 = 3.0;
/// While no queue shows, the limit climbs as if toward this latency, where attempts are not yet late.
const BOLD_LATENCY: f64 = 0.9;
const BOLD_CLIMB: f64 = 1.5;
/// A latency that holds for this many rounds, while the load varies this many times, is not a queue.
const PLATEAU_ROUNDS: u32 = 3;
const PLATEAU_MEASURED_AFTER: u32 = 8;
const PLATEAU_WIDTH: f64 = 2.0;
const QUIET_ROUNDS_TO_LIFT: u32 = 30;
/// For each round. A queue that builds up over some seconds must not be taken for the new normal.
const UNLOADED_RISE: f64 = 0.002;
const UNLOADED_FALL: f64 = 0.2;

/// The latency to aim for: the unloaded one, and a share of the time that it leaves.
///
/// A slow dependency gets a larger share, since its latency varies more. So does a small limit: of
/// several clients, those with small limits then grow while the others shrink, toward fair shares.
fn target(unloaded: f64, limit: f64) -> f64 {
    let spare = 1.0 - unloaded;
    unloaded + spare * (0.2 + 0.25 * unloaded + 0.35 * spare * spare / limit.sqrt())
}

fn are_alike(a: f64, b: f64) -> bool {
    a.min(b) >= ALIKE * a.max(b)
}

/// What an attempt says of the load. An error says nothing: less load may not cure it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) reply: Reply,
    pub(crate) time_limit: Nanos,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    After(Nanos),
    Late,
}

/// A change that is worth a line in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shift {
    Started { limit: u32 },
    Lifted,
}

#[derive(Debug, Default)]
struct Round {
    began: Option<Tick>,
    /// The newest of the answers' latencies.
    latencies: Vec<f64>,
    answered: u32,
    late: u32,
    most_in_flight: u32,
    refused: u32,
}

/// The lowest latency that has been seen since the trouble began, and the loads that gave it.
///
/// A dependency that has turned slow, or moved away, is slow at any load. Unless that is noticed, the
/// limit would starve it in pursuit of a latency that it can no longer give.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Plateau {
    latency: f64,
    least_in_flight: f64,
    most_in_flight: f64,
    rounds: u32,
}

impl Plateau {
    fn new(latency: f64, in_flight: f64) -> Self {
        Self { latency, least_in_flight: in_flight, most_in_flight: in_flight, rounds: 1 }
    }

    fn with(self, latency: f64, in_flight: f64) -> Self {
        if are_alike(self.latency, latency) {
            // The mean of its first rounds. Later ones have the queue that the limit allows in them.
            let weight = if self.rounds < PLATEAU_MEASURED_AFTER {
                1.0 / f64::from(self.rounds + 1)
            } else {
                0.0
            };
            Self {
                latency: self.latency + (latency - self.latency) * weight,
                least_in_flight: self.least_in_flight.min(in_flight),
                most_in_flight: self.most_in_flight.max(in_flight),
                rounds: self.rounds.saturating_add(1),
            }
        } else if latency < self.latency {
            // Not all the way at once, since a round may have only two results.
            Self::new(
                if latency < self.latency / 2.0 { latency } else { (latency + self.latency) / 2.0 },
                in_flight,
            )
        } else if in_flight <= self.least_in_flight.max(1.5) {
            // Slower at no more load. It may be other clients' queue, so it is believed bit by bit.
            Self::new(self.latency + (latency - self.latency) / 8.0, in_flight)
        } else {
            self
        }
    }

    fn is_unloaded(self, target: f64) -> bool {
        let is_wide = self.most_in_flight >= PLATEAU_WIDTH * self.least_in_flight;
        let cannot_go_lower = self.least_in_flight < 1.5 && self.latency > ALIKE * target;
        self.rounds >= PLATEAU_ROUNDS && (is_wide || cannot_go_lower)
    }
}

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    limit: Option<f64>,
    /// Rounds in a row in which the limit refused nothing.
    quiet_rounds: u32,
    unloaded_latency: Option<f64>,
    plateau: Option<Plateau>,
    /// Attempts admitted before this one ran under another limit, and say nothing of this one.
    first_that_counts: u64,
    round: Round,
}

impl Adaptive {
    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.map(|limit| limit.round() as u32)
    }

    pub(super) fn note_in_flight(&mut self, in_flight: u32) {
        self.round.most_in_flight = self.round.most_in_flight.max(in_flight);
    }

    pub(super) fn note_refusal(&mut self) {
        self.round.refused = self.round.refused.saturating_add(1);
    }

    /// Successes that came with no limit in force, and so soon after a sample that they are taken to be like it.
    pub(super) fn add_batch(&mut self, successes: u32) {
        if self.limit.is_none() && !self.round.latencies.is_empty() {
            self.round.answered = self.round.answered.saturating_add(successes).min(u32::MAX / 4);
        }
    }

    /// `attempt` and `next_attempt` are numbers in the order of admission.
    pub(super) fn learn(
        &mut self,
        sample: Sample,
        attempt: u64,
        next_attempt: u64,
        now: Tick,
    ) -> Option<Shift> {
        if attempt < self.first_that_counts {
            return None;
        }
        let began = *self.round.began.get_or_insert(now);
        self.round.add(sample);
        if !self.has_enough(now.since(began), sample.time_limit) {
            return None;
        }

        let (before, latency) = (self.limit(), self.round.median());
        self.track_unloaded(latency);
        self.limit = self.after_round(latency);
        self.round.latencies.clear();
        self.round =
            Round { latencies: std::mem::take(&mut self.round.latencies), ..Round::default() };
        if self.limit() != before {
            self.first_that_counts = next_attempt;
        }
        match (before, self.limit()) {
            (None, Some(limit)) => Some(Shift::Started { limit }),
            (Some(_), None) => Some(Shift::Lifted),
            _ => None,
        }
    }

    fn has_enough(&self, lasted: Nanos, time_limit: Nanos) -> bool {
        let Round { answered, late, most_in_flight, .. } = self.round;
        let needed = match self.limit() {
            None => ROUND_RESULTS,
            // Behind an open breaker there are only probes to go by.
            Some(_) if answered == 0 && lasted >= time_limit / 2 => 2,
            Some(limit) if late >= answered => ROUND_RESULTS.min(limit.saturating_mul(2)),
            // The first answers under a new limit are its quickest, and would hide a queue.
            Some(limit) => {
                ROUND_RESULTS.min(limit.saturating_mul(2)).max(most_in_flight.min(limit))
            }
        };
        answered + late >= needed && lasted >= time_limit / 10
    }

    fn track_unloaded(&mut self, latency: f64) {
        let is_calm = self.limit.is_none() && self.round.late == 0;
        self.unloaded_latency = match self.unloaded_latency {
            None => is_calm.then_some(latency),
            Some(unloaded) if latency < unloaded => {
                Some(unloaded + UNLOADED_FALL * (latency - unloaded))
            }
            Some(unloaded) if is_calm => Some(unloaded + UNLOADED_RISE * (latency - unloaded)),
            unchanged => unchanged,
        };
    }

    fn after_round(&mut self, latency: f64) -> Option<f64> {
        let Round { answered, late, most_in_flight, refused, .. } = self.round;
        let in_flight = self.limit.unwrap_or(f64::MAX).min(most_in_flight.max(1).into());
        let target_now = |this: &Self| target(this.unloaded_latency.unwrap_or(0.0), in_flight);
        let is_timing_out = f64::from(late) >= LATE_TO_START * f64::from(answered + late);
        if self.limit.is_none() && !(is_timing_out && latency > target_now(self)) {
            return None;
        }

        let so_far = self.plateau.filter(|_| self.limit.is_some());
        self.plateau = (answered > late).then(|| {
            so_far.map_or(Plateau::new(latency, in_flight), |it| it.with(latency, in_flight))
        });
        let unloaded = self.plateau.filter(|plateau| plateau.is_unloaded(target_now(self)));
        self.unloaded_latency = unloaded.map(|plateau| plateau.latency).or(self.unloaded_latency);

        let scale = match target_now(self) / latency {
            _ if answered == 0 => DRAIN,
            scale if answered < FEW_RESULTS && (late == 0 || scale > 1.0) => scale.sqrt(),
            scale => scale,
        };
        // A latency that happens to equal the target would hold the limit still, and stay unexplained.
        let hovering = self
            .plateau
            .filter(|it| it.rounds == PLATEAU_MEASURED_AFTER && are_alike(it.latency, latency));
        if let Some(plateau) = hovering.filter(|_| unloaded.is_none() && refused > 0) {
            return Some(
                (PLATEAU_WIDTH * plateau.least_in_flight + 1.0)
                    .min(in_flight * BOLD_LATENCY / latency)
                    .max(1.0),
            );
        }
        self.quiet_rounds = if scale >= 1.0 && refused == 0 { self.quiet_rounds + 1 } else { 0 };
        match (self.limit, unloaded.filter(|plateau| latency <= 1.1 * plateau.latency)) {
            (None, _) => Some((in_flight * scale).max(1.0)),
            _ if scale < 1.0 => Some((in_flight * scale).max(1.0)),
            (limit, _) if refused == 0 => {
                limit.filter(|_| self.quiet_rounds < QUIET_ROUNDS_TO_LIFT)
            }
            (Some(limit), None) => Some(limit * scale.min(FASTEST_CLIMB)),
            (Some(limit), Some(no_queue)) => {
                let bold = scale.max((BOLD_LATENCY / latency).min(BOLD_CLIMB)).min(FASTEST_CLIMB);
                Some(no_queue.most_in_flight.max(limit * bold))
            }
        }
    }
}

impl Round {
    fn add(&mut self, sample: Sample) {
        let Reply::After(ran) = sample.reply else { return self.late += 1 };
        let latency = (ran as f64 / sample.time_limit.max(1) as f64).min(1.0);
        match self.latencies.get_mut(self.answered as usize % MOST_KEPT) {
            Some(oldest) => *oldest = latency,
            None => self.latencies.push(latency),
        }
        self.answered += 1;
    }

    /// Of the answers. With none, it is the whole of the time limit.
    fn median(&mut self) -> f64 {
        match self.latencies.len() {
            0 => 1.0,
            kept => *self.latencies.select_nth_unstable_by(kept / 2, f64::total_cmp).1,
        }
    }
}

#[cfg(test)]
mod tests;
