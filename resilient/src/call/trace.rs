//! What a call tells `tracing` of its attempts.

use super::{Call, log};
use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::breaker::Breaker;
use crate::context::Context;
use crate::context::span::RESEND_COUNT;
use crate::outcome::call::CallOutcome;
use crate::outcome::error::Stop;
use crate::outcome::verdict::{Health, Retry, Verdict};
use crate::registry::{self, function::CallEvent};

/// In characters. An error may hold a whole response.
const LONGEST_TEXT: usize = 1_000;

macro_rules! attempt_span {
    ($name:literal, $call:expr, $number:expr, $cause:expr) => {
        tracing::info_span!(
            target: "resilient",
            $name,
            function = $call.setup.function.name(),
            breaker = $call.breaker.map(Breaker::name),
            attempt = i64::from($number),
            cause = $cause,
            { RESEND_COUNT } = tracing::field::Empty,
        )
    };
}

impl Call<'_> {
    /// For an attempt that has just been admitted after a wait, which a first attempt may have had too.
    pub(super) fn begin_retry_span(&mut self) {
        if self.retried > 0 {
            let cause = self.outcome.kind().name();
            self.attempt.context.begin_span(|number| attempt_span!("retry", self, number, cause));
        }
    }

    pub(super) fn begin_hedge_span(&self, hedge: &mut Context) {
        hedge.begin_span(|number| attempt_span!("hedge", self, number, "slow"));
    }

    pub(super) fn log_wait(&self, now: Tick) {
        let patience = self.pending.as_ref().map_or(0, |it| it.wait.patience_left(now));
        let (cause, wait_ms) = (self.outcome.kind().name(), patience / MILLISECOND);
        log!(DEBUG, self, cause, wait_ms, "waiting for the dependency to come back");
    }

    pub(super) fn warn_of_persisting(&self, backoff: Nanos, now: Tick) {
        let warnings = &self.setup.site.persistence_warnings;
        if (self.retried, self.earlier_waits) == (0, 0) {
            warnings.restart(now);
        } else if !warnings.allows(now) {
            return;
        }
        let (cause, wait_ms) = (self.outcome.kind().name(), backoff / MILLISECOND);
        log!(WARN, self, retries = self.retried, wait_ms, cause, "still trying");
    }

    /// A fallback or a retry may hide the error, and then this is its only trace.
    #[cold]
    pub(super) fn log_failure(
        &self,
        verdict: Verdict,
        error_type: &'static str,
        describe: &dyn Fn() -> Option<String>,
    ) {
        // A nested call's refusals come as fast as callers do, and its breaker has said why.
        if verdict.retry == Retry::IfFailingOver {
            return;
        }
        let cause = match verdict {
            Verdict { is_throttle: true, .. } => "throttled",
            _ if verdict.is_failure() => "failure",
            _ => "ignored",
        };
        let error = || {
            if registry::current().environment.logs_details() {
                describe().map(|text| text.chars().take(LONGEST_TEXT).collect())
            } else {
                Some(String::from("(turn on `log_details` to see it)"))
            }
        };
        let is_unexplained = verdict.health == Health::Unexplained;
        if is_unexplained && self.breaker.is_some_and(|it| it.is_first_unexplained(error_type)) {
            log!(
                WARN,
                self,
                error_type,
                error = error(),
                "this error has no verdict, so it is taken for a failure even if it is a \"not found\": derive `Classify` \
                 on a type of your own, teach another crate's with `resilient::recognize`, or give the function a `classify` key"
            );
        }
        let is_trouble = verdict.is_failure() || verdict.is_throttle;
        if is_trouble && self.setup.function.failure_warnings.allows(Tick::now()) {
            log!(WARN, self, cause, error = error(), "failed");
        } else {
            log!(DEBUG, self, cause, error = error(), "failed");
        }
    }

    /// A warning now and then names the function, without a line for every call of an outage.
    pub(super) fn note_any_timeout(&self, now: Tick) {
        let CallOutcome::Stopped(Stop::Timeout(limit) | Stop::OwnDeadline(limit)) = self.outcome
        else {
            return;
        };
        let (cause, limit_ms) = (self.outcome.kind().name(), limit / MILLISECOND);
        self.setup.function.count(CallEvent::AttemptTimedOut);
        if self.setup.function.timeout_warnings.allows(now) {
            log!(WARN, self, cause, limit_ms, "timed out");
        } else {
            log!(DEBUG, self, cause, limit_ms, "timed out");
        }
    }
}
