//! How a function or a policy names its breaker.

use std::sync::{Arc, LazyLock};

use crate::breaker::Breaker;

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

impl Choice {
    pub(crate) fn into_breaker(self) -> Breaker {
        match self {
            Self::Named(name) => crate::registry::breaker(name),
            Self::Given(breaker) => breaker,
        }
    }
}
