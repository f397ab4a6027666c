//! The last good value, for when there is no fresh one.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use once_cell::sync::OnceCell;

use super::order::{Order, Ticket};
use crate::base::time::{Tick, nanos};
use crate::call::{Call, Output};
use crate::context::feedback::Source;
use crate::outcome::call::{CallOutcome, OutcomeKind};

/// Holds the last good value for each key, for `#[fallback(stale = .., key = ..)]`. Feature `stale`.
///
/// A healthy `Ok` is stored, unless a nested call fell back to produce it. A healthy error, such as
/// "not found", removes the entry. Clones share their entries.
///
/// When reads of one key overlap, the one that began last decides. A read that began before a
/// [`remove`](Self::remove) stores nothing.
///
/// ```
/// use resilient::{StaleCache, resilient};
/// use std::time::Duration;
///
/// static PRICES: StaleCache<u64, u32> = StaleCache::new(10_000, Duration::from_secs(600));
///
/// #[resilient(timeout = "1s", breaker = "prices")]
/// #[fallback(stale = PRICES, key = item)]
/// async fn price(item: u64) -> std::io::Result<u32> {
///     # Ok(1) /*
///     ..
///     # */
/// }
/// ```
pub struct StaleCache<K, V> {
    capacity: usize,
    max_age: Duration,
    /// Built on first use, so that `new` can be `const`.
    shared: OnceCell<Arc<Shared<K, V>>>,
}

struct Shared<K, V> {
    /// Ages are ours, to follow tokio's clock.
    entries: Cache<K, (V, Tick)>,
    max_age: Duration,
    order: Arc<Order>,
}

impl<K, V> StaleCache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Keeps the `capacity` most recently used entries, and serves none older than `max_age`.
    pub const fn new(capacity: usize, max_age: Duration) -> Self {
        Self { capacity, max_age, shared: OnceCell::new() }
    }

    /// Forgets a value that you know to be wrong, as after a write.
    pub fn remove(&self, key: &K) {
        let mut ticket = self.shared().order.join(key);
        ticket.begin();
        ticket.apply(|| self.shared().entries.invalidate(key));
    }

    fn shared(&self) -> &Arc<Shared<K, V>> {
        self.shared.get_or_init(|| {
            let bounded = Cache::builder().max_capacity(self.capacity as u64);
            let entries = bounded.eviction_policy(EvictionPolicy::lru()).build();
            Arc::new(Shared { entries, max_age: self.max_age, order: Order::new() })
        })
    }

    pub(crate) fn read(&self, key: K) -> Read<K, V> {
        let cache = self.shared().clone();
        Read { ticket: cache.order.join(&key), cache, key }
    }
}

/// One call's use of the cache. It borrows nothing, since the cache may be a field of `&mut self`.
#[doc(hidden)]
pub struct Read<K, V> {
    cache: Arc<Shared<K, V>>,
    key: K,
    ticket: Ticket,
}

impl<K, V> Read<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn begin_attempt(&mut self) {
        self.ticket.begin();
    }

    /// Learns from how the call ended. It gives itself back if the call failed.
    pub fn update<E>(mut self, call: &Call<'_>, output: &Output<V, E>) -> Option<Self> {
        if call.has_outrun_its_hedge {
            self.ticket.step_back();
        }
        let entries = &self.cache.entries;
        match (call.outcome(), output) {
            (CallOutcome::Answered, Some(Ok(value))) if call.source() == Source::Dependency => {
                let (is_new, entry) =
                    (!entries.contains_key(&self.key), (value.clone(), Tick::now()));
                self.ticket.apply(|| entries.insert(self.key, entry));
                // The cache evicts in batches, and would stay over its capacity until the next one.
                if is_new {
                    entries.run_pending_tasks();
                }
            }
            (CallOutcome::Answered, _) => {}
            (CallOutcome::HealthyError, _) => self.ticket.apply(|| entries.invalidate(&self.key)),
            _ => return Some(self),
        }
        None
    }

    /// If there is a young enough value to answer with, the call is over.
    pub fn answer(self, call: &mut Call<'_>, on: &[OutcomeKind]) -> Option<V> {
        if !call.matches(on) {
            return None;
        }
        let (value, stored) = self.cache.entries.get(&self.key)?;
        let age = Tick::now().since(stored);
        if age > nanos(self.cache.max_age) {
            return None;
        }
        call.fall_back();
        call.answered::<_, ()>(Some(age), Ok(value)).ok()
    }
}

impl<K, V> Clone for StaleCache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    fn clone(&self) -> Self {
        Self { shared: OnceCell::with_value(self.shared().clone()), ..*self }
    }
}

impl<K, V> fmt::Debug for StaleCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StaleCache")
            .field("capacity", &self.capacity)
            .field("max_age", &self.max_age)
            .finish_non_exhaustive()
    }
}
