//! When a pick goes to a replica that has been set aside, to see whether it is back. Pure.

use crate::base::time::{Nanos, SECOND, Tick};

/// A sample may be a lost attempt, so one pick in this many is one, which keeps them out of the p99.
const PICKS_FOR_A_SAMPLE: u32 = 200;
/// A failure of a replica in service counts as this many picks: those that are set aside may be no worse.
const PICKS_FOR_A_FAILURE: u32 = 40;
/// A quiet service samples after this long, and this many picks.
pub(super) const QUIET: (Nanos, u32) = (10 * SECOND, 25);

/// A call that can't be retried fails by a bad sample. So it takes one only when that is overdue by a factor, which
/// grows with each.
const OVERDUE: [u32; 3] = [2, 8, 32];

/// A second sample goes only beside this many attempts for each, or a few workers would all end up hanging in one.
const ATTEMPTS_FOR_A_SAMPLE: u32 = 8;

/// One replica's samples are a quarter of its time aside apart, within these bounds.
const BETWEEN_SAMPLES: (Nanos, Nanos) = (SECOND / 2, 30 * SECOND);

#[derive(Debug)]
pub(super) struct Sampling {
    /// In picks.
    credit: u32,
    last: Tick,
    /// Those that calls with no retry have taken, since a replica was last back.
    costly: usize,
    pub(super) in_flight: u32,
}

impl Sampling {
    pub(super) fn new(now: Tick) -> Self {
        Self { credit: 0, last: now, costly: 0, in_flight: 0 }
    }

    pub(super) fn note_pick(&mut self) {
        self.credit = self.credit.saturating_add(1);
    }

    pub(super) fn note_failure(&mut self) {
        self.credit = self.credit.saturating_add(PICKS_FOR_A_FAILURE);
    }

    /// Others may be back too.
    pub(super) fn note_good_news(&mut self) {
        (self.credit, self.costly) = (PICKS_FOR_A_SAMPLE * OVERDUE[0], 0);
    }

    /// `awaited` is the set's attempts that have no answer yet.
    pub(super) fn is_due(&self, can_retry: bool, awaited: u32, now: Tick) -> bool {
        let factor = if can_retry { 1 } else { OVERDUE[self.costly] };
        let has_been_quiet =
            now.since(self.last) >= QUIET.0 * u64::from(factor) && self.credit >= QUIET.1 * factor;
        (self.credit >= PICKS_FOR_A_SAMPLE * factor || has_been_quiet)
            && self.in_flight.saturating_mul(ATTEMPTS_FOR_A_SAMPLE) <= awaited
    }

    pub(super) fn note_sample(&mut self, can_retry: bool, now: Tick) {
        (self.credit, self.last) = (0, now);
        self.costly = (self.costly + usize::from(!can_retry)).min(OVERDUE.len() - 1);
    }
}

/// When a replica may next be sampled, after an attempt that `ran` this long. One that hangs then keeps a worker for
/// at most a fifth of the time.
pub(super) fn next_sample(aside_since: Tick, ran: Nanos, now: Tick) -> Tick {
    let gap = (now.since(aside_since) / 4).clamp(BETWEEN_SAMPLES.0, BETWEEN_SAMPLES.1);
    now.after(gap.max(ran.saturating_mul(4).min(2 * BETWEEN_SAMPLES.1)))
}
