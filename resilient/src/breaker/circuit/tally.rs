//! Counts running attempts and fast successes without the breaker's lock.
//!
//! While it holds its lock, the breaker *opens* the tally for one generation and one step of its window.
//! Threads then add to their own stripes. Before the breaker decides anything it *closes* the tally,
//! which yields what was added. An addition is one compare-and-swap on a word that holds the ticket
//! of the opening, so it is in the batch of that opening or it fails, and the caller takes the lock.
//! Nothing is lost, counted twice, or counted in the wrong generation or step.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::base::counters::{Spread, Stripes};
use crate::base::sync::AtomicU64;
use crate::base::time::Tick;
use crate::limit::request::Uncounted;

// A word is [ticket: 20 bits | count: 14 | microseconds: 30]. Zero means closed.
const COUNT_SHIFT: u32 = 30;
const TICKET_SHIFT: u32 = 44;
const MAX_MICROS: u64 = (1 << COUNT_SHIFT) - 1;
const MAX_COUNT: u64 = (1 << (TICKET_SHIFT - COUNT_SHIFT)) - 1;
const MAX_TICKET: u64 = u64::MAX >> TICKET_SHIFT;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Batch {
    pub(crate) count: u64,
    pub(crate) micros: u64,
    pub(crate) latest: Tick,
}

/// Whether the limiter counts an attempt. It doesn't if no limit was in force when the attempt began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Uncounted,
    Slot,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attempts {
    pub(crate) running: u64,
    pub(crate) ended: u64,
}

#[derive(Debug, Default)]
struct Counts {
    begun: AtomicU64,
    ended: AtomicU64,
    /// Successes that took no time. They are not in `ended`.
    at_once: AtomicU64,
}

/// Under a limit, every thread reads the uncounted lane at each call. So nothing that is then written shares its cache line.
#[derive(Debug, Default)]
#[repr(C)]
struct Stripe {
    uncounted: Counts,
    _rest_of_line: [u64; 5],
    with_slot: Counts,
    word: AtomicU64,
    latest: AtomicU64,
}

impl Stripe {
    #[inline]
    fn lane(&self, lane: Lane) -> &Counts {
        match lane {
            Lane::Uncounted => &self.uncounted,
            Lane::Slot => &self.with_slot,
        }
    }
}

/// This thread's stripe.
#[derive(Clone, Copy)]
pub(crate) struct Local<'a>(&'a Stripe);

#[derive(Debug)]
pub(crate) struct Tally {
    stripes: Stripes<Stripe>,
    // Written only under the breaker's lock, while every word is zero.
    generation: AtomicU64,
    /// Zero while closed.
    until: AtomicU64,
    ticket: AtomicU64,
}

impl Tally {
    pub(crate) fn new(spread: Spread) -> Self {
        Self {
            stripes: Stripes::new(spread),
            generation: AtomicU64::new(0),
            until: AtomicU64::new(0),
            ticket: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn begin(&self, lane: Lane) {
        self.stripes.increment(|stripe| &stripe.lane(lane).begun);
    }

    /// Gives what `add` needs, so that the thread is looked up once.
    #[inline]
    pub(crate) fn end(&self, lane: Lane) -> Local<'_> {
        Local(self.stripes.increment(|stripe| &stripe.lane(lane).ended))
    }

    /// `end`, for an uncounted success that took no time, and so says nothing of the dependency's capacity.
    #[inline]
    pub(crate) fn end_at_once(&self) -> Local<'_> {
        Local(self.stripes.increment(|stripe| &stripe.uncounted.at_once))
    }

    pub(crate) fn uncounted(&self) -> Uncounted {
        let (Attempts { running, ended }, at_once) = self.sum(Lane::Uncounted);
        Uncounted { running, ended: ended - at_once }
    }

    pub(crate) fn attempts(&self, lane: Lane) -> Attempts {
        self.sum(lane).0
    }

    /// Also gives how many of them ended at once.
    #[inline]
    fn sum(&self, lane: Lane) -> (Attempts, u64) {
        let lanes = || self.stripes.iter().map(|stripe| stripe.lane(lane));
        let (ended, at_once) = lanes().fold((0, 0), |(ended, at_once), it| {
            (ended + it.ended.load(Acquire), at_once + it.at_once.load(Acquire))
        });
        // Afterwards, so that every attempt that is seen to have ended is also seen to have begun.
        let begun: u64 = lanes().map(|it| it.begun.load(Acquire)).sum();
        (Attempts { running: begun - ended - at_once, ended: ended + at_once }, at_once)
    }

    /// Whether the success was counted.
    #[inline]
    pub(crate) fn add(
        &self,
        Local(stripe): Local<'_>,
        generation: u64,
        now: Tick,
        micros: u64,
    ) -> bool {
        let mut word = stripe.word.load(Acquire);
        while word != 0
            && now.0 < self.until.load(Relaxed)
            && generation == self.generation.load(Relaxed)
            && (word >> COUNT_SHIFT) & MAX_COUNT < MAX_COUNT
            && micros <= MAX_MICROS - (word & MAX_MICROS)
        {
            stripe.latest.store(now.0, Relaxed);
            let added = word + (1 << COUNT_SHIFT) + micros;
            match stripe.word.compare_exchange(word, added, AcqRel, Acquire) {
                Ok(_) => return true,
                Err(current) => word = current,
            }
        }
        false
    }

    /// The tally must be closed.
    pub(crate) fn open(&self, generation: u64, until: Tick) {
        let ticket = self.ticket.load(Relaxed) % MAX_TICKET + 1;
        self.ticket.store(ticket, Relaxed);
        self.generation.store(generation, Relaxed);
        self.until.store(until.0, Relaxed);
        for stripe in self.stripes.iter() {
            stripe.word.store(ticket << TICKET_SHIFT, Release);
        }
    }

    pub(crate) fn close(&self) -> Batch {
        let mut batch = Batch::default();
        if self.until.load(Relaxed) == 0 {
            return batch;
        }
        for stripe in self.stripes.iter() {
            let word = stripe.word.swap(0, AcqRel);
            let count = (word >> COUNT_SHIFT) & MAX_COUNT;
            if count > 0 {
                batch.count += count;
                batch.micros += word & MAX_MICROS;
                batch.latest = batch.latest.max(Tick(stripe.latest.load(Relaxed)));
            }
        }
        self.until.store(0, Relaxed);
        batch
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
