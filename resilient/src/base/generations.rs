//! A map that forgets, so that its size has a bound.

use std::collections::BTreeMap;

/// A generation holds this many keys at most.
const MOST: usize = 1_024;

/// A key lasts from one to two generations after it was last written.
#[derive(Debug)]
pub(crate) struct Generations<K, V> {
    new: BTreeMap<K, V>,
    old: BTreeMap<K, V>,
}

impl<K, V> Default for Generations<K, V> {
    fn default() -> Self {
        Self { new: BTreeMap::new(), old: BTreeMap::new() }
    }
}

impl<K: Ord, V: Copy + Default> Generations<K, V> {
    /// The key's values, the newer first.
    pub(crate) fn get(&self, key: &K) -> impl Iterator<Item = V> {
        [&self.new, &self.old].into_iter().filter_map(|map| map.get(key)).copied()
    }

    pub(crate) fn newest_mut(&mut self, key: K) -> &mut V {
        if self.new.len() >= MOST {
            self.turn();
        }
        self.new.entry(key).or_default()
    }

    pub(crate) fn turn(&mut self) {
        self.old = std::mem::take(&mut self.new);
    }
}
