//! Gives each thread that makes calls the number of a stripe.
//!
//! Numbers below `owned()` have one living thread each, which can write without a locked
//! instruction. They are handed on when it exits. Any further threads share the numbers above.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use once_cell::sync::Lazy;

/// Twice the cores, since a runtime's workers are not the only threads that make calls.
pub(super) fn owned() -> usize {
    static CORES: Lazy<usize> =
        Lazy::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    (*CORES * 2).min(u64::BITS as usize)
}

pub(super) fn shared() -> usize {
    owned().div_ceil(8)
}

/// One bit for each owned number that is in use.
static TAKEN: AtomicU64 = AtomicU64::new(0);

const UNNUMBERED: usize = usize::MAX;

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(UNNUMBERED) };
    static CLAIM: Claim = const { Claim(Cell::new(0)) };
}

/// The thread's bit in `TAKEN`.
struct Claim(Cell<u64>);

impl Drop for Claim {
    fn drop(&mut self) {
        // Other thread-locals' destructors may still make calls.
        NUMBER.set(owned());
        TAKEN.fetch_and(!self.0.get(), Release);
    }
}

/// Above any stripe's, until `number` has been called.
#[inline]
pub(super) fn number_if_known() -> usize {
    NUMBER.get()
}

pub(super) fn number() -> usize {
    match NUMBER.get() {
        UNNUMBERED => assign(),
        number => number,
    }
}

#[cold]
fn assign() -> usize {
    static NEXT_SHARED: AtomicUsize = AtomicUsize::new(0);
    let claim_one = |claim: &Claim| {
        let take =
            |taken: u64| ((taken.trailing_ones() as usize) < owned()).then(|| taken | (taken + 1));
        let number = TAKEN.fetch_update(Acquire, Relaxed, take).ok()?.trailing_ones();
        claim.0.set(1 << number);
        Some(number as usize)
    };
    let claimed = CLAIM.try_with(claim_one).ok().flatten();
    let number = claimed.unwrap_or_else(|| owned() + NEXT_SHARED.fetch_add(1, Relaxed) % shared());
    NUMBER.set(number);
    number
}
