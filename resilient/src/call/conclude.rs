//! The end of a call: its result or its fallback, and what it reports to the calls around it.

use super::{Call, Output, Stage, log};
use crate::base::time::{Nanos, Tick};
use crate::breaker::Breaker;
use crate::breaker::stats::meter::Event;
use crate::context::feedback::{Effect, Feedback, Source, When};
use crate::context::{self, freshness, history};
use crate::outcome::call::{CallOutcome, OutcomeKind};
use crate::outcome::cause::Cause;
use crate::outcome::error::{Error, Stop};
use crate::registry::function::CallEvent;
use crate::registry::tuning::Needed;
use crate::retry::retries::{Cost, Halt};

impl Call<'_> {
    /// No attempt follows. `halt` says why not, if one was wanted.
    #[inline(always)] // Most of it folds away for a refusal.
    pub(super) fn end(&mut self, halt: Option<Halt>) {
        let kind = self.outcome.kind();
        self.count_as_ended();
        if self.attempt.context.has_details() {
            self.note_running_tasks();
        }
        if kind == OutcomeKind::Deadline {
            self.feedback.out_of_time = When::JustNow;
        }
        if let Some(why) = halt.filter(|halt| self.has_last_word(*halt)) {
            self.give_up(why);
        } else if matches!(kind, OutcomeKind::Answered | OutcomeKind::HealthyError) {
            self.attempt.context.hand_up_spent();
            self.retrier().into_iter().for_each(history::unspend);
            // Its retries ended well, so there are none to report as spent.
            self.cost_so_far = Cost::Free;
        }
    }

    /// Whether the calls around this one should not retry either.
    #[inline]
    fn has_last_word(&self, halt: Halt) -> bool {
        match (self.outcome, halt) {
            // A healthy value that asked for a retry, as when polling, is no failure to give up on.
            (CallOutcome::Answered, _) => false,
            // The caller's deadline may be its timeout, which it is entitled to retry.
            (CallOutcome::Stopped(Stop::CallersDeadline), _) => false,
            (_, Halt::Budget | Halt::NestedGaveUp) => true,
            _ => self.cost_so_far == Cost::Paid,
        }
    }

    /// The call's result once `next_attempt` has said no.
    #[inline]
    pub fn last_result<T, E>(&self, kept: Option<Output<T, E>>) -> Output<T, E> {
        let mut output = kept?;
        self.prefer_own_error(&mut output);
        output
    }

    #[inline]
    pub(super) fn count_as_ended(&mut self) {
        self.stage = Stage::Ended;
        self.feedback.has_failed_call = self.outcome != CallOutcome::Answered;
        self.setup.function.count(self.outcome.kind().into());
    }

    #[cold]
    fn give_up(&mut self, why: Halt) {
        match why {
            // Its feedback says so already, and why.
            Halt::NestedGaveUp => {}
            _ if self.has_run_short(why) => self.feedback.ran_short = When::JustNow,
            _ => self.feedback.gave_up = When::JustNow,
        }
        let cause = self.outcome.kind().name();
        log!(DEBUG, self, retries = self.retried, reason = why.as_str(), cause, "giving up");
    }

    /// Whether it would have gone on, had its caller given it more time. A caller that retried after a peer's
    /// delay, or in a cooldown, would come back too soon.
    fn has_run_short(&self, why: Halt) -> bool {
        let is_refused = matches!(self.outcome, CallOutcome::Stopped(Stop::Refused(_)));
        why == Halt::Deadline && !self.is_own_deadline && !self.was_told_to_wait && !is_refused
    }

    /// For a layer, which has had the last word on retrying if it has retries at all.
    pub(crate) fn give_up_if_failed(&mut self) {
        let has_failed = self.outcome.kind() == OutcomeKind::Failure
            || matches!(
                self.outcome,
                CallOutcome::Stopped(Stop::Timeout(_) | Stop::OwnDeadline(_))
            );
        if has_failed && self.setup.site.declared.has(Needed::Waits) {
            self.feedback.gave_up = When::JustNow;
        }
    }

    #[inline]
    pub(crate) fn outcome(&self) -> CallOutcome {
        self.outcome
    }

    /// Where the calls nested in the last attempt got their answers.
    #[cfg(feature = "stale")]
    pub(crate) fn source(&self) -> Source {
        self.feedback.source
    }

    #[inline]
    fn error(&self) -> Error {
        let stop = if let CallOutcome::Stopped(stop) = self.outcome {
            stop
        } else {
            Stop::CallersDeadline
        };
        self.error_for(stop)
    }

    #[inline]
    pub(super) fn error_for(&self, stop: Stop) -> Error {
        Error::new(stop, self.breaker.map(Breaker::shared_name))
            .in_function(self.setup.function.name)
    }

    pub(crate) fn cause<T, E>(&self, output: Output<T, E>) -> Cause<T, E> {
        match output {
            None => Cause::Stopped(self.error()),
            Some(Err(error)) => Cause::Failed(error),
            Some(Ok(value)) => Cause::BadValue(value),
        }
    }

    #[inline]
    pub fn finish<T, E>(
        &self,
        output: Output<T, E>,
        map_err: impl FnOnce(Error) -> E,
    ) -> Result<T, E> {
        match output {
            Some(result) => result,
            None => Err(map_err(self.error())),
        }
    }

    #[inline]
    pub(crate) fn matches(&self, on: &[OutcomeKind]) -> bool {
        let is_not_applied = || !self.outcome.is_healthy() && self.feedback.effect == Effect::None;
        on.contains(&self.outcome.kind())
            || (on.contains(&OutcomeKind::NotApplied) && is_not_applied())
    }

    /// Whether a fallback with this `on` is to run.
    pub fn falls_back(&self, on: &[OutcomeKind]) -> bool {
        let matches = self.matches(on);
        if matches {
            self.fall_back();
        }
        matches
    }

    pub(crate) fn fall_back(&self) {
        let now = Tick::now();
        self.count(Event::FellBack, now);
        self.setup.function.count(CallEvent::FellBack);
        if tracing::enabled!(target: "resilient", tracing::Level::DEBUG) {
            // Refusals come as fast as callers do.
            let is_refusal = matches!(self.outcome, CallOutcome::Stopped(Stop::Refused(_)));
            if self
                .breaker
                .as_ref()
                .is_none_or(|breaker| !is_refusal || breaker.may_log_fallback(now))
            {
                log!(DEBUG, self, cause = self.outcome.kind().name(), "falling back");
            }
        }
    }

    /// Takes a fallback's result. One that is an error has not answered, so the failure stands.
    #[inline]
    pub(crate) fn answered<T, E>(
        &mut self,
        stale_age: Option<Nanos>,
        result: Result<T, E>,
    ) -> Result<T, E> {
        let feedback = &mut self.feedback;
        feedback.source = if stale_age.is_some() { Source::Stale } else { Source::Fallback };
        feedback.stale_age = stale_age.unwrap_or(0);
        if result.is_ok() {
            self.feedback = self.feedback.handled();
        }
        result
    }

    #[inline]
    fn report(&self) {
        if self.stage == Stage::Running {
            self.setup.function.count(CallEvent::Dropped);
        }
        let has_taken_time = self.pending.is_some() || self.attempt.permit.is_some();
        let is_unanswered = self.stage == Stage::Running || !self.outcome.is_healthy();
        if self.may_wait && has_taken_time && is_unanswered {
            self.breaker.into_iter().for_each(Breaker::note_end_of_call);
        }
        if context::is_nested() {
            self.report_to_caller();
        }
    }

    #[cold]
    fn report_to_caller(&self) {
        // Even with nothing in it, this tells the caller that its next error may be this call's.
        Feedback { effect: self.feedback.effect.min(Effect::OfFailure), ..self.feedback }.send();
        // Also for a call that is dropped while it retries: its outcome is still its last failure.
        if let Some(retrier) = self
            .retrier()
            .filter(|_| self.cost_so_far == Cost::Paid && self.outcome != CallOutcome::Answered)
        {
            history::spend(retrier);
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.stage != Stage::Succeeded {
            self.report();
        }
        // Either way, that key says that the body may change something.
        if self.setup.plan.retries.idempotent.is_some() {
            freshness::note_end_of_write();
        }
    }
}
