//! The end of a call: its result or its fallback, and what it reports to the calls around it.

use super::next::Next;
use super::{Call, Output, Stage, log};
use crate::base::time::{Nanos, Tick};
use crate::breaker::meter::Event;
use crate::context::findings::{Effect, Findings, Source, When};
use crate::context::notes;
use crate::outcome::cause::Cause;
use crate::outcome::ending::{Ending, EndingKind};
use crate::outcome::error::{Error, Stop};
use crate::registry::breaker::Breaker;
use crate::registry::function::CallEvent;
use crate::retry::decision::Cost;

impl Call<'_> {
    /// No attempt follows.
    pub(super) fn end(&mut self, how: Next) {
        self.stage = Stage::Ended;
        if self.ending.kind() == EndingKind::Deadline {
            self.findings().out_of_time = When::JustNow;
        }
        if let Next::GiveUp(why) = how {
            self.findings().gave_up = When::JustNow;
            let cause = self.ending.kind().name();
            log!(DEBUG, self, retries = self.retried, reason = why.as_str(), cause, "giving up");
        } else if self.ending.is_healthy() {
            drop(std::mem::take(&mut self.notes));
            self.retrier().into_iter().for_each(notes::unspend);
            // Its retries ended well, so there are none to report as spent.
            self.cost_so_far = Cost::Free;
        }
    }

    /// For a layer, which has had the last word on retrying if it has retries at all. A function
    /// above it can't see that the peer asked for a long wait, or that a body can't be sent again.
    #[cfg(any(feature = "reqwest-middleware-0_5", feature = "tonic-0_14", feature = "tower-0_5"))]
    pub(crate) fn give_up_if_failed(&mut self) {
        let has_failed = self.ending.kind() == EndingKind::Failure
            || matches!(self.ending, Ending::Stopped(Stop::Timeout(_) | Stop::OwnDeadline(_)));
        if has_failed && self.setup.site.declared.waits() {
            self.findings().gave_up = When::JustNow;
        }
    }

    #[inline]
    pub(crate) fn ending(&self) -> Ending {
        self.ending
    }

    /// Where the calls nested in the last attempt got their answers.
    #[cfg(feature = "stale")]
    pub(crate) fn source(&self) -> Source {
        self.findings.unwrap_or_default().source
    }

    #[inline]
    fn error(&self) -> Error {
        let stop =
            if let Ending::Stopped(stop) = self.ending { stop } else { Stop::CallersDeadline };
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
        output.unwrap_or_else(|| Err(map_err(self.error())))
    }

    #[inline]
    pub(crate) fn matches(&self, on: &[EndingKind]) -> bool {
        let is_not_applied = || !self.ending.is_healthy() && self.effect() == Effect::None;
        on.contains(&self.ending.kind())
            || (on.contains(&EndingKind::NotApplied) && is_not_applied())
    }

    /// Whether a fallback with this `on` is to run.
    #[inline]
    pub fn falls_back(&self, on: &[EndingKind]) -> bool {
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
            let is_refusal = matches!(self.ending, Ending::Stopped(Stop::Refused(_)));
            if self
                .breaker
                .as_ref()
                .is_none_or(|breaker| !is_refusal || breaker.may_log_refusal(now))
            {
                log!(DEBUG, self, cause = self.ending.kind().name(), "falling back");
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
        let findings = self.findings();
        findings.source = if stale_age.is_some() { Source::Stale } else { Source::Fallback };
        findings.stale_age = stale_age.unwrap_or(0);
        if result.is_ok() {
            self.findings = self.findings.map(Findings::handled);
        }
        result
    }

    #[cold]
    fn report(&self) {
        match self.stage {
            Stage::Running => self.setup.function.count(CallEvent::Dropped),
            Stage::Ended => self.setup.function.count(self.ending.kind().into()),
            Stage::Succeeded | Stage::SucceededWithFindings => {}
        }
        // Even with nothing in them, they tell the caller that its next error may be this call's.
        let findings = self.findings.unwrap_or_default();
        Findings { effect: findings.effect.min(Effect::OfFailure), ..findings }.send();
        // Also for a call that is dropped while it retries: its ending is still its last failure.
        if let Some(retrier) = self
            .retrier()
            .filter(|_| self.cost_so_far == Cost::Paid && self.ending != Ending::Answered)
        {
            notes::spend(retrier);
        }
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.stage != Stage::Succeeded {
            self.report();
        }
    }
}
