//! loom's threads take turns on one real thread. The first to ask owns a stripe; the rest share one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) fn owned() -> usize {
    1
}

pub(super) fn shared() -> usize {
    1
}

pub(super) fn number_if_known() -> usize {
    number()
}

pub(super) fn number() -> usize {
    loom::lazy_static!(static ref NEXT: AtomicUsize = AtomicUsize::new(0););
    loom::thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}
