//! One use of one replica, and what the set learns from it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pool::Pool;
use crate::base::sync::Mutex;
use crate::base::time::Tick;
use crate::context::picks::Pick;
use crate::outcome::attempt::AttemptOutcome;

#[derive(Debug)]
pub(super) struct Set {
    pub(super) name: Arc<String>,
    pub(super) pool: Mutex<Pool>,
}

#[derive(Debug)]
pub(super) struct Lease {
    pub(super) set: Arc<Set>,
    pub(super) id: u64,
    pub(super) index: usize,
    pub(super) started: Tick,
    /// A stream's first item is its answer. Afterwards only a failure says anything.
    pub(super) has_answered: AtomicBool,
}

impl Pick for Lease {
    fn set(&self) -> usize {
        Arc::as_ptr(&self.set).addr()
    }

    fn report(&self, outcome: AttemptOutcome, now: Tick) {
        let has_failed = matches!(outcome, AttemptOutcome::Failed | AttemptOutcome::TimedOut);
        if self.has_answered.swap(true, Relaxed) && !has_failed {
            return;
        }
        let mut pool = self.set.pool.lock();
        let is_open = pool
            .find(self.id, self.index)
            .and_then(|at| pool.report(at, outcome, self.started, now));
        let (replicas, available) = (self.set.name.as_str(), pool.available(now));
        drop(pool);
        // A replica's name may be a URL with a secret in it, so it is not logged.
        match is_open {
            Some(true) => {
                tracing::warn!(target: "resilient", replicas, available, "a replica is failing or slow")
            }
            Some(false) => {
                tracing::info!(target: "resilient", replicas, available, "a replica is back")
            }
            None => {}
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut pool = self.set.pool.lock();
        if let Some(index) = pool.find(self.id, self.index) {
            pool.release(index);
        }
    }
}
