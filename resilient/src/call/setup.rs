//! What one call has settled before its first attempt.

use std::borrow::Cow;
use std::fmt::Display;

use super::choice::Choice;
use super::plan::Plan;
use super::site::{FunctionRef, Site};
use crate::base::time::{Nanos, Tick};
use crate::breaker::Breaker;
use crate::retry::budget::Budget;
use crate::retry::hedge::Hedge;

/// It outlives the call and its attempts, which borrow from it.
#[doc(hidden)]
#[derive(Clone)]
pub struct Setup<'a> {
    pub(crate) site: &'a Site,
    pub(crate) function: FunctionRef<'a>,
    pub(crate) plan: Plan,
    /// In place of the one that the code gives. The box keeps every call's future small.
    pub(crate) tuned_hedge: Option<Box<Hedge>>,
    pub(crate) breaker: Option<Cow<'a, Breaker>>,
    budget_name: Option<&'static str>,
    pub(crate) started: Tick,
    #[cfg(feature = "chaos")]
    pub(crate) can_return_our_error: bool,
}

impl<'a> Setup<'a> {
    /// Call `look_up` next. They are apart so that this is built in place, and not copied there.
    pub fn new(site: &'a Site, plan: Plan) -> Self {
        Self {
            site,
            function: site.function(),
            plan,
            tuned_hedge: None,
            breaker: None,
            budget_name: None,
            started: Tick::now(),
            #[cfg(feature = "chaos")]
            can_return_our_error: true,
        }
    }

    /// Finds the function's tuning and its breaker.
    pub fn look_up(&mut self, breaker: Option<Choice>, budget: Option<&'static str>) {
        let site = self.site;
        if let Some(choice) = breaker {
            self.breaker = Some(site.breaker(choice));
        }
        self.budget_name = budget;
        if self.function.is_tuned() {
            self.apply_tuning();
        }
    }

    #[inline(always)] // Or it would be returned through memory.
    pub(super) fn budget(&self) -> Option<Cow<'_, Budget>> {
        if !self.plan.needs_a_budget() {
            return None;
        }
        Some(self.site.budget(self.budget_name, self.breaker.as_deref()))
    }

    #[inline]
    pub(crate) fn own_deadline(&self) -> Tick {
        self.plan.deadline.from(self.started)
    }

    /// How long a plain loop would go on after an attempt that starts now, if each of its attempts timed out.
    pub(super) fn time_of_retries(&self, now: Tick) -> Nanos {
        // A write that times out is not repeated, but a call that only waits has not written.
        let Some(timeout) = self.plan.timeout.get() else { return 0 };
        self.started.after(self.plan.retries.first_patience(timeout)).since(now.after(timeout))
    }

    /// The tuning is read once, so a call has all of a change or none of it.
    #[cold]
    fn apply_tuning(&mut self) {
        let tuning = self.function.tuning().within(&self.site.declared);
        (self.plan, self.tuned_hedge) = (self.plan.tuned(tuning), tuning.hedge.map(Box::new));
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
