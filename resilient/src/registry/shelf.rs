//! Breakers or budgets, by name.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::base::spelling::Dictionary;
use crate::base::sync::RwLock;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenure {
    ForGood,
    /// For the budget of a breaker that the user owns, and may drop.
    WhileInUse,
}

struct Entry<T> {
    shared: Weak<T>,
    kept: Option<Arc<T>>,
}

pub(super) struct Shelf<T> {
    entries: RwLock<BTreeMap<Box<str>, Entry<T>>>,
    configured: RwLock<Dictionary>,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { entries: RwLock::default(), configured: RwLock::default() }
    }
}

impl<T> Shelf<T> {
    pub(super) fn get_or_create(
        &self,
        name: &str,
        tenure: Tenure,
        create: impl FnOnce() -> Arc<T>,
    ) -> Arc<T> {
        if let Some(kept) = self.entries.read().get(name).and_then(|entry| entry.kept.clone()) {
            return kept;
        }
        let mut entries = self.entries.write();
        let entry = entries.entry(name.into()).or_insert(Entry { shared: Weak::new(), kept: None });
        let shared = entry.shared.upgrade().unwrap_or_else(create);
        entry.shared = Arc::downgrade(&shared);
        if tenure == Tenure::ForGood {
            entry.kept = Some(shared.clone());
        }
        shared
    }

    /// The name may have been taken up again since its last user went.
    pub(super) fn remove_if_unused(&self, name: &str) {
        let mut entries = self.entries.write();
        if entries.get(name).is_some_and(|entry| entry.shared.strong_count() == 0) {
            entries.remove(name);
        }
    }

    pub(super) fn all<H>(&self, handle: fn(Arc<T>) -> H) -> Vec<H> {
        self.entries
            .read()
            .values()
            .filter_map(|entry| entry.shared.upgrade())
            .map(handle)
            .collect()
    }

    /// An owned breaker or a key may have a registered one's name, and is not noted.
    pub(super) fn note_configured(&self, name: &str, shared: &Arc<T>) {
        if self
            .entries
            .read()
            .get(name)
            .is_some_and(|entry| entry.shared.as_ptr() == Arc::as_ptr(shared))
        {
            self.configured.write().insert(name);
        }
    }

    pub(super) fn warn_if_misspelt(&self, kind: &str, name: &str, used_at: &Location<'_>) {
        let similar = self.configured.read().likely_meant(name).map(str::to_owned);
        if let Some(similar) = similar {
            tracing::warn!(
                target: "resilient",
                name,
                similar,
                call_site = %used_at,
                "this {kind} has the default settings, but one with a similar name is configured: is it misspelt?"
            );
        }
    }
}

/// Whether a name is still to be checked for a misspelling.
pub(super) struct SpellCheck(AtomicBool);

impl SpellCheck {
    pub(super) fn due() -> Self {
        Self(AtomicBool::new(true))
    }

    pub(super) fn needless() -> Self {
        Self(AtomicBool::new(false))
    }

    /// True for one caller, if it was due.
    #[inline]
    pub(super) fn take(&self) -> bool {
        self.0.load(Relaxed) && self.0.swap(false, Relaxed)
    }
}
