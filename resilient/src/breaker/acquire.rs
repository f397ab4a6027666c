//! The one way to get a permit: ask the circuit, and then the limiter.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::circuit::machine::{Asker, Role};
use super::circuit::probes::Ask;
use super::circuit::tally::Lane;
use super::permit::{RawPermit, lane};
use super::{Breaker, Shared};
use crate::base::guard::OnDrop;
use crate::base::time::{Limit, Nanos, Tick};
use crate::base::timer::Timer;
use crate::context::parent::{self, Parent};
use crate::context::runs::HeldUp;
use crate::limit::latency::Origin;
use crate::limit::request::{self, Decision, Held, Need, Wait};
use crate::limit::{Arrival, Waiter};
use crate::outcome::caller::Tenant;
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) purpose: Purpose,
    pub(crate) priority: Priority,
    pub(crate) tenant: Tenant,
    pub(crate) cost: u64,
    pub(crate) origin: Origin,
    /// It waits no longer than this, and the attempt ends by then.
    pub(crate) deadline: Tick,
    /// The attempt's own limit: its `timeout`, or else its call's `deadline`.
    pub(crate) limit: Limit,
    pub(crate) ask: Ask,
}

/// A request, and the attempt that it is nested in on the same breaker.
#[derive(Clone, Debug)]
pub(super) struct Applicant {
    pub(super) request: Request,
    pub(super) parent: Option<Arc<Parent>>,
    /// Its last permit is open, and has a slot for it.
    has_slot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Attempt,
    /// For a stream, whose permit stays open from one attempt to the next.
    Stream,
    /// For a server's own request. Its caller's patience is seldom known, and it may be a long poll.
    Serving,
    /// For a replica. It waits at several at once, and leaves the others when one has room.
    Replica,
    /// It never waits.
    Immediate,
    /// It never waits, and goes only if the breaker is closed and the dependency is not overloaded.
    Hedge,
}

impl Applicant {
    fn asker(&self) -> Asker {
        let in_probe = self.parent.as_ref().filter(|it| !it.has_ended()).and_then(|it| it.probe);
        Asker { in_probe, ask: self.request.ask }
    }

    fn for_limiter(&self, is_probe: bool, patience: Nanos) -> request::Request {
        let Request { purpose, priority, tenant, cost, origin, deadline, limit, .. } = self.request;
        let (need, wait) = match purpose {
            Purpose::Attempt => (Need::Slot, Wait::WhileItHasTime),
            Purpose::Stream if self.has_slot => (Need::TokenOnly, Wait::WhileItHasTime),
            Purpose::Stream => (Need::SlotToStayOpen, Wait::WhileItHasTime),
            Purpose::Serving => (Need::Slot, Wait::Briefly),
            Purpose::Replica => (Need::Slot, Wait::ForAnyLimit),
            Purpose::Immediate => (Need::Slot, Wait::Never),
            Purpose::Hedge => (Need::SpareSlot, Wait::Never),
        };
        request::Request {
            need,
            wait,
            priority,
            tenant,
            cost,
            origin: origin.with_time_limit(limit.get()),
            deadline,
            timeout: limit,
            patience,
            parent: self.parent.clone(),
            is_probe,
            is_retry: !matches!(self.request.ask, Ask::First),
            may_linger: purpose == Purpose::Serving,
        }
    }
}

pub(crate) enum Acquire<'a> {
    Granted,
    Refused(Refusal),
    Queued(Box<Queued<'a>>),
}

/// A request that is waiting for a slot or a token. It holds no pass, and so no probe.
pub(crate) struct Queued<'a> {
    breaker: &'a Breaker,
    applicant: Applicant,
    waiter: Waiter<'a>,
    timer: Timer,
    _held_up: HeldUp,
}

impl Breaker {
    /// A permit that is granted replaces what is in `permit`. To return it would copy it twice, which
    /// was measured to add a third to the time of a healthy call.
    ///
    /// `patience` is asked only if the limiter is, since most calls have no need to work it out.
    /// It does not count a refusal, since the caller may wait and ask again.
    #[inline(always)]
    pub(crate) fn apply<'a>(
        &'a self,
        request: Request,
        patience: impl Fn() -> Nanos,
        now: Tick,
        permit: &mut Option<RawPermit<'a>>,
    ) -> Acquire<'a> {
        let pass = match self.0.circuit.admit_without_lock(now).transpose() {
            Ok(pass) => pass,
            Err(refusal) => return Acquire::Refused(refusal),
        };
        let parent = parent::on(self.0.id);
        match pass {
            Some(pass) if !self.0.limiter.wants_arrival(now) && permit.is_none() => {
                let applicant = Applicant { request, parent, has_slot: false };
                *permit = Some(RawPermit::new(self, pass, None, applicant, now));
                self.0.circuit.tally.begin(Lane::Uncounted);
                Acquire::Granted
            }
            _ => {
                let has_slot = permit.as_ref().is_some_and(RawPermit::has_slot);
                self.apply_under_locks(
                    Applicant { request, parent, has_slot },
                    &patience,
                    now,
                    permit,
                )
            }
        }
    }

    #[inline(never)]
    fn apply_under_locks<'a>(
        &'a self,
        applicant: Applicant,
        patience: &dyn Fn() -> Nanos,
        now: Tick,
        permit: &mut Option<RawPermit<'a>>,
    ) -> Acquire<'a> {
        let Shared { circuit, limiter, .. } = &*self.0;
        let request = applicant.request;
        if circuit.is_closed() {
            self.log_any_refusals(now);
        }
        let pass = match circuit.admit(now, applicant.asker(), self) {
            Ok(pass) if request.purpose == Purpose::Hedge && pass.role != Role::Call => {
                circuit.release(pass);
                return Acquire::Refused(Refusal::Open { cooldown_left: 0 });
            }
            Ok(pass) => pass,
            Err(refusal) => return Acquire::Refused(refusal),
        };
        self.each_meter(|meter| meter.advance(now));
        let is_probe = matches!(pass.role, Role::Probe(_));
        let (arrival, shift) = if limiter.wants_arrival(now) {
            let request = applicant.for_limiter(is_probe, patience());
            limiter.arrive(request, || circuit.tally.uncounted(), now)
        } else {
            (Arrival::Granted(None), None)
        };
        // Last, since a subscriber to the log can panic.
        let _log = OnDrop(|| self.log_shift(shift));
        let slot = match arrival {
            Arrival::Granted(slot) => slot,
            Arrival::Refused(refusal) => {
                circuit.release(pass);
                return Acquire::Refused(refusal);
            }
            Arrival::Queued(waiter) => {
                circuit.release(pass);
                applicant.parent.iter().for_each(|parent| parent.note_wait());
                let timer = Timer::default();
                return Acquire::Queued(Box::new(Queued {
                    breaker: self,
                    _held_up: HeldUp::by_breaker(self.0.id, applicant.parent.is_some()),
                    applicant,
                    waiter,
                    timer,
                }));
            }
        };
        circuit.tally.begin(lane(slot));
        *permit = Some(RawPermit::new(self, pass, slot, applicant, now));
        Acquire::Granted
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if self.applicant.request.purpose == Purpose::Replica {
            self.waiter.withdraw();
        }
    }
}

impl<'a> Queued<'a> {
    pub(crate) fn held(&self, now: Tick) -> Held {
        self.waiter.held(now)
    }

    /// Once it is ready, drop it.
    pub(crate) fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<RawPermit<'a>, Refusal>> {
        let Self { breaker, applicant, waiter, timer, .. } = self;
        let (breaker, circuit) = (*breaker, &breaker.0.circuit);
        loop {
            let now = Tick::now();
            let decision = waiter.poll(cx.waker(), || circuit.tally.uncounted(), now);
            // The permit has the slot before a subscriber to the log can panic.
            let permit =
                decision.map(|slot| RawPermit::unused(breaker, slot, applicant.clone(), now));
            // After the waker is in place, or the breaker could open unnoticed in between.
            let refusal = match (circuit.admit(now, applicant.asker(), breaker), permit) {
                (Err(refusal), _) => {
                    waiter.withdraw();
                    refusal
                }
                (Ok(pass), Decision::Granted(permit)) => {
                    return Poll::Ready(Ok(permit.begin(pass, waiter.held(now))));
                }
                (Ok(pass), Decision::Refused(refusal)) => {
                    circuit.release(pass);
                    refusal
                }
                (Ok(pass), Decision::Wait(until)) => {
                    circuit.release(pass);
                    ready!(timer.poll_until(until, cx));
                    continue;
                }
            };
            return Poll::Ready(Err(refusal));
        }
    }
}
