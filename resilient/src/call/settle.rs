//! Recording an attempt.

use super::judge::{Judgement, Seen, judge};
use super::{Call, Output, Stage};
use crate::base::time::Tick;
use crate::context::feedback::{Effect, When};
use crate::context::picks::Reply;
use crate::context::{self, history};
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::call::{CallOutcome, OutcomeKind};
use crate::outcome::error::Stop;
use crate::outcome::verdict::Verdict;
use crate::registry::function::CallEvent;

impl Call<'_> {
    /// Returns whether another attempt may follow. If so, drop the result before the wait: it may hold a connection.
    ///
    /// The result stays where it is, since each move of it is code in every function.
    #[inline]
    pub fn settle<T, E>(
        &mut self,
        output: &mut Output<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> Verdict,
        describe: impl Fn(&Result<T, E>) -> Option<String>,
    ) -> bool {
        let seen = self.see(output, classify, describe);
        self.settle_as(output, seen)
    }

    /// Judges what an attempt gave, and logs it if it is unhealthy.
    #[inline]
    pub(super) fn see<T, E>(
        &self,
        output: &Output<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> Verdict,
        describe: impl Fn(&Result<T, E>) -> Option<String>,
    ) -> Seen {
        let Some(result) = output else { return Seen::Nothing };
        let verdict = classify(result);
        if !verdict.is_healthy() {
            self.log_failure(verdict, std::any::type_name::<E>(), &|| describe(result));
        }
        match result {
            Ok(_) => Seen::Value(verdict),
            Err(_) => Seen::Error(verdict),
        }
    }

    #[inline]
    pub(crate) fn settle_as<T, E>(&mut self, output: &mut Output<T, E>, seen: Seen) -> bool {
        if matches!(seen, Seen::Value(verdict) if verdict.is_plain_success()) {
            self.succeed();
            return false;
        }
        let will_retry = self.record_and_decide(seen);
        self.prefer_own_error(output);
        will_retry
    }

    /// For an attempt that can't be made again, whatever its verdict.
    pub(crate) fn settle_as_last<T, E>(&mut self, output: &mut Output<T, E>, seen: Seen) {
        self.record(seen);
        self.end(None);
        self.prefer_own_error(output);
    }

    /// A result that only says that the attempt's time ran out gives way to our own error.
    #[inline]
    pub(super) fn prefer_own_error<T, E>(&self, output: &mut Output<T, E>) {
        if matches!(self.outcome, CallOutcome::Stopped(_)) {
            *output = None;
        }
    }

    fn succeed(&mut self) {
        self.setup.function.count(CallEvent::Succeeded);
        (self.outcome, self.stage) = (CallOutcome::Answered, Stage::Succeeded);
        // A retry always has details.
        if self.attempt.context.has_details() || context::is_nested() {
            self.clear_failures();
        }
        if let Some(permit) = &mut self.attempt.permit {
            permit.record_success(self.attempt.has_suspended);
        }
        self.note_answer();
    }

    #[inline(always)] // See `Setup::budget`.
    pub(super) fn note_answer(&self) {
        if let Some(budget) = self.setup.budget() {
            budget.ledger().note_success();
        }
    }

    /// The attempt succeeded, so whatever failed before it or inside it has been handled.
    #[inline(never)]
    fn clear_failures(&mut self) {
        if self.attempt.context.has_details() {
            self.stage = Stage::Ended;
            self.pay_back();
            self.feedback = self.feedback.with(self.attempt.context.feedback()).handled();
            self.attempt.link_nested();
            self.attempt.context.end_picks(Reply::of(AttemptOutcome::Succeeded));
            self.attempt.context.end_span();
            // First, since nested calls on the same budget may have failed.
            self.attempt.context.hand_up_spent();
        }
        self.retrier().into_iter().for_each(history::unspend);
    }

    #[cold]
    fn record_and_decide(&mut self, seen: Seen) -> bool {
        let (judgement, now) = self.record(seen);
        self.retry_or_end(&judgement, now)
    }

    /// Tells the breaker, and makes this the call's outcome unless another attempt follows.
    pub(super) fn record(&mut self, seen: Seen) -> (Judgement, Tick) {
        let (mut nested, started) = (self.attempt.context.feedback(), self.attempt.started);
        let limit = self.time_limit(started);
        let (seen, now) = match seen {
            Seen::Error(verdict) if nested.out_of_time == When::JustNow => {
                (Seen::ErrorForLackOfTime(verdict), Tick::now())
            }
            #[cfg(feature = "chaos")]
            Seen::Nothing if self.attempt.injection.has_struck() => (Seen::Injected, Tick::now()),
            // A timer may fire a moment before the clock says so.
            Seen::Nothing => (seen, Tick::now().max(limit.until)),
            _ => (seen, Tick::now()),
        };
        let mut judgement = judge(seen, limit, started, now);
        let said = judgement.verdict;
        if std::mem::take(&mut self.attempt.has_lasted) {
            judgement = judgement.excused();
        }
        let is_error = !matches!(seen, Seen::Value(_));
        let advice = self.attempt.context.end_picks(Reply {
            outcome: judgement.attempt,
            verdict: said,
            is_error,
        });
        if let Some(permit) = &mut self.attempt.permit {
            permit.note_verdict(said);
            // What a replica says is about that replica, so it pauses no other caller.
            if advice.is_none() {
                permit.note_any_throttle(said, now);
            }
            // Only a plain task can bring a refusal from a call that has not reported.
            permit.was_starved = said.is_refusal && !nested.has_failed_call;
        }
        if let Some(advice) = advice {
            judgement.verdict = self.follow_advice(advice, judgement.verdict, now);
        }
        let come_back_at = std::mem::take(&mut self.come_back_at);
        let peer_gave_up = std::mem::take(&mut self.has_peer_given_up);
        if judgement.verdict.asks_for_retry() {
            judgement.verdict.not_before =
                judgement.verdict.not_before.max(come_back_at.since(now));
            judgement.verdict.peer_gave_up |= peer_gave_up;
        }
        let Judgement { verdict, outcome, .. } = judgement;
        self.has_failed_its_parent = self.attempt.record(judgement.attempt, now);

        if matches!(seen, Seen::Nothing) {
            // The body was waiting on something else when its time ran out.
            nested = nested.aged();
        }
        if outcome.kind() == OutcomeKind::Timeout {
            nested.out_of_time = When::Never;
        }
        match limit.stop {
            // In a plain loop the nested call would have run into this timeout, which is retried.
            Stop::Timeout(_) if self.setup.plan.retries.max > 0 => nested.ran_short = When::Never,
            Stop::OwnDeadline(_) => nested = nested.as_final(),
            _ => {}
        }
        self.was_told_to_wait = verdict.is_throttled() || verdict.not_before > 0;
        if verdict.peer_gave_up {
            nested.gave_up = When::JustNow;
        }
        self.outcome = outcome;
        if outcome.is_healthy() {
            self.note_answer();
        }
        self.note_any_timeout(now);
        let is_answered = outcome.is_healthy() && !verdict.asks_for_retry();
        if is_answered {
            self.pay_back();
        }
        let own = if verdict.not_applied || is_answered { Effect::None } else { Effect::OfFailure };
        nested.effect = self.settle_writes(verdict).max(own).max(self.feedback.effect);
        self.feedback = nested;
        (judgement, now)
    }
}
