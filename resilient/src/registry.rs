//! The process-wide breakers and budgets, by name.

use std::collections::{BTreeSet, HashMap};
use std::panic::Location;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use once_cell::sync::Lazy;

use crate::error::Name;
use crate::observe::Feed;
use crate::time::Tick;
use crate::{Breaker, Budget, spelling};

/// The process-wide breaker of this name, created with the defaults on first use.
///
/// It lives as long as the process. For a breaker per host or tenant, use
/// [`for_key`](Breaker::for_key), which is bounded.
pub fn breaker(name: impl AsRef<str>) -> Breaker {
    current(|registry| registry.breaker(name.as_ref()))
}

/// The process-wide retry budget of this name, created with the defaults on first use.
pub fn budget(name: impl AsRef<str>) -> Budget {
    current(|registry| registry.budget(name.as_ref()))
}

#[derive(Default)]
pub(crate) struct Registry {
    breakers: Shelf<Breaker>,
    budgets: Shelf<Budget>,
    pub(crate) feed: Feed,
    is_global: bool,
}

/// Runs `act` on the registry that this thread sees.
pub(crate) fn current<R>(act: impl FnOnce(&Registry) -> R) -> R {
    static GLOBAL: Lazy<Registry> =
        Lazy::new(|| Registry { is_global: true, ..Registry::default() });
    #[cfg(feature = "testing")]
    if let Some(isolated) = crate::testing::isolated() {
        return act(&isolated.registry);
    }
    act(&GLOBAL)
}

impl Registry {
    fn breaker(&self, name: &str) -> Breaker {
        self.breakers.get_or_create(name, || {
            let name = if self.is_global {
                Name::Static(Box::leak(Box::new(name.to_owned())))
            } else {
                Name::Shared(name.to_owned().into())
            };
            Breaker::registered(name, self.feed.clone())
        })
    }

    fn budget(&self, name: &str) -> Budget {
        self.budgets.get_or_create(name, || Budget::new(name, Tick::now()))
    }

    pub(crate) fn all(&self) -> (Vec<Breaker>, Vec<Budget>) {
        let breakers = self.breakers.read().handles.values().cloned().collect();
        (breakers, self.budgets.read().handles.values().cloned().collect())
    }

    pub(crate) fn note_configured_breaker(&self, breaker: &Breaker) {
        self.breakers.note_configured(breaker.name(), |known| known.id() == breaker.id());
    }

    pub(crate) fn note_configured_budget(&self, budget: &Budget) {
        self.budgets.note_configured(budget.name(), |known| known.id() == budget.id());
    }
}

pub(crate) fn warn_if_misspelt_breaker(name: &str, used_at: &Location<'_>) {
    warn("breaker", name, current(|registry| registry.breakers.likely_meant(name)), used_at);
}

pub(crate) fn warn_if_misspelt_budget(name: &str, used_at: &Location<'_>) {
    warn("budget", name, current(|registry| registry.budgets.likely_meant(name)), used_at);
}

fn warn(kind: &str, name: &str, similar: Option<Box<str>>, used_at: &Location<'_>) {
    if let Some(similar) = similar {
        tracing::warn!(
            target: "resilient",
            name,
            similar = &*similar,
            call_site = %used_at,
            "this {kind} has the default settings, but one with a similar name is configured: is it misspelt?"
        );
    }
}

struct Shelf<T>(RwLock<Named<T>>);

struct Named<T> {
    handles: HashMap<Box<str>, T>,
    configured: BTreeSet<Box<str>>,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(RwLock::new(Named { handles: HashMap::new(), configured: BTreeSet::new() }))
    }
}

impl<T: Clone> Shelf<T> {
    fn read(&self) -> RwLockReadGuard<'_, Named<T>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Named<T>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_or_create(&self, name: &str, create: impl FnOnce() -> T) -> T {
        if let Some(known) = self.read().handles.get(name) {
            return known.clone();
        }
        self.write().handles.entry(name.into()).or_insert_with(create).clone()
    }

    /// `is_it` tells the registered handle from an owned breaker or a key with the same name.
    fn note_configured(&self, name: &str, is_it: impl FnOnce(&T) -> bool) {
        let mut named = self.write();
        if named.handles.get(name).is_some_and(is_it) {
            named.configured.insert(name.into());
        }
    }

    /// The configured name that this unconfigured one is a slip of the finger away from.
    fn likely_meant(&self, name: &str) -> Option<Box<str>> {
        let configured = &self.read().configured;
        let similar = spelling::nearest(name, configured.iter().map(AsRef::as_ref));
        similar.filter(|_| !configured.contains(name)).map(Into::into)
    }
}
