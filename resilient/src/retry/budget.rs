//! A retry budget's public handle, and the budgets by name.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::account::BudgetStats;
use super::ledger::Ledger;
use super::settings::BudgetConfig;
use crate::base::spelling::Names;
use crate::base::sync::RwLock;
use crate::base::time::Tick;
use crate::outcome::config_error::ConfigError;

#[derive(Default)]
pub(crate) struct Budgets {
    by_name: RwLock<BTreeMap<Box<str>, Named>>,
    pub(crate) configured: Names,
}

#[derive(Default)]
struct Named {
    shared: Weak<Shared>,
    kept: Option<Budget>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tenure {
    ForGood,
    /// For the budget of a breaker that the user owns, and may drop.
    WhileInUse,
}

impl Budgets {
    pub(crate) fn get(self: &Arc<Self>, name: &str, tenure: Tenure) -> Budget {
        if let Some(kept) = self.by_name.read().get(name).and_then(|named| named.kept.clone()) {
            return kept;
        }
        let mut by_name = self.by_name.write();
        let named = by_name.entry(name.into()).or_default();
        let new = || Budget::new(name, Arc::downgrade(self));
        let budget = named.shared.upgrade().map_or_else(new, Budget);
        named.shared = Arc::downgrade(&budget.0);
        if tenure == Tenure::ForGood {
            named.kept = Some(budget.clone());
        }
        budget
    }

    pub(crate) fn all(&self) -> Vec<Budget> {
        self.by_name.read().values().filter_map(|it| it.shared.upgrade()).map(Budget).collect()
    }
}

/// A handle to a retry budget, from [`budget`](crate::budget()). Clones are cheap, and share it.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    id: u64,
    name: Box<str>,
    ledger: Ledger,
    home: Weak<Budgets>,
    awaits_first_use: AtomicBool,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let mut by_name = home.by_name.write();
        // The name may have been taken up again since its last user went.
        if by_name.get(&self.name).is_some_and(|named| named.shared.strong_count() == 0) {
            by_name.remove(&self.name);
        }
    }
}

impl Budget {
    pub(crate) fn unnamed() -> Self {
        Self::new("", Weak::new())
    }

    fn new(name: &str, home: Weak<Budgets>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, ledger) = (NEXT_ID.fetch_add(1, Relaxed), Ledger::new(Tick::now()));
        Self(Arc::new(Shared {
            id,
            name: name.into(),
            ledger,
            home,
            awaits_first_use: true.into(),
        }))
    }

    /// Its name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Replaces what code has set, and keeps the counts. Each key of its entry in a file wins over `config`.
    pub fn configure(&self, config: BudgetConfig) -> Result<(), ConfigError> {
        config.validate().map_err(|error| error.of("budget", self.name()))?;
        self.0.home.upgrade().inspect(|home| home.configured.insert(self.name()));
        self.0.ledger.configure(config);
        Ok(())
    }

    /// Its settings.
    pub fn config(&self) -> BudgetConfig {
        self.0.ledger.config()
    }

    /// How much of it is in use.
    pub fn stats(&self) -> BudgetStats {
        self.0.ledger.stats(Tick::now())
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    #[inline]
    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Whether no call has used it, so that its name may be misspelt.
    pub(crate) fn is_unknown(&self) -> bool {
        self.0.awaits_first_use.load(Relaxed)
    }

    /// Gives whether this is the first.
    #[inline]
    pub(crate) fn note_use(&self) -> bool {
        self.is_unknown() && self.0.awaits_first_use.swap(false, Relaxed)
    }

    #[inline]
    pub(crate) fn check_spelling(&self, used_at: &Location<'_>) {
        if let Some(home) = self.note_use().then(|| self.0.home.upgrade()).flatten() {
            home.configured.warn_if_misspelt("budget", self.name(), used_at);
        }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("name", &self.name()).finish_non_exhaustive()
    }
}
