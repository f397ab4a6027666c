//! The circuit breaker: its public handle here, and its decisions in `machine`.

mod circuit;
mod config;
mod keys;
mod latency;
mod machine;
mod meter;
mod permit;
mod silence;
mod slots;
mod state;
mod stats;
mod tally;
mod window;

#[cfg(all(test, resilient_loom))]
mod races;

use std::fmt::{self, Display};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use circuit::{Announce, Circuit};
pub(crate) use circuit::{Refusal, Ticket};
pub use config::BreakerConfig;
use keys::Keys;
pub(crate) use machine::Change;
use machine::{Machine, Role};
pub(crate) use meter::Event;
use meter::Meter;
pub use permit::Permit;
use slots::Slot;
pub use state::{Mode, Reason, State};
pub use stats::{Counts, Stats};
pub(crate) use window::End;

use crate::context::{self, Hold};
use crate::error::Name;
use crate::observe::Feed;
use crate::time::{Nanos, Tick};
use crate::verdict::Health;
use crate::{ConfigError, Error, registry};

/// A handle to a circuit breaker. Clones are cheap, and share it.
///
/// Get a named one with [`breaker`](crate::breaker()), or own one with [`Breaker::new`].
#[derive(Clone)]
pub struct Breaker(Arc<Shared>);

struct Shared {
    name: Name,
    circuit: Circuit,
    meter: Arc<Meter>,
    feed: Feed,
    /// Taken before any circuit's lock, never after.
    keys: RwLock<Keys>,
    keyed: Option<Keyed>,
    /// For a key: it was asked for again since eviction last looked.
    used_again: AtomicBool,
    /// Its name has been checked for a misspelling, or is not the registry's.
    vetted: AtomicBool,
}

struct Keyed {
    key: Arc<str>,
    parent_meter: Arc<Meter>,
}

impl Breaker {
    /// Makes a breaker outside the registry, for a library or a struct to own.
    ///
    /// It appears in [`transitions`](crate::transitions) and the log, but not in
    /// [`snapshot`](crate::snapshot).
    pub fn new(name: impl AsRef<str>, config: BreakerConfig) -> Result<Self, ConfigError> {
        let name = name.as_ref();
        config.validate().map_err(|error| error.of("breaker", name))?;
        let feed = registry::current(|registry| registry.feed.clone());
        let breaker =
            Self::build(Name::Shared(name.to_owned().into()), config, Mode::Automatic, feed, None);
        breaker.0.vetted.store(true, Relaxed);
        Ok(breaker)
    }

    pub(crate) fn registered(name: Name, feed: Feed) -> Self {
        Self::build(name, BreakerConfig::new(), Mode::Automatic, feed, None)
    }

    fn build(
        name: Name,
        config: BreakerConfig,
        mode: Mode,
        feed: Feed,
        keyed: Option<Keyed>,
    ) -> Self {
        let now = Tick::now();
        let is_key = keyed.is_some();
        Self(Arc::new(Shared {
            name,
            meter: Arc::new(Meter::new(config.step(), is_key, now)),
            circuit: Circuit::new(config, mode, !is_key, now),
            feed,
            keys: RwLock::default(),
            keyed,
            used_again: AtomicBool::new(false),
            vetted: AtomicBool::new(is_key),
        }))
    }

    /// Its name. A keyed breaker has the name of the one that it came from.
    #[inline]
    pub fn name(&self) -> &str {
        self.0.name.as_str()
    }

    /// Replaces the settings, its keys' too, and keeps the state. Calls already running obey them.
    ///
    /// The window keeps what fits in the new one, unless it changes between time and count.
    pub fn configure(&self, config: BreakerConfig) -> Result<(), ConfigError> {
        config.validate().map_err(|error| error.of("breaker", self.name()))?;
        registry::current(|registry| registry.note_configured_breaker(self));
        self.keys_mut().shrink_to(config.max_keys as usize);
        self.change_all(|breaker, machine, now| {
            machine.configure(config.clone(), now);
            breaker.0.meter.resize(config.step(), now);
        });
        Ok(())
    }

    /// Its settings.
    pub fn config(&self) -> BreakerConfig {
        self.0.circuit.settings().0
    }

    /// Its state, which is `HalfOpen` once the cooldown is over. Looking uses no probe.
    pub fn state(&self) -> State {
        if self.0.circuit.is_closed() {
            return State::Closed;
        }
        self.look(Tick::now(), Machine::state)
    }

    /// Overrides it, and its keys, until the mode is set again.
    pub fn set_mode(&self, mode: Mode) {
        self.change_all(|_, machine, now| machine.set_mode(mode, now));
    }

    /// Closes it and its keys, and empties their windows. One that is forced open stays open.
    pub fn reset(&self) {
        self.change_all(|_, machine, now| machine.reset(now));
    }

    /// What it has seen.
    pub fn stats(&self) -> Stats {
        let now = Tick::now();
        let (state, mode, last_change, mut results) = self.look(now, |machine| {
            (machine.state(), machine.mode(), machine.last_change, machine.results())
        });
        let mut in_flight = self.0.circuit.slots.in_flight();
        let (mut keys, mut open_keys) = (0, 0);
        let all_keys = self.keys().all();
        for key in all_keys {
            let (state, key_results) =
                key.look(now, |machine| (machine.state(), machine.results()));
            results += key_results;
            in_flight += key.0.circuit.slots.in_flight();
            keys += 1;
            open_keys += u64::from(state != State::Closed);
        }
        let reading = self.0.meter.read(now);
        Stats {
            state,
            mode,
            last_transition: last_change
                .map(|change| (change.reason, Duration::from_nanos(now.since(change.at)))),
            window: Counts::of(reading.window).judged(results),
            total: Counts::of(reading.total),
            in_flight,
            latency: reading.latency,
            keys,
            open_keys,
        }
    }

    /// The breaker for one host or tenant, with this one's settings and a state of its own.
    ///
    /// At `max_keys`, a closed key that nobody is using makes room. If none is found, you get this
    /// breaker itself, as you do if it is a key already. Of a key longer than 128 bytes, only the
    /// start and a hash are kept.
    pub fn for_key(&self, key: impl Display) -> Self {
        if self.0.keyed.is_some() {
            return self.clone();
        }
        let key = keys::text_of(key);
        if let Some(known) = self.keys().get(&key) {
            return known;
        }
        let mut keys = self.keys_mut();
        if let Some(known) = keys.get(&key) {
            return known;
        }
        let (config, mode) = self.0.circuit.settings();
        if !keys.make_room(config.max_keys as usize) {
            return self.clone();
        }
        let key: Arc<str> = key.into();
        let keyed = Keyed { key: key.clone(), parent_meter: self.0.meter.clone() };
        let new = Self::build(self.0.name.clone(), config, mode, self.0.feed.clone(), Some(keyed));
        keys.insert(key, new.clone());
        new
    }

    /// Asks to make one attempt, where neither the attribute nor a [`Policy`](crate::Policy) fits.
    ///
    /// ```
    /// # use resilient::Verdict;
    /// # fn ping() -> bool { true }
    /// let permit = resilient::breaker("ledger").try_acquire()?;
    /// permit.record(if ping() { Verdict::healthy() } else { Verdict::failure() });
    /// # Ok::<(), resilient::Error>(())
    /// ```
    #[track_caller]
    pub fn try_acquire(&self) -> Result<Permit, Error> {
        self.vet(Location::caller());
        let mut ticket = None;
        self.admit(Tick::now(), &mut ticket).map_err(|refusal| self.error_for(refusal))?;
        Ok(Permit::new(self.clone(), ticket))
    }

    fn look<R>(&self, now: Tick, read: impl FnOnce(&Machine) -> R) -> R {
        let seen = self.0.circuit.with_machine(now, |machine| read(machine));
        self.0.circuit.announce(self);
        seen
    }

    /// Holds the keys' lock throughout, so that a key born meanwhile does not miss the change.
    fn change_all(&self, change: impl Fn(&Self, &mut Machine, Tick)) {
        let keys = self.keys_mut();
        let mut breakers = keys.all();
        breakers.push(self.clone());
        let now = Tick::now();
        for breaker in &breakers {
            breaker.0.circuit.with_machine(now, |machine| change(breaker, machine, now));
        }
        drop(keys);
        for breaker in &breakers {
            breaker.0.circuit.announce(breaker);
        }
    }

    fn keys(&self) -> RwLockReadGuard<'_, Keys> {
        self.0.keys.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn keys_mut(&self) -> RwLockWriteGuard<'_, Keys> {
        self.0.keys.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the executor and the registry use.
impl Breaker {
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    #[inline]
    pub(crate) fn shared_name(&self) -> Name {
        self.0.name.clone()
    }

    #[inline]
    pub(crate) fn vet(&self, used_at: &'static Location<'static>) {
        if !self.0.vetted.load(Relaxed) && !self.0.vetted.swap(true, Relaxed) {
            registry::warn_if_misspelt_breaker(self.name(), used_at);
        }
    }

    #[inline(always)]
    pub(crate) fn admit(&self, now: Tick, ticket: &mut Option<Ticket>) -> Result<(), Refusal> {
        let admitted = self.0.circuit.admit(now, context::hold_on(self.id()), ticket, self);
        if admitted.is_err() {
            self.count(Event::Refused, now);
        }
        admitted
    }

    #[inline(always)]
    pub(crate) fn error_for(&self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Open { cooldown_left } => Error::open(self.shared_name(), Some(cooldown_left)),
            Refusal::ForcedOpen => Error::open(self.shared_name(), None),
            Refusal::Busy { limit } => Error::busy(self.shared_name(), limit),
        }
    }

    /// What calls nested in this attempt would share. Usually nothing.
    #[inline]
    pub(crate) fn hold(&self, ticket: &Ticket) -> Option<Hold> {
        let is_probe = matches!(ticket.pass.role, Role::Probe(_) | Role::InProbe);
        (is_probe || ticket.slot != Slot::Unlimited)
            .then(|| Hold { breaker: self.id(), probe: is_probe.then_some(ticket.pass.period) })
    }

    #[inline(always)]
    pub(crate) fn record(&self, ticket: Ticket, now: Tick, limit: Option<Nanos>, end: End) {
        let ran = now.since(ticket.started);
        let outcome = self.0.circuit.record(ticket, now, limit, end, self);
        self.0.meter.count_attempt(outcome, ran, now);
        if let Some(keyed) = &self.0.keyed {
            keyed.parent_meter.count_attempt(outcome, ran, now);
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event, now: Tick) {
        self.0.meter.count(event, now);
        if let Some(keyed) = &self.0.keyed {
            keyed.parent_meter.count(event, now);
        }
    }

    #[inline]
    pub(crate) fn watches_for_slow_calls(&self) -> bool {
        self.0.circuit.watches_for_slow_calls()
    }

    pub(crate) fn is_refusing(&self, now: Tick) -> bool {
        !self.0.circuit.is_closed()
            && self.look(now, |machine| {
                machine.state() == State::Open && machine.mode() != Mode::Observe
            })
    }

    pub(crate) fn may_log_refusal(&self, now: Tick) -> bool {
        self.0
            .keyed
            .as_ref()
            .map_or(&self.0.meter, |keyed| &keyed.parent_meter)
            .may_log_refusal(now)
    }
}

impl Announce for Breaker {
    fn announce(&self, change: Change) {
        let key = self.0.keyed.as_ref().map(|keyed| keyed.key.clone());
        self.0.feed.publish(self.0.name.clone(), key, change);
    }
}

impl From<Health> for End {
    #[inline]
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Succeeded,
            Health::Failure | Health::RecordedFailure => Self::Failed,
            Health::Ignored => Self::Ignored,
        }
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("name", &self.name()).finish_non_exhaustive()
    }
}
