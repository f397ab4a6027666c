//! One place in the user's code, and the handles that it has looked up.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::{Arc, LazyLock};

use once_cell::sync::OnceCell;

use crate::time::Tick;
use crate::{Breaker, Budget, registry};

/// A breaker's name, or the breaker itself.
///
/// This is what the `breaker` key and [`Policy::breaker`](crate::Policy::breaker) take: a
/// `&'static str` or a `&Breaker`. It cannot be implemented outside this crate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a breaker nor a breaker's name",
    label = "give a `&'static str` or a `&Breaker`",
    note = "for one breaker per host or tenant, keep the name fixed and add `key = ..`",
    note = "for a name that is known only at run time, give `resilient::breaker(name)`"
)]
pub trait AsBreaker {
    #[doc(hidden)]
    fn choice(&self) -> Choice;
}

#[doc(hidden)]
#[derive(Clone, Debug)]
pub enum Choice {
    Named(&'static str),
    Given(Breaker),
}

impl AsBreaker for &'static str {
    #[inline]
    fn choice(&self) -> Choice {
        Choice::Named(self)
    }
}

macro_rules! given_breakers {
    ($($holder:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl AsBreaker for $holder {
            #[inline]
            fn choice(&self) -> Choice {
                Choice::Given(Breaker::clone(self))
            }
        }
    )*};
}

given_breakers!(Breaker, &Breaker, &Arc<Breaker>, &LazyLock<Breaker>);

/// It remembers the first name of each kind. An expression that gives another name later is looked
/// up each time.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Site {
    pub(crate) function: &'static str,
    location: &'static Location<'static>,
    breaker: OnceCell<(&'static str, Breaker)>,
    /// The budget named after `breaker`.
    breakers_budget: OnceCell<Budget>,
    budget: OnceCell<Budget>,
    unnamed_budget: OnceCell<Budget>,
}

impl Site {
    #[track_caller]
    pub const fn new(function: &'static str) -> Self {
        Self {
            function,
            location: Location::caller(),
            breaker: OnceCell::new(),
            breakers_budget: OnceCell::new(),
            budget: OnceCell::new(),
            unnamed_budget: OnceCell::new(),
        }
    }

    /// For a `Policy` that has been given other names.
    pub(crate) fn forget_names(&mut self) {
        self.breaker.take();
        self.breakers_budget.take();
        self.budget.take();
    }

    #[inline(always)]
    pub fn breaker(&self, choice: Choice) -> Cow<'_, Breaker> {
        let breaker = match choice {
            Choice::Given(breaker) => Cow::Owned(breaker),
            Choice::Named(name) if is_isolated() => Cow::Owned(registry::breaker(name)),
            Choice::Named(name) => {
                match self.breaker.get_or_init(|| (name, registry::breaker(name))) {
                    (first, breaker) if std::ptr::eq(*first, name) || *first == name => {
                        Cow::Borrowed(breaker)
                    }
                    _ => Cow::Owned(registry::breaker(name)),
                }
            }
        };
        breaker.vet(self.location);
        breaker
    }

    #[inline(always)]
    pub(crate) fn budget(
        &self,
        name: Option<&str>,
        breaker: Option<&Cow<'_, Breaker>>,
    ) -> Cow<'_, Budget> {
        match (name, breaker) {
            (Some(name), _) => {
                let budget = self.named_budget(name);
                budget.vet(self.location);
                budget
            }
            // Only this site's own `breaker` is ever borrowed.
            (None, Some(Cow::Borrowed(breaker))) => {
                Cow::Borrowed(self.breakers_budget.get_or_init(|| registry::budget(breaker.name())))
            }
            (None, Some(breaker)) => self.named_budget(breaker.name()),
            (None, None) => {
                #[cfg(feature = "testing")]
                if let Some(world) = crate::testing::isolated() {
                    return Cow::Owned(world.stand_in_for(self.unnamed_budget()));
                }
                Cow::Borrowed(self.unnamed_budget())
            }
        }
    }

    #[inline(always)]
    fn named_budget(&self, name: &str) -> Cow<'_, Budget> {
        if !is_isolated() {
            let first = self.budget.get_or_init(|| registry::budget(name));
            if first.name() == name {
                return Cow::Borrowed(first);
            }
        }
        Cow::Owned(registry::budget(name))
    }

    pub(crate) fn unnamed_budget(&self) -> &Budget {
        self.unnamed_budget.get_or_init(|| Budget::new("", Tick::now()))
    }
}

#[inline]
fn is_isolated() -> bool {
    #[cfg(feature = "testing")]
    return crate::testing::isolated().is_some();
    #[cfg(not(feature = "testing"))]
    false
}
