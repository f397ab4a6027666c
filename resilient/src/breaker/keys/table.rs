//! One breaker per key, in bounded memory.

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Display, Write};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use once_cell::sync::Lazy;

use crate::base::time::{Nanos, SECOND, Tick};

/// The bytes of a key that are kept. The rest is replaced by its hash.
const MAX_KEY_BYTES: usize = 128;

/// An ellipsis and sixteen digits.
const HASH_BYTES: usize = 19;

/// How many keys one newcomer looks at for room, so that a full table costs a call little.
const MAX_SEARCH: usize = 64;

/// Seeded at random, so that nobody can craft a key that shares another's breaker.
static SEED: Lazy<RandomState> = Lazy::new(RandomState::new);

/// A key's hash, which stands for it. Among a million keys, two collide once in 37 million runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyId(u64);

impl KeyId {
    #[inline]
    pub(crate) fn of(text: &[u8]) -> Self {
        let mut hasher = SEED.build_hasher();
        hasher.write(text);
        Self(hasher.finish())
    }
}

/// Hashes a `KeyId`, which is a hash already.
#[derive(Default)]
struct AsItIs(u64);

impl Hasher for AsItIs {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// A key as it is kept. It is on the stack, so that looking up a known key allocates nothing.
pub(crate) struct KeyText {
    bytes: [u8; MAX_KEY_BYTES + HASH_BYTES],
    length: usize,
    overflow: Option<DefaultHasher>,
}

impl KeyText {
    #[inline]
    pub(crate) fn with<R>(key: impl Display, act: impl FnOnce(&[u8]) -> R) -> R {
        let mut text = Self { bytes: [0; MAX_KEY_BYTES + HASH_BYTES], length: 0, overflow: None };
        // A `Display` that fails has still named a key, with what it wrote.
        let _ = write!(text, "{key}");
        if let Some(overflow) = &text.overflow {
            text.push(&format!("…{:016x}", overflow.finish()));
        }
        act(&text.bytes[..text.length])
    }

    fn push(&mut self, text: &str) {
        self.bytes[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
    }

    #[cold]
    fn overflow(&mut self, text: &str) {
        let room = if self.overflow.is_some() { 0 } else { MAX_KEY_BYTES - self.length };
        let (kept, rest) =
            text.split_at((0..=room).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0));
        self.push(kept);
        self.overflow.get_or_insert_with(|| SEED.build_hasher()).write(rest.as_bytes());
    }
}

impl Write for KeyText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.overflow.is_none() && text.len() <= MAX_KEY_BYTES - self.length {
            self.push(text);
        } else {
            self.overflow(text);
        }
        Ok(())
    }
}

/// What eviction asks of a key's breaker.
pub(crate) trait Evictable: Clone {
    /// What outlasts it.
    type Kept;

    fn kept(&self) -> Option<Self::Kept>;
    fn may_go(&self, unused_for: Nanos, now: Tick) -> bool;
}

#[derive(Debug)]
struct Entry<T> {
    breaker: T,
    /// It was asked for again since eviction last looked.
    used_again: AtomicBool,
    /// To the second, so that threads seldom write it.
    last_used: AtomicU64,
}

impl<T: Evictable> Entry<T> {
    fn may_go(&self, now: Tick) -> bool {
        self.breaker.may_go(now.since(Tick(self.last_used.load(Relaxed))), now)
    }
}

pub(crate) struct Keys<T: Evictable> {
    entries: HashMap<KeyId, Entry<T>, BuildHasherDefault<AsItIs>>,
    /// Most breakers never have a key.
    eviction: Option<Box<Eviction<T::Kept>>>,
}

struct Eviction<K> {
    /// The order in which it visits the keys.
    queue: VecDeque<KeyId>,
    /// Of keys that were evicted.
    kept: HashMap<KeyId, K, BuildHasherDefault<AsItIs>>,
}

impl<K> Eviction<K> {
    fn boxed() -> Box<Self> {
        Box::new(Self { queue: VecDeque::new(), kept: HashMap::default() })
    }
}

impl<T: Evictable> Default for Keys<T> {
    fn default() -> Self {
        Self { entries: HashMap::default(), eviction: None }
    }
}

impl<T: Evictable> Keys<T> {
    #[inline]
    pub(crate) fn get(&self, key: KeyId, now: Tick) -> Option<T> {
        let entry = self.entries.get(&key)?;
        if !entry.used_again.load(Relaxed)
            || now.since(Tick(entry.last_used.load(Relaxed))) >= SECOND
        {
            entry.used_again.store(true, Relaxed);
            entry.last_used.store(now.0, Relaxed);
        }
        Some(entry.breaker.clone())
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.entries.values().map(|entry| entry.breaker.clone()).collect()
    }

    pub(crate) fn kept(&self, key: KeyId) -> Option<&T::Kept> {
        self.eviction.as_ref()?.kept.get(&key)
    }

    #[cfg(feature = "serde")]
    pub(crate) fn all_kept(&self) -> impl Iterator<Item = &T::Kept> {
        self.eviction.iter().flat_map(|it| it.kept.values())
    }

    pub(crate) fn insert(&mut self, key: KeyId, breaker: T, now: Tick) {
        let Eviction { queue, kept } = &mut **self.eviction.get_or_insert_with(Eviction::boxed);
        kept.remove(&key);
        queue.push_back(key);
        self.entries
            .insert(key, Entry { breaker, used_again: false.into(), last_used: now.0.into() });
    }

    /// Whether there is now room for one more.
    pub(crate) fn make_room(&mut self, max: usize, now: Tick) -> bool {
        if self.entries.len() >= max {
            self.evict_one(now);
        }
        self.entries.len() < max
    }

    pub(crate) fn shrink_to(&mut self, max: usize, now: Tick) {
        let Some(Eviction { queue, kept }) = self.eviction.as_deref_mut() else { return };
        queue.retain(|key| {
            let evicts = self.entries.len() > max && self.entries[key].may_go(now);
            if evicts {
                kept.extend(
                    self.entries.remove(key).and_then(|it| Some((*key, it.breaker.kept()?))),
                );
            }
            !evicts
        });
    }

    /// Prefers a key that has not been used since the last visit, so that a flood of new keys does
    /// not wipe the counts of the busy ones.
    fn evict_one(&mut self, now: Tick) {
        let Some(Eviction { queue, kept }) = self.eviction.as_deref_mut() else { return };
        let mut victim = None;
        let mut visited = 0;
        for key in queue.iter().take(MAX_SEARCH) {
            let entry = &self.entries[key];
            visited += 1;
            if entry.may_go(now) {
                victim = Some(visited);
                if !entry.used_again.swap(false, Relaxed) {
                    break;
                }
            }
        }
        queue.rotate_left(victim.unwrap_or(visited));
        if let Some(key) = victim.and_then(|_| queue.pop_back()) {
            kept.extend(self.entries.remove(&key).and_then(|it| Some((key, it.breaker.kept()?))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone)]
    struct GoesAfterTenSeconds;

    impl Evictable for GoesAfterTenSeconds {
        type Kept = ();

        fn kept(&self) -> Option<()> {
            None
        }

        fn may_go(&self, unused_for: Nanos, _: Tick) -> bool {
            unused_for >= 10 * SECOND
        }
    }

    #[test]
    fn keys_spread_over_the_table() {
        assert_eq!(BuildHasherDefault::<AsItIs>::default().hash_one(KeyId(77)), 77);
    }

    #[test]
    fn each_use_keeps_a_key_for_longer() {
        let mut keys = Keys::default();
        keys.insert(KeyId(1), GoesAfterTenSeconds, Tick(0));
        for second in [1, 5] {
            keys.get(KeyId(1), Tick(second * SECOND)).unwrap();
        }
        assert!(!keys.make_room(1, Tick(14 * SECOND)) && keys.make_room(1, Tick(15 * SECOND)));
    }
}
