//! Tells a hung peer from impatient callers, when attempts are cut short. Pure.

use std::ops::AddAssign;

use crate::base::counters::{Ring, STEPS};
use crate::base::time::{Nanos, Tick};

#[derive(Clone, Copy, Debug, Default)]
struct Latencies {
    count: u64,
    micros: u64,
}

impl AddAssign for Latencies {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.micros = self.micros.saturating_add(other.micros);
    }
}

/// Whether an attempt had used nine tenths of its own limit.
pub(super) fn nearly_timed_out(ran: Nanos, limit: Option<Nanos>) -> bool {
    limit.is_some_and(|limit| ran >= limit - limit / 10)
}

#[derive(Debug)]
pub(super) struct Stall {
    step: Nanos,
    /// Only a healthy call turns it, so the mean outlasts an outage of any length.
    healthy: Ring<Latencies>,
    last_answer: Tick,
    /// From when, and until when, attempts have gone unanswered.
    unanswered: Option<(Tick, Tick)>,
}

impl Stall {
    pub(super) fn new(step: Nanos, now: Tick) -> Self {
        Self { step, healthy: Ring::new(now, step), last_answer: now, unanswered: None }
    }

    pub(super) fn resize(&mut self, step: Nanos) {
        self.step = step;
        self.healthy.resize(step);
    }

    pub(super) fn healthy(&mut self, count: u64, micros: u64, at: Tick) {
        self.healthy.advance(at);
        self.healthy.add(Latencies { count, micros });
    }

    pub(super) fn answered(&mut self, at: Tick) {
        self.last_answer = at;
        self.unanswered = None;
    }

    /// Notes an attempt that got no answer, and says whether the peer looks hung.
    pub(super) fn unanswered(&mut self, started: Tick, ended: Tick, limit: Option<Nanos>) -> bool {
        let mut since = started.max(self.last_answer);
        // A whole window with no attempt at all is idleness, and starts the count again.
        let window = self.step * STEPS;
        if let Some((earlier, _)) =
            self.unanswered.filter(|(_, last)| started.since(*last) < window)
        {
            since = since.min(earlier);
        }
        self.unanswered = Some((since, ended));

        let Latencies { count, micros } = self.healthy.sum();
        let patience = match micros.saturating_mul(2_000).checked_div(count) {
            Some(twice_the_mean) => twice_the_mean,
            None => limit.map_or(Nanos::MAX, |limit| limit / 10),
        };
        ended.since(since) >= self.step && ended.since(started) > patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    fn at(seconds: u64) -> Tick {
        Tick(seconds * SECOND)
    }

    #[test]
    fn with_no_healthy_call_to_go_by_an_attempt_must_outlast_a_tenth_of_its_limit() {
        for (ran, is_hung) in [(2 * SECOND, false), (2 * SECOND + 1, true)] {
            let mut stall = Stall::new(SECOND, at(0));
            assert_eq!(stall.unanswered(at(0), Tick(ran), Some(20 * SECOND)), is_hung);
        }
    }

    #[test]
    fn a_whole_window_without_attempts_starts_the_count_again() {
        for (idle, is_hung) in [(10 * SECOND - 1, true), (10 * SECOND, false)] {
            let (mut stall, started) = (Stall::new(SECOND, at(0)), at(1).after(idle));
            stall.unanswered(at(0), at(1), Some(10));
            assert_eq!(stall.unanswered(started, started.after(5), Some(10)), is_hung);
        }
    }

    #[test]
    fn a_longer_window_asks_for_a_longer_silence() {
        let mut stall = Stall::new(SECOND, at(0));
        stall.resize(3 * SECOND);
        let hung = [2, 3].map(|ended| stall.unanswered(at(0), at(ended), Some(SECOND)));
        assert_eq!(hung, [false, true]);
    }
}
