//! One breaker per key, in bounded memory.

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Display, Write};
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::Lazy;

use super::Breaker;

/// The bytes of a key that are kept. The rest is replaced by its hash.
const MAX_KEY_BYTES: usize = 128;

/// How many keys one newcomer looks at for a place, so that a full table costs a call little.
const MAX_SEARCH: usize = 64;

pub(super) fn text_of(key: impl Display) -> String {
    #[derive(Default)]
    struct Bounded {
        kept: String,
        rest: Option<DefaultHasher>,
    }

    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // Seeded at random, so that nobody can craft a key that shares another's breaker.
            static SEED: Lazy<RandomState> = Lazy::new(RandomState::new);
            let room = if self.rest.is_some() { 0 } else { MAX_KEY_BYTES - self.kept.len() };
            let fits = (0..=room.min(text.len())).rfind(|at| text.is_char_boundary(*at));
            let (kept, rest) = text.split_at(fits.unwrap_or(0));
            self.kept.push_str(kept);
            if !rest.is_empty() {
                self.rest.get_or_insert_with(|| SEED.build_hasher()).write(rest.as_bytes());
            }
            Ok(())
        }
    }

    let mut text = Bounded::default();
    // A `Display` that fails has still named a key, with what it wrote.
    let _ = write!(text, "{key}");
    match text.rest {
        None => text.kept,
        Some(rest) => format!("{}…{:016x}", text.kept, rest.finish()),
    }
}

#[derive(Debug, Default)]
pub(super) struct Keys {
    breakers: HashMap<Arc<str>, Breaker>,
    /// The order in which eviction visits them.
    queue: VecDeque<Arc<str>>,
}

impl Keys {
    pub(super) fn get(&self, key: &str) -> Option<Breaker> {
        let breaker = self.breakers.get(key)?;
        breaker.0.used_again.store(true, Relaxed);
        Some(breaker.clone())
    }

    pub(super) fn all(&self) -> Vec<Breaker> {
        self.breakers.values().cloned().collect()
    }

    pub(super) fn insert(&mut self, key: Arc<str>, breaker: Breaker) {
        self.queue.push_back(key.clone());
        self.breakers.insert(key, breaker);
    }

    /// Whether there is now room for one more.
    pub(super) fn make_room(&mut self, max: usize) -> bool {
        if self.queue.len() >= max {
            self.evict_one();
        }
        self.queue.len() < max
    }

    pub(super) fn shrink_to(&mut self, max: usize) {
        let mut excess = self.queue.len().saturating_sub(max);
        self.queue.retain(|key| {
            let evict = excess > 0 && is_closed_and_idle(&self.breakers[key]);
            if evict {
                excess -= 1;
                self.breakers.remove(key);
            }
            !evict
        });
    }

    /// Prefers a key that has not been used since the last visit, so that a flood of new keys does
    /// not wipe the counts of the busy ones.
    fn evict_one(&mut self) {
        let mut victim = None;
        let mut visited = 0;
        for key in self.queue.iter().take(MAX_SEARCH) {
            let breaker = &self.breakers[key];
            visited += 1;
            if is_closed_and_idle(breaker) {
                victim = Some(visited);
                if !breaker.0.used_again.swap(false, Relaxed) {
                    break;
                }
            }
        }
        self.queue.rotate_left(victim.unwrap_or(visited));
        if let Some(key) = victim.and_then(|_| self.queue.pop_back()) {
            self.breakers.remove(&key);
        }
    }
}

/// A call in flight holds a handle. No new one can appear: that takes this table's lock.
fn is_closed_and_idle(breaker: &Breaker) -> bool {
    Arc::strong_count(&breaker.0) == 1 && breaker.0.circuit.is_closed()
}
