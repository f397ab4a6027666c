//! What a call tells `tracing` of its attempts.

use super::Call;
use crate::breaker::Breaker;
use crate::context::Context;
use crate::context::span::RESEND_COUNT;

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
}
