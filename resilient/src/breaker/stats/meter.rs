//! A breaker's statistics. Nothing here takes part in a decision.

use std::ops::{AddAssign, Index};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use once_cell::sync::OnceCell;

use super::latency::{Latency, Percentiles};
use super::warnings::Warnings;
use crate::base::counters::{Counters, Ring, Spread};
use crate::base::throttle::Throttle;
use crate::base::time::{Nanos, Tick};
use crate::breaker::circuit::window::Counted;
use crate::outcome::attempt::AttemptOutcome;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Ignored,
    Refused,
    CutShort,
    Retried,
    Denied,
    FellBack,
    Hedged,
    // The machine keeps the window of these.
    Succeeded,
    Failed,
    Slow,
    TimedOut,
}

const EVENTS: usize = Event::TimedOut as usize + 1;
const UNJUDGED: usize = Event::Succeeded as usize;

/// The counts of the first `N` events.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Events<const N: usize = EVENTS>([u64; N]);

impl<const N: usize> Default for Events<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> AddAssign for Events<N> {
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
    window: Ring<Events<UNJUDGED>>,
    total: Events,
}

#[derive(Debug)]
pub(crate) struct Meter {
    /// Made at the first event, since many breakers never see one but successes.
    counts: OnceCell<Counters<EVENTS>>,
    turns_at: AtomicU64,
    history: Mutex<History>,
    /// It also counts the successes. A key has none: it would be most of its memory.
    pub(crate) latency: Option<Latency>,
    pub(crate) fallback_logs: Throttle,
    pub(super) warnings: Warnings,
}

pub(crate) struct Reading {
    pub(crate) window: Events,
    pub(crate) total: Events,
    pub(crate) latency: Option<Percentiles>,
}

impl Meter {
    pub(crate) fn new(step: Nanos, spread: Spread, now: Tick) -> Self {
        let window = Ring::new(now, step);
        Self {
            counts: OnceCell::new(),
            turns_at: AtomicU64::new(window.turns_at().0),
            history: Mutex::new(History { window, total: Events::default() }),
            latency: (spread == Spread::PerThread).then(|| Latency::new(now)),
            fallback_logs: Throttle::new(),
            warnings: Warnings::new(),
        }
    }

    #[inline]
    pub(crate) fn advance(&self, now: Tick) {
        if now.0 >= self.turns_at.load(Relaxed) {
            self.read(now);
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event, now: Tick) {
        self.advance(now);
        self.increment(event);
    }

    #[inline]
    pub(crate) fn increment(&self, event: Event) {
        let spread = if self.latency.is_some() { Spread::PerThread } else { Spread::Single };
        self.counts.get_or_init(|| Counters::new(spread)).increment(event as usize);
    }

    /// In no particular step: the successes in the window are the machine's to count.
    #[inline]
    pub(crate) fn count_success(&self, ran: Nanos) {
        match &self.latency {
            Some(latency) => latency.add(ran),
            None => self.increment(Event::Succeeded),
        }
    }

    pub(crate) fn count_attempt(&self, outcome: Counted, ran: Nanos, now: Tick) {
        if outcome.end == AttemptOutcome::Succeeded {
            self.count_success(ran);
        }
        let events: &[Event] = match outcome.end {
            AttemptOutcome::Succeeded => &[],
            AttemptOutcome::Failed | AttemptOutcome::Unexplained => &[Event::Failed],
            AttemptOutcome::TimedOut => &[Event::Failed, Event::TimedOut],
            AttemptOutcome::Ignored | AttemptOutcome::Relayed => &[Event::Ignored],
            AttemptOutcome::CutShort | AttemptOutcome::Outrun => &[Event::CutShort],
        };
        let slow = outcome.slow.then_some(Event::Slow);
        events.iter().copied().chain(slow).for_each(|event| self.count(event, now));
    }

    /// Puts the newest counts into the step that they were made in, and moves on to the present one.
    #[cold]
    pub(crate) fn read(&self, now: Tick) -> Reading {
        let mut history = self.history();
        let mut total = self.counts.get().map(Counters::all).unwrap_or_default();
        total[Event::Succeeded as usize] += self.latency.as_ref().map_or(0, Latency::total);
        let before = std::mem::replace(&mut history.total, Events(total)).0;
        history.window.add(Events(std::array::from_fn(|event| total[event] - before[event])));
        history.window.advance(now);
        self.turns_at.store(history.window.turns_at().0, Relaxed);
        let latency = self.latency.as_ref().and_then(|latency| latency.read(now));
        let mut window = Events::default();
        window.0[..UNJUDGED].copy_from_slice(&history.window.sum().0);
        Reading { window, total: history.total, latency }
    }

    pub(crate) fn resize(&self, step: Nanos, now: Tick) {
        self.read(now);
        self.history().window.resize(step);
        self.read(now);
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
