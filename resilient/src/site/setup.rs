//! What one call has settled before its first attempt.

use std::borrow::Cow;
use std::fmt::Display;

use super::choice::Choice;
use super::plan::Plan;
use super::{FunctionRef, Site};
use crate::base::time::Tick;
use crate::registry::breaker::Breaker;
use crate::registry::budget::Budget;
use crate::registry::tuning::Given;
use crate::retry::hedge::Hedge;

/// It outlives the call and its attempts, which borrow from it.
#[doc(hidden)]
pub struct Setup<'a> {
    pub(crate) site: &'a Site,
    pub(crate) function: FunctionRef<'a>,
    pub(crate) plan: Plan,
    /// In place of the one that the code gives.
    pub(crate) tuned_hedge: Option<Hedge>,
    pub(crate) breaker: Option<Cow<'a, Breaker>>,
    pub(crate) budget: Option<Cow<'a, Budget>>,
    pub(crate) started: Tick,
    #[cfg(feature = "chaos")]
    pub(crate) can_return_our_error: bool,
}

impl<'a> Setup<'a> {
    #[inline(always)] // Most of it folds away where the plan is constant.
    pub fn new(site: &'a Site, plan: Plan, breaker: Option<Choice>, budget: Option<&str>) -> Self {
        let (started, function) = (Tick::now(), site.function());
        let breaker = breaker.map(|choice| site.breaker(choice));
        // A file may give retries to a function that has `retries = 0`.
        let has_budget = plan.needs_a_budget()
            || (site.declared.retries != Given::No && plan.would_need_a_budget());
        let budget = if has_budget { Some(site.budget(budget, breaker.as_ref())) } else { None };
        Self {
            site,
            function,
            plan,
            tuned_hedge: None,
            breaker,
            budget,
            started,
            #[cfg(feature = "chaos")]
            can_return_our_error: true,
        }
    }

    /// Call it before anything reads the plan. It is apart from `new` so that the plan is built in
    /// place, and not copied there.
    #[inline(always)]
    pub fn tune(&mut self) {
        if self.function.is_tuned() {
            self.apply_tuning();
        }
    }

    /// The tuning is read once, so a call has all of a change or none of it.
    #[cold]
    fn apply_tuning(&mut self) {
        let tuning = self.function.tuning().within(&self.site.declared);
        (self.plan, self.tuned_hedge) = (self.plan.tuned(tuning), tuning.hedge);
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
