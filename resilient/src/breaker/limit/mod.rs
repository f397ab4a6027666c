//! How many attempts a breaker lets run at once, how often, and who waits.
//!
//! An attempt needs a *slot*, one of those that may run at once, and under `max_rate` a *token*.
//! `scheduler` decides, with the help of `adaptive`, `rate` and `queue`. This file shares it between threads.
//!
//! A waiter serves itself when it is polled, so nothing is ever handed to a future that may be dropped
//! before it looks. Whatever could let the first one in wakes it, and it wakes the next as it leaves.
//! Wakers are woken and dropped outside the lock.

pub(super) mod adaptive;
#[cfg(test)]
mod fixtures;
mod queue;
#[cfg(all(test, resilient_loom))]
mod races;
mod rate;
pub(super) mod scheduler;

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use self::adaptive::Shift;
use self::scheduler::{Decision, Departure, Scheduler, Slot, Ticket};
use super::acquire::Applicant;
use super::circuit::tally::Attempts;
use super::settings::Settings;
use super::state::Mode;
use crate::base::sync::{AtomicBool, AtomicU64, Mutex};
use crate::base::time::{Nanos, Tick};
use crate::outcome::error::Refusal;

#[derive(Debug)]
pub(super) struct Limiter {
    /// While no limit is in force, an attempt begins without the lock.
    is_limiting: AtomicBool,
    is_adaptive: AtomicBool,
    /// A success that ends before this takes no lock, and reaches the controller in the next batch.
    next_sample: AtomicU64,
    /// Boxed when it is first needed.
    scheduler: Mutex<Option<Box<Scheduler>>>,
}

impl Default for Limiter {
    fn default() -> Self {
        Self {
            is_limiting: AtomicBool::new(false),
            is_adaptive: AtomicBool::new(false),
            next_sample: AtomicU64::new(Tick::NEVER.0),
            scheduler: Mutex::new(None),
        }
    }
}

pub(super) enum Arrival<'a> {
    Granted(Slot),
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
}

impl Limiter {
    #[inline]
    pub(super) fn is_limiting(&self) -> bool {
        self.is_limiting.load(Relaxed)
    }

    pub(super) fn is_adaptive(&self) -> bool {
        self.is_adaptive.load(Relaxed)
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
        members: Option<u32>,
        now: Tick,
    ) -> Option<Shift> {
        let mut locked = self.scheduler.lock();
        let is_needed =
            settings.max_concurrent.is_some() || settings.max_rate.is_some() || settings.adaptive;
        let scheduler = if is_needed { locked.get_or_insert_default() } else { locked.as_mut()? };
        let had_limit = scheduler.limit().is_some();
        scheduler.configure(settings, mode, members, now);
        self.is_adaptive.store(settings.adaptive, Relaxed);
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
        // A store would take the cache line from every other thread, even if it changed nothing.
        if self.is_limiting() != scheduler.is_limiting() {
            self.is_limiting.store(scheduler.is_limiting(), Relaxed);
        }
        if self.next_sample.load(Relaxed) != scheduler.next_sample().0 {
            self.next_sample.store(scheduler.next_sample().0, Relaxed);
        }
    }

    #[cfg(feature = "fleet")]
    pub(super) fn set_share(&self, share: f64, now: Tick) {
        if self.is_limiting() {
            self.change(None, now, |scheduler| scheduler.set_share(share, now));
        }
    }

    /// The calls that have ever asked for a slot or a token.
    #[cfg(feature = "fleet")]
    pub(super) fn arrivals(&self) -> u64 {
        self.scheduler.lock().as_ref().map_or(0, |scheduler| scheduler.arrivals())
    }

    /// `uncounted` is read under the lock, so that an attempt that ends meanwhile wakes this one.
    pub(super) fn arrive(
        &self,
        applicant: Applicant,
        is_probe: bool,
        uncounted: impl FnOnce() -> Attempts,
        now: Tick,
    ) -> Arrival<'_> {
        self.wake_past_sleepers(now, |scheduler| {
            let ticket = scheduler.arrive(applicant, is_probe, now);
            let ahead = scheduler.queue.ahead_of_new(ticket.position.rank);
            match scheduler.decide(&ticket, ahead, uncounted().running, now) {
                Decision::Granted(slot) => Arrival::Granted(slot),
                Decision::Refused(refusal) => Arrival::Refused(refusal),
                Decision::Wait(_) => {
                    scheduler.queue.wait(ticket.position, now, None);
                    Arrival::Queued(Waiter { limiter: self, ticket })
                }
            }
        })
    }

    fn wake_past_sleepers<R>(&self, now: Tick, act: impl FnOnce(&mut Scheduler) -> R) -> R {
        let mut locked = self.scheduler.lock();
        let scheduler = locked.get_or_insert_default();
        let queue = &mut scheduler.queue;
        let mut wakers: Vec<_> = std::iter::from_fn(|| queue.pass_over_sleeper(now)).collect();
        if !wakers.is_empty() {
            wakers.push(queue.call_first(None, now));
        }
        let result = act(scheduler);
        drop(locked);
        wakers.into_iter().flatten().for_each(Waker::wake);
        result
    }

    /// Does something that may let in the first in the queue, or the first that is nested in `lender`.
    fn change<R>(
        &self,
        lender: Option<usize>,
        now: Tick,
        act: impl FnOnce(&mut Scheduler) -> R,
    ) -> R {
        let mut locked = self.scheduler.lock();
        let scheduler = locked.get_or_insert_default();
        let result = act(scheduler);
        self.publish(scheduler);
        let nested = lender.and_then(|_| scheduler.queue.call_first(lender, now));
        let first = scheduler.queue.call_first(None, now);
        drop(locked);
        nested.into_iter().chain(first).for_each(Waker::wake);
        result
    }

    /// Gives the slot that the attempt keeps, if it keeps one.
    pub(super) fn leave(
        &self,
        departure: Departure,
        uncounted: impl FnOnce() -> Attempts,
        now: Tick,
    ) -> (Option<Slot>, Option<Shift>) {
        self.change(departure.lender, now, |scheduler| scheduler.leave(departure, uncounted(), now))
    }

    pub(super) fn pause(&self, length: Nanos, now: Tick) {
        self.change(None, now, |scheduler| scheduler.pause(length, now));
    }

    pub(super) fn wake_all(&self) {
        let wakers = self.scheduler.lock().as_mut().map(|scheduler| scheduler.queue.call_all());
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub(super) fn load(&self) -> Load {
        self.scheduler.lock().as_ref().map_or_else(Load::default, |scheduler| Load {
            in_flight: scheduler.slots_taken().into(),
            waiting: scheduler.queue.len() as u64,
            limit: scheduler.limit(),
        })
    }

    /// Whether a new limiter would allow no more than this one.
    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.scheduler.lock().as_ref().is_none_or(|scheduler| scheduler.is_at_rest(now))
    }
}

impl Waiter<'_> {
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
            if let Decision::Wait(until) = decision {
                scheduler.queue.wait(position, until, waker.take());
            }
            decision
        })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let position = self.ticket.position;
        let _own_waker =
            self.limiter.change(position.lender, Tick::now(), |it| it.queue.remove(position));
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
