//! What follows an attempt: recording it, and acting on the decision about another.

use super::attempt::Attempt;
use super::judge::{Judgement, Seen, judge};
use super::next::{Next, halted, next};
use super::{Call, Output, log};
use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::breaker::meter::Event;
use crate::context::findings::{Effect, Findings, When};
use crate::context::notes;
use crate::outcome::ending::{Ending, EndingKind};
use crate::outcome::verdict::Verdict;
use crate::retry::budget::Claim;
use crate::retry::decision::{Halt, Situation};

#[doc(hidden)]
pub enum Step<T, E> {
    Done(Output<T, E>),
    /// Drop the result before the wait: it may hold a connection.
    Retry(Output<T, E>),
}

impl<T, E> Step<T, E> {
    /// For a function without retries.
    #[inline]
    pub fn output(self) -> Output<T, E> {
        let (Self::Done(output) | Self::Retry(output)) = self;
        output
    }
}

impl<'a> Call<'a> {
    #[inline]
    pub fn settle<T, E>(
        &mut self,
        attempt: &mut Attempt<'a>,
        output: Output<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> Verdict,
    ) -> Step<T, E> {
        let seen = match output.as_ref().map(|result| (result, classify(result))) {
            Some((Ok(_), verdict)) if verdict.is_plain_success() => {
                self.succeed(attempt);
                return Step::Done(output);
            }
            Some((Ok(_), verdict)) => Seen::Value(verdict),
            Some((Err(_), verdict)) => Seen::Error(verdict),
            None => Seen::Nothing,
        };
        let next = self.decide(attempt, seen);
        // A result that only says that this attempt's time ran out gives way to our own error.
        let output = output.filter(|_| !matches!(self.ending, Ending::Stopped(_)));
        if matches!(next, Next::Retry(_)) { Step::Retry(output) } else { Step::Done(output) }
    }

    #[inline(always)] // An attempt that never suspended takes no time, and much then folds away.
    fn succeed(&mut self, attempt: &mut Attempt<'a>) {
        attempt.record_success();
        self.ending = Ending::Answered;
        if attempt.frame.findings.is_some()
            || self.retried > 0
            || notes::are_about(&attempt.frame.notes)
        {
            self.forgive(attempt);
        }
    }

    /// The attempt succeeded, so whatever failed before it or inside it has been handled.
    #[cold]
    fn forgive(&mut self, attempt: &mut Attempt<'a>) {
        self.findings =
            Some(self.findings().with(attempt.frame.findings.unwrap_or_default()).handled());
        // In this order, since nested calls on the same budget may have failed first.
        drop(std::mem::take(&mut attempt.frame.notes));
        self.retrier().into_iter().for_each(notes::unspend);
    }

    #[cold]
    fn decide(&mut self, attempt: &mut Attempt<'a>, seen: Seen) -> Next {
        let mut nested = attempt.frame.findings.unwrap_or_default();
        let (seen, now) = match seen {
            Seen::Error(verdict) if nested.out_of_time == When::JustNow => {
                (Seen::ErrorForLackOfTime(verdict), Tick::now())
            }
            // A timer may fire a moment before the clock says so.
            Seen::Nothing => (seen, Tick::now().max(attempt.frame.deadline)),
            _ => (seen, Tick::now()),
        };
        let mut judgement = judge(seen, self.time_limit(attempt.started), attempt.started, now);
        // A verdict speaks for one request, and the attempt may have made others before it.
        judgement.verdict.not_applied &= nested.effect == Effect::None;
        if let Some(breaker) = self.breaker {
            breaker.heed(judgement.verdict, now);
        }
        attempt.record(judgement.end, now);

        if matches!(seen, Seen::Nothing) {
            // The body was waiting on something else when its time ran out.
            nested = nested.aged();
        }
        if judgement.ending.kind() == EndingKind::Timeout {
            nested.out_of_time = When::Never;
        }
        if judgement.verdict.peer_gave_up {
            nested.gave_up = When::JustNow;
        }
        self.ending = judgement.ending;
        nested.effect = nested.effect.max(self.effect_of(&judgement));
        self.findings = Some(nested);
        self.notes = std::mem::take(&mut attempt.frame.notes);

        let next = match next(&judgement, &self.setup.plan.retries, self.situation(nested, now)) {
            Next::Retry(_) if !self.pay_for_retry(now) => {
                halted(self.ending, Halt::Budget, self.retried)
            }
            next => next,
        };
        match next {
            Next::Retry(wait) => self.schedule_retry(wait, now),
            Next::Done | Next::GiveUp(_) => self.end(next),
        }
        next
    }

    /// That of this attempt and the earlier ones.
    fn effect_of(&mut self, judgement: &Judgement) -> Effect {
        let is_write = !self.setup.plan.retries.idempotent;
        match judgement.ending {
            // A write is retried only while it has had no effect.
            _ if is_write && judgement.verdict.not_applied => Effect::None,
            _ if is_write => Effect::OfWrite,
            ending if ending.is_healthy() || judgement.verdict.not_applied => {
                self.findings().effect
            }
            _ => self.findings().effect.max(Effect::OfFailure),
        }
    }

    fn situation(&self, nested: Findings, now: Tick) -> Situation {
        Situation {
            retried: self.retried,
            nested_gave_up: nested.gave_up == When::JustNow,
            spent_in_earlier_attempt: self.retrier().is_some_and(notes::is_spent),
            breaker_open: self.breaker.is_some_and(|breaker| breaker.is_refusing(now)),
            time_left: (self.deadline != Tick::NEVER).then(|| self.deadline.since(now)),
            random: fastrand::u64(..),
        }
    }

    fn pay_for_retry(&self, now: Tick) -> bool {
        let claim = self.breaker.map_or(Claim::Whole, |breaker| breaker.claim(now));
        let is_paid = self
            .setup
            .budget
            .as_ref()
            .is_none_or(|budget| budget.ledger().try_withdraw(claim, now));
        self.count(if is_paid { Event::Retried } else { Event::Denied }, now);
        is_paid
    }

    fn schedule_retry(&mut self, wait: Nanos, now: Tick) {
        self.retried += 1;
        self.due = now.after(wait);
        self.findings = Some(Findings { effect: self.findings().effect, ..Findings::default() });
        self.notes.next_attempt();
        log!(self, retry = self.retried, wait_ms = wait / MILLISECOND, "retrying");
    }
}
