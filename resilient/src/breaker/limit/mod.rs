//! How many attempts a breaker lets run at once, how often, and who waits.
//!
//! An attempt needs a *slot*, one of those that may run at once, and under a quota a *token*.
//! `scheduler` decides, with the help of the other files. This file shares it between threads.
//!
//! A waiter serves itself when it is polled, so nothing is ever handed to a future that may be dropped
//! before it looks. Whatever could let the first one in wakes it, and it wakes the next as it leaves.
//! Wakers are woken and dropped outside the lock.

pub(super) mod adaptive;
mod descent;
#[cfg(test)]
#[cfg_attr(resilient_loom, allow(dead_code, reason = "the races use only some"))]
mod fixtures;
#[cfg(feature = "fleet")]
mod membership;
mod onset;
mod overtaken;
mod pace;
mod patience;
mod queue;
pub(super) mod quota;
#[cfg(all(test, resilient_loom))]
mod races;
pub(super) mod round;
pub(super) mod scheduler;
pub(super) mod slots;
pub(super) mod standstill;
mod tenants;

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use self::adaptive::Shift;
use self::quota::Quotas;
use self::quota::sharing::Sharing;
use self::scheduler::{Decision, Departure, Left, Scheduler, Ticket};
use self::slots::Slot;
use super::acquire::Applicant;
use super::circuit::tally::Attempts;
use super::settings::Settings;
use super::state::Mode;
use crate::base::sync::{AtomicU64, Mutex};
use crate::base::time::{Nanos, Tick};
use crate::outcome::error::Refusal;

#[derive(Debug)]
pub(super) struct Limiter {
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

pub(super) enum Arrival<'a> {
    /// With no slot, if there is no limit.
    Granted(Option<Slot>),
    Refused(Refusal),
    Queued(Waiter<'a>),
}

/// A request in the queue. Dropping it leaves the queue.
pub(super) struct Waiter<'a> {
    limiter: &'a Limiter,
    ticket: Ticket,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) in_flight: u64,
    pub(super) waiting: u64,
    pub(super) limit: Option<u64>,
    pub(super) cost_left: Option<u64>,
    pub(super) learnt_rate: Option<f64>,
}

impl Limiter {
    /// Whether an attempt that begins now must call `arrive`.
    #[inline]
    pub(super) fn wants_arrival(&self, now: Tick) -> bool {
        now.0 >= self.next_look.load(Relaxed)
    }

    /// Whether an attempt that has no slot, and succeeds now, must call `leave`.
    #[inline]
    pub(super) fn wants_sample(&self, now: Tick) -> bool {
        now.0 >= self.next_sample.load(Relaxed)
    }

    /// It wakes nobody, since its caller holds a lock. Call `wake_all` afterwards.
    pub(super) fn configure(
        &self,
        settings: &Settings,
        mode: Mode,
        fleet: Option<Sharing>,
        now: Tick,
    ) -> Option<Shift> {
        let mut locked = self.scheduler.lock();
        let is_needed =
            settings.max_concurrent.is_some() || settings.has_quota() || settings.adaptive;
        let scheduler = if is_needed { locked.get_or_insert_default() } else { locked.as_mut()? };
        let had_limit = scheduler.limit().is_some();
        scheduler.configure(settings, mode, fleet, now);
        self.publish(scheduler);
        (had_limit && scheduler.limit().is_none()).then_some(Shift::Lifted)
    }

    pub(super) fn reset(&self) -> Option<Shift> {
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
    pub(super) fn arrive(
        &self,
        applicant: Applicant,
        is_probe: bool,
        uncounted: impl FnOnce() -> Attempts,
        now: Tick,
    ) -> (Arrival<'_>, Option<Shift>) {
        self.wake_past_sleepers(now, |scheduler| {
            let uncounted = uncounted().running;
            scheduler.note_newcomer(&applicant.request);
            let shift = scheduler.advance(uncounted, now);
            self.publish(scheduler);
            if !scheduler.is_limiting() && scheduler.queue.len() == 0 {
                return (Arrival::Granted(None), shift);
            }
            let ticket = scheduler.arrive(applicant, is_probe, uncounted, now);
            let ahead = scheduler.queue.ahead_of_new(ticket.position);
            let arrival = match scheduler.decide(&ticket, ahead, uncounted, now) {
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

    fn wake_past_sleepers<R>(&self, now: Tick, act: impl FnOnce(&mut Scheduler) -> R) -> R {
        let mut locked = self.scheduler.lock();
        let scheduler = locked.get_or_insert_default();
        let queue = &mut scheduler.queue;
        let mut wakers: Vec<_> = std::iter::from_fn(|| queue.pass_over_sleeper(now)).collect();
        if !wakers.is_empty() {
            wakers.push(queue.call_after_sleeper(now));
        }
        let first = |scheduler: &Scheduler| scheduler.queue.first(None).map(|(first, _)| first);
        let before = first(scheduler);
        let result = act(scheduler);
        // A grant charges a tenant, which may put another lane in front.
        if before.is_some_and(|it| scheduler.queue.contains(it)) && first(scheduler) != before {
            wakers.push(scheduler.queue.call_first(None, now));
        }
        drop(locked);
        wakers.into_iter().flatten().for_each(Waker::wake);
        result
    }

    /// Does something that may let in the first in the queue. It gives a lender, if it may also let in
    /// the first that is nested in that.
    fn change<R>(&self, now: Tick, act: impl FnOnce(&mut Scheduler) -> (R, Option<usize>)) -> R {
        let mut locked = self.scheduler.lock();
        let scheduler = locked.get_or_insert_default();
        let (result, lender) = act(scheduler);
        self.publish(scheduler);
        let nested = lender.and_then(|_| scheduler.queue.call_first(lender, now));
        let first = scheduler.queue.call_first(None, now);
        drop(locked);
        nested.into_iter().chain(first).for_each(Waker::wake);
        result
    }

    pub(super) fn leave(
        &self,
        departure: Departure,
        uncounted: impl FnOnce() -> Attempts,
        now: Tick,
    ) -> Left {
        self.change(now, |scheduler| {
            let left = scheduler.leave(departure, uncounted(), now);
            (left, left.lender)
        })
    }

    #[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
    pub(super) fn note_short_of_cpu(
        &self,
        uncounted: impl FnOnce() -> Attempts,
        now: Tick,
    ) -> Option<Shift> {
        self.change(now, |scheduler| (scheduler.note_short_of_cpu(uncounted().running, now), None))
    }

    pub(super) fn note_throttle(&self, slot: Slot, delay: Nanos, now: Tick) {
        let note = |quotas: &mut Box<Quotas>| quotas.note_throttle(slot, delay, now);
        self.change(now, |scheduler| (scheduler.quotas.iter_mut().for_each(note), None));
    }

    fn read_quotas<R>(&self, read: impl FnOnce(&Quotas) -> R) -> Option<R> {
        self.scheduler.lock().as_ref()?.quotas.as_deref().map(read)
    }

    pub(super) fn quotas_per_second(&self) -> [Option<f64>; 2] {
        self.read_quotas(Quotas::per_second).unwrap_or_default()
    }

    pub(super) fn has_quota(&self) -> bool {
        self.read_quotas(|_| ()).is_some()
    }

    pub(super) fn wake_all(&self) {
        let wakers = self.scheduler.lock().as_mut().map(|scheduler| scheduler.queue.call_all());
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub(super) fn load(&self, now: Tick) -> Load {
        self.scheduler.lock().as_ref().map_or_else(Load::default, |scheduler| Load {
            in_flight: scheduler.slots_taken(),
            waiting: scheduler.queue.len() as u64,
            limit: scheduler.limit_at(now),
            cost_left: scheduler.quotas.as_ref().and_then(|quotas| quotas.cost_left(now)),
            learnt_rate: scheduler.quotas.as_ref().and_then(|quotas| quotas.learnt_rate(now)),
        })
    }

    /// Whether a new limiter would allow no more than this one.
    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.read_quotas(|quotas| quotas.is_at_rest(now)).unwrap_or(true)
    }
}

impl Waiter<'_> {
    /// When its attempt's `timeout` began to run, if it has.
    pub(super) fn held_since(&self) -> Option<Tick> {
        self.ticket.is_held.then_some(self.ticket.arrived)
    }

    /// Unless it is told to wait, drop the waiter.
    pub(super) fn poll(
        &self,
        waker: &Waker,
        uncounted: impl FnOnce() -> Attempts,
        now: Tick,
    ) -> Decision {
        let (position, mut waker) = (self.ticket.position, Some(waker.clone()));
        // First, so that a waiter that is late is not taken for a sleeper by its own poll.
        let _replaced =
            self.limiter.scheduler.lock().as_mut().map(|it| it.queue.wait(position, now, None));
        self.limiter.wake_past_sleepers(now, |scheduler| {
            let ahead = usize::from(!scheduler.queue.is_first(position));
            let decision = scheduler.decide(&self.ticket, ahead, uncounted().running, now);
            // Its entry has no waker to drop under the lock: that was taken above.
            match decision {
                Decision::Wait(until) => scheduler.queue.wait(position, until, waker.take()),
                Decision::Granted(_) | Decision::Refused(_) => scheduler.queue.remove(position),
            };
            decision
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
