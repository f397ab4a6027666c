//! The last good value, for when there is no fresh one.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use once_cell::sync::OnceCell;

use crate::base::time::{Tick, nanos};
use crate::call::{Call, Output};
use crate::context::findings::Source;
use crate::outcome::ending::{Ending, EndingKind};

/// Holds the last good value for each key, for `#[fallback(stale = .., key = ..)]`. Feature `stale`.
///
/// A healthy `Ok` is stored, unless a nested call fell back to produce it. A healthy error, such as
/// "not found", removes the entry. Clones share their entries.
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
    /// Built on first use, so that `new` can be `const`. Ages are ours, to follow tokio's clock.
    entries: OnceCell<Cache<K, (V, Tick)>>,
}

impl<K, V> StaleCache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Keeps the `capacity` most recently used entries, and serves none older than `max_age`.
    pub const fn new(capacity: usize, max_age: Duration) -> Self {
        Self { capacity, max_age, entries: OnceCell::new() }
    }

    /// Forgets a value that you know to be wrong, as after a write.
    pub fn remove(&self, key: &K) {
        self.entries().invalidate(key);
    }

    fn entries(&self) -> &Cache<K, (V, Tick)> {
        self.entries.get_or_init(|| {
            let bounded = Cache::builder().max_capacity(self.capacity as u64);
            bounded.eviction_policy(EvictionPolicy::lru()).build()
        })
    }

    /// Learns from how a call ended. It gives the key back if the call failed.
    pub(crate) fn update<E>(&self, key: K, call: &Call<'_>, output: &Output<V, E>) -> Option<K> {
        match (call.ending(), output) {
            (Ending::Answered, Some(Ok(value))) if call.source() == Source::Dependency => {
                let is_new = !self.entries().contains_key(&key);
                self.entries().insert(key, (value.clone(), Tick::now()));
                // The cache evicts in batches, and would stay over its capacity until the next one.
                if is_new {
                    self.entries().run_pending_tasks();
                }
            }
            (Ending::Answered, _) => {}
            (Ending::HealthyError, _) => self.remove(&key),
            _ => return Some(key),
        }
        None
    }

    /// If there is a young enough value to answer with, the call is over.
    pub(crate) fn answer(&self, key: &K, call: &mut Call<'_>, on: &[EndingKind]) -> Option<V> {
        if !call.matches(on) {
            return None;
        }
        let (value, stored) = self.entries().get(key)?;
        let age = Tick::now().since(stored);
        if age > nanos(self.max_age) {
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
        Self { entries: OnceCell::with_value(self.entries().clone()), ..*self }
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
