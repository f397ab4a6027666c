//! What a call makes of the writes in its attempts.

use super::attempt::Attempt;
use super::{Call, log};
use crate::context::findings::Effect;
use crate::context::writes::{Kind, Write};

impl<'a> Call<'a> {
    /// Under `idempotent = false`, the call's callers see a write until a verdict says otherwise.
    #[cold]
    pub(super) fn begin_own_write(&mut self) {
        self.own_write = Some(Write::begin(Kind::Plain));
    }

    /// What an attempt that has ended may have done. `is_not_applied` is from its verdict, which
    /// speaks only for the request that failed: the attempt may have made others before it.
    pub(super) fn settle_writes(
        &mut self,
        attempt: &mut Attempt<'a>,
        is_not_applied: bool,
    ) -> Effect {
        let plan = &self.setup.plan;
        let nested = attempt.frame.heard.as_mut().map_or(Effect::None, |heard| {
            if is_not_applied {
                heard.record.take_back_failed(plan.is_one_write());
                heard.record.pass_on(plan.visibility_of_writes());
            }
            match heard.record.writes {
                writes if writes.has(Kind::Plain) => Effect::OfWrite,
                writes if writes.has(Kind::Keyed) => Effect::OfKeyedWrite,
                _ => heard.findings.effect,
            }
        });
        match self.own_write.take() {
            None => nested,
            Some(write) if is_not_applied && nested == Effect::None => {
                write.take_back();
                Effect::None
            }
            Some(_) => Effect::OfWrite,
        }
    }

    pub(super) fn effect(&self) -> Effect {
        self.findings.unwrap_or_default().effect
    }

    /// Once for each function. One that says `idempotent = false` has asked for this.
    pub(super) fn warn_of_write(&self, held_back: &'static str) {
        if !self.setup.plan.is_one_write() && self.setup.site.warned_of_a_write.set(()).is_ok() {
            log!(
                WARN,
                self,
                held_back,
                "a write may have been applied, so it is not repeated: if a repeat is safe, give this function `idempotent = true`; or, to have the peer drop repeats, send an `Idempotency-Key`"
            );
        }
    }
}
