//! Tells a queue that goes on growing from a batch's. Pure.
//!
//! A service's calls come whatever becomes of the others, so its queue grows until some are refused. A batch has a
//! fixed number of workers, or sends everything at once. Its queue stops growing by itself, and refusals would only
//! fail its whole list in a moment.

use crate::base::time::{Nanos, Tick};

/// The calls here have grown once they are above their last mark by this part of it, and by this many.
/// Less is a batch's workers coming and going.
const GROWTH: (u64, u64) = (16, 2);

/// Calls that come this many times as fast once they are refused are a loop's after all.
const FAR_FASTER: f64 = 4.0;

#[derive(Debug, Default)]
pub(super) struct Callers {
    /// The most calls that have been waiting or running since the queue formed, and when that was.
    mark: u64,
    grew_at: Tick,
    crowd: Option<Crowd>,
}

#[derive(Clone, Copy, Debug)]
struct Crowd {
    /// The time between its calls before any was refused.
    gap: f64,
    /// How far its calls are ahead of `FAR_FASTER` times that rate.
    rush: f64,
    last_call: Tick,
    /// It is forgotten once nobody has been turned away for as long as it took to show.
    last_excess: Tick,
    lasts: Nanos,
}

impl Callers {
    pub(super) fn are_a_crowd(&self) -> bool {
        self.crowd.is_some()
    }

    /// `here` are the calls that are waiting or running, with the newcomer.
    pub(super) fn note_arrival(&mut self, here: u64, has_queue: bool, is_retry: bool, now: Tick) {
        if let Some(crowd) = &mut self.crowd {
            let since = now.since(std::mem::replace(&mut crowd.last_call, now));
            crowd.rush = (crowd.rush - FAR_FASTER * since as f64 / crowd.gap).max(0.0) + 1.0;
            // A crowd's own bursts are no larger than its queue was.
            let has_rushed = crowd.rush > self.mark as f64;
            if has_rushed || now.since(crowd.last_excess) > crowd.lasts {
                *self = Self { mark: here, ..Self::default() };
            }
        } else if !has_queue {
            self.mark = here;
        } else if is_retry {
            // It has only been away for its backoff.
            self.mark = self.mark.max(here);
        } else if here >= self.mark + (self.mark / GROWTH.0).max(GROWTH.1) {
            (self.mark, self.grew_at) = (here, now);
        }
    }

    /// A call has waited longer than one should, and so many `others` have come meanwhile.
    pub(super) fn note_overdue(&mut self, waited: Nanos, others: u64, now: Tick) {
        if self.crowd.is_none() && others > 0 && now.since(self.grew_at) < waited / 2 {
            let gap = waited as f64 / others as f64;
            self.crowd =
                Some(Crowd { gap, rush: 0.0, last_call: now, last_excess: now, lasts: waited });
        }
    }

    /// A call has been refused, or sent to the back.
    pub(super) fn note_excess(&mut self, now: Tick) {
        self.crowd.iter_mut().for_each(|crowd| crowd.last_excess = now);
    }
}
