//! A registry of its own for each test.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Registry;
use crate::retry::budget::Budget;

/// Spares a build that has the feature on, but never isolates, from reading the thread-local.
static EVER_ISOLATED: AtomicBool = AtomicBool::new(false);

// Newest last. Weak, so that guards may be dropped in any order.
thread_local!(static WORLDS: RefCell<Vec<Weak<World>>> = const { RefCell::new(Vec::new()) });

/// Gives the current thread fresh breakers, budgets and transitions until the guard is dropped.
///
/// Tests that use the same names then don't disturb each other. It covers everything in a plain
/// `#[tokio::test]`, spawned tasks included, but not the workers of a multi-threaded runtime.
///
/// ```
/// # use resilient::{Mode, State};
/// resilient::breaker("orders").set_mode(Mode::ForcedOpen);
///
/// let _guard = resilient::testing::isolate();
/// assert_eq!(resilient::breaker("orders").state(), State::Closed);
/// ```
pub fn isolate() -> IsolationGuard {
    EVER_ISOLATED.store(true, Relaxed);
    let world = Rc::default();
    WORLDS.with_borrow_mut(|worlds| worlds.push(Rc::downgrade(&world)));
    IsolationGuard { _world: world }
}

/// Ends the isolation when dropped. See [`isolate`].
#[must_use = "bind it, as in `let _guard = isolate();`, or the isolation ends at once"]
pub struct IsolationGuard {
    _world: Rc<World>,
}

impl fmt::Debug for IsolationGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IsolationGuard").finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct World {
    pub(crate) registry: Arc<Registry>,
    unnamed_budgets: RefCell<HashMap<u64, Budget>>,
}

impl World {
    pub(crate) fn stand_in_for(&self, unnamed: &Budget) -> Budget {
        let mut budgets = self.unnamed_budgets.borrow_mut();
        budgets.entry(unnamed.id()).or_insert_with(Budget::unnamed).clone()
    }
}

#[inline]
pub(crate) fn world() -> Option<Rc<World>> {
    if !EVER_ISOLATED.load(Relaxed) {
        return None;
    }
    let newest = |worlds: &RefCell<Vec<Weak<World>>>| {
        let mut worlds = worlds.borrow_mut();
        while worlds.last()?.strong_count() == 0 {
            worlds.pop();
        }
        worlds.last()?.upgrade()
    };
    WORLDS.try_with(newest).ok().flatten()
}
