//! Tells a queue that goes on growing from a batch's. Pure.
//!
//! A service's calls come whatever becomes of the others, so its queue grows until some are refused. A batch has a
//! fixed number of workers, or sends everything at once. Its queue stops growing by itself, and refusals would only
//! fail its whole list in a moment.

use super::quota::LONGEST_GAP;
use crate::base::time::{Nanos, SECOND, Tick};

/// The calls here have grown once they are above their last mark by this part of it, and by this much.
/// Less is a batch's workers coming and going.
const GROWTH: (u128, u128) = (16, 2);

/// A batch's workers have all come by then. Other traffic adds to their queue under a quota, but does not double it.
const START: Nanos = SECOND;

/// Calls that come this many times as fast once they are refused are a loop's after all. The queue is then no crowd's
/// until it has grown by the same factor.
const FAR_MORE: u32 = 4;

/// Amounts are weights, so that under `max_cost` many small calls count for little.
#[derive(Debug, Default)]
pub(super) struct Callers {
    /// The most that has been waiting or running since the queue formed, and when that was.
    mark: u128,
    grew_at: Tick,
    /// When the queue formed, and its mark at the end of `START`.
    formed: Tick,
    first_mark: u128,
    /// The mark of a queue that has turned out to be a loop's. It lasts while calls go on queueing.
    loop_mark: u128,
    last_queued: Tick,
    crowd: Option<Crowd>,
}

#[derive(Clone, Copy, Debug)]
struct Crowd {
    /// What came in a nanosecond before any was refused.
    rate: f64,
    /// How far its calls are ahead of `FAR_MORE` times that.
    rush: f64,
    last_call: Tick,
    /// It is forgotten once it has neither grown nor been refused for as long as it took to show.
    last_refusal: Tick,
    lasts: Nanos,
}

/// A call that has just come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Newcomer {
    pub(super) weight: u64,
    /// All that is waiting or running, with it.
    pub(super) here: u128,
    pub(super) finds_a_queue: bool,
    pub(super) is_retry: bool,
}

impl Callers {
    pub(super) fn are_a_crowd(&self) -> bool {
        self.crowd.is_some()
    }

    pub(super) fn note_arrival(&mut self, newcomer: Newcomer, now: Tick) {
        let Newcomer { weight, here, finds_a_queue, is_retry } = newcomer;
        self.follow_crowd(weight, here, now);
        if finds_a_queue {
            self.last_queued = now;
        } else if now.since(self.last_queued) > LONGEST_GAP {
            self.loop_mark = 0;
        }
        if !finds_a_queue && self.crowd.is_none() {
            (self.mark, self.formed) = (here, now);
        } else if is_retry {
            // It has only been away for its backoff.
            self.mark = self.mark.max(here);
        } else if here >= self.mark + (self.mark / GROWTH.0).max(GROWTH.1) {
            (self.mark, self.grew_at) = (here, now);
        }
        if now.since(self.formed) < START {
            self.first_mark = self.mark;
        }
    }

    fn follow_crowd(&mut self, weight: u64, here: u128, now: Tick) {
        let Some(crowd) = &mut self.crowd else { return };
        let since = now.since(std::mem::replace(&mut crowd.last_call, now));
        let usual = f64::from(FAR_MORE) * crowd.rate * since as f64;
        crowd.rush = (crowd.rush - usual).max(0.0) + weight as f64;
        // A crowd's own bursts are no larger than its queue was.
        if crowd.rush > self.mark as f64 {
            (self.crowd, self.loop_mark) = (None, self.mark);
        } else if now.since(crowd.last_refusal.max(self.grew_at)) > crowd.lasts {
            (self.crowd, self.mark) = (None, here);
        }
    }

    /// Whether the queue is no more than a batch and some other traffic could make it.
    pub(super) fn may_be_a_batch(&self) -> bool {
        self.mark <= 2 * self.first_mark
    }

    /// A call has waited longer than one should, and `others` have come meanwhile.
    pub(super) fn note_overdue(&mut self, waited: Nanos, others: u64, now: Tick) {
        let is_growing = now.since(self.grew_at) < waited / 2
            && self.mark > u128::from(FAR_MORE) * self.loop_mark;
        if self.crowd.is_none() && is_growing {
            let rate = others as f64 / waited as f64;
            self.crowd =
                Some(Crowd { rate, rush: 0.0, last_call: now, last_refusal: now, lasts: waited });
        }
    }

    pub(super) fn note_refusal(&mut self, now: Tick) {
        self.crowd.iter_mut().for_each(|crowd| crowd.last_refusal = now);
    }
}
