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
    /// Each has a single writer.
    owned: Box<[OnceBox<Padded<T>>]>,
    shared: Box<[OnceBox<Padded<T>>]>,
}

impl<T: Default> Stripes<T> {
    pub(crate) fn new(spread: Spread) -> Self {
        let (owned, shared) = match spread {
            Spread::PerThread => (threads::owned(), threads::shared()),
            Spread::Single => (0, 1),
        };
        let table = |length| (0..length).map(|_| OnceBox::new()).collect();
        let stripes = Self { owned: table(owned), shared: table(shared) };
        // loom can't see the cells that publish a new stripe, and would report that as a race.
        #[cfg(all(test, resilient_loom))]
        for stripe in stripes.owned.iter().chain(&stripes.shared) {
            stripe.get_or_init(Box::default);
        }
        stripes
    }

    /// Adds one to a count in this thread's stripe, and gives the stripe.
    #[inline]
    pub(crate) fn increment(&self, count: impl FnOnce(&T) -> &AtomicU64) -> &T {
        let Some(Padded(stripe)) =
            self.owned.get(threads::number_if_known()).and_then(OnceBox::get)
        else {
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
        let single = self.shared.first().filter(|_| self.owned.is_empty()).and_then(OnceBox::get);
        &single.unwrap_or_else(|| self.look_up()).0
    }

    #[cold]
    fn look_up(&self) -> &Padded<T> {
        let number = if self.owned.is_empty() { 0 } else { threads::number() };
        let stripe =
            self.owned.get(number).unwrap_or_else(|| &self.shared[number - self.owned.len()]);
        stripe.get_or_init(Box::default)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.owned.iter().chain(&self.shared).filter_map(OnceBox::get).map(|padded| &padded.0)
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
