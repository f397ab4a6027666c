//! The steps of a `stale` fallback.

use std::hash::Hash;

use super::returns::Returns;
use crate::call::{Call, Output};
use crate::fallback::stale::StaleCache;
use crate::outcome::ending::EndingKind;

impl<R, T: Clone + Send + Sync + 'static, E> Returns<R, T, E> {
    pub fn update_stale<'a, K: Hash + Eq + Send + Sync + 'static>(
        &self,
        cache: &'a StaleCache<K, T>,
        key: K,
        call: &Call<'_>,
        output: &Output<T, E>,
    ) -> Option<Stale<'a, K, T>> {
        cache.update(key, call, output).map(|key| Stale(cache, key))
    }
}

/// Where to look for a stale answer, if no earlier fallback gives one.
pub struct Stale<'a, K, T>(&'a StaleCache<K, T>, K);

impl<K, T> Stale<'_, K, T>
where
    K: Hash + Eq + Send + Sync + 'static,
    T: Clone + Send + Sync + 'static,
{
    pub fn answer(self, call: &mut Call<'_>, on: &[EndingKind]) -> Option<T> {
        self.0.answer(&self.1, call, on)
    }
}
