//! Puts overlapping reads and removals of one cache key in order, so that the newest word stands.
//!
//! A key is tracked only while something is in flight for it. So a removal leaves nothing behind that
//! could push a value out of the cache, or be pushed out while an older read is still running.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::sync::Mutex;

const SHARDS: usize = 16;

pub(super) struct Order {
    hasher: RandomState,
    shards: [Mutex<HashMap<u64, Arc<History>>>; SHARDS],
}

struct History {
    begun: AtomicU64,
    /// The number of the newest read or removal that has changed the cache.
    applied: Mutex<u64>,
}

/// One call's part in a key's history.
pub(super) struct Ticket {
    order: Arc<Order>,
    key: u64,
    /// `None` only while it is dropped.
    history: Option<Arc<History>>,
    /// Those of its last two attempts, the newer last.
    numbers: [u64; 2],
}

impl Order {
    pub(super) fn new() -> Arc<Self> {
        let shards = std::array::from_fn(|_| Mutex::new(HashMap::new()));
        Arc::new(Self { hasher: RandomState::new(), shards })
    }

    pub(super) fn join(self: &Arc<Self>, key: &impl Hash) -> Ticket {
        let key = self.hasher.hash_one(key);
        let new = || Arc::new(History { begun: AtomicU64::new(0), applied: Mutex::new(0) });
        let history = self.shard(key).lock().entry(key).or_insert_with(new).clone();
        Ticket { order: self.clone(), key, history: Some(history), numbers: [0; 2] }
    }

    fn shard(&self, key: u64) -> &Mutex<HashMap<u64, Arc<History>>> {
        &self.shards[key as usize % SHARDS]
    }
}

impl Ticket {
    /// What it learns from now on is newer than what any earlier read will.
    pub(super) fn begin(&mut self) {
        if let Some(history) = &self.history {
            self.numbers = [self.numbers[1], history.begun.fetch_add(1, Relaxed) + 1];
        }
    }

    /// The result is that of the attempt before the last.
    pub(super) fn step_back(&mut self) {
        self.numbers[1] = self.numbers[0];
    }

    /// Makes the change, unless something that began later has made its own.
    pub(super) fn apply(&self, change: impl FnOnce()) {
        let Some(history) = &self.history else { return };
        let mut applied = history.applied.lock();
        if *applied < self.numbers[1] {
            *applied = self.numbers[1];
            change();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // Handles are made and dropped only under this lock, so the count is exact.
        let mut shard = self.order.shard(self.key).lock();
        if self.history.take().is_some_and(|history| Arc::strong_count(&history) == 2) {
            shard.remove(&self.key);
        }
    }
}
