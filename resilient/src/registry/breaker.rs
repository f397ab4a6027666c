//! A breaker's public handle, which joins its circuit, limits, statistics and keys.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use once_cell::sync::OnceCell;

use super::budget::Budget;
use super::permit::Permit;
use super::shelf::{SpellCheck, Tenure};
use super::{Registry, current, isolated, new_id};
use crate::base::counters::Spread;
use crate::base::sync::RwLock;
use crate::base::time::Tick;
use crate::breaker::circuit::{Circuit, Sink};
use crate::breaker::config::BreakerConfig;
use crate::breaker::feed::Feed;
use crate::breaker::keys::Keys;
use crate::breaker::machine::{Change, Machine};
use crate::breaker::meter::Meter;
use crate::breaker::state::{Mode, Modes, State};
use crate::context::findings::Findings;
use crate::context::notes;
use crate::limit::adaptive::Shift;
use crate::limit::limiter::Limiter;
use crate::outcome::config_error::ConfigError;
use crate::outcome::error::{Error, Name, Stop};

/// A handle to a circuit breaker. Clones are cheap, and share it.
///
/// Get a named one with [`breaker`](crate::breaker()), or own one with [`Breaker::new`].
#[derive(Clone)]
pub struct Breaker(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) id: u64,
    pub(super) name: Name,
    pub(super) circuit: Circuit,
    pub(super) limiter: Limiter,
    pub(super) meter: Arc<Meter>,
    pub(super) feed: Feed,
    pub(super) home: Weak<Registry>,
    /// The budget of its name, once a call with retries has used it.
    pub(super) budget: OnceCell<Budget>,
    /// Taken before any circuit's lock, never after.
    pub(super) keys: RwLock<Keys<Breaker>>,
    pub(super) keyed: Option<Keyed>,
    pub(super) modes: RwLock<Modes>,
    pub(super) spell_check: SpellCheck,
    pub(super) tenancy: Tenancy,
    /// When an injected fault last struck one of its attempts.
    #[cfg(feature = "fleet")]
    pub(super) injected_at: RwLock<Option<Tick>>,
}

/// A key has that of the breaker that it came from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenancy {
    Registered,
    Owned,
}

pub(super) struct Keyed {
    pub(super) key: Arc<str>,
    pub(super) parent_meter: Arc<Meter>,
}

impl Shared {
    pub(super) fn new(
        name: Name,
        (config, mode): (BreakerConfig, Mode),
        members: Option<u32>,
        spread: Spread,
        feed: Feed,
        home: Weak<Registry>,
    ) -> Self {
        let (now, limiter) = (Tick::now(), Limiter::new());
        limiter.configure(&config, mode, members, now);
        Self {
            id: new_id(),
            name,
            meter: Arc::new(Meter::new(config.step(), spread, now)),
            circuit: Circuit::new(config, mode, spread, now),
            limiter,
            feed,
            home,
            budget: OnceCell::new(),
            keys: RwLock::new(Keys::new()),
            keyed: None,
            modes: RwLock::default(),
            spell_check: SpellCheck::needless(),
            tenancy: Tenancy::Owned,
            #[cfg(feature = "fleet")]
            injected_at: RwLock::default(),
        }
    }

    fn named(
        name: Name,
        config: BreakerConfig,
        members: Option<u32>,
        home: &Arc<Registry>,
    ) -> Self {
        Self::new(
            name,
            (config, Mode::Automatic),
            members,
            Spread::PerThread,
            home.feed.clone(),
            Arc::downgrade(home),
        )
    }
}

impl Breaker {
    /// Makes a breaker outside the registry, for a library or a struct to own.
    ///
    /// It appears in [`transitions`](crate::transitions) and the log, but not in
    /// [`snapshot`](crate::snapshot).
    pub fn new(name: impl AsRef<str>, config: BreakerConfig) -> Result<Self, ConfigError> {
        let name = name.as_ref();
        config.validate().map_err(|error| error.of("breaker", name))?;
        Ok(Self(Arc::new(Shared::named(
            Name::Shared(name.to_owned().into()),
            config,
            None,
            &current(),
        ))))
    }

    pub(super) fn registered(name: Name, home: &Arc<Registry>) -> Self {
        let shared = Shared::named(
            name,
            BreakerConfig::new().over(&home.defaults.read()),
            *home.members.read(),
            home,
        );
        Self(Arc::new(Shared {
            spell_check: SpellCheck::due(),
            tenancy: Tenancy::Registered,
            ..shared
        }))
    }

    /// Its name. A keyed breaker has the name of the one that it came from.
    #[inline]
    pub fn name(&self) -> &str {
        self.0.name.as_str()
    }

    /// Replaces the settings, its keys' too, and keeps the state. Calls already running obey them.
    ///
    /// The window keeps what fits in the new one, unless it changes between time and count. A named
    /// breaker takes the settings that `config` leaves out from a file's `[defaults]`, if there are any.
    pub fn configure(&self, config: BreakerConfig) -> Result<(), ConfigError> {
        let in_force = config.over(&self.defaults());
        in_force.validate().map_err(|error| error.of("breaker", self.name()))?;
        current().breakers.note_configured(self.name(), &self.0);
        self.reconfigure(in_force.max_keys, |_| config.clone());
        Ok(())
    }

    /// `own` gets what this breaker or one of its keys has now.
    pub(crate) fn reconfigure(&self, max_keys: u32, own: impl Fn(&BreakerConfig) -> BreakerConfig) {
        self.0.keys.write().shrink_to(max_keys as usize, Tick::now());
        self.change_all(|breaker, machine, now| {
            // Read under the lock, so that of two racing changes the later has the newer defaults.
            let config = own(machine.config()).over(&self.defaults());
            machine.configure(config.clone(), now);
            breaker.0.meter.resize(config.step(), now);
            breaker.0.limiter.configure(&config, machine.mode(), self.members(), now)
        });
    }

    fn defaults(&self) -> BreakerConfig {
        self.registry().map(|home| home.defaults.read().clone()).unwrap_or_default()
    }

    pub(super) fn members(&self) -> Option<u32> {
        *self.registry()?.members.read()
    }

    /// `None` for a breaker that its user owns.
    fn registry(&self) -> Option<Arc<Registry>> {
        self.0.home.upgrade().filter(|_| self.0.tenancy == Tenancy::Registered)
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
    ///
    /// A file and a fleet may hold modes of their own, which this does not undo. `ForcedOpen` from any wins.
    pub fn set_mode(&self, mode: Mode) {
        self.change_modes(|modes| modes.from_code = mode);
    }

    #[cfg(any(feature = "fleet", feature = "serde"))]
    pub(crate) fn modes(&self) -> Modes {
        *self.0.modes.read()
    }

    pub(crate) fn change_modes(&self, change: impl Fn(&mut Modes)) {
        self.change_all(|breaker, machine, now| {
            change(&mut breaker.0.modes.write());
            let mode = breaker.0.modes.read().in_force();
            machine.set_mode(mode, now);
            breaker.0.limiter.configure(machine.config(), mode, self.members(), now)
        });
    }

    /// Closes it and its keys, empties their windows and lifts their adaptive limits. One that is
    /// forced open stays open.
    pub fn reset(&self) {
        self.change_all(|breaker, machine, now| {
            machine.reset(now);
            breaker.0.limiter.reset()
        });
    }

    /// Asks to make one attempt, where neither the attribute nor a [`Policy`](crate::Policy) fits.
    /// It never waits for a place or a turn.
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
        self.check_spelling(Location::caller());
        let now = Tick::now();
        match self.admit_now(notes::priority(), now) {
            Ok(admission) => Ok(Permit::new(self.clone(), admission, now)),
            Err(refusal) => {
                // This error is `not_applied`, and must not be taken for an earlier write's.
                Findings::default().send();
                Err(Error::new(Stop::Refused(refusal), Some(self.shared_name())))
            }
        }
    }

    pub(super) fn look<R>(&self, now: Tick, read: impl FnOnce(&Machine) -> R) -> R {
        self.0.circuit.with_machine(now, self, |machine| read(machine))
    }

    /// Holds the keys' lock throughout, so that a key born meanwhile does not miss the change.
    fn change_all(&self, change: impl Fn(&Self, &mut Machine, Tick) -> Option<Shift>) {
        let keys = self.0.keys.write();
        let now = Tick::now();
        let change = |breaker: Self| {
            let shift =
                breaker.0.circuit.change_quietly(now, |machine| change(&breaker, machine, now));
            (breaker, shift)
        };
        let changed: Vec<_> = keys.all().into_iter().chain([self.clone()]).map(change).collect();
        drop(keys);
        changed.iter().for_each(|(breaker, _)| breaker.0.limiter.wake_all());
        for (breaker, shift) in &changed {
            breaker.0.circuit.announce(breaker);
            breaker.log_shift(*shift);
        }
    }

    pub(super) fn log_shift(&self, shift: Option<Shift>) {
        let (breaker, keyed) = (self.name(), self.0.keyed.is_some());
        match shift {
            Some(Shift::Started { limit }) => {
                tracing::warn!(target: "resilient", breaker, limit, keyed, "overloaded: limiting attempts");
            }
            Some(Shift::Lifted) => {
                tracing::info!(target: "resilient", breaker, keyed, "limit lifted")
            }
            None => {}
        }
    }
}

/// What the executor uses.
impl Breaker {
    #[inline]
    pub(crate) fn shared_name(&self) -> Name {
        self.0.name.clone()
    }

    /// The budget of its name.
    #[inline]
    pub(crate) fn budget(&self) -> Cow<'_, Budget> {
        match self.0.budget.get() {
            Some(budget) if isolated().is_none() => Cow::Borrowed(budget),
            _ => Self::look_up_budget(&self.0),
        }
    }

    /// It does not borrow the handle, so that a call can keep that in a register.
    #[cold]
    fn look_up_budget(shared: &Shared) -> Cow<'_, Budget> {
        let Shared { budget, home, name, .. } = shared;
        if let Some(test) = isolated().filter(|test| Arc::as_ptr(test) != home.as_ptr()) {
            return Cow::Owned(test.budget(name.as_str(), Tenure::ForGood));
        }
        let look_up =
            || home.upgrade().unwrap_or_else(current).budget(name.as_str(), Tenure::WhileInUse);
        Cow::Borrowed(budget.get_or_init(look_up))
    }

    pub(crate) fn check_spelling(&self, used_at: &Location<'_>) {
        if self.0.spell_check.take() {
            current().breakers.warn_if_misspelt("breaker", self.name(), used_at);
        }
    }

    pub(crate) fn is_refusing(&self, now: Tick) -> bool {
        !self.0.circuit.is_closed()
            && self.look(now, |machine| {
                machine.state() == State::Open && machine.mode() != Mode::Observe
            })
    }
}

impl Sink for Breaker {
    fn announce(&self, change: Change) {
        let key = self.0.keyed.as_ref().map(|keyed| keyed.key.clone());
        if change.to == State::Open {
            self.0.limiter.wake_all();
        }
        self.0.feed.publish(self.0.name.clone(), key, change);
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("name", &self.name()).finish_non_exhaustive()
    }
}
