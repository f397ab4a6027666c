//! What one call has settled before its first attempt.

use std::borrow::Cow;
use std::fmt::Display;

use super::Site;
use super::choice::Choice;
use super::plan::Plan;
use crate::base::time::Tick;
use crate::registry::breaker::Breaker;
use crate::registry::budget::Budget;

/// It outlives the call and its attempts, which borrow from it.
#[doc(hidden)]
pub struct Setup<'a> {
    pub(crate) site: &'a Site,
    pub(crate) plan: Plan,
    pub(crate) breaker: Option<Cow<'a, Breaker>>,
    pub(crate) budget: Option<Cow<'a, Budget>>,
    pub(crate) started: Tick,
}

impl<'a> Setup<'a> {
    #[inline(always)] // Most of it folds away where the plan is constant.
    pub fn new(site: &'a Site, plan: Plan, breaker: Option<Choice>, budget: Option<&str>) -> Self {
        let started = Tick::now();
        let breaker = breaker.map(|choice| site.breaker(choice));
        let budget =
            if plan.needs_a_budget() { Some(site.budget(budget, breaker.as_ref())) } else { None };
        Self { site, plan, breaker, budget, started }
    }

    #[inline]
    pub fn use_key(&mut self, key: &(impl Display + ?Sized)) {
        if let Some(breaker) = &mut self.breaker {
            *breaker = Cow::Owned(breaker.for_key_at(key, self.started));
        }
    }
}
