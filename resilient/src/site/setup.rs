//! What one call has settled before its first attempt.

use std::borrow::Cow;
use std::fmt::Display;

use super::choice::Choice;
use super::plan::Plan;
use super::{FunctionRef, Site};
use crate::base::time::Tick;
use crate::registry::breaker::Breaker;
use crate::registry::budget::Budget;

/// It outlives the call and its attempts, which borrow from it.
#[doc(hidden)]
pub struct Setup<'a> {
    pub(crate) site: &'a Site,
    pub(crate) function: FunctionRef<'a>,
    pub(crate) plan: Plan,
    pub(crate) breaker: Option<Cow<'a, Breaker>>,
    pub(crate) budget: Option<Cow<'a, Budget>>,
    pub(crate) started: Tick,
    #[cfg(feature = "chaos")]
    pub(crate) can_return_our_error: bool,
}

impl<'a> Setup<'a> {
    #[inline(always)] // Most of it folds away where the plan is constant.
    pub fn new(site: &'a Site, plan: Plan, breaker: Option<Choice>, budget: Option<&str>) -> Self {
        let started = Tick::now();
        let breaker = breaker.map(|choice| site.breaker(choice));
        let mut setup = Self {
            site,
            function: site.function(),
            plan,
            budget: if plan.needs_a_budget() {
                Some(site.budget(budget, breaker.as_ref()))
            } else {
                None
            },
            breaker,
            started,
            #[cfg(feature = "chaos")]
            can_return_our_error: true,
        };
        if setup.function.is_tuned() {
            setup.tune(budget);
        }
        setup
    }

    /// The tuning is read once, so a call has all of a change or none of it.
    #[cold]
    fn tune(&mut self, budget: Option<&str>) {
        self.plan = self.plan.tuned(self.function.tuning().within(&self.site.declared));
        self.budget =
            self.plan.needs_a_budget().then(|| self.site.budget(budget, self.breaker.as_ref()));
    }

    /// For a function whose keys and fallbacks never make it return an error of ours.
    #[inline]
    pub fn can_return_our_error(&mut self, _can: bool) {
        #[cfg(feature = "chaos")]
        {
            self.can_return_our_error = _can;
        }
    }

    #[inline]
    pub fn use_key(&mut self, key: &(impl Display + ?Sized)) {
        if let Some(breaker) = &mut self.breaker {
            *breaker = Cow::Owned(breaker.for_key_at(key, self.started));
        }
    }
}
