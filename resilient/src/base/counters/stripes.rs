//! One value per thread, so that threads do not write to the same cache line.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use once_cell::race::OnceBox;

use super::threads;
use crate::base::sync::AtomicU64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    PerThread,
    /// For where there are too many owners to spend the memory, as with keys.
    Single,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// A stripe takes memory only once a thread has used it.
#[derive(Debug)]
pub(crate) struct Stripes<T> {
    all: Box<[OnceBox<Padded<T>>]>,
    /// So many of the first have a single writer each. The rest are shared.
    owned: usize,
}

impl<T: Default> Stripes<T> {
    pub(crate) fn new(spread: Spread) -> Self {
        let (owned, shared) = match spread {
            Spread::PerThread => (threads::owned(), threads::shared()),
            Spread::Single => (0, 1),
        };
        let stripes = Self { all: (0..owned + shared).map(|_| OnceBox::new()).collect(), owned };
        // loom can't see the cells that publish a new stripe, and would report that as a race.
        #[cfg(all(test, resilient_loom))]
        for stripe in &stripes.all {
            stripe.get_or_init(Box::default);
        }
        stripes
    }

    /// Adds one to a count in this thread's stripe, and gives the stripe.
    #[inline]
    pub(crate) fn increment(&self, count: impl FnOnce(&T) -> &AtomicU64) -> &T {
        let number = threads::number_if_known();
        let own = self.all.get(number).filter(|_| number < self.owned);
        let Some(Padded(stripe)) = own.and_then(OnceBox::get) else {
            let stripe = self.shared_or_new();
            count(stripe).fetch_add(1, Release);
            return stripe;
        };
        // Nobody else writes it, so this needs no locked instruction.
        let count = count(stripe);
        count.store(count.load(Relaxed) + 1, Release);
        stripe
    }

    #[inline]
    fn shared_or_new(&self) -> &T {
        let single = self.all.first().filter(|_| self.owned == 0).and_then(OnceBox::get);
        &single.unwrap_or_else(|| self.look_up()).0
    }

    #[cold]
    fn look_up(&self) -> &Padded<T> {
        let number = if self.owned == 0 { 0 } else { threads::number() };
        self.all[number].get_or_init(Box::default)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.all.iter().filter_map(OnceBox::get).map(|padded| &padded.0)
    }
}

#[derive(Debug)]
struct Counts<const N: usize>([AtomicU64; N]);

impl<const N: usize> Default for Counts<N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

/// `N` counts that only go up. Readers never write, so they compare with what they saw before.
#[derive(Debug)]
pub(crate) struct Counters<const N: usize>(Stripes<Counts<N>>);

impl<const N: usize> Counters<N> {
    pub(crate) fn new(spread: Spread) -> Self {
        Self(Stripes::new(spread))
    }

    #[inline]
    pub(crate) fn increment(&self, index: usize) {
        self.0.increment(|counts| &counts.0[index]);
    }

    pub(crate) fn all(&self) -> [u64; N] {
        self.0.iter().fold([0; N], |sum, counts| {
            std::array::from_fn(|index| sum[index] + counts.0[index].load(Acquire))
        })
    }
}
