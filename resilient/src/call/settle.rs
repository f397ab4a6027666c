//! Recording an attempt.

use super::attempt::Attempt;
use super::judge::{Judgement, Seen, judge};
use super::next::Next;
use super::{Call, Output, Stage, log};
use crate::base::time::{MILLISECOND, Tick};
use crate::context::findings::{Effect, When};
use crate::context::notes;
use crate::outcome::ending::{Ending, EndingKind};
use crate::outcome::error::Stop;
use crate::outcome::verdict::Verdict;
use crate::registry::function::CallEvent;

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
        let seen = Seen::of(&output, classify);
        self.settle_as(attempt, output, seen)
    }

    #[inline(always)]
    pub(crate) fn settle_as<T, E>(
        &mut self,
        attempt: &mut Attempt<'a>,
        output: Output<T, E>,
        seen: Seen,
    ) -> Step<T, E> {
        if matches!(seen, Seen::Value(verdict) if verdict.is_plain_success()) {
            self.succeed(attempt);
            return Step::Done(output);
        }
        let next = self.decide(attempt, seen);
        let output = self.own_error_or(output);
        if matches!(next, Next::Retry(..)) { Step::Retry(output) } else { Step::Done(output) }
    }

    /// For an attempt that can't be made again, whatever its verdict.
    #[cfg(any(feature = "stream", feature = "tonic-0_14"))]
    pub(crate) fn settle_as_last<T, E>(
        &mut self,
        attempt: &mut Attempt<'a>,
        output: Output<T, E>,
        seen: Seen,
    ) -> Output<T, E> {
        self.record(attempt, seen);
        self.end(Next::Done);
        self.own_error_or(output)
    }

    /// A result that only says that the attempt's time ran out gives way to our own error.
    fn own_error_or<T, E>(&self, output: Output<T, E>) -> Output<T, E> {
        output.filter(|_| !matches!(self.ending, Ending::Stopped(_)))
    }

    #[inline(always)] // An attempt that never suspended takes no time, and much then folds away.
    fn succeed(&mut self, attempt: &mut Attempt<'a>) {
        attempt.record_success();
        self.setup.function.count(CallEvent::Succeeded);
        (self.ending, self.stage) = (Ending::Answered, Stage::Succeeded);
        // A retry always has notes.
        if attempt.frame.heard.is_some() || notes::are_about(&attempt.frame.notes) {
            self.forgive(attempt);
        }
    }

    /// The attempt succeeded, so whatever failed before it or inside it has been handled.
    #[cold]
    fn forgive(&mut self, attempt: &mut Attempt<'a>) {
        self.stage = Stage::SucceededWithFindings;
        self.findings = Some(self.findings().with(attempt.findings()).handled());
        // In this order, since nested calls on the same budget may have failed first.
        drop(std::mem::take(&mut attempt.frame.notes));
        self.retrier().into_iter().for_each(notes::unspend);
    }

    #[cold]
    fn decide(&mut self, attempt: &mut Attempt<'a>, seen: Seen) -> Next {
        let (judgement, now) = self.record(attempt, seen);
        self.notes = std::mem::take(&mut attempt.frame.notes);
        self.retry_or_end(&judgement, now.since(attempt.started), now)
    }

    /// Tells the breaker, and makes this the call's ending unless another attempt follows.
    pub(super) fn record(&mut self, attempt: &mut Attempt<'a>, seen: Seen) -> (Judgement, Tick) {
        let mut nested = attempt.findings();
        let (seen, now) = match seen {
            Seen::Error(verdict) if nested.out_of_time == When::JustNow => {
                (Seen::ErrorForLackOfTime(verdict), Tick::now())
            }
            #[cfg(feature = "chaos")]
            Seen::Nothing if attempt.injection.has_struck() => (Seen::Injected, Tick::now()),
            // A timer may fire a moment before the clock says so.
            Seen::Nothing => (seen, Tick::now().max(attempt.frame.deadline)),
            _ => (seen, Tick::now()),
        };
        let judgement = judge(seen, self.time_limit(attempt.started), attempt.started, now);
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
        self.note_any_timeout(now);
        let Judgement { verdict, ending, .. } = judgement;
        let is_answered = ending.is_healthy() && !verdict.asks_for_retry();
        let own = if verdict.not_applied || is_answered { Effect::None } else { Effect::OfFailure };
        nested.effect = self.settle_writes(attempt, verdict).max(own).max(self.effect());
        self.findings = Some(nested);
        (judgement, now)
    }

    /// A warning now and then names the function, without a line for every call of an outage.
    fn note_any_timeout(&self, now: Tick) {
        let Ending::Stopped(Stop::Timeout(limit) | Stop::OwnDeadline(limit)) = self.ending else {
            return;
        };
        let (cause, limit_ms) = (self.ending.kind().name(), limit / MILLISECOND);
        self.setup.function.count(CallEvent::AttemptTimedOut);
        if self.setup.function.timeout_warnings.allows(now) {
            log!(WARN, self, cause, limit_ms, "timed out");
        } else {
            log!(DEBUG, self, cause, limit_ms, "timed out");
        }
    }
}
