//! Finds how many attempts an overloaded dependency can take at once. Pure.
//!
//! Latency is the share of its time limit that an attempt used, so functions with different timeouts
//! can share a breaker. By Little's law, the latency of a saturated dependency is proportional to the
//! attempts in flight. So once a round, the limit is scaled by how far latency is from a target.

use crate::base::time::{Nanos, Tick};

/// How much of the way from the unloaded latency to the time limit a queue may take up.
const QUEUE_SHARE: f64 = 0.3;
/// A limit starts only once this share of a round is late. Latency alone may be a healthy burst.
const LATE_TO_START: f64 = 0.2;
const ROUND_RESULTS: u32 = 8;
const MOST_KEPT: usize = 255;
const FASTEST_GROWTH: f64 = 3.0;
const QUIET_ROUNDS_TO_LIFT: u32 = 30;
/// For each round. A queue that builds up over some seconds must not be taken for the new normal.
const UNLOADED_RISE: f64 = 0.002;
/// If the limit falls this many times over this many rounds to no effect, the delay is not a queue.
const FUTILE_FALL: f64 = 2.5;
const FUTILE_ROUNDS: u32 = 3;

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

/// Rounds in a row that were mostly answered, and still above the target.
#[derive(Clone, Copy, Debug)]
struct Descent {
    from: f64,
    rounds: u32,
    best_latency: f64,
}

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    limit: Option<f64>,
    unloaded_latency: Option<f64>,
    /// Attempts admitted before this one ran under another limit, and say nothing of this one.
    first_that_counts: u64,
    round: Round,
    descent: Option<Descent>,
    quiet_rounds: u32,
}

impl Adaptive {
    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.map(|limit| limit as u32)
    }

    pub(super) fn note_in_flight(&mut self, in_flight: u32) {
        self.round.most_in_flight = self.round.most_in_flight.max(in_flight);
    }

    pub(super) fn note_refusal(&mut self) {
        self.round.refused = self.round.refused.saturating_add(1);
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
        let before = self.limit();
        let enough =
            before.map_or(ROUND_RESULTS, |limit| ROUND_RESULTS.min(limit.saturating_mul(2)));
        let began = *self.round.began.get_or_insert(now);
        self.round.add(sample);
        if self.round.answered + self.round.late < enough
            || now.since(began) < sample.time_limit / 10
        {
            return None;
        }

        self.end_round();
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

    fn end_round(&mut self) {
        let latency = self.round.median();
        let Round { answered, late, most_in_flight, refused, .. } = self.round;
        let is_calm = self.limit.is_none() && late == 0;
        self.unloaded_latency = match self.unloaded_latency {
            None => is_calm.then_some(latency),
            Some(unloaded) if latency < unloaded => Some((unloaded + latency) / 2.0),
            Some(unloaded) if is_calm => Some(unloaded + UNLOADED_RISE * (latency - unloaded)),
            unchanged => unchanged,
        };
        let unloaded = self.unloaded_latency.unwrap_or(0.0);
        let target = unloaded + QUEUE_SHARE * (1.0 - unloaded);

        let is_timing_out = f64::from(late) >= LATE_TO_START * f64::from(answered + late);
        if latency > target && (self.limit.is_some() || is_timing_out) {
            let in_use = self.limit.unwrap_or(f64::MAX).min(most_in_flight.max(1).into());
            self.limit = Some((in_use * target / latency).max(1.0));
            self.quiet_rounds = 0;
            self.descend(in_use, (answered > late).then_some(latency));
        } else if let Some(limit) = self.limit {
            self.descent = None;
            self.quiet_rounds = if refused > 0 { 0 } else { self.quiet_rounds + 1 };
            if refused > 0 {
                self.limit = Some(limit * FASTEST_GROWTH.min(target / latency) + 1.0);
            } else if self.quiet_rounds >= QUIET_ROUNDS_TO_LIFT {
                self.limit = None;
            }
        }
    }

    /// Tells distance from a queue: less load does not shorten it. `latency` is `None` for a round
    /// that was mostly late, which could be either.
    fn descend(&mut self, in_use: f64, latency: Option<f64>) {
        let Some(latency) = latency else { return self.descent = None };
        let descent =
            self.descent.get_or_insert(Descent { from: in_use, rounds: 0, best_latency: latency });
        descent.rounds += 1;
        descent.best_latency = descent.best_latency.min(latency);
        if descent.rounds >= FUTILE_ROUNDS && in_use <= (descent.from / FUTILE_FALL).max(1.0) {
            (self.unloaded_latency, self.limit) = (Some(descent.best_latency), Some(descent.from));
            self.descent = None;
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
