//! Where a breaker's settings and its mode come from.
//!
//! Each source keeps a layer of its own, and the layers are merged key by key: the library's defaults,
//! the file's `[defaults]`, `configure`, and then the breaker's entry in the file. So taking one away
//! needs no undoing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Breaker;
use super::circuit::machine::Machine;
use super::feed::Feed;
use super::settings::{BreakerConfig, Layer, Settings};
use super::state::{Holder, Mode, Modes};
use crate::base::spelling::Names;
use crate::base::sync::{Mutex, RwLock};
use crate::base::time::Tick;
use crate::limit::Limiter;
use crate::limit::adaptive::Shift;
use crate::limit::limits::Limits;
use crate::limit::quota::sharing::Sharing;
use crate::outcome::config_error::ConfigError;
use crate::outcome::error::Name;
use crate::retry::budget::Budgets;

/// What all the breakers of a process, or of an isolated test, have in common.
#[derive(Default)]
pub(crate) struct Environment {
    pub(crate) file: RwLock<Arc<FileLayers>>,
    /// Held from checking a layer to storing it, so that two valid changes can't add up to a wrong one.
    pub(crate) changing: Mutex<()>,
    /// Once the process has joined a fleet. It stays after the process leaves.
    pub(crate) fleet: RwLock<Option<Sharing>>,
    pub(crate) feed: Feed,
    /// The breakers that code or the file has given settings.
    pub(crate) configured: Names,
    /// The breakers that a call has gone through.
    pub(crate) known: Names,
    pub(crate) budgets: Arc<Budgets>,
    /// What code has said. The file wins.
    pub(crate) log_details: RwLock<bool>,
}

impl Environment {
    /// Whether the log may hold errors' texts, keys and replicas' names, any of which may be a secret.
    pub(crate) fn logs_details(&self) -> bool {
        self.file.read().log_details.unwrap_or(*self.log_details.read())
    }
}

#[derive(Debug, Default)]
pub(crate) struct FileLayers {
    pub(crate) defaults: Layer,
    pub(crate) entries: BTreeMap<String, Layer>,
    pub(crate) log_details: Option<bool>,
}

impl FileLayers {
    fn around(&self, name: &str, code: &Layer) -> Layer {
        self.entries.get(name).unwrap_or(&Layer::EMPTY).over(code).over(&self.defaults)
    }

    pub(crate) fn check(&self, name: &str, code: &Layer) -> Result<(), ConfigError> {
        self.around(name, code).check().map_err(|error| error.of("breaker", name))
    }
}

/// What one breaker has been given. A new key starts with a copy.
#[derive(Clone, Default)]
pub(super) struct Layers {
    code: Arc<Layer>,
    pub(super) modes: Modes,
    /// The file and the fleet don't reach a breaker that its user owns.
    pub(super) is_registered: bool,
    /// `code` was given to this key, and not to the breaker that it came from.
    is_code_of_key: bool,
    /// Its limits are on a server's own requests.
    is_inbound: bool,
}

impl Layers {
    pub(super) fn give_to_key(&mut self, code: Arc<Layer>) {
        (self.is_code_of_key, self.code) = (*code != Layer::EMPTY, code);
    }

    pub(super) fn code_of_key(&self) -> Option<Arc<Layer>> {
        self.is_code_of_key.then(|| self.code.clone())
    }

    /// All of them, merged.
    pub(super) fn shown(&self, environment: &Environment, name: &str) -> Layer {
        let shown = self.file(environment).around(name, &self.code);
        if self.is_inbound { shown.for_a_server() } else { shown }
    }

    fn file(&self, environment: &Environment) -> Arc<FileLayers> {
        if self.is_registered { environment.file.read().clone() } else { Arc::default() }
    }

    pub(super) fn fleet(&self, environment: &Environment, is_key: bool) -> Option<Sharing> {
        let fleet = environment.fleet.read().filter(|_| self.is_registered);
        fleet.map(|it| Sharing { gets_passes: it.gets_passes && !is_key, ..it })
    }
}

pub(super) fn configure_limiter(
    limiter: &Limiter,
    settings: &Settings,
    mode: Mode,
    fleet: Option<Sharing>,
    now: Tick,
) -> Option<Shift> {
    let limits = Limits { only_observes: mode == Mode::Observe, ..settings.limits() };
    limiter.configure(&limits, fleet.filter(|_| settings.shared), now)
}

impl Breaker {
    pub(crate) fn registered(name: Name, environment: Arc<Environment>) -> Self {
        let settings = environment.file.read().around(name.as_str(), &Layer::EMPTY).settings();
        let layers = Layers { is_registered: true, ..Layers::default() };
        Self::build(name, environment, layers, settings.into(), None)
    }

    pub(crate) fn owned(
        name: &str,
        code: Layer,
        environment: Arc<Environment>,
    ) -> Result<Self, ConfigError> {
        FileLayers::default().check(name, &code)?;
        let layers = Layers { code: code.into(), ..Layers::default() };
        let name = Name::Shared(name.to_owned().into());
        Ok(Self::build(name, environment, layers, code.settings().into(), None))
    }

    /// Replaces what code has set, and keeps the state. Calls already running obey it. So do its keys, but for
    /// those that have been configured themselves.
    ///
    /// For a named breaker, a file's `[defaults]` fill in what `config` leaves out, and each key of the
    /// breaker's own entry in the file wins over `config`. The window keeps what fits in the new one,
    /// unless it changes between time and count.
    pub fn configure(&self, config: BreakerConfig) -> Result<(), ConfigError> {
        let (code, environment) = (Arc::new(config.given), &self.0.environment);
        let changing = environment.changing.lock();
        let file = self.0.layers.read().file(environment);
        file.check(self.name(), &code)?;
        // The entry may be taken out of the file, and what is left must be valid too.
        code.over(&file.defaults).check().map_err(|error| error.of("breaker", self.name()))?;
        let keys = self.0.keys.write();
        if self.0.keyed.is_some() {
            self.0.layers.write().give_to_key(code);
        } else {
            for breaker in keys.all().iter().chain([self]) {
                let mut layers = breaker.0.layers.write();
                if !layers.is_code_of_key {
                    layers.code = code.clone();
                }
            }
        }
        drop((keys, changing));
        if self.0.layers.read().is_registered && self.0.keyed.is_none() {
            environment.configured.insert(self.name());
        }
        self.refresh();
        Ok(())
    }

    /// Its settings, from every layer.
    pub fn config(&self) -> BreakerConfig {
        let layers = self.0.layers.read().clone();
        BreakerConfig { given: *layers.code, shown: layers.shown(&self.0.environment, self.name()) }
    }

    pub(crate) fn mark_as_inbound(&self) {
        self.0.layers.write().is_inbound = true;
        self.refresh();
    }

    /// Overrides it, and its keys, until the mode is set again.
    ///
    /// A file and a fleet may hold modes of their own, which this does not undo. `ForcedOpen` from any wins.
    pub fn set_mode(&self, mode: Mode) {
        self.hold_mode(Holder::Code, mode);
    }

    /// Whether code or the file has said anything of it.
    pub(crate) fn has_own_settings(&self) -> bool {
        *self.0.layers.read().code != Layer::EMPTY
            || self.0.environment.file.read().entries.contains_key(self.name())
    }

    pub(crate) fn fleet(&self) -> Option<Sharing> {
        self.0.layers.read().fleet(&self.0.environment, self.0.keyed.is_some())
    }

    pub(crate) fn modes(&self) -> Modes {
        self.0.layers.read().modes
    }

    /// How many of its keys code has given a mode of their own, and which.
    pub(crate) fn modes_of_keys(&self) -> [(Mode, usize); 2] {
        let (keys, own) = (self.0.keys.read().all(), self.modes()[Holder::Code]);
        [Mode::ForcedOpen, Mode::Observe].map(|mode| {
            let has_it = |key: &&Self| mode != own && key.modes()[Holder::Code] == mode;
            (mode, keys.iter().filter(has_it).count())
        })
    }

    pub(crate) fn hold_mode(&self, holder: Holder, mode: Mode) {
        self.warn_if_unknown(holder, mode);
        self.change_all(|breaker, machine, now| {
            breaker.0.layers.write().modes[holder] = mode;
            machine.set_mode(breaker.modes().in_force(), now);
            breaker.put_limits_in_force(machine, now)
        });
    }

    /// Whether it and its keys would be valid under this file.
    #[cfg(feature = "serde")]
    pub(crate) fn check_under(&self, file: &FileLayers) -> Result<(), ConfigError> {
        let code = |breaker: &Self| breaker.0.layers.read().code.clone();
        let keys = self.0.keys.read();
        let mut all = Vec::from_iter(keys.all().iter().chain([self]).map(code));
        all.extend(keys.all_kept().cloned());
        drop(keys);
        all.dedup();
        all.iter().try_for_each(|code| file.check(self.name(), code))
    }

    fn put_limits_in_force(&self, machine: &Machine, now: Tick) -> Option<Shift> {
        configure_limiter(&self.0.limiter, machine.settings(), machine.mode(), self.fleet(), now)
    }

    /// Puts the layers into force, for it and its keys.
    pub(crate) fn refresh(&self) {
        let named = Arc::new(self.config().shown.settings());
        let was_shared = self.settings().shared;
        self.0.keys.write().shrink_to(named.max_keys as usize, Tick::now());
        self.change_all(|breaker, machine, now| {
            // Read under the lock, so that of two racing changes the later has both.
            let settings = breaker.config().shown.settings();
            if settings != **machine.settings() {
                breaker.0.meter.resize(settings.step(), now);
                let shared = if settings == *named { named.clone() } else { settings.into() };
                machine.configure(shared, now);
            }
            breaker.put_limits_in_force(machine, now)
        });
        if !was_shared {
            self.warn_if_shared_with_nobody();
        }
    }
}
