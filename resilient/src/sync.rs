//! The primitives whose interleavings loom explores. Statistics and the registry use std's own.

use std::sync::PoisonError;

#[cfg(all(test, resilient_loom))]
use loom::sync;
#[cfg(not(all(test, resilient_loom)))]
use std::sync;

pub(crate) use sync::MutexGuard;
pub(crate) use sync::atomic::{AtomicU32, AtomicU64};

/// A mutex that ignores poison. No user code runs under one, so nothing is left half done.
#[derive(Debug)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
