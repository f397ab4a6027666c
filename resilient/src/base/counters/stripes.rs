//! One value per thread, so that threads do not write to the same cache line.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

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
    table: OnceCell<Box<[OnceBox<Padded<T>>]>>,
    /// How many stripes, from the start, have a single writer.
    owned: usize,
    last: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Writers {
    OnlyThisThread,
    Several,
}

impl Writers {
    #[inline]
    pub(crate) fn increment(self, count: &AtomicU64) {
        match self {
            Self::OnlyThisThread => count.store(count.load(Relaxed) + 1, Release),
            Self::Several => drop(count.fetch_add(1, Release)),
        }
    }
}

impl<T: Default> Stripes<T> {
    pub(crate) fn new(spread: Spread) -> Self {
        let (owned, shared) = match spread {
            Spread::PerThread => (threads::owned(), threads::shared()),
            Spread::Single => (0, 1),
        };
        let stripes = Self { table: OnceCell::new(), owned, last: owned + shared - 1 };
        // loom can't see the cells that publish a new stripe, and would report that as a race.
        #[cfg(all(test, resilient_loom))]
        for number in 0..=stripes.last {
            stripes.create(number);
        }
        stripes
    }

    /// This thread's stripe, and who writes to it.
    #[inline]
    pub(crate) fn local(&self) -> (&T, Writers) {
        let number = threads::current().min(self.last);
        let known = self.table.get().and_then(|table| table.get(number)?.get());
        let writers = if number < self.owned { Writers::OnlyThisThread } else { Writers::Several };
        (&known.unwrap_or_else(|| self.create(number)).0, writers)
    }

    #[cold]
    fn create(&self, number: usize) -> &Padded<T> {
        let table = self.table.get_or_init(|| (0..=self.last).map(|_| OnceBox::new()).collect());
        table[number].get_or_init(Box::default)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.table.get().into_iter().flatten().filter_map(OnceBox::get).map(|padded| &padded.0)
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
        let (counts, writers) = self.0.local();
        writers.increment(&counts.0[index]);
    }

    pub(crate) fn all(&self) -> [u64; N] {
        self.0.iter().fold([0; N], |sum, counts| {
            std::array::from_fn(|index| sum[index] + counts.0[index].load(Acquire))
        })
    }
}
