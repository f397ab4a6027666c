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
    /// Finds the function's tuning and its breaker.
    pub fn new(
        site: &'a Site,
        mut plan: Plan,
        breaker: Option<Choice>,
        budget_name: Option<&'static str>,
    ) -> Self {
        let (function, started) = (site.function(), Tick::now());
        let tuned_hedge = if function.is_tuned() { tune(&mut plan, &function, site) } else { None };
        Self {
            site,
            function,
            plan,
            tuned_hedge,
            breaker: breaker.map(|choice| site.breaker(choice)),
            budget_name,
            started,
            #[cfg(feature = "chaos")]
            can_return_our_error: true,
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

/// Gives the hedge, which is in no plan. The tuning is read once, so a call has all of a change or none of it.
#[cold]
fn tune(plan: &mut Plan, function: &FunctionRef<'_>, site: &Site) -> Option<Box<Hedge>> {
    let tuning = function.tuning().within(&site.declared);
    *plan = plan.tuned(tuning);
    tuning.hedge.map(Box::new)
}
