//! Tells the answers that never stood in the dependency's queue, such as a cache's, from the rest. Pure.
//!
//! Whatever has queued takes at least as long as the queue does. So an answer that is far quicker than the slow
//! ones has gone another way, and would only hide that queue.

use super::round::{Reply, Sample};
use crate::base::time::{Nanos, SECOND, Tick};

/// The slow answers are this share of those that are not quick.
const SLOW: f64 = 0.1;
/// How far one answer moves the estimate, as a share of it.
const STEP: f64 = 0.4;

/// A quick answer takes under this share of a slow one's time. It also takes under the other share of that time
/// when all was calm, or the first answers after a backlog would be quick.
const FAR_QUICKER: f64 = 0.25;
const QUICKER_THAN_CALM: f64 = 0.5;

/// After so long with nothing but quick answers, they are the dependency's pace.
const FORGOTTEN_AFTER: Nanos = 10 * SECOND;
/// The same, for so many in a row under a limit, over this long. Slow ones would have piled up, if there were any.
const MOST_IN_A_ROW: u8 = 20;
const SHORTEST_ROW: Nanos = SECOND / 2;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quick {
    /// The latency above which the slow answers lie, now and in calm times.
    slow: f64,
    calm: f64,
    /// Whether the last answer to move `slow` was above it.
    is_rising: bool,
    last_other: Tick,
    in_a_row: u8,
    /// As the row began. With more, it starts over.
    in_flight: u32,
}

impl Quick {
    pub(super) fn covers(self, ran: Nanos) -> bool {
        (ran as f64) < (FAR_QUICKER * self.slow).min(QUICKER_THAN_CALM * self.calm)
    }

    pub(super) fn note_calm(&mut self, weight: f64) {
        self.calm += weight * (self.slow - self.calm);
    }

    /// `in_flight` is `None` while there is no limit.
    pub(super) fn add(&mut self, sample: Sample, in_flight: Option<u64>, now: Tick) {
        let others = in_flight.map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        if self.in_a_row > 0 && others.is_some_and(|others| others <= self.in_flight) {
            self.in_a_row = self.in_a_row.saturating_add(1);
        } else {
            (self.in_a_row, self.in_flight) = (1, others.unwrap_or(0));
        }
        let longest = if self.in_a_row > MOST_IN_A_ROW { SHORTEST_ROW } else { FORGOTTEN_AFTER };
        let is_forgotten = now.since(self.last_other) > longest;
        let ran = sample.ran as f64;
        let before = self.slow;
        self.slow = match self.slow {
            slow if sample.reply != Reply::Answered => slow,
            slow if slow == 0.0 || is_forgotten => ran,
            _ if self.covers(sample.ran) => return,
            // A slowdown makes the slow answers rare, and these would outvote them.
            slow if self.is_rising && ran < QUICKER_THAN_CALM * self.calm => slow,
            slow if ran > slow => slow * (1.0 + STEP * (1.0 - SLOW)),
            slow => slow * (1.0 - STEP * SLOW),
        };
        if self.slow != before {
            self.is_rising = self.slow > before;
        }
        (self.last_other, self.in_a_row) = (now, 0);
    }
}
