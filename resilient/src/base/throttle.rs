//! Keeps a message that could come with every call from flooding the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::time::{Nanos, SECOND, Tick};

const INTERVAL: Nanos = 30 * SECOND;

#[derive(Debug)]
pub(crate) struct Throttle {
    due: AtomicU64,
}

impl Throttle {
    pub(crate) const fn new() -> Self {
        Self { due: AtomicU64::new(0) }
    }

    /// True for one caller in each interval.
    pub(crate) fn allows(&self, now: Tick) -> bool {
        let next = |due| (now.0 >= due).then(|| now.after(INTERVAL).0);
        self.due.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Lets the next message out.
    pub(crate) fn reset(&self) {
        self.due.store(0, Relaxed);
    }

    /// Starts an interval, for a message that goes out regardless.
    pub(crate) fn restart(&self, now: Tick) {
        self.due.store(now.after(INTERVAL).0, Relaxed);
    }
}

impl Clone for Throttle {
    fn clone(&self) -> Self {
        Self { due: AtomicU64::new(self.due.load(Relaxed)) }
    }
}
