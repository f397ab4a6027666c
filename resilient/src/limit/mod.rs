//! How many attempts may run at once, how often, and who waits.
//!
//! An attempt needs a *slot*, one of those that may run at once, and under a quota a *token*.
//! `scheduler` decides, with the help of the other files. This file shares it between threads.
//!
//! A waiter serves itself when it is polled, so nothing is ever handed to a future that may be dropped
//! before it looks. Whatever could let the first one in wakes it, and it wakes the next as it leaves.
//! Wakers are woken and dropped outside the lock.

pub(crate) mod adaptive;
mod backlog;
mod crowd;
#[cfg(test)]
#[cfg_attr(resilient_loom, allow(dead_code, reason = "the races use only some"))]
mod fixtures;
mod groups;
pub(crate) mod latency;
pub(crate) mod limits;
#[cfg(feature = "fleet")]
mod membership;
mod overtaken;
mod queue;
pub(crate) mod quota;
#[cfg(all(test, resilient_loom))]
mod races;
pub(crate) mod request;
pub(crate) mod scheduler;
pub(crate) mod slots;
mod tenants;

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use self::adaptive::Shift;
use self::limits::Limits;
use self::queue::{PATIENCE, Position};
use self::quota::Quotas;
use self::quota::sharing::Sharing;
use self::request::{Decision, Departure, Held, Left, Request, Throttle, Uncounted};
use self::scheduler::ticket::{Hold, Ticket};
use self::scheduler::{LONGEST_LOAN, Scheduler};
use self::slots::Slot;
use crate::base::sync::{AtomicU64, Mutex};
use crate::base::time::Tick;
use crate::context::parent::Parent;
use crate::outcome::error::Refusal;

#[derive(Debug)]
pub(crate) struct Limiter {
    /// An attempt that begins before this takes no lock. It is zero while a limit is in force.
    next_look: AtomicU64,
    /// A success that ends before this takes no lock, and reaches the controller in the next batch.
    next_sample: AtomicU64,
    /// Boxed when it is first needed.
    scheduler: Mutex<Option<Box<Scheduler>>>,
}

impl Default for Limiter {
    fn default() -> Self {
        Self {
            next_look: AtomicU64::new(Tick::NEVER.0),
            next_sample: AtomicU64::new(Tick::NEVER.0),
            scheduler: Mutex::new(None),
        }
    }
}

pub(crate) enum Arrival<'a> {
    /// With no slot, if there is no limit.
    Granted(Option<Slot>),
    Refused(Refusal),
    Queued(Waiter<'a>),
}

/// A request in the queue. Dropping it leaves the queue.
pub(crate) struct Waiter<'a> {
    limiter: &'a Limiter,
    ticket: Ticket,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) in_flight: u64,
    pub(crate) waiting: u64,
    pub(crate) limit: Option<u64>,
    pub(crate) cost_left: Option<u64>,
    pub(crate) learnt_rate: Option<f64>,
}

impl Limiter {
    /// Whether an attempt that begins now must call `arrive`.
    #[inline]
    pub(crate) fn wants_arrival(&self, now: Tick) -> bool {
        now.0 >= self.next_look.load(Relaxed)
    }

    /// Whether an attempt that has no slot, and succeeds now, must call `leave`.
    #[inline]
    pub(crate) fn wants_sample(&self, now: Tick) -> bool {
        now.0 >= self.next_sample.load(Relaxed)
    }

    /// It wakes nobody, since its caller holds a lock. Call `wake_all` afterwards.
    pub(crate) fn configure(
        &self,
        limits: &Limits,
        fleet: Option<Sharing>,
        now: Tick,
    ) -> Option<Shift> {
        let mut locked = self.scheduler.lock();
        let is_needed = limits.max_concurrent.is_some() || limits.has_quota() || limits.adaptive;
        let scheduler = if is_needed { locked.get_or_insert_default() } else { locked.as_mut()? };
        let had_limit = scheduler.limit().is_some();
        scheduler.configure(limits, fleet, now);
        self.publish(scheduler);
        (had_limit && scheduler.limit().is_none()).then_some(Shift::Lifted)
    }

    pub(crate) fn reset(&self) -> Option<Shift> {
        let mut locked = self.scheduler.lock();
        let scheduler = locked.as_mut()?;
        let shift = scheduler.reset();
        self.publish(scheduler);
        shift
    }

    fn publish(&self, scheduler: &Scheduler) {
        let (next_look, next_sample) = scheduler.wants_news_from();
        for (published, Tick(time)) in
            [(&self.next_look, next_look), (&self.next_sample, next_sample)]
        {
            // A store would take the cache line from every other thread, even if it changed nothing.
            if published.load(Relaxed) != time {
                published.store(time, Relaxed);
            }
        }
    }

    /// `uncounted` is read under the lock, so that an attempt that ends meanwhile wakes this one.
    pub(crate) fn arrive(
        &self,
        request: Request,
        uncounted: impl FnOnce() -> Uncounted,
        now: Tick,
    ) -> (Arrival<'_>, Option<Shift>) {
        let parent = request.parent.clone();
        self.wake_past_sleepers(None, parent.as_deref(), now, |scheduler| {
            scheduler.slots.uncounted = uncounted().running;
            let shift = scheduler.advance(&request, now);
            self.publish(scheduler);
            if !scheduler.is_limiting() && scheduler.queue.len() == 0 {
                return (Arrival::Granted(None), shift);
            }
            let mut ticket = scheduler.arrive(request, now);
            let ahead = scheduler.queue.ahead_of_new(ticket.position);
            let arrival = match scheduler.decide(&mut ticket, ahead, now) {
                Decision::Granted(slot) => Arrival::Granted(Some(slot)),
                Decision::Refused(refusal) => Arrival::Refused(refusal),
                Decision::Wait(_) => {
                    scheduler.queue.wait(ticket.position, now, None);
                    Arrival::Queued(Waiter { limiter: self, ticket })
                }
            };
            (arrival, shift)
        })
    }

    fn wake_past_sleepers<R>(
        &self,
        looker: Option<Position>,
        parent: Option<&Parent>,
        now: Tick,
        act: impl FnOnce(&mut Scheduler) -> R,
    ) -> R {
        let mut locked = self.scheduler.lock();
        let scheduler = locked.get_or_insert_default();
        if scheduler.queue.len() == 0 && parent.is_none() {
            return act(scheduler);
        }
        let mut wakers = scheduler.queue.pass_over_sleepers(looker, now);
        let asked =
            parent.filter(|it| scheduler.slots.ask_borrower(it.id(), now.after(PATIENCE), now));
        let first = |scheduler: &Scheduler| scheduler.queue.first(None).map(|(first, _)| first);
        let before = first(scheduler);
        let result = act(scheduler);
        // The first may have gone to the back, and a grant charges a tenant, which may put another lane in front.
        if before.is_some() && first(scheduler) != before {
            wakers.extend(scheduler.queue.call_first(None, now));
        }
        drop(locked);
        wakers
            .into_iter()
            .chain(asked.and_then(|it| it.replace_borrower(None)))
            .for_each(Waker::wake);
        result
    }

    /// Does something that may let in the first in the queue. It gives a lender, if it may also let in
    /// the first that is nested in that.
    fn change<R>(&self, now: Tick, act: impl FnOnce(&mut Scheduler) -> (R, Option<usize>)) -> R {
        let mut locked = self.scheduler.lock();
        let scheduler = locked.get_or_insert_default();
        let (result, lender) = act(scheduler);
        self.publish(scheduler);
        if scheduler.queue.len() == 0 {
            return result;
        }
        let nested = lender.and_then(|_| scheduler.queue.call_first(lender, now));
        let first = scheduler.queue.call_first(None, now);
        drop(locked);
        nested.into_iter().chain(first).for_each(Waker::wake);
        result
    }

    pub(crate) fn leave(
        &self,
        departure: Departure,
        uncounted: impl FnOnce() -> Uncounted,
        now: Tick,
    ) -> Left {
        self.change(now, |scheduler| {
            let left = scheduler.leave(departure, uncounted(), now);
            (left, left.lender)
        })
    }

    pub(crate) fn note_short_of_cpu(
        &self,
        uncounted: impl FnOnce() -> Uncounted,
        now: Tick,
    ) -> Option<Shift> {
        self.change(now, |scheduler| {
            scheduler.slots.uncounted = uncounted().running;
            (scheduler.note_short_of_cpu(now), None)
        })
    }

    /// For a nested attempt with no time limit, as it is polled. Returns whether its slot is borrowed.
    pub(crate) fn renew_loan(&self, slot: Slot, now: Tick) -> bool {
        // With the time to answer a wake-up, that makes the longest loan.
        let lapses = now.after(LONGEST_LOAN - PATIENCE);
        self.scheduler.lock().as_mut().is_some_and(|it| it.slots.renew_loan(slot, lapses))
    }

    pub(crate) fn note_throttle(&self, slot: Slot, throttle: Throttle, now: Tick) {
        let note = |quotas: &mut Box<Quotas>| quotas.note_throttle(slot, throttle, now);
        self.change(now, |scheduler| (scheduler.quotas.iter_mut().for_each(note), None));
    }

    fn read_quotas<R>(&self, read: impl FnOnce(&Quotas) -> R) -> Option<R> {
        self.scheduler.lock().as_ref()?.quotas.as_deref().map(read)
    }

    pub(crate) fn quotas_per_second(&self) -> [Option<f64>; 2] {
        self.read_quotas(Quotas::per_second).unwrap_or_default()
    }

    pub(crate) fn has_quota(&self) -> bool {
        self.read_quotas(|_| ()).is_some()
    }

    pub(crate) fn wake_all(&self) {
        let wakers = self.scheduler.lock().as_mut().map(|scheduler| scheduler.queue.call_all());
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub(crate) fn load(&self, now: Tick) -> Load {
        self.scheduler.lock().as_ref().map_or_else(Load::default, |scheduler| Load {
            in_flight: scheduler.slots.taken,
            waiting: scheduler.queue.len() as u64,
            limit: scheduler.limit_at(now),
            cost_left: scheduler.quotas.as_ref().and_then(|quotas| quotas.cost_left(now)),
            learnt_rate: scheduler.quotas.as_ref().and_then(|quotas| quotas.learnt_rate(now)),
        })
    }

    /// Whether a new limiter would allow no more than this one.
    pub(crate) fn is_at_rest(&self, now: Tick) -> bool {
        self.read_quotas(|quotas| quotas.is_at_rest(now)).unwrap_or(true)
    }
}

impl Waiter<'_> {
    pub(crate) fn held(&self, now: Tick) -> Held {
        let Ticket { hold, arrived, ref request, .. } = self.ticket;
        let time = if hold == Hold::Adaptive { now.since(arrived) } else { 0 };
        Held { time, of_timeout: time.saturating_sub(request.patience) }
    }

    /// It leaves for a reason that says nothing of the queue.
    pub(crate) fn withdraw(&mut self) {
        let position = self.ticket.position;
        let _own_waker = self.limiter.scheduler.lock().as_mut().map(|it| it.queue.remove(position));
    }

    /// Unless it is told to wait, drop the waiter.
    pub(crate) fn poll(
        &mut self,
        waker: &Waker,
        uncounted: impl FnOnce() -> Uncounted,
        now: Tick,
    ) -> Decision {
        let (Self { limiter, ticket }, mut waker) = (self, Some(waker.clone()));
        // First, so that a waiter that is late is not taken for a sleeper by its own poll.
        let replaced =
            limiter.scheduler.lock().as_mut().map(|it| it.queue.wait(ticket.position, now, None));
        // If nothing has taken its waker, it has been away, and its own timer has brought it back.
        let looker = replaced.flatten().map(|_| ticket.position);
        let parent = ticket.request.parent.clone();
        limiter.wake_past_sleepers(looker, parent.as_deref(), now, |scheduler| {
            scheduler.slots.uncounted = uncounted().running;
            let decision = scheduler.decide_again(ticket, now);
            let (queue, position) = (&mut scheduler.queue, ticket.position);
            // Its entry has no waker to drop under the lock: that was taken above.
            let Decision::Wait(mut until) = decision else {
                queue.remove(position);
                return decision;
            };
            if position.arrival == scheduler.arrivals.calls {
                until = until.min(queue.next_look_in_task(position, now));
            }
            queue.wait(position, until, waker.take());
            Decision::Wait(until)
        })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let (position, now) = (self.ticket.position, Tick::now());
        let _own_waker = self.limiter.change(now, |scheduler| {
            if scheduler.queue.contains(position) {
                scheduler.give_up(&self.ticket, now);
            }
            (scheduler.queue.remove(position), position.lender)
        });
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
