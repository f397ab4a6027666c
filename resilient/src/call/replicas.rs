//! What a call does differently when its body picks a replica.

use super::Call;
use crate::base::time::Tick;
use crate::context::picks::{Advice, Outlook};
use crate::outcome::error::Refusal;
use crate::outcome::verdict::Verdict;

impl Call<'_> {
    /// A function that has once been held back by its write is taken to write every time.
    #[inline]
    pub(super) fn can_retry(&self) -> bool {
        self.retried < self.setup.plan.retries.max
            && self.setup.site.warned_of_held_retry.get().is_none()
    }

    /// Call it before each poll. As with a wait for the breaker's own quota, a wait for a replica takes nothing from
    /// the attempt's `timeout`, and is no part of its latency.
    #[inline]
    pub(super) fn skip_any_wait(&mut self) {
        if self.attempt.context.has_details() {
            self.skip_wait();
        }
    }

    #[cold]
    fn skip_wait(&mut self) {
        let wait = self.attempt.context.take_wait();
        if wait > 0 {
            self.attempt.started = self.attempt.started.after(wait);
            self.attempt.permit.iter_mut().for_each(|permit| permit.skip(wait));
            self.attempt.move_limit(self.until(self.attempt.started));
        }
    }

    /// Turns a verdict on one replica into a verdict on the set.
    pub(super) fn follow_advice(&self, advice: Advice, verdict: Verdict, now: Tick) -> Verdict {
        match advice {
            // Nothing was sent, so the budget has no say. `pick` says `Resting` only to a call that will retry.
            Advice::Refused(refusal)
                if self.may_wait || matches!(refusal, Refusal::Resting { .. }) =>
            {
                Verdict { not_before: refusal.lasts().unwrap_or(0), ..verdict.free() }
            }
            Advice::Refused(_) => verdict,
            Advice::Failed(outlook) => self.after_a_replica(outlook, verdict, now),
        }
    }

    fn after_a_replica(&self, outlook: Outlook, verdict: Verdict, now: Tick) -> Verdict {
        if outlook.has_another && (outlook.is_suspect || verdict.is_throttled()) {
            return Verdict { not_before: 0, is_throttle: false, ..verdict.free() };
        }
        if verdict.delay().is_none() {
            return verdict;
        }
        let is_in_reach = outlook.ready_at < self.deadline
            && outlook.ready_at.since(now) <= self.setup.plan.retries.longest_delay();
        let at = if is_in_reach { outlook.ready_at } else { outlook.worth_a_try_at };
        Verdict { not_before: at.since(now), ..verdict }
    }
}
