//! The one executor. Only it knows the order of the parts, and only it sleeps.
//!
//! It is stepped from outside, so that the body can stay inline in the user's function and borrow
//! whatever it likes:
//!
//! ```text
//! let output = loop {
//!     let Some(mut attempt) = call.admit().await else { break None };
//!     let output = attempt.run(pin!(Some(body))).await;
//!     if let Step::Done(output) = call.settle(&mut attempt, output, classify) { break output }
//! };
//! if call.falls_back(on) { call.answered(fallback) } else { call.finish(output, map_err) }
//! ```

mod admit;
pub(crate) mod attempt;
mod conclude;
mod judge;
mod next;
pub(crate) mod settle;

use std::borrow::Cow;
use std::fmt::Display;

use crate::base::time::Tick;
use crate::breaker::meter::Event;
use crate::context::findings::Findings;
use crate::context::notes::{Notes, Retrier};
use crate::context::time_left;
use crate::outcome::ending::Ending;
use crate::registry::breaker::Breaker;
use crate::registry::budget::Budget;
use crate::site::Site;
use crate::site::plan::Plan;

/// An attempt's result. `None` if the library ended the attempt, or never began it.
pub type Output<T, E> = Option<Result<T, E>>;

/// Dropping it reports to the attempt that it is nested in.
#[doc(hidden)]
pub struct Call<'a> {
    site: &'a Site,
    plan: Plan,
    breaker: Option<Cow<'a, Breaker>>,
    budget: Option<Cow<'a, Budget>>,
    own_deadline: Tick,
    callers_deadline: Tick,
    /// When the next attempt is to start.
    due: Tick,
    retried: u32,
    /// How the call ends if no further attempt starts.
    ending: Ending,
    /// What it will report.
    findings: Option<Findings>,
    /// Each attempt has them while it runs.
    notes: Notes,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(
        site: &'a Site,
        plan: Plan,
        breaker: Option<Cow<'a, Breaker>>,
        budget: Option<&str>,
    ) -> Self {
        let now = Tick::now();
        Self {
            site,
            budget: (plan.retries.max > 0).then(|| site.budget(budget, breaker.as_ref())),
            breaker,
            own_deadline: plan.deadline.map_or(Tick::NEVER, |limit| now.after(limit)),
            callers_deadline: time_left::deadline(),
            plan,
            due: now,
            retried: 0,
            ending: Ending::Answered,
            findings: None,
            notes: Notes::default(),
        }
    }

    #[inline]
    pub fn use_key(&mut self, key: &(impl Display + ?Sized)) {
        if let Some(breaker) = &mut self.breaker {
            *breaker = Cow::Owned(breaker.for_key_at(key, self.due));
        }
    }

    #[inline]
    fn deadline(&self) -> Tick {
        self.own_deadline.min(self.callers_deadline)
    }

    fn retrier(&self) -> Option<Retrier> {
        let key = self.breaker.as_deref().and_then(Breaker::key_id);
        self.budget.as_ref().map(|budget| Retrier { budget: budget.id(), key })
    }

    fn findings(&mut self) -> &mut Findings {
        self.findings.get_or_insert_default()
    }

    fn count(&self, event: Event, now: Tick) {
        if let Some(breaker) = &self.breaker {
            breaker.count(event, now);
        }
    }
}

/// A debug event that names the call's function and breaker.
macro_rules! log {
    ($call:expr, $($rest:tt)*) => {
        tracing::debug!(
            target: "resilient",
            function = $call.site.function,
            breaker = $call.breaker.as_deref().map($crate::registry::breaker::Breaker::name),
            $($rest)*
        )
    };
}

use log;
