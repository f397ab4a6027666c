//! The results that the adaptive limit judges together. Pure. Times are seconds.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - A round ends early while attempts pile up. Otherwise seed 6245 loses a tenth of its capacity.
//! - Successes that were only counted are left out beside quick answers. Otherwise the capacity is taken for five
//!   times what it is, as in seed 6405 with quick calls.
//! - A round lasts half as long as its quickest answer. Otherwise "800 ms away" is taken for a queue.
//! - A round of timeouts lasts a quarter of the time limit. Otherwise "600 ms on 20 workers" fails.
//! - Callers who give up show the time limit, which stands until an answer takes longer. Otherwise with callers who
//!   leave, seed 6274 falls from 73% to 42%.

use std::num::NonZeroU64;

use crate::base::time::{Nanos, Tick};

const MOST_KEPT: usize = 255;

/// A round has at least this many results, of which a pace needs half to be answers. A limit of one or two waits for fewer.
const RESULTS: u64 = 8;
const MOST_RESULTS: u64 = 200;
const SHORTEST: f64 = 0.02;

/// Without a limit, a round lasts at least this share of its quickest answer's time. Otherwise the quickest of a few
/// widely spread answers would wander as a ramp does.
const OF_QUICKEST: f64 = 0.5;
/// A round ends early if this many attempts are in flight for each of its results, and it has lasted this many calm
/// latencies. Every moment then adds to the backlog.
const PILE_UP: u64 = 8;
/// With few answers, it lasts this share of the time limit, since a few timeouts in a row may be chance.
const OF_TIME_LIMIT: f64 = 0.25;

/// More late attempts than this share are not only the tail of the answers.
const MANY_LATE: f64 = 0.2;
/// Answers that take this share of the time limit are about to miss it.
const NEAR: f64 = 0.75;

pub(super) fn seconds(length: Nanos) -> f64 {
    length as f64 / 1e9
}

/// What an attempt says of the load. An error says nothing: less load may not cure it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) reply: Reply,
    pub(crate) sent: Tick,
    pub(crate) ran: Nanos,
    /// How long it waited for its slot, out of its `time_limit`.
    pub(crate) waited: Nanos,
    /// `Nanos::MAX` if it had none.
    pub(crate) time_limit: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reply {
    Answered,
    /// It used up its own `timeout`.
    TimedOut,
    /// Its caller gave up, who may only have been in a hurry.
    Abandoned,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    pub(super) began: Tick,
    /// The newest of the answers' latencies.
    latencies: Vec<f64>,
    answered: u64,
    late: u64,
    /// With the answers to attempts from before the limit changed.
    pub(super) all_answers: u32,
    /// Whether it has left any quick answer out.
    pub(super) has_quick: bool,
    /// As any of its attempts began.
    pub(super) most_in_flight: Option<NonZeroU64>,
    /// The longest time limit among its attempts.
    longest_limit: f64,
    /// The longest that a late one was given.
    longest_late: f64,
}

/// With no answer, each latency is the time limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Summary {
    pub(super) quickest: f64,
    /// The lower quartile. Every request stands in the same queue, so the quick ones show it best.
    pub(super) low: f64,
    pub(super) mean: f64,
    pub(super) answered: u64,
    pub(super) all_answers: u32,
    pub(super) has_quick: bool,
    pub(super) late_share: f64,
    pub(super) lasted: f64,
    pub(super) most_in_flight: Option<u64>,
    pub(super) time_limit: f64,
}

impl Summary {
    pub(super) fn has_many_late(&self) -> bool {
        self.late_share >= MANY_LATE
    }

    /// Whether attempts time out because all of them are slow, and not because some are lost or uneven.
    pub(super) fn is_near_the_limit(&self) -> bool {
        self.late_share > 0.0 && self.low >= NEAR * self.time_limit
    }

    pub(super) fn shows_a_pace(&self) -> bool {
        2 * self.answered >= RESULTS
    }

    pub(super) fn answers_a_second(&self) -> f64 {
        self.answered as f64 / self.lasted
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
impl Summary {
    /// A second in which ten attempts were answered, each in this time out of ten seconds.
    pub(super) fn at(latency: f64) -> Self {
        Self {
            quickest: latency,
            low: latency,
            mean: latency,
            answered: 10,
            all_answers: 10,
            has_quick: false,
            late_share: 0.0,
            lasted: 1.0,
            most_in_flight: None,
            time_limit: 10.0,
        }
    }
}

impl Round {
    pub(super) fn add(&mut self, sample: Sample) {
        let is_abandoned = sample.reply == Reply::Abandoned;
        let time_limit = if is_abandoned { sample.waited + sample.ran } else { sample.time_limit };
        self.longest_limit = self.longest_limit.max(seconds(time_limit));
        if sample.reply != Reply::Answered {
            self.longest_late = self.longest_late.max(seconds(time_limit));
            self.late += 1;
            return;
        }
        if self.latencies.len() < MOST_KEPT {
            self.latencies.push(seconds(sample.ran));
        } else {
            self.latencies[self.answered as usize % MOST_KEPT] = seconds(sample.ran);
        }
        self.answered += 1;
    }

    /// Successes that came so soon after a sample that they are taken to be like it, unless they may have been quick.
    pub(super) fn add_batch(&mut self, successes: u64) {
        if self.answered > 0 && !self.has_quick {
            self.answered += successes;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.answered + self.late == 0
    }

    /// Callers who give up from outside show theirs only by doing so.
    fn time_limit(&self) -> f64 {
        let has_many_late = self.late as f64 >= MANY_LATE * (self.answered + self.late) as f64;
        if has_many_late { self.longest_late } else { self.longest_limit }
    }

    /// It lasts at least as long as an attempt does at this `pace`.
    pub(super) fn is_over(&self, limit: Option<u64>, in_flight: u64, pace: f64, now: Tick) -> bool {
        let (results, lasted) = (self.answered + self.late, seconds(now.since(self.began)));
        let quickest = || self.latencies.iter().copied().fold(f64::MAX, f64::min);
        let is_piling_up =
            in_flight >= PILE_UP * results && pace > 0.0 && lasted >= PILE_UP as f64 * pace;
        // The pace of a slow spell that is over would leave a low limit as it is for many seconds.
        let newest = self.latencies.last().filter(|_| limit.is_some());
        lasted >= SHORTEST.max(newest.map_or(pace, |newest| pace.min(2.0 * newest)))
            && match limit {
                None if 2 * self.answered < RESULTS => {
                    results >= RESULTS && lasted >= OF_TIME_LIMIT * self.time_limit()
                }
                None if is_piling_up => lasted >= OF_QUICKEST / 2.0 * quickest(),
                None => results >= RESULTS && lasted >= OF_QUICKEST * quickest(),
                // The first answers under a new limit are its quickest, and would hide a queue.
                Some(limit) => {
                    let load = self.most_in_flight.map_or(limit, |load| load.get().min(limit));
                    results >= load.min(MOST_RESULTS).max(RESULTS.min(2 * load))
                }
            }
    }

    pub(super) fn summary(&mut self, now: Tick) -> Summary {
        let time_limit = &self.time_limit();
        let Self { latencies, answered, late, .. } = self;
        latencies.sort_unstable_by(f64::total_cmp);
        let at = |index: usize| latencies.get(index).copied().unwrap_or(*time_limit);
        let sum: f64 = latencies.iter().sum();
        Summary {
            quickest: at(0),
            low: at(latencies.len() / 4),
            mean: if latencies.is_empty() { *time_limit } else { sum / latencies.len() as f64 },
            answered: *answered,
            all_answers: self.all_answers,
            has_quick: self.has_quick,
            late_share: *late as f64 / (*answered + *late) as f64,
            lasted: seconds(now.since(self.began).max(1)),
            most_in_flight: self.most_in_flight.map(NonZeroU64::get),
            time_limit: *time_limit,
        }
    }

    /// Keeps the buffer, so that a warm call allocates nothing.
    pub(super) fn restart(&mut self, now: Tick) {
        self.latencies.clear();
        let latencies = std::mem::take(&mut self.latencies);
        *self = Self { began: now, latencies, ..Self::default() };
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
