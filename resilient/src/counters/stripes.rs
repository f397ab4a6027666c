//! One value per thread, roughly, so that threads do not write to the same cache line.

#[cfg(not(all(test, resilient_loom)))]
mod threads {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

    use once_cell::sync::Lazy;

    /// Twice the cores, since a runtime's workers are not the only threads that make calls.
    pub(super) fn stripes() -> usize {
        static CORES: Lazy<usize> =
            Lazy::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        (*CORES * 2).min(32).next_power_of_two()
    }

    /// A number for the current thread. Threads that share one only share a stripe.
    #[inline]
    pub(crate) fn this_thread() -> u8 {
        static NEXT: AtomicU8 = AtomicU8::new(0);
        thread_local!(static NUMBER: Cell<Option<u8>> = const { Cell::new(None) });
        NUMBER.get().unwrap_or_else(|| {
            let number = NEXT.fetch_add(1, Relaxed);
            NUMBER.set(Some(number));
            number
        })
    }
}

#[cfg(all(test, resilient_loom))]
use crate::proofs::threads;
pub(crate) use threads::this_thread;

#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// The length is a power of two.
#[derive(Debug)]
pub(crate) struct Stripes<T>(Box<[Padded<T>]>);

impl<T: Default> Stripes<T> {
    /// `striped` is false where there are too many owners to spend the memory, as with keys.
    pub(crate) fn new(striped: bool) -> Self {
        let count = if striped { threads::stripes() } else { 1 };
        Self((0..count).map(|_| Padded::default()).collect())
    }

    #[inline]
    pub(crate) fn of(&self, thread: u8) -> &T {
        &self.0[usize::from(thread) & (self.0.len() - 1)].0
    }

    #[inline]
    pub(crate) fn local(&self) -> &T {
        self.of(this_thread())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }
}
