//! What a call makes of the writes in its attempts.

use super::attempt::Attempt;
use super::{Call, log};
use crate::context::findings::Effect;
use crate::context::inbox::Heard;
use crate::context::writes::{Kind, Write};
use crate::outcome::ending::{Ending, EndingKind};
use crate::outcome::verdict::Verdict;

const UNHEALTHY: &[EndingKind] = &[
    EndingKind::Timeout,
    EndingKind::Deadline,
    EndingKind::Open,
    EndingKind::Busy,
    EndingKind::Failure,
];

pub(super) enum HeldBack {
    Retry,
    Fallback,
}

impl Attempt<'_> {
    /// Under `idempotent = false`, the call's callers see a write until a verdict says otherwise.
    #[cold]
    pub(super) fn begin_as_write(&mut self) {
        self.frame.heard.get_or_insert_default().record.own = Some(Write::begin(Kind::Plain));
    }

    pub(super) fn has_written(&self) -> bool {
        self.frame.heard.is_some_and(|it| it.record.own.is_some() || !it.record.writes.is_empty())
    }
}

impl<'a> Call<'a> {
    /// What an attempt that has ended may have done. Its verdict speaks only for the request that
    /// failed, and the attempt may have made others before it.
    pub(super) fn settle_writes(&self, attempt: &mut Attempt<'a>, verdict: Verdict) -> Effect {
        let plan = &self.setup.plan;
        let Some(Heard { findings, record }) = &mut attempt.frame.heard else {
            return Effect::None;
        };
        if verdict.not_applied {
            record.take_back_failed(verdict);
            record.pass_on(plan.visibility_of_writes());
        }
        let nested = match record.writes {
            writes if writes.has(Kind::Plain) => Effect::OfWrite,
            writes if writes.has(Kind::Keyed) => Effect::OfKeyedWrite,
            _ => findings.effect,
        };
        match record.own.take() {
            None => nested,
            Some(write) if verdict.not_applied && nested == Effect::None => {
                write.take_back();
                Effect::None
            }
            Some(_) => Effect::OfWrite,
        }
    }

    /// The `on` of a fallback that has none, and that only gives a value.
    #[inline]
    pub fn on_for_value(&self) -> &'static [EndingKind] {
        if self.setup.plan.is_one_write() { &[EndingKind::NotApplied] } else { UNHEALTHY }
    }

    /// The `on` of a fallback that has none, and that runs code, which could make a write again.
    ///
    /// If the function can't return our error, a call that we ended has no other result to give.
    #[inline]
    pub fn on_for_code(&self, can_return_our_error: bool) -> &'static [EndingKind] {
        let is_held_back = self.matches(UNHEALTHY)
            && self.effect() >= Effect::OfKeyedWrite
            && self.setup.plan.retries.idempotent.is_none()
            && (can_return_our_error || self.ending == Ending::Failure);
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

    pub(super) fn effect(&self) -> Effect {
        self.findings.unwrap_or_default().effect
    }

    /// Once for each function. One that says `idempotent = false` has asked for this.
    pub(super) fn warn_of_write(&self, held_back: HeldBack) {
        let site = self.setup.site;
        let (warned, what, way_out) = match held_back {
            HeldBack::Retry => (
                &site.warned_of_held_retry,
                "not retrying",
                "send the write with an `Idempotency-Key`",
            ),
            HeldBack::Fallback => (
                &site.warned_of_held_fallback,
                "not falling back",
                "give the fallback an `on`, if it does not write",
            ),
        };
        if !self.setup.plan.is_one_write() && warned.set(()).is_ok() {
            log!(
                WARN,
                self,
                "{what}, since a write may have been applied: give this function `idempotent = true` if a repeat is safe, or {way_out}"
            );
        }
    }
}
