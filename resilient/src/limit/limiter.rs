//! The desk, shared between threads.
//!
//! Only the first in the queue can be served, and it serves itself when it is polled. So nothing is
//! ever handed to a future that may be dropped before it looks. Whatever could let the first one in
//! wakes it, and it wakes the next as it leaves. Wakers are woken and dropped outside the lock.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::adaptive::{Sample, Shift};
use super::desk::{Decision, Desk, Place, Request, Ticket};
use crate::base::sync::{AtomicBool, Mutex};
use crate::base::time::{Nanos, Tick};
use crate::breaker::config::BreakerConfig;
use crate::breaker::state::Mode;
use crate::outcome::error::Refusal;

#[derive(Debug)]
pub(crate) struct Limiter {
    has_limits: AtomicBool,
    /// Boxed when it is first needed.
    desk: Mutex<Option<Box<Desk>>>,
}

pub(crate) enum Entry<'a> {
    Granted(Place),
    Refused(Refusal),
    Queued(Waiter<'a>),
}

/// A call in the queue. Dropping it leaves the queue.
pub(crate) struct Waiter<'a> {
    limiter: &'a Limiter,
    ticket: Ticket,
}

pub(crate) enum Progress {
    Over(Result<Place, Refusal>),
    /// Poll again at this time, or when woken.
    Until(Tick),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) in_flight: u64,
    pub(crate) waiting: u64,
    pub(crate) limit: Option<u64>,
}

impl Limiter {
    pub(crate) fn new() -> Self {
        Self { has_limits: AtomicBool::new(false), desk: Mutex::new(None) }
    }

    #[inline]
    pub(crate) fn has_limits(&self) -> bool {
        self.has_limits.load(Relaxed)
    }

    /// It wakes nobody, since its caller holds a lock. Call `wake_all` afterwards.
    pub(crate) fn configure(
        &self,
        config: &BreakerConfig,
        mode: Mode,
        members: Option<u32>,
        now: Tick,
    ) -> Option<Shift> {
        let has_limits =
            config.max_concurrent.is_some() || config.max_rate.is_some() || config.adaptive;
        let mut desk = self.desk.lock();
        self.has_limits.store(has_limits, Relaxed);
        let desk = if has_limits { desk.get_or_insert_default() } else { desk.as_mut()? };
        let had_limit = desk.limit().is_some();
        desk.configure(config, mode, members, now);
        (had_limit && desk.limit().is_none()).then_some(Shift::Lifted)
    }

    #[cfg(feature = "fleet")]
    pub(crate) fn set_share(&self, share: f64, now: Tick) {
        if self.has_limits() {
            self.then_wake_first(now, |desk| desk.set_share(share, now));
        }
    }

    /// The calls that have ever asked for a place or a turn.
    #[cfg(feature = "fleet")]
    pub(crate) fn arrivals(&self) -> u64 {
        self.desk.lock().as_ref().map_or(0, |desk| desk.arrivals())
    }

    pub(crate) fn reset(&self) -> Option<Shift> {
        self.desk.lock().as_mut()?.reset()
    }

    /// `unlimited` counts the attempts that are running from before there were limits.
    pub(crate) fn enter(
        &self,
        request: Request,
        unlimited: impl FnOnce() -> u64,
        now: Tick,
    ) -> Entry<'_> {
        self.wake_past_sleepers(now, |desk| {
            let ticket = desk.arrive(request, now);
            match desk.decide(
                &ticket,
                desk.queue.ahead_of_new(ticket.position.rank),
                unlimited(),
                now,
            ) {
                Decision::Granted(place) => Entry::Granted(place),
                Decision::Refused(refusal) => Entry::Refused(refusal),
                Decision::Wait(_) => {
                    desk.queue.wait(ticket.position, now, None);
                    Entry::Queued(Waiter { limiter: self, ticket })
                }
            }
        })
    }

    fn wake_past_sleepers<R>(&self, now: Tick, act: impl FnOnce(&mut Desk) -> R) -> R {
        let mut locked = self.desk.lock();
        let desk = locked.get_or_insert_default();
        let mut wakers: Vec<_> = std::iter::from_fn(|| desk.queue.pass_over_sleeper(now)).collect();
        if !wakers.is_empty() {
            wakers.push(desk.queue.call_first(now));
        }
        let result = act(desk);
        drop(locked);
        wakers.into_iter().flatten().for_each(Waker::wake);
        result
    }

    /// Does something that may let the first in the queue in.
    fn then_wake_first<R>(&self, now: Tick, act: impl FnOnce(&mut Desk) -> R) -> R {
        let mut locked = self.desk.lock();
        let desk = locked.get_or_insert_default();
        let (result, first) = (act(desk), desk.queue.call_first(now));
        drop(locked);
        first.into_iter().for_each(Waker::wake);
        result
    }

    pub(crate) fn leave(&self, place: Place, sample: Option<Sample>, now: Tick) -> Option<Shift> {
        self.then_wake_first(now, |desk| {
            let shift = sample.and_then(|sample| desk.learn(place, sample, now));
            desk.give_back(place);
            shift
        })
    }

    /// For an attempt that has its result, and keeps its place. It gets one if it had none.
    #[cfg(any(feature = "stream", feature = "tonic-0_14"))]
    pub(crate) fn stay(
        &self,
        place: Place,
        sample: Option<Sample>,
        now: Tick,
    ) -> (Place, Option<Shift>) {
        self.then_wake_first(now, |desk| {
            let shift = sample.and_then(|sample| desk.learn(place, sample, now));
            (if place == Place::Unlimited { desk.add_place() } else { place }, shift)
        })
    }

    /// For a place whose attempt was never made.
    pub(crate) fn cancel(&self, place: Place, now: Tick) {
        self.then_wake_first(now, |desk| {
            desk.give_back(place);
            desk.give_back_turn(place);
        });
    }

    pub(crate) fn pause(&self, length: Nanos, now: Tick) {
        self.then_wake_first(now, |desk| desk.pause(length, now));
    }

    pub(crate) fn wake_all(&self) {
        let wakers = self.desk.lock().as_mut().map(|desk| desk.queue.call_all());
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub(crate) fn load(&self) -> Load {
        self.desk.lock().as_ref().map_or_else(Load::default, |desk| Load {
            in_flight: desk.in_flight().into(),
            waiting: desk.queue.len() as u64,
            limit: desk.limit().map(u64::from),
        })
    }

    /// Whether a new limiter would allow no more than this one.
    pub(crate) fn is_at_rest(&self, now: Tick) -> bool {
        self.desk.lock().as_ref().is_none_or(|desk| desk.is_at_rest(now))
    }
}

impl Waiter<'_> {
    /// Once it is over, drop the waiter.
    pub(crate) fn poll(
        &self,
        waker: &Waker,
        unlimited: impl FnOnce() -> u64,
        now: Tick,
    ) -> Progress {
        let (position, mut waker) = (self.ticket.position, Some(waker.clone()));
        // First, so that a waiter that is late is not taken for a sleeper by its own poll.
        let _replaced =
            self.limiter.desk.lock().as_mut().map(|desk| desk.queue.wait(position, now, None));
        self.limiter.wake_past_sleepers(now, |desk| {
            let ahead = usize::from(!desk.queue.is_first(position));
            match desk.decide(&self.ticket, ahead, unlimited(), now) {
                Decision::Granted(place) => Progress::Over(Ok(place)),
                Decision::Refused(refusal) => Progress::Over(Err(refusal)),
                Decision::Wait(until) => {
                    desk.queue.wait(position, until, waker.take());
                    Progress::Until(until)
                }
            }
        })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let _own_waker = self
            .limiter
            .then_wake_first(Tick::now(), |desk| desk.queue.remove(self.ticket.position));
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
