//! The results that a breaker judges. Pure.

use std::collections::VecDeque;
use std::ops::AddAssign;

use crate::base::counters::Ring;
use crate::base::time::Tick;
use crate::breaker::settings::{Settings, WindowSize};
use crate::outcome::attempt::AttemptOutcome;

/// An attempt, as the breaker counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counted {
    pub(crate) end: AttemptOutcome,
    pub(crate) slow: bool,
}

impl Counted {
    pub(crate) const HEALTHY: Self = Self { end: AttemptOutcome::Succeeded, slow: false };

    pub(crate) fn failed(self) -> bool {
        self.end.has_failed()
    }

    pub(crate) fn is_bad(self) -> bool {
        self.failed() || self.slow
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Results {
    pub(crate) calls: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) timed_out: u64,
    /// The failures that were errors with no verdict.
    pub(crate) unexplained: u64,
    pub(crate) slow: u64,
}

impl Results {
    fn of(outcome: Counted, times: u64) -> Self {
        let count = |applies: bool| if applies { times } else { 0 };
        Self {
            calls: times,
            succeeded: count(outcome.end == AttemptOutcome::Succeeded),
            failed: count(outcome.failed()),
            timed_out: count(outcome.end == AttemptOutcome::TimedOut),
            unexplained: count(outcome.end == AttemptOutcome::Unexplained),
            slow: count(outcome.slow),
        }
    }

    fn combine(&mut self, other: Self, with: fn(u64, u64) -> u64) {
        self.calls = with(self.calls, other.calls);
        self.succeeded = with(self.succeeded, other.succeeded);
        self.failed = with(self.failed, other.failed);
        self.timed_out = with(self.timed_out, other.timed_out);
        self.unexplained = with(self.unexplained, other.unexplained);
        self.slow = with(self.slow, other.slow);
    }
}

impl AddAssign for Results {
    fn add_assign(&mut self, other: Self) {
        self.combine(other, u64::saturating_add);
    }
}

/// The share that `bad` results are of `calls`, when `errors` of them were errors and not timeouts.
///
/// An error can come at once, while the successes that started beside it are still `running`, so it
/// is a share of those too. A timeout comes last, and is not.
pub(crate) fn share(bad: u64, errors: u64, calls: u64, running: u64) -> f64 {
    let [others, errors, calls, started] =
        [bad - errors, errors, calls, calls + running].map(|n| n as f64);
    // One division rounds as the literal does: 7 of 100 is 0.07, while 0.07 × 100 is above 7.
    (others * started + errors * calls) / (calls * started)
}

#[derive(Debug)]
pub(crate) struct Window {
    /// Attempts begun, less attempts ended.
    growth: Ring<i64>,
    /// A count window leaves it empty.
    by_time: Ring<Results>,
    by_count: Option<Box<LastCalls>>,
}

#[derive(Debug, Default)]
struct LastCalls {
    size: usize,
    outcomes: VecDeque<Counted>,
    sum: Results,
}

impl LastCalls {
    fn trim(&mut self) {
        let excess = self.outcomes.len().saturating_sub(self.size);
        for oldest in self.outcomes.drain(..excess) {
            self.sum.combine(Results::of(oldest, 1), u64::saturating_sub);
        }
    }
}

impl Window {
    pub(crate) fn new(settings: &Settings, now: Tick) -> Self {
        let mut window = Self {
            growth: Ring::new(now, settings.step()),
            by_time: Ring::new(now, settings.step()),
            by_count: None,
        };
        window.configure(settings);
        window
    }

    /// Keeps what fits the new size. A change between time and count starts empty, because one has
    /// no order and the other no times.
    pub(crate) fn configure(&mut self, settings: &Settings) {
        self.growth.resize(settings.step());
        self.by_time.resize(settings.step());
        match settings.window {
            WindowSize::Time(_) => self.by_count = None,
            WindowSize::Calls(size) => {
                self.by_time.clear();
                let last = self.by_count.get_or_insert_default();
                last.size = size as usize;
                last.trim();
            }
        }
    }

    pub(crate) fn advance(&mut self, now: Tick) {
        self.growth.advance(now);
        self.by_time.advance(now);
    }

    pub(crate) fn turns_at(&self) -> Tick {
        self.by_time.turns_at()
    }

    pub(crate) fn add(&mut self, outcome: Counted, times: u64) {
        let Some(last) = &mut self.by_count else {
            return self.by_time.add(Results::of(outcome, times));
        };
        let times = last.size.min(times as usize);
        last.outcomes.extend(std::iter::repeat_n(outcome, times));
        last.sum += Results::of(outcome, times as u64);
        last.trim();
    }

    pub(crate) fn grow(&mut self, attempts: i64) {
        self.growth.add(attempts);
    }

    /// The share that these failures are, which include all of its timeouts.
    pub(crate) fn share_of(&self, failed: u64) -> f64 {
        let Results { calls, timed_out, .. } = self.results();
        // While traffic and latency are steady, as many attempts end as begin, and this is zero.
        let results_to_come = self.growth.sum().try_into().unwrap_or(0);
        share(failed, failed - timed_out, calls, results_to_come)
    }

    pub(crate) fn results(&self) -> Results {
        self.by_count.as_ref().map_or_else(|| self.by_time.sum(), |last| last.sum)
    }

    pub(crate) fn clear(&mut self) {
        self.growth.clear();
        self.by_time.clear();
        if let Some(last) = &mut self.by_count {
            **last = LastCalls { size: last.size, ..LastCalls::default() };
        }
    }
}
