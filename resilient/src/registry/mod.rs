//! Breakers, budgets and functions, by name.

#[cfg(feature = "chaos")]
pub(crate) mod faults;
pub(crate) mod function;
#[cfg(feature = "testing")]
pub(crate) mod isolation;
pub(crate) mod keys;
pub(crate) mod tuning;
pub(crate) mod unfinished;
mod unknown;

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use once_cell::sync::Lazy;

use self::function::{Function, Functions};
use crate::base::sync::RwLock;
use crate::breaker::Breaker;
use crate::breaker::layers::Environment;
use crate::breaker::settings::BreakerConfig;
use crate::outcome::config_error::ConfigError;
use crate::outcome::error::Name;
use crate::retry::budget::{Budget, Tenure};

/// The process-wide breaker of this name, created with the defaults on first use.
///
/// It lives as long as the process. For a breaker per host or tenant, use
/// [`for_key`](Breaker::for_key), which is bounded.
pub fn breaker(name: impl AsRef<str>) -> Breaker {
    current().breaker(name.as_ref())
}

/// The process-wide retry budget of this name, created with the defaults on first use.
pub fn budget(name: impl AsRef<str>) -> Budget {
    current().budget(name.as_ref())
}

/// Adds each error's text, and the names of keys and replicas, to the log. They are left out by default,
/// since they may hold secrets.
///
/// `log_details` in a file wins over this, so an operator can turn it on during an incident.
pub fn log_details(is_on: bool) {
    let registry = current();
    registry.change_details(|| *registry.environment.log_details.write() = is_on);
}

impl Breaker {
    /// Makes a breaker outside the registry, for a library or a struct to own.
    ///
    /// It appears in [`transitions`](crate::transitions) and the log, but not in
    /// [`snapshot`](crate::snapshot).
    pub fn new(name: impl AsRef<str>, config: BreakerConfig) -> Result<Self, ConfigError> {
        Self::owned(name.as_ref(), config.shown, current().environment.clone())
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) environment: Arc<Environment>,
    breakers: RwLock<BTreeMap<Box<str>, Breaker>>,
    /// How many there are. None is ever removed.
    breakers_made: AtomicUsize,
    pub(crate) functions: Functions,
    pub(crate) unfinished: unfinished::Unfinished,
    /// `Any`, since their type belongs to a module above this one.
    replica_sets: RwLock<Vec<Weak<dyn Any + Send + Sync>>>,
    /// Whether the last file had any section. Its lock lets only one file be loaded at a time.
    #[cfg(feature = "serde")]
    pub(crate) file_had_sections: crate::base::sync::Mutex<bool>,
    #[cfg(feature = "chaos")]
    pub(crate) faults: faults::Faults,
    /// What integrations keep, by its type.
    pub(crate) extensions: RwLock<Vec<Arc<dyn Any + Send + Sync>>>,
    /// Alive while a `Fleet` is.
    #[cfg(feature = "fleet")]
    pub(crate) membership: RwLock<Weak<()>>,
}

static GLOBAL: Lazy<Arc<Registry>> = Lazy::new(Arc::default);

/// The registry that this thread sees.
pub(crate) fn current() -> Arc<Registry> {
    isolated().unwrap_or_else(|| GLOBAL.clone())
}

/// The registry of the test that has isolated this thread, if one has.
#[inline]
pub(crate) fn isolated() -> Option<Arc<Registry>> {
    #[cfg(feature = "testing")]
    return isolation::world().map(|world| world.registry.clone());
    #[cfg(not(feature = "testing"))]
    None
}

impl Registry {
    pub(crate) fn breaker(self: &Arc<Self>, name: &str) -> Breaker {
        if let Some(known) = self.breakers.read().get(name) {
            return known.clone();
        }
        let new = || {
            let name = if Arc::ptr_eq(self, &GLOBAL) {
                Name::Static(Box::leak(Box::new(name.to_owned())))
            } else {
                Name::Shared(name.to_owned().into())
            };
            Breaker::registered(name, self.environment.clone())
        };
        let mut breakers = self.breakers.write();
        let breaker = breakers.entry(name.into()).or_insert_with(new).clone();
        self.breakers_made.store(breakers.len(), Relaxed);
        breaker
    }

    pub(crate) fn breakers_made(&self) -> usize {
        self.breakers_made.load(Relaxed)
    }

    /// Those whose names start with `prefix`, by the rest of the name.
    pub(crate) fn breakers_under(&self, prefix: &str) -> BTreeMap<String, Breaker> {
        let breakers = self.breakers.read();
        let from_there = breakers.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from_there
            .map_while(|(name, it)| Some((name.strip_prefix(prefix)?.into(), it.clone())))
            .collect()
    }

    /// If the change turns details on, each function's next failure is a warning, however lately it had one.
    pub(crate) fn change_details(&self, change: impl FnOnce()) {
        let was_on = self.environment.logs_details();
        change();
        if !was_on && self.environment.logs_details() {
            let named = self.functions.all().into_iter().map(|(_, function)| function);
            named
                .chain([Function::unnamed()])
                .for_each(|function| function.failure_warnings.reset());
        }
    }

    pub(crate) fn budget(&self, name: &str) -> Budget {
        self.environment.budgets.get(name, Tenure::ForGood)
    }

    pub(crate) fn all_breakers(&self) -> Vec<Breaker> {
        self.breakers.read().values().cloned().collect()
    }

    pub(crate) fn add_replica_set(&self, set: &Arc<impl Any + Send + Sync>) {
        let mut sets = self.replica_sets.write();
        if sets.len() == sets.capacity() {
            sets.retain(|set| set.strong_count() > 0);
            // So that the next sweep is as far off as this one was long.
            let alive = sets.len();
            sets.reserve(alive);
        }
        sets.push(Arc::downgrade(set) as _);
    }

    pub(crate) fn replica_sets<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        self.replica_sets.read().iter().filter_map(|set| set.upgrade()?.downcast().ok()).collect()
    }

    pub(crate) fn all_budgets(&self) -> Vec<Budget> {
        self.environment.budgets.all()
    }
}
