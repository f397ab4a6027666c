//! The first step of a `stale` fallback.

use std::hash::Hash;

use super::returns::Returns;
use crate::fallback::stale::{Read, StaleCache};

impl<R, T: Clone + Send + Sync + 'static, E> Returns<R, T, E> {
    pub fn stale<K: Hash + Eq + Send + Sync + 'static>(
        &self,
        cache: &StaleCache<K, T>,
        key: K,
    ) -> Read<K, T> {
        cache.read(key)
    }
}
