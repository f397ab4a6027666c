//! What a breaker learns from an attempt, as it takes the admission back.

use super::admission::Admission;
use super::breaker::Breaker;
use crate::base::guard::OnDrop;
use crate::base::time::{Nanos, Tick};
use crate::breaker::machine::{Finished, Pass, Role};
use crate::breaker::tally::{Lane, Local};
use crate::breaker::window::End;
use crate::limit::adaptive::{Reply, Sample};
use crate::limit::desk::Place;
use crate::outcome::verdict::{Health, Verdict};

impl Breaker {
    /// Under `max_rate`, a peer's request to slow down applies to every caller.
    pub(crate) fn heed(&self, verdict: Verdict, now: Tick) {
        if verdict.health == Health::Ignored
            && verdict.delay().is_some()
            && self.0.limiter.has_limits()
        {
            self.0.limiter.pause(verdict.not_before, now);
        }
    }

    /// Takes the admission.
    #[inline(always)]
    pub(crate) fn record_success(
        &self,
        admission: &mut Option<Admission>,
        started: Tick,
        until: Tick,
        ran: Nanos,
    ) {
        let ended = Tick(started.0 + ran);
        let attempt = move || Finished { started, ended, limit: None, end: End::Succeeded };
        let Some(Admission { pass: Pass { period, .. }, place: Place::Unlimited, .. }) = *admission
        else {
            if let Some(admission) = admission.take() {
                self.record(admission, attempt(), until);
            }
            return;
        };
        *admission = None;
        let local = self.0.circuit.tally.end(Lane::Unlimited);
        if self.0.circuit.try_tally(local, period, ran, ended) {
            self.count_success(ran);
        } else {
            self.judge(local, Pass { period, role: Role::Call }, attempt());
        }
        // Last: new settings close the tally, so by now this thread has seen any that counted it.
        if self.0.limiter.has_limits() {
            self.0.limiter.leave(Place::Unlimited, None, ended);
        }
    }

    /// `until` is when the attempt had to end.
    #[cold]
    pub(crate) fn record(&self, admission: Admission, attempt: Finished, until: Tick) {
        let Admission { pass, place, .. } = admission;
        if pass.role == Role::Streaming {
            return self.record_end_of_stream(place, attempt);
        }
        let (local, mut shift) = (self.0.circuit.tally.end(admission.lane()), None);
        // The place goes back last, so that its waiter sees the breaker open if this opens it.
        let leave = OnDrop(|| {
            if place != Place::Unlimited || self.0.limiter.has_limits() {
                shift = self.0.limiter.leave(place, self.sample(attempt, until), attempt.ended);
            }
        });
        self.judge(local, pass, attempt);
        drop(leave);
        self.log_shift(shift);
    }

    /// Records a stream's first item as a success. It keeps its place until `record`.
    #[cfg(any(feature = "stream", feature = "tonic-0_14"))]
    pub(crate) fn record_first_item(
        &self,
        admission: &mut Admission,
        attempt: Finished,
        until: Tick,
    ) {
        let (pass, local) = (admission.pass, self.0.circuit.tally.end(admission.lane()));
        let (place, shift) =
            self.0.limiter.stay(admission.place, self.sample(attempt, until), attempt.ended);
        *admission = Admission::new(Pass { role: Role::Streaming, ..pass }, place);
        self.judge(local, pass, attempt);
        self.log_shift(shift);
    }

    /// Only a failure is news, and it counts in the present, since the stream may be very old.
    fn record_end_of_stream(&self, place: Place, attempt: Finished) {
        let _leave = OnDrop(|| _ = self.0.limiter.leave(place, None, attempt.ended));
        if matches!(attempt.end, End::Failed | End::TimedOut) {
            let circuit = &self.0.circuit;
            circuit.tally.begin(Lane::Limited);
            let at_once = Finished { started: attempt.ended, ..attempt };
            self.judge(circuit.tally.end(Lane::Limited), circuit.pass_in_hindsight(), at_once);
        }
    }

    #[cold]
    fn judge(&self, local: Local<'_>, pass: Pass, attempt: Finished) {
        let outcome = self.0.circuit.record(local, pass, attempt, self);
        let ran = attempt.ended.since(attempt.started);
        self.each_meter(|meter| meter.count_attempt(outcome, ran, attempt.ended));
    }

    fn sample(&self, attempt: Finished, until: Tick) -> Option<Sample> {
        let own = (until != Tick::NEVER).then(|| until.since(attempt.started));
        let (time_limit, ran) =
            (own.or(self.0.circuit.slow_threshold())?, attempt.ended.since(attempt.started));
        let reply = match attempt.end {
            End::Succeeded if ran < time_limit => Reply::After(ran),
            End::Ignored | End::Outrun => return None,
            // Also a peer's own "out of time", which comes a margin before ours.
            _ if ran >= time_limit - time_limit / 10 => Reply::Late,
            _ => return None,
        };
        Some(Sample { reply, time_limit })
    }
}
