//! One use of one replica, and what the set learns from it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pool::Pool;
use crate::base::sync::Mutex;
use crate::base::time::Tick;
use crate::context::picks::Pick;
use crate::outcome::attempt::AttemptOutcome;
use crate::registry;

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
        let has_failed = outcome.has_failed();
        if self.has_answered.swap(true, Relaxed) && !has_failed {
            return;
        }
        let mut pool = self.set.pool.lock();
        let Some(at) = pool.find(self.id, self.index) else { return };
        let Some(is_open) = pool.report(at, outcome, self.started, now) else { return };
        let (replicas, available) = (self.set.name.as_str(), pool.available(now));
        let label = pool.members[at].label.clone();
        drop(pool);
        let replica = registry::current().environment.logs_details().then_some(label);
        if is_open {
            tracing::warn!(target: "resilient", replicas, replica, available, "a replica is failing or slow");
        } else {
            tracing::info!(target: "resilient", replicas, replica, available, "a replica is back");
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
