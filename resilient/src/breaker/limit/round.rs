//! The results that the adaptive limit judges together. Pure. Times are seconds.

use crate::base::time::{Nanos, Tick};

const MOST_KEPT: usize = 255;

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
    pub(super) answered: u64,
    pub(super) late: u64,
    pub(super) most_in_flight: u64,
    /// The longest of its attempts'.
    pub(super) time_limit: f64,
}

/// With no answer, each latency is the time limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Summary {
    pub(super) quickest: f64,
    /// The lower quartile. Every request stands in the same queue, so the quick ones show it best.
    pub(super) low: f64,
    pub(super) mean: f64,
    pub(super) answered: u64,
    pub(super) late_share: f64,
    pub(super) lasted: f64,
}

impl Summary {
    pub(super) fn answers_a_second(&self) -> f64 {
        self.answered as f64 / self.lasted
    }
}

impl Round {
    pub(super) fn add(&mut self, sample: Sample) {
        let is_abandoned = sample.reply == Reply::Abandoned;
        let time_limit = if is_abandoned { sample.waited + sample.ran } else { sample.time_limit };
        self.time_limit = self.time_limit.max(seconds(time_limit));
        if sample.reply != Reply::Answered {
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

    /// Successes that came so soon after a sample that they are taken to be like it.
    pub(super) fn add_batch(&mut self, successes: u64) {
        if self.answered > 0 {
            self.answered += successes;
        }
    }

    pub(super) fn quickest(&self) -> f64 {
        self.latencies.iter().copied().fold(f64::MAX, f64::min)
    }

    pub(super) fn summary(&mut self, now: Tick) -> Summary {
        let Self { latencies, answered, late, time_limit, .. } = self;
        latencies.sort_unstable_by(f64::total_cmp);
        let at = |index: usize| latencies.get(index).copied().unwrap_or(*time_limit);
        let sum: f64 = latencies.iter().sum();
        Summary {
            quickest: at(0),
            low: at(latencies.len() / 4),
            mean: if latencies.is_empty() { *time_limit } else { sum / latencies.len() as f64 },
            answered: *answered,
            late_share: *late as f64 / (*answered + *late) as f64,
            lasted: seconds(now.since(self.began).max(1)),
        }
    }

    /// Keeps the buffer, so that a warm call allocates nothing.
    pub(super) fn restart(&mut self, in_flight: u64, now: Tick) {
        self.latencies.clear();
        let latencies = std::mem::take(&mut self.latencies);
        *self = Self { began: now, latencies, most_in_flight: in_flight, ..Self::default() };
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
