//! The user's values, beside the pool that chooses among them, and the breakers that hold their limits.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::lease::Set;
use super::names::{label, plain_name, stable_hash};
use super::pool::Pool;
use crate::base::sync::{Mutex, RwLock};
use crate::base::time::Tick;
use crate::breaker::Breaker;
use crate::registry;

pub(super) struct Named<T> {
    pub(super) name: String,
    pub(super) value: T,
    /// The breaker named `set/member`, once there is one.
    pub(super) limits: OnceLock<Breaker>,
}

pub(super) struct Members<T> {
    pub(super) set: Arc<Set>,
    /// In the pool's order. It is locked before the pool.
    pub(super) list: RwLock<Vec<Arc<Named<T>>>>,
    /// How many breakers the registry had when the members last looked for theirs.
    breakers_seen: AtomicUsize,
}

impl<T> Members<T> {
    pub(super) fn new(name: String) -> Self {
        let pool = Mutex::new(Pool::new(fastrand::Rng::with_seed(fastrand::u64(..)), Tick::now()));
        let set = Arc::new(Set { name: Arc::new(name), pool, registry: registry::current() });
        set.registry.add_replica_set(&set);
        Self { set, list: RwLock::default(), breakers_seen: AtomicUsize::new(0) }
    }

    pub(super) fn replace(&self, mut new: BTreeMap<String, T>, is_standby: bool) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        // Declared before the locks, so that the user's values are dropped after them.
        let old;
        let (mut members, mut stays) = (self.list.write(), Vec::new());
        // Under the lock, so that no pick finds a member without its limits.
        let limits = self.limits();
        let named = |(name, value): (String, T)| {
            let limits = plain_name(&name).and_then(|name| limits.get(name).cloned());
            Arc::new(Named { name, value, limits: limits.map(OnceLock::from).unwrap_or_default() })
        };
        let mut pool = self.set.pool.lock();
        old = std::mem::take(&mut *members);
        for (member, known) in old.iter().zip(&pool.members) {
            let next = if known.is_standby == is_standby {
                new.remove_entry(&member.name).map(named)
            } else {
                Some(member.clone())
            };
            stays.push(next.is_some());
            members.extend(next);
        }
        let joining = Vec::from_iter(new.keys().map(|name| {
            let id = NEXT_ID.fetch_add(1, Relaxed);
            (id, stable_hash(name), label(name, id))
        }));
        members.extend(new.into_iter().map(named));
        pool.change(&stays, joining, is_standby, Tick::now());
    }

    fn limits(&self) -> BTreeMap<String, Breaker> {
        self.set.registry.breakers_under(&format!("{}/", self.set.name))
    }

    /// Code or a file can name a member's breaker at any time.
    #[inline]
    pub(super) fn find_any_new_limits(&self) {
        let made = self.set.registry.breakers_made();
        if made != self.breakers_seen.load(Relaxed) {
            self.find_limits(made);
        }
    }

    #[cold]
    fn find_limits(&self, made: usize) {
        let limits = self.limits();
        for member in self.list.read().iter().filter(|_| !limits.is_empty()) {
            if let Some(breaker) = plain_name(&member.name).and_then(|name| limits.get(name)) {
                member.limits.get_or_init(|| breaker.clone());
            }
        }
        self.breakers_seen.store(made, Relaxed);
    }
}
