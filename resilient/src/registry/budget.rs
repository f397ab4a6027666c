//! A retry budget's public handle.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use super::shelf::SpellCheck;
use super::{Registry, current, new_id};
use crate::base::time::Tick;
use crate::outcome::config_error::ConfigError;
use crate::retry::budget::{BudgetConfig, BudgetStats, Ledger};

/// A handle to a retry budget, from [`budget`](crate::budget()). Clones are cheap, and share it.
#[derive(Clone)]
pub struct Budget(pub(super) Arc<Shared>);

pub(super) struct Shared {
    id: u64,
    name: Box<str>,
    ledger: Ledger,
    home: Weak<Registry>,
    spell_check: SpellCheck,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            home.budgets.remove_if_unused(&self.name);
        }
    }
}

impl Budget {
    pub(super) fn registered(name: &str, home: &Arc<Registry>) -> Self {
        Self::new(name, Arc::downgrade(home))
    }

    pub(crate) fn unnamed() -> Self {
        Self::new("", Weak::new())
    }

    fn new(name: &str, home: Weak<Registry>) -> Self {
        let (ledger, spell_check) = (Ledger::new(Tick::now()), SpellCheck::due());
        Self(Arc::new(Shared { id: new_id(), name: name.into(), ledger, home, spell_check }))
    }

    /// Its name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Replaces the settings, and keeps the counts.
    pub fn configure(&self, config: BudgetConfig) -> Result<(), ConfigError> {
        config.validate().map_err(|error| error.of("budget", self.name()))?;
        current().budgets.note_configured(self.name(), &self.0);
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

    #[inline]
    pub(crate) fn check_spelling(&self, used_at: &Location<'_>) {
        if self.0.spell_check.take() {
            current().budgets.warn_if_misspelt("budget", self.name(), used_at);
        }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("name", &self.name()).finish_non_exhaustive()
    }
}
