//! What a breaker gives one attempt, and how a call gets it.

use std::future::poll_fn;
use std::task::{Poll, ready};

use super::breaker::Breaker;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::machine::{Pass, Role};
use crate::breaker::meter::Event;
use crate::breaker::tally::Lane;
use crate::context::holds::{self, Hold};
use crate::limit::desk::{Patience, Place, Request, Standing};
use crate::limit::limiter::{Entry, Progress, Waiter};
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

/// It must be given back to its breaker exactly once, through `record` or `record_success`.
#[derive(Debug)]
pub(crate) struct Admission {
    pub(super) pass: Pass,
    pub(super) place: Place,
}

impl Admission {
    #[inline]
    pub(super) fn new(pass: Pass, place: Place) -> Self {
        Self { pass, place }
    }

    pub(super) fn lane(&self) -> Lane {
        if self.place == Place::Unlimited { Lane::Unlimited } else { Lane::Limited }
    }

    /// What calls nested in this attempt would share. Usually nothing.
    #[inline]
    pub(crate) fn hold(&self, breaker: Option<&Breaker>) -> Option<Hold> {
        let place = self.place.number()?;
        let probe =
            matches!(self.pass.role, Role::Probe(_) | Role::InProbe).then_some(self.pass.period);
        Some(Hold { breaker: breaker?.0.id, place, probe })
    }
}

/// A stream's place, which outlasts the attempt that was given it.
#[cfg(feature = "stream")]
pub(crate) struct KeptPlace<'a> {
    breaker: &'a Breaker,
    number: u64,
}

#[cfg(feature = "stream")]
impl<'a> KeptPlace<'a> {
    /// From now on the attempt only borrows its place.
    pub(crate) fn take(breaker: &'a Breaker, admission: &mut Admission) -> Option<Self> {
        let Place::Own { number } = admission.place else { return None };
        admission.place = Place::Borrowed { number, lender: number };
        Some(Self { breaker, number })
    }

    /// An attempt that is admitted under this hold needs no place of its own.
    pub(crate) fn hold(&self) -> Hold {
        Hold { breaker: self.breaker.0.id, place: self.number, probe: None }
    }
}

#[cfg(feature = "stream")]
impl Drop for KeptPlace<'_> {
    fn drop(&mut self) {
        self.breaker.0.limiter.leave(Place::Own { number: self.number }, None, Tick::now());
    }
}

pub(crate) enum Asked<'a> {
    Answered(Result<Admission, Refusal>),
    Queued(Queued<'a>),
}

/// A call that is waiting for a place or a turn. It holds no pass, and so no probe.
pub(crate) struct Queued<'a> {
    breaker: &'a Breaker,
    waiter: Waiter<'a>,
    in_probe: Option<u64>,
}

impl Queued<'_> {
    pub(crate) async fn wait(self) -> Result<Admission, Refusal> {
        let Self { breaker, waiter, in_probe } = self;
        let (circuit, mut timer) = (&breaker.0.circuit, Timer::default());
        let place = poll_fn(|cx| {
            loop {
                let now = Tick::now();
                let until = match waiter.poll(cx.waker(), || breaker.unlimited(), now) {
                    Progress::Over(place) => return Poll::Ready(place),
                    Progress::Until(until) => until,
                };
                // After the waker is in place, or the breaker could open unnoticed in between.
                circuit.release(circuit.admit(now, in_probe, breaker)?);
                ready!(timer.poll_until(until, cx));
            }
        })
        .await;

        let now = Tick::now();
        // Also if a subscriber to the log panics, the place must not be lost.
        let mut unused = Unused { breaker, place: place.ok(), now };
        let pass = circuit.admit(now, in_probe, breaker);
        let admission = pass.and_then(|pass| {
            Ok(Admission::new(pass, place.inspect_err(|_| circuit.release(pass))?))
        });
        unused.place.take_if(|_| admission.is_ok());
        breaker.begin(admission, now)
    }
}

struct Unused<'a> {
    breaker: &'a Breaker,
    place: Option<Place>,
    now: Tick,
}

impl Drop for Unused<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.breaker.0.limiter.cancel(place, self.now);
        }
    }
}

impl Breaker {
    /// For the common case, of a closed breaker with no limits.
    #[inline]
    pub(crate) fn admit_quickly(&self, now: Tick) -> Option<Admission> {
        let pass = self.0.circuit.quick_pass(now).filter(|_| !self.0.limiter.has_limits())?;
        self.0.circuit.tally.begin(Lane::Unlimited);
        Some(Admission::new(pass, Place::Unlimited))
    }

    pub(crate) fn admit_now(&self, priority: Priority, now: Tick) -> Result<Admission, Refusal> {
        match self.ask(priority, Tick::NEVER, Patience::NowOrNever, now) {
            Asked::Answered(admission) => admission,
            Asked::Queued(_) => Err(Refusal::NoTurn { wait: 0 }),
        }
    }

    pub(crate) fn ask(
        &self,
        priority: Priority,
        deadline: Tick,
        patience: Patience,
        now: Tick,
    ) -> Asked<'_> {
        let (circuit, limiter, enclosing) =
            (&self.0.circuit, &self.0.limiter, holds::on(self.0.id));
        let in_probe = enclosing.and_then(|hold| hold.probe);
        let pass = match circuit.admit(now, in_probe, self) {
            Ok(pass) => pass,
            Err(refusal) => return Asked::Answered(self.begin(Err(refusal), now)),
        };
        self.each_meter(|meter| meter.advance(now));
        let standing = match (enclosing, pass.role) {
            (Some(hold), _) => Standing::Inside(hold.place),
            (None, Role::Probe(_)) => Standing::Probe,
            (None, _) => Standing::Call,
        };
        let entry = match pass.role {
            Role::Call if standing == Standing::Call && !limiter.has_limits() => {
                Entry::Granted(Place::Unlimited)
            }
            _ => limiter.enter(
                Request { priority, standing, deadline, patience },
                || self.unlimited(),
                now,
            ),
        };
        if !matches!(entry, Entry::Granted(_)) {
            circuit.release(pass);
        }
        match entry {
            Entry::Granted(place) => {
                Asked::Answered(self.begin(Ok(Admission::new(pass, place)), now))
            }
            Entry::Refused(refusal) => Asked::Answered(self.begin(Err(refusal), now)),
            Entry::Queued(waiter) => Asked::Queued(Queued { breaker: self, waiter, in_probe }),
        }
    }

    /// A hedge is a luxury. It goes only if the breaker is closed, the dependency is not overloaded,
    /// there is no wait, and `pay` agrees. Going without is not counted as a refusal.
    pub(crate) fn admit_hedge(
        &self,
        priority: Priority,
        pay: impl FnOnce() -> bool,
        now: Tick,
    ) -> Option<Admission> {
        let (circuit, limiter) = (&self.0.circuit, &self.0.limiter);
        let pass = circuit.is_closed().then(|| circuit.admit(now, None, self).ok())??;
        let mut unused = Unused { breaker: self, place: None, now };
        if pass.role != Role::Call || limiter.load().limit.is_some() {
            circuit.release(pass);
            return None;
        }
        if limiter.has_limits() {
            let standing =
                holds::on(self.0.id).map_or(Standing::Call, |hold| Standing::Inside(hold.place));
            let request = Request {
                priority,
                standing,
                deadline: Tick::NEVER,
                patience: Patience::NowOrNever,
            };
            let Entry::Granted(place) = limiter.enter(request, || self.unlimited(), now) else {
                return None;
            };
            unused.place = Some(place);
        }
        let place = pay().then(|| unused.place.take().unwrap_or(Place::Unlimited))?;
        self.begin(Ok(Admission::new(pass, place)), now).ok()
    }

    fn begin(
        &self,
        admission: Result<Admission, Refusal>,
        now: Tick,
    ) -> Result<Admission, Refusal> {
        match &admission {
            Ok(admission) => self.0.circuit.tally.begin(admission.lane()),
            Err(_) => self.count(Event::Refused, now),
        }
        admission
    }

    fn unlimited(&self) -> u64 {
        self.0.circuit.tally.running(Lane::Unlimited)
    }

    /// Whether even an attempt that never suspends must be timed.
    #[inline]
    pub(crate) fn times_every_attempt(&self) -> bool {
        self.0.circuit.slow_threshold().is_some()
    }

    /// Whether it is adaptive, and can't judge an attempt that has no time limit.
    pub(crate) fn needs_a_time_limit(&self) -> bool {
        self.0.limiter.has_limits() && !self.times_every_attempt() && self.config().adaptive
    }
}
