//! A breaker's statistics. Nothing here takes part in a decision.

use std::ops::{AddAssign, Index};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::latency::{Latency, Percentiles};
use super::window::{End, Outcome};
use crate::counters::{Counters, Ring};
use crate::time::{Nanos, SECOND, Tick};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Succeeded,
    Failed,
    Slow,
    TimedOut,
    Ignored,
    Refused,
    CutShort,
    Retried,
    Denied,
    FellBack,
}

const EVENTS: usize = Event::FellBack as usize + 1;

const REFUSAL_LOG_INTERVAL: Nanos = 30 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Events([u64; EVENTS]);

impl AddAssign for Events {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl Index<Event> for Events {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

#[derive(Debug)]
struct History {
    window: Ring<Events>,
    total: Events,
}

#[derive(Debug)]
pub(super) struct Meter {
    counts: Counters<EVENTS>,
    turns_at: AtomicU64,
    history: Mutex<History>,
    /// A key has none: it would be most of its memory.
    latency: Option<Box<Latency>>,
    next_refusal_log: AtomicU64,
}

pub(super) struct Reading {
    pub(super) window: Events,
    pub(super) total: Events,
    pub(super) latency: Option<Percentiles>,
}

impl Meter {
    pub(super) fn new(step: Nanos, is_key: bool, now: Tick) -> Self {
        let window = Ring::new(now, step);
        Self {
            counts: Counters::new(!is_key),
            turns_at: AtomicU64::new(window.turns_at().0),
            history: Mutex::new(History { window, total: Events::default() }),
            latency: (!is_key).then(|| Box::new(Latency::new(now))),
            next_refusal_log: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn count(&self, event: Event, now: Tick) {
        if now.0 >= self.turns_at.load(Relaxed) {
            self.read(now);
        }
        self.counts.increment(event as usize);
    }

    #[inline(always)]
    pub(super) fn count_attempt(&self, outcome: Outcome, ran: Nanos, now: Tick) {
        let event = match outcome.end {
            End::Succeeded => Event::Succeeded,
            End::Failed | End::TimedOut => Event::Failed,
            End::Ignored => Event::Ignored,
            End::CutShort => Event::CutShort,
        };
        self.count(event, now);
        match (outcome.end, &self.latency) {
            (End::Succeeded, Some(latency)) => latency.add(ran),
            (End::TimedOut, _) => self.count(Event::TimedOut, now),
            _ => {}
        }
        if outcome.slow {
            self.count(Event::Slow, now);
        }
    }

    /// Puts the newest counts into the step that they were made in, and moves on to the present one.
    #[cold]
    pub(super) fn read(&self, now: Tick) -> Reading {
        let mut history = self.history();
        let total = self.counts.all();
        let before = std::mem::replace(&mut history.total, Events(total)).0;
        history.window.add(Events(std::array::from_fn(|event| total[event] - before[event])));
        history.window.advance(now);
        self.turns_at.store(history.window.turns_at().0, Relaxed);
        let latency = self.latency.as_ref().and_then(|latency| latency.read(now));
        Reading { window: history.window.sum(), total: history.total, latency }
    }

    pub(super) fn resize(&self, step: Nanos, now: Tick) {
        self.read(now);
        self.history().window.resize(step);
        self.read(now);
    }

    /// True for one caller in each interval.
    pub(super) fn may_log_refusal(&self, now: Tick) -> bool {
        let next = |due| (now.0 >= due).then(|| now.after(REFUSAL_LOG_INTERVAL).0);
        self.next_refusal_log.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
