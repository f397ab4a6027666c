//! What follows an attempt: recording it, and deciding on another.

use super::{Call, Ended};
use crate::breaker::{End, Event};
use crate::context::{self, Signals};
use crate::fallback::On;
use crate::retry::{Halt, Situation};
use crate::time::{MILLISECOND, Tick};
use crate::verdict::{Health, Retry};
use crate::{Breaker, Verdict};

/// A peer keeps a margin back from the deadline that it is sent, as does each peer behind it. Its
/// "out of time" this near to our deadline is taken to be about our deadline.
const PEER_MARGINS: u64 = 250 * MILLISECOND;

impl Call<'_> {
    /// Records the attempt, and says whether it was the last. It takes the result away if that only
    /// reports that this call's own time ran out.
    #[inline(always)]
    pub fn settle<T, E>(
        &mut self,
        output: &mut Ended<T, E>,
        judge: impl FnOnce(&Result<T, E>) -> Verdict,
    ) -> bool {
        if let Some(result) = output {
            let verdict = judge(result);
            if result.is_ok() && verdict.is_healthy() && !verdict.asks_for_retry() {
                self.succeed();
                return true;
            }
            if let Some(is_last) = self.fail(verdict, result.is_err()) {
                return is_last;
            }
            *output = None;
        }
        self.expire()
    }

    #[inline(always)]
    fn succeed(&mut self) {
        if let Some(breaker) = &self.breaker {
            // A clock read is a large share of a call that never suspends.
            if self.suspended || breaker.watches_for_slow_calls() {
                self.now = Tick::now();
            }
        }
        self.record(End::Succeeded);
        if self.signals.has(Signals::OF_FAILURE) {
            self.signals = self.signals.without(Signals::OF_FAILURE);
        }
        if let Some(budget) = &self.budget {
            context::unspend(budget.id());
        }
    }

    /// Whether the attempt was the last, or `None` if it is to be treated as having run out of time.
    #[cold]
    fn fail(&mut self, verdict: Verdict, is_error: bool) -> Option<bool> {
        self.now = Tick::now();
        let blames_time =
            verdict.peer_expired || (is_error && self.signals.has(Signals::OUT_OF_TIME));
        let out_of_time = blames_time && self.now >= self.until;
        let is_recorded = verdict.health == Health::RecordedFailure;
        let user_decided = verdict.peer_expired && (verdict.retry == Retry::No || is_recorded);
        if out_of_time && self.plan.own_limit().is_some() && !user_decided {
            return None;
        }

        // A peer that obeyed our limit ran out of it a margin before we did. If the limit was the
        // timeout, that is worth a retry like any timeout. If not, it says nothing about the peer.
        let peer_obeyed = verdict.peer_expired && self.until.since(self.now) < PEER_MARGINS;
        let cut_short = out_of_time || (peer_obeyed && self.until == self.deadline);
        let was_our_timeout = peer_obeyed && verdict.retry == Retry::IfOurTimeout;
        let verdict = if was_our_timeout { verdict.retry() } else { verdict };
        self.record(if cut_short && !is_recorded { End::CutShort } else { verdict.health.into() });
        self.ending = if verdict.is_healthy() { On::NOTHING } else { On::FAILURE };
        if is_error && verdict.is_healthy() {
            self.ending = On::HEALTHY_ERROR;
        }
        if verdict.peer_gave_up {
            self.signals = self.signals.with(Signals::GAVE_UP);
        }

        if verdict.asks_for_retry() && !cut_short {
            return Some(!self.plan_retry(verdict));
        }
        if verdict.asks_for_retry() && self.retried > 0 {
            self.give_up(Halt::Deadline);
        } else if !verdict.is_healthy() {
            self.bar_retries_if_retried();
        } else if let Some(budget) = &self.budget {
            context::unspend(budget.id());
        }
        Some(true)
    }

    /// The attempt's time ran out. Says whether it was the last.
    #[cold]
    fn expire(&mut self) -> bool {
        self.now = Tick::now().max(self.until);
        if self.until == self.deadline {
            self.record(End::CutShort);
            self.miss_deadline();
            return true;
        }
        self.record(End::TimedOut);
        self.ending = On::TIMEOUT;
        self.signals = self.signals.without(Signals::OUT_OF_TIME);
        !self.plan_retry(Verdict::failure().retry())
    }

    /// Whether there will be a retry. If so, `until` is the end of the wait.
    fn plan_retry(&mut self, verdict: Verdict) -> bool {
        let Some(budget) = &self.budget else { return false };
        let situation = Situation {
            retried: self.retried,
            nested_gave_up: self.signals.has(Signals::GAVE_UP),
            spent_in_earlier_attempt: context::is_spent(budget.id()),
            breaker_open: self
                .breaker
                .as_ref()
                .is_some_and(|breaker| breaker.is_refusing(self.now)),
            time_left: (self.deadline != Tick::NEVER).then(|| self.deadline.since(self.now)),
            random: fastrand::u64(..),
        };
        let planned = self.plan.retries.wait(verdict, situation).and_then(|wait| {
            if budget.try_withdraw(self.now) { Ok(wait) } else { Err(Halt::Budget) }
        });
        match planned {
            Ok(wait) => {
                self.retried += 1;
                self.until = self.now.after(wait);
                self.signals = Signals::NONE;
                self.notes.next_attempt();
                self.count(Event::Retried);
                tracing::debug!(
                    target: "resilient",
                    function = self.site.function,
                    breaker = self.breaker.as_deref().map(Breaker::name),
                    retry = self.retried,
                    wait_ms = wait / MILLISECOND,
                    "retrying"
                );
            }
            // A healthy value that asked for a retry, as when polling, is no failure to give up on.
            Err(_) if self.ending == On::NOTHING => {}
            Err(why @ (Halt::Budget | Halt::NestedGaveUp)) => self.give_up(why),
            Err(why) if self.retried > 0 => self.give_up(why),
            Err(_) => {}
        }
        if planned == Err(Halt::Budget) {
            self.count(Event::Denied);
        }
        planned.is_ok()
    }
}
