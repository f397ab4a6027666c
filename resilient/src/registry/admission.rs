//! What a breaker gives one attempt, and takes back when it ends.

use std::borrow::Cow;

use super::breaker::Breaker;
use crate::base::time::Tick;
use crate::breaker::machine::{Finished, Pass, Role};
use crate::breaker::meter::Event;
use crate::breaker::tally::Lane;
use crate::context::holds::{self, Hold};
use crate::limit::places::Place;
use crate::outcome::error::Refusal;

/// Its owner must call `record` exactly once.
#[derive(Debug)]
pub(crate) struct Admission<'a> {
    breaker: Cow<'a, Breaker>,
    pass: Pass,
    place: Place,
}

impl<'a> Admission<'a> {
    #[inline]
    pub(crate) fn request(breaker: Cow<'a, Breaker>, now: Tick) -> Result<Self, Refusal> {
        let (pass, place) = match breaker.0.circuit.quick_pass(now) {
            Some(pass) if !breaker.0.places.is_limited() => (pass, Place::Unlimited),
            _ => ask(&breaker, now).inspect_err(|_| breaker.count(Event::Refused, now))?,
        };
        breaker.0.circuit.tally.begin(lane(place));
        Ok(Self { breaker, pass, place })
    }

    /// What calls nested in this attempt would share. Usually nothing.
    #[inline]
    pub(crate) fn hold(&self) -> Option<Hold> {
        let is_probe = matches!(self.pass.role, Role::Probe(_) | Role::InProbe);
        (is_probe || self.place != Place::Unlimited).then(|| Hold {
            breaker: self.breaker.0.id,
            probe: is_probe.then_some(self.pass.period),
        })
    }

    /// Whether even an attempt that never suspends must be timed.
    #[inline]
    pub(crate) fn needs_timing(&self) -> bool {
        self.breaker.0.circuit.watches_for_slow_calls()
    }

    #[inline]
    pub(crate) fn record(self, attempt: Finished) {
        let breaker = &*self.breaker;
        breaker.0.places.give_back(self.place);
        let outcome = breaker.0.circuit.record(self.pass, lane(self.place), attempt, breaker);
        let ran = attempt.ended.since(attempt.started);
        breaker.each_meter(|meter| meter.count_attempt(outcome, ran, attempt.ended));
    }
}

#[inline]
fn lane(place: Place) -> Lane {
    if place == Place::Unlimited { Lane::Unlimited } else { Lane::Limited }
}

fn ask(breaker: &Breaker, now: Tick) -> Result<(Pass, Place), Refusal> {
    let (circuit, enclosing) = (&breaker.0.circuit, holds::on(breaker.0.id));
    let pass = circuit.admit(now, enclosing.and_then(|hold| hold.probe), breaker)?;
    breaker.each_meter(|meter| meter.advance(now));
    let place = match enclosing {
        Some(_) => Ok(Place::Shared),
        None => breaker.0.places.take(|| circuit.tally.running(Lane::Unlimited)),
    };
    Ok((pass, place.inspect_err(|_| circuit.release(pass))?))
}
