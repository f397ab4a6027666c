//! One place in the user's code, and the handles that it has looked up.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::choice::Choice;
use super::name::{self, Naming};
use crate::base::throttle::Throttle;
use crate::breaker::Breaker;
use crate::registry::function::{Function, Origin};
use crate::registry::tuning::Declared;
use crate::registry::{self, current, isolated};
use crate::retry::budget::Budget;

/// It remembers the first name of each kind. An expression that gives another name later is looked
/// up each time.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Site {
    naming: Naming,
    pub(crate) declared: Declared,
    function: OnceCell<Arc<Function>>,
    pub(crate) location: &'static Location<'static>,
    breaker: OnceCell<(&'static str, Breaker)>,
    budget: OnceCell<Budget>,
    unnamed_budget: OnceCell<Budget>,
    pub(crate) warned_of_held_retry: OnceCell<()>,
    pub(crate) warned_of_held_fallback: OnceCell<()>,
    pub(crate) persistence_warnings: Throttle,
}

/// The linker collects these, so that a file can name a function that has not been called yet.
#[cfg(feature = "serde")]
#[doc(hidden)]
pub struct Listed(pub &'static Site);

#[cfg(feature = "serde")]
inventory::collect!(Listed);

/// Only an isolated test's function is owned, so other builds pay nothing for that case.
#[cfg(feature = "testing")]
pub(crate) type FunctionRef<'a> = Cow<'a, Arc<Function>>;
#[cfg(not(feature = "testing"))]
pub(crate) type FunctionRef<'a> = &'a Function;

impl Site {
    #[track_caller]
    pub const fn new(naming: Naming, declared: Declared) -> Self {
        Self {
            naming,
            declared,
            function: OnceCell::new(),
            location: Location::caller(),
            breaker: OnceCell::new(),
            budget: OnceCell::new(),
            unnamed_budget: OnceCell::new(),
            warned_of_held_retry: OnceCell::new(),
            warned_of_held_fallback: OnceCell::new(),
            persistence_warnings: Throttle::new(),
        }
    }

    pub(crate) fn name(&self) -> Option<(Origin, Cow<'static, str>)> {
        Some(match self.naming {
            Naming::ByPath { module, type_in_body } => {
                (Origin::Attribute, name::from_path(module, type_in_body()).into())
            }
            Naming::Function(name) => (Origin::Attribute, name.into()),
            Naming::Policy(name) => (Origin::Policy, name?.into()),
        })
    }

    pub(crate) fn rename_policy(&mut self, name: &'static str) {
        self.naming = Naming::Policy(Some(name));
        self.function.take();
    }

    #[inline]
    pub(crate) fn function(&self) -> FunctionRef<'_> {
        let remembered = || self.function.get_or_init(|| self.look_up_function());
        #[cfg(feature = "testing")]
        return match isolated() {
            Some(_) => Cow::Owned(self.look_up_function()),
            None => Cow::Borrowed(remembered()),
        };
        #[cfg(not(feature = "testing"))]
        remembered()
    }

    #[cold]
    fn look_up_function(&self) -> Arc<Function> {
        match self.name() {
            Some((origin, name)) => current().functions.get_or_create(origin, &name),
            None => Function::unnamed(),
        }
    }

    /// For a `Policy` that has been given other names.
    pub(crate) fn forget_names(&mut self) {
        self.breaker.take();
        self.budget.take();
    }

    #[inline]
    pub(super) fn breaker(&self, choice: Choice) -> Cow<'_, Breaker> {
        match (choice, self.breaker.get()) {
            (Choice::Named(name), Some((first, breaker)))
                if (std::ptr::eq(*first, name) || *first == name) && isolated().is_none() =>
            {
                Cow::Borrowed(breaker)
            }
            (Choice::Named(name), _) => self.look_up_breaker(name),
            (Choice::Given(breaker), _) => {
                breaker.note_use(self.location);
                Cow::Owned(breaker)
            }
        }
    }

    #[cold]
    fn look_up_breaker(&self, name: &'static str) -> Cow<'_, Breaker> {
        let remember = || self.breaker.get_or_init(|| (name, registry::breaker(name)));
        let breaker = match isolated().is_none().then(remember) {
            Some((first, breaker)) if *first == name => Cow::Borrowed(breaker),
            _ => Cow::Owned(registry::breaker(name)),
        };
        breaker.note_use(self.location);
        breaker
    }

    #[inline(always)] // See `Setup::budget`.
    pub(crate) fn budget<'a>(
        &'a self,
        name: Option<&'static str>,
        breaker: Option<&'a Breaker>,
    ) -> Cow<'a, Budget> {
        match (name, breaker) {
            (Some(name), _) => self.named_budget(name),
            (None, Some(breaker)) => match isolated() {
                Some(test) if !breaker.is_in(&test.environment) => {
                    Cow::Owned(test.budget(breaker.name()))
                }
                _ => Cow::Borrowed(breaker.budget()),
            },
            (None, None) => {
                #[cfg(feature = "testing")]
                if let Some(world) = crate::registry::isolation::world() {
                    return Cow::Owned(world.stand_in_for(self.unnamed_budget()));
                }
                Cow::Borrowed(self.unnamed_budget())
            }
        }
    }

    fn named_budget(&self, name: &str) -> Cow<'_, Budget> {
        let remember = || self.budget.get_or_init(|| registry::budget(name));
        let first = isolated().is_none().then(remember).filter(|first| first.name() == name);
        let budget = first.map_or_else(|| Cow::Owned(registry::budget(name)), Cow::Borrowed);
        budget.check_spelling(self.location);
        budget
    }

    #[inline]
    pub(crate) fn unnamed_budget(&self) -> &Budget {
        self.unnamed_budget.get_or_init(Budget::unnamed)
    }
}
