//! What a breaker gives one attempt, and takes back when it ends.

use super::breaker::Breaker;
use crate::base::time::{Nanos, Tick};
use crate::breaker::machine::{Finished, Pass, Role};
use crate::breaker::meter::Event;
use crate::breaker::tally::{Lane, Local};
use crate::breaker::window::End;
use crate::context::holds::{self, Hold};
use crate::limit::places::Place;
use crate::outcome::error::Refusal;

/// It must be given back to its breaker exactly once, through `record` or `record_success`.
#[derive(Debug)]
pub(crate) struct Admission {
    pass: Pass,
    place: Place,
}

impl Admission {
    fn lane(&self) -> Lane {
        if self.place == Place::Unlimited { Lane::Unlimited } else { Lane::Limited }
    }

    /// What calls nested in this attempt would share. Usually nothing.
    #[inline]
    pub(crate) fn hold(&self, breaker: &Breaker) -> Option<Hold> {
        let probe =
            matches!(self.pass.role, Role::Probe(_) | Role::InProbe).then_some(self.pass.period);
        (self.place != Place::Unlimited).then(|| Hold { breaker: breaker.0.id, probe })
    }
}

impl Breaker {
    /// For the common case, of a closed breaker with no limits.
    #[inline]
    pub(crate) fn admit_quickly(&self, now: Tick) -> Option<Admission> {
        let pass = self.0.circuit.quick_pass(now).filter(|_| !self.0.places.is_limited())?;
        self.0.circuit.tally.begin(Lane::Unlimited);
        Some(Admission { pass, place: Place::Unlimited })
    }

    pub(crate) fn admit(&self, now: Tick) -> Result<Admission, Refusal> {
        let admission = self.ask(now).inspect_err(|_| self.count(Event::Refused, now))?;
        self.0.circuit.tally.begin(admission.lane());
        Ok(admission)
    }

    fn ask(&self, now: Tick) -> Result<Admission, Refusal> {
        let (circuit, enclosing) = (&self.0.circuit, holds::on(self.0.id));
        let pass = circuit.admit(now, enclosing.and_then(|hold| hold.probe), self)?;
        self.each_meter(|meter| meter.advance(now));
        let place = match enclosing {
            Some(_) => Ok(Place::Shared),
            None if pass.role == Role::Call && !self.0.places.is_limited() => Ok(Place::Unlimited),
            None => self.0.places.take(|| circuit.tally.running(Lane::Unlimited)),
        };
        Ok(Admission { pass, place: place.inspect_err(|_| circuit.release(pass))? })
    }

    /// Whether even an attempt that never suspends must be timed.
    #[inline]
    pub(crate) fn times_every_attempt(&self) -> bool {
        self.0.circuit.watches_for_slow_calls()
    }

    /// Takes the admission.
    #[inline(always)]
    pub(crate) fn record_success(
        &self,
        admission: &mut Option<Admission>,
        started: Tick,
        ran: Nanos,
    ) {
        let ended = Tick(started.0 + ran);
        let attempt = || Finished { started, ended, limit: None, end: End::Succeeded };
        let Some(Admission { pass: Pass { period, .. }, place: Place::Unlimited }) = *admission
        else {
            return admission
                .take()
                .into_iter()
                .for_each(|admission| self.record(admission, attempt()));
        };
        *admission = None;
        let local = self.0.circuit.tally.end(Lane::Unlimited);
        if self.0.circuit.try_tally(local, period, ran, ended) {
            self.count_success(ran);
        } else {
            self.judge(local, Pass { period, role: Role::Call }, attempt());
        }
    }

    #[cold]
    pub(crate) fn record(&self, admission: Admission, attempt: Finished) {
        self.0.places.give_back(admission.place);
        self.judge(self.0.circuit.tally.end(admission.lane()), admission.pass, attempt);
    }

    #[cold]
    fn judge(&self, local: Local<'_>, pass: Pass, attempt: Finished) {
        let outcome = self.0.circuit.record(local, pass, attempt, self);
        let ran = attempt.ended.since(attempt.started);
        self.each_meter(|meter| meter.count_attempt(outcome, ran, attempt.ended));
    }
}
