//! What follows an attempt: recording it, and acting on the decision about another.

use super::attempt::Attempt;
use super::judge::{Seen, judge};
use super::next::{Next, halted, next};
use super::{Call, Output, log};
use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::breaker::meter::Event;
use crate::context::findings::{Findings, When};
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

    #[inline]
    fn succeed(&mut self, attempt: &mut Attempt<'a>) {
        attempt.record_success();
        self.ending = Ending::Answered;
        self.findings = attempt.frame.findings.map(Findings::handled);
        // In this order, since nested calls on the same budget may have failed first.
        drop(std::mem::take(&mut attempt.frame.notes));
        notes::unspend(|| self.retrier());
    }

    #[cold]
    fn decide(&mut self, attempt: &mut Attempt<'a>, seen: Seen) -> Next {
        let mut nested = attempt.frame.findings.unwrap_or_default();
        let (seen, now) = match seen {
            Seen::Error(verdict) if nested.out_of_time == When::JustNow => {
                (Seen::ErrorForLackOfTime(verdict), Tick::now())
            }
            // A timer may fire a moment before the clock says so.
            Seen::Nothing => (seen, Tick::now().max(attempt.limit.until)),
            _ => (seen, Tick::now()),
        };
        let judgement = judge(seen, attempt.limit, attempt.started, now);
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
        self.findings = Some(nested);
        self.notes = std::mem::take(&mut attempt.frame.notes);

        let next = match next(&judgement, &self.plan.retries, self.situation(nested, now)) {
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

    fn situation(&self, nested: Findings, now: Tick) -> Situation {
        Situation {
            retried: self.retried,
            nested_gave_up: nested.gave_up == When::JustNow,
            spent_in_earlier_attempt: self.retrier().is_some_and(notes::is_spent),
            breaker_open: self.breaker.as_ref().is_some_and(|breaker| breaker.is_refusing(now)),
            time_left: (self.deadline() != Tick::NEVER).then(|| self.deadline().since(now)),
            random: fastrand::u64(..),
        }
    }

    fn pay_for_retry(&self, now: Tick) -> bool {
        let claim = self.breaker.as_ref().map_or(Claim::Whole, |breaker| breaker.claim(now));
        let is_paid =
            self.budget.as_ref().is_none_or(|budget| budget.ledger().try_withdraw(claim, now));
        self.count(if is_paid { Event::Retried } else { Event::Denied }, now);
        is_paid
    }

    fn schedule_retry(&mut self, wait: Nanos, now: Tick) {
        self.retried += 1;
        self.due = now.after(wait);
        self.findings = None;
        self.notes.next_attempt();
        log!(self, retry = self.retried, wait_ms = wait / MILLISECOND, "retrying");
    }
}
