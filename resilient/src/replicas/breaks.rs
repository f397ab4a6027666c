//! Whether a replica breaks the streams that it has begun to answer. Pure: the time is an argument.

use crate::base::time::{Nanos, SECOND, Tick};

const BREAKS_TO_SET_ASIDE: u32 = 3;
/// A stream may never end, so this long without a break also counts as well.
const FORGIVEN_AFTER: Nanos = 60 * SECOND;

#[derive(Clone, Debug, Default)]
pub(super) struct Breaks {
    /// Since a stream last ended well.
    count: u32,
    last: Tick,
}

impl Breaks {
    pub(super) fn are_a_habit(&self) -> bool {
        self.count >= BREAKS_TO_SET_ASIDE
    }

    /// Streams that were open together count once, since one restart breaks them all.
    pub(super) fn note_break(&mut self, started: Tick, now: Tick) {
        if !self.are_a_habit() && now.since(self.last) >= FORGIVEN_AFTER {
            self.count = 0;
        }
        if self.count == 0 || started >= self.last {
            (self.count, self.last) = (self.count.saturating_add(1), now);
        }
    }

    pub(super) fn note_good_end(&mut self) {
        self.count = 0;
    }

    /// One that is forgiven is set aside again by its next break.
    pub(super) fn note_answer(&mut self, now: Tick) {
        if self.are_a_habit() && now.since(self.last) >= FORGIVEN_AFTER {
            (self.count, self.last) = (BREAKS_TO_SET_ASIDE - 1, now);
        }
    }
}
