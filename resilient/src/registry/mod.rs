//! Breakers, budgets and functions, and the names that they go by.

pub(crate) mod admission;
pub(crate) mod breaker;
pub(crate) mod budget;
pub(crate) mod by_name;
#[cfg(feature = "chaos")]
pub(crate) mod faults;
pub(crate) mod function;
#[cfg(feature = "testing")]
pub(crate) mod isolation;
mod keyed;
#[cfg(feature = "fleet")]
pub(crate) mod membership;
pub(crate) mod permit;
#[cfg(all(test, resilient_loom))]
mod races;
mod recording;
mod shelf;
mod statistics;
pub(crate) mod tuning;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::sync::Lazy;

use self::breaker::Breaker;
use self::budget::Budget;
use self::function::Functions;
use self::shelf::{Shelf, Tenure};
use crate::base::sync::RwLock;
use crate::breaker::config::BreakerConfig;
use crate::breaker::feed::Feed;
use crate::outcome::error::Name;

#[derive(Default)]
pub(crate) struct Registry {
    breakers: Shelf<breaker::Shared>,
    budgets: Shelf<budget::Shared>,
    pub(crate) functions: Functions,
    /// From a file's `[defaults]`.
    pub(crate) defaults: RwLock<BreakerConfig>,
    #[cfg(feature = "chaos")]
    pub(crate) faults: faults::Faults,
    /// The size of the fleet, once the process has joined one. It stays after the process leaves.
    pub(crate) members: RwLock<Option<u32>>,
    /// Alive while a `Fleet` is.
    #[cfg(feature = "fleet")]
    pub(crate) membership: RwLock<std::sync::Weak<()>>,
    pub(crate) feed: Feed,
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

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Registry {
    pub(crate) fn breaker(self: &Arc<Self>, name: &str) -> Breaker {
        Breaker(self.breakers.get_or_create(name, Tenure::ForGood, || {
            let name = if Arc::ptr_eq(self, &GLOBAL) {
                Name::Static(Box::leak(Box::new(name.to_owned())))
            } else {
                Name::Shared(name.to_owned().into())
            };
            Breaker::registered(name, self).0
        }))
    }

    fn budget(self: &Arc<Self>, name: &str, tenure: Tenure) -> Budget {
        Budget(self.budgets.get_or_create(name, tenure, || Budget::registered(name, self).0))
    }

    pub(crate) fn all_breakers(&self) -> Vec<Breaker> {
        self.breakers.all(Breaker)
    }

    pub(crate) fn all_budgets(&self) -> Vec<Budget> {
        self.budgets.all(Budget)
    }
}
