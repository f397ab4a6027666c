//! One value per thread, so that threads do not write to the same cache line.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::threads;
use crate::sync::AtomicU64;

#[derive(Debug)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Debug)]
pub(crate) struct Stripes<T> {
    stripes: Box<[Padded<T>]>,
    /// How many of them, from the start, have a single writer.
    owned: usize,
}

impl<T> Stripes<T> {
    /// `striped` is false where there are too many owners to spend the memory, as with keys.
    pub(crate) fn new(striped: bool, stripe: impl Fn() -> T) -> Self {
        let (owned, shared) = if striped { (threads::owned(), threads::shared()) } else { (0, 1) };
        Self { stripes: (0..owned + shared).map(|_| Padded(stripe())).collect(), owned }
    }

    /// This thread's stripe, and whether no other thread writes to it.
    #[inline]
    pub(crate) fn local(&self) -> (&T, bool) {
        let number = threads::current();
        (&self.stripes[number.min(self.stripes.len() - 1)].0, number < self.owned)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.stripes.iter().map(|padded| &padded.0)
    }
}

/// `N` counts that only go up. Readers never write, so they compare with what they saw before.
#[derive(Debug)]
pub(crate) struct Counters<const N: usize>(Stripes<[AtomicU64; N]>);

impl<const N: usize> Counters<N> {
    pub(crate) fn new(striped: bool) -> Self {
        Self(Stripes::new(striped, || std::array::from_fn(|_| AtomicU64::new(0))))
    }

    #[inline]
    pub(crate) fn increment(&self, index: usize) {
        match self.0.local() {
            (counts, true) => counts[index].store(counts[index].load(Relaxed) + 1, Release),
            (counts, false) => drop(counts[index].fetch_add(1, Release)),
        }
    }

    pub(crate) fn get(&self, index: usize) -> u64 {
        self.0.iter().map(|counts| counts[index].load(Acquire)).sum()
    }

    pub(crate) fn all(&self) -> [u64; N] {
        std::array::from_fn(|index| self.get(index))
    }
}
