//! What a call makes of the writes in its attempts.

use super::attempt::Attempt;
use super::{Call, log};
use crate::context::feedback::Effect;
use crate::context::writes::{Kind, Write};
use crate::outcome::call::{CallOutcome, OutcomeKind};
use crate::outcome::verdict::Verdict;

const UNHEALTHY: &[OutcomeKind] = &[
    OutcomeKind::Timeout,
    OutcomeKind::Deadline,
    OutcomeKind::Open,
    OutcomeKind::Busy,
    OutcomeKind::Failure,
];

pub(super) enum HeldBack {
    Retry,
    Fallback,
}

impl Attempt<'_> {
    /// Under `idempotent = false`, the call's callers see a write until a verdict says otherwise.
    #[cold]
    pub(super) fn begin_as_write(&mut self) {
        self.context.report().log.own = Some(Write::begin(Kind::Plain));
    }

    pub(super) fn has_written(&self) -> bool {
        self.context.log().own.is_some() || self.context.has_written()
    }
}

impl Call<'_> {
    /// What an attempt that has ended may have done. Its verdict speaks only for the request that
    /// failed, and the attempt may have made others before it.
    pub(super) fn settle_writes(&mut self, verdict: Verdict) -> Effect {
        let context = &mut self.attempt.context;
        if !context.has_details() {
            return Effect::None;
        }
        let (spawned, feedback) = (context.spawned(), context.feedback());
        // After a time limit, what was spawned is about to end too. `may_follow_last_attempt` looks again.
        let may_yet_write = spawned.running > 0 && !matches!(self.outcome, CallOutcome::Stopped(_));
        let log = &mut context.report().log;
        if verdict.not_applied {
            log.take_back_failed(verdict);
            log.pass_up(self.setup.plan.visibility_of_writes());
        }
        let nested = match log.writes {
            _ if may_yet_write || spawned.has_unrepeatable_write() => Effect::OfWrite,
            writes if writes.has(Kind::Plain) => Effect::OfWrite,
            writes if writes.has(Kind::Keyed) => Effect::OfKeyedWrite,
            writes if writes.plus(spawned.writes).has(Kind::Repeatable) => {
                feedback.effect.max(Effect::OfFailure)
            }
            _ => feedback.effect,
        };
        // A nested call's verdict says nothing of what the body did before it.
        let is_own_verdict = !feedback.has_failed_call && !verdict.is_refusal;
        match log.own.take() {
            None => nested,
            Some(write) if verdict.not_applied && is_own_verdict && nested == Effect::None => {
                write.take_back();
                Effect::None
            }
            Some(_) => Effect::OfWrite,
        }
    }

    /// After a wait. No attempt may follow if a future that the last attempt spawned has written since,
    /// or still could.
    pub(super) fn may_follow_last_attempt(&mut self) -> bool {
        let is_safe = !self.attempt.context.spawned().forbids_a_repeat();
        if is_safe || self.setup.plan.retries.idempotent == Some(true) {
            return true;
        }
        self.feedback.effect = Effect::OfWrite;
        self.warn_of_write(HeldBack::Retry);
        false
    }

    /// The call is ending. A future that its last attempt spawned could still write beside a fallback.
    #[cold]
    pub(super) fn note_running_tasks(&mut self) {
        if self.attempt.context.spawned().forbids_a_repeat() {
            self.feedback.effect = Effect::OfWrite;
        }
    }

    /// Whether no other attempt may run beside the call's own.
    pub(super) fn must_run_alone(&self) -> bool {
        let context = &self.attempt.context;
        let is_reading = || !context.log().bars_hedges && !context.may_write();
        !self.setup.plan.retries.idempotent.unwrap_or_else(is_reading)
    }

    /// The `on` of a fallback that has none, and that only gives a value.
    #[inline]
    pub fn on_for_value(&self) -> &'static [OutcomeKind] {
        if self.setup.plan.is_one_write() { &[OutcomeKind::NotApplied] } else { UNHEALTHY }
    }

    /// The `on` of a fallback that has none, and that runs code, which could make a write again.
    ///
    /// If the function can't return our error, a call that we ended has no other result to give.
    #[inline]
    pub fn on_for_code(&self, can_return_our_error: bool) -> &'static [OutcomeKind] {
        let is_held_back = self.matches(UNHEALTHY)
            && self.feedback.effect >= Effect::OfKeyedWrite
            && self.setup.plan.retries.idempotent.is_none()
            && (can_return_our_error || self.outcome == CallOutcome::Failure);
        if is_held_back {
            self.warn_of_write(HeldBack::Fallback);
            return &[];
        }
        self.on_for_value()
    }

    /// Under `idempotent = false`, a fallback's code stands in for the body, and is a write as that is.
    pub fn run_fallback_code(&self) {
        if self.setup.plan.is_one_write() {
            Write::begin(Kind::Plain);
        }
    }

    /// Once for each function. One that says `idempotent = false` has asked for this.
    ///
    /// It gives no way out, since the library can't tell when one would make a duplicate.
    pub(super) fn warn_of_write(&self, held_back: HeldBack) {
        let (warned, what) = match held_back {
            HeldBack::Retry => (&self.setup.site.warned_of_held_retry, "not retrying"),
            HeldBack::Fallback => (&self.setup.site.warned_of_held_fallback, "not falling back"),
        };
        if !self.setup.plan.is_one_write() && warned.set(()).is_ok() {
            log!(
                WARN,
                self,
                "{what}, since a write may have been applied and must not happen twice"
            );
        }
    }
}
