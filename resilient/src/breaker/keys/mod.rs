//! A breaker's keys: making one, and deciding which may go.

pub(super) mod table;

use std::fmt::Display;
use std::panic::Location;
use std::sync::Arc;

use self::table::{Evictable, KeyId, KeyText};
use super::circuit::machine::Machine;
use super::settings::Layer;
use super::state::Mode;
use super::{Breaker, Keyed, Shared};
use crate::base::time::{Nanos, SECOND, Tick};
use crate::retry::account::Claim;

/// A key that nobody has asked for in this long may be evicted though it is open.
const FORGOTTEN_AFTER: Nanos = 600 * SECOND;

impl Breaker {
    /// The breaker for one host or tenant, with this one's settings and a state of its own.
    ///
    /// At `max_keys`, a key that nobody is using makes room, if it is closed or has not been asked
    /// for in ten minutes. If none is found, you get this breaker itself, as you do if it is a key
    /// already. Of a key longer than 128 bytes, only the start and a hash are kept.
    ///
    /// A key that is forced open is always kept, and an open one for at least its longest cooldown. Settings
    /// given to one key outlast its eviction, and a `configure` of this breaker. An empty config ends that.
    #[track_caller]
    pub fn for_key(&self, key: impl Display) -> Self {
        self.note_use(Location::caller());
        self.for_key_at(key, Tick::now())
    }

    /// Tells a keyed breaker from all others. `None` if this is not one.
    pub(crate) fn key_id(&self) -> Option<u64> {
        self.0.keyed.as_ref().map(|_| self.0.id)
    }

    pub(crate) fn for_key_at(&self, key: impl Display, now: Tick) -> Self {
        if self.0.keyed.is_some() {
            return self.clone();
        }
        KeyText::with(key, |text| {
            let key = KeyId::of(text);
            let known = self.0.keys.read().get(key, now);
            known.unwrap_or_else(|| self.add_key(key, text, now))
        })
    }

    #[cold]
    fn add_key(&self, key: KeyId, text: &[u8], now: Tick) -> Self {
        let Shared { name, circuit, meter, environment, layers, keys, .. } = &*self.0;
        let mut keys = keys.write();
        if let Some(known) = keys.get(key, now) {
            return known;
        }
        let (settings, _) = circuit.settings();
        let own = keys.kept(key).cloned();
        // A key with limits of its own must not escape them.
        if !keys.make_room(settings.max_keys as usize, now) && own.is_none() {
            return self.clone();
        }
        let keyed = Keyed { key: String::from_utf8_lossy(text).into(), named_meter: meter.clone() };
        let mut layers = layers.read().clone();
        let settings = match own {
            Some(code) => {
                layers.give_to_key(code);
                layers.shown(environment, self.name()).settings().into()
            }
            None => settings,
        };
        let new = Self::build(name.clone(), environment.clone(), layers, settings, Some(keyed));
        keys.insert(key, new.clone(), now);
        new
    }

    /// How much of the budget a retry through this breaker may draw on.
    pub(crate) fn claim(&self, is_first_retry: bool, now: Tick) -> Claim {
        let is_failing =
            self.0.keyed.is_some() && self.look(now, Machine::attempts_since_success) > 1;
        if is_failing { Claim::Failing { is_first_retry } } else { Claim::Whole }
    }
}

impl Evictable for Breaker {
    type Kept = Arc<Layer>;

    fn kept(&self) -> Option<Arc<Layer>> {
        self.0.layers.read().code_of_key()
    }

    fn may_go(&self, unused_for: Nanos, now: Tick) -> bool {
        let is_forgotten = || {
            let (settings, mode) = self.0.circuit.settings();
            // An operator's order stays, and so does a cooldown, however long.
            mode != Mode::ForcedOpen && unused_for >= settings.cooldown_after(u32::MAX)
        };
        // A call in flight holds a handle. No new one can appear: that takes the keys' lock.
        Arc::strong_count(&self.0) == 1
            && self.0.limiter.is_at_rest(now)
            && (self.0.circuit.is_closed() || (unused_for >= FORGOTTEN_AFTER && is_forgotten()))
    }
}
