//! Tells a hung peer from impatient callers, when attempts are cut short. Pure.

use crate::base::counters::STEPS;
use crate::base::time::{Nanos, Tick};

/// Whether an attempt had used nine tenths of its own limit.
pub(super) fn nearly_timed_out(ran: Nanos, limit: Option<Nanos>) -> bool {
    limit.is_some_and(|limit| ran >= limit - limit / 10)
}

#[derive(Debug)]
pub(super) struct Stall {
    last_answer: Tick,
    /// From when, and until when, attempts have gone unanswered.
    unanswered: Option<(Tick, Tick)>,
}

impl Stall {
    pub(super) fn answered(at: Tick) -> Self {
        Self { last_answer: at, unanswered: None }
    }

    /// Notes an attempt that got no answer, and says whether none has for a `step` of the window.
    pub(super) fn unanswered(&mut self, started: Tick, ended: Tick, step: Nanos) -> bool {
        let mut since = started.max(self.last_answer);
        // A whole window with no attempt at all is idleness, and starts the count again.
        let window = step * STEPS;
        if let Some((earlier, _)) =
            self.unanswered.filter(|(_, last)| started.since(*last) < window)
        {
            since = since.min(earlier);
        }
        self.unanswered = Some((since, ended));
        ended.since(since) >= step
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
    fn a_whole_window_without_attempts_starts_the_count_again() {
        for (idle, is_hung) in [(10 * SECOND - 1, true), (10 * SECOND, false)] {
            let (mut stall, started) = (Stall::answered(at(0)), at(1).after(idle));
            stall.unanswered(at(0), at(1), SECOND);
            assert_eq!(stall.unanswered(started, started.after(5), SECOND), is_hung);
        }
    }

    #[test]
    fn a_longer_window_asks_for_a_longer_silence() {
        let mut stall = Stall::answered(at(0));
        let hung = [2, 3].map(|ended| stall.unanswered(at(0), at(ended), 3 * SECOND));
        assert_eq!(hung, [false, true]);
    }
}
