//! The one executor. Only it knows the order of the parts, and only it sleeps.
//!
//! It is stepped from outside, so that the body can stay inline in the user's function and borrow
//! whatever it likes:
//!
//! ```text
//! let ended = loop {
//!     if !call.admit() { break None }
//!     let mut output = call.attempt(pin!(body)).await;
//!     if call.settle(&mut output, judge) { break output }
//!     drop(output); // It may hold a connection.
//!     call.wait().await;
//! };
//! if call.falls_back(on) { fallback } else { call.finish(ended, map_err) }
//! ```

mod futures;
mod settle;

use std::borrow::Cow;
use std::fmt::Display;

use crate::breaker::{End, Event, Refusal, Ticket};
use crate::context::{self, Notes, Signals};
use crate::fallback::On;
use crate::plan::Plan;
use crate::retry::Halt;
use crate::site::Site;
use crate::time::Tick;
use crate::timer::Timer;
use crate::{Breaker, Budget, Error};

/// The last attempt's result. If there is none, `Call::error` says why.
pub type Ended<T, E> = Option<Result<T, E>>;

#[doc(hidden)]
pub struct Call<'a> {
    site: &'a Site,
    plan: Plan,
    breaker: Option<Cow<'a, Breaker>>,
    budget: Option<Cow<'a, Budget>>,
    /// The last reading of the clock.
    now: Tick,
    /// The earlier of the call's own deadline and the caller's.
    deadline: Tick,
    deadline_is_own: bool,
    /// When the attempt must end, or the wait does.
    until: Tick,
    retried: u32,
    ticket: Option<Ticket>,
    /// The user's code is running. If the call is dropped now, that code has panicked.
    in_user_code: bool,
    suspended: bool,
    /// What nested calls sent during the last attempt, and then what this call will send.
    signals: Signals,
    ending: On,
    refusal: Option<Refusal>,
    notes: Notes,
    timer: Timer,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(
        site: &'a Site,
        plan: Plan,
        breaker: Option<Cow<'a, Breaker>>,
        budget: Option<&str>,
    ) -> Self {
        let budget = (plan.retries.max > 0).then(|| site.budget(budget, breaker.as_ref()));
        let now = Tick::now();
        let inherited = context::deadline();
        let own = plan.deadline.map_or(Tick::NEVER, |limit| now.after(limit));
        Self {
            site,
            plan,
            breaker,
            budget,
            now,
            deadline: own.min(inherited),
            deadline_is_own: own < inherited,
            until: Tick::NEVER,
            retried: 0,
            ticket: None,
            in_user_code: false,
            suspended: false,
            signals: Signals::NONE,
            ending: On::NOTHING,
            refusal: None,
            notes: Notes::default(),
            timer: Timer::default(),
        }
    }

    pub fn use_key(&mut self, key: &(impl Display + ?Sized)) {
        self.breaker = self.breaker.as_ref().map(|breaker| Cow::Owned(breaker.for_key(key)));
    }

    /// Whether an attempt may start.
    #[inline(always)]
    pub fn admit(&mut self) -> bool {
        // With retries alone, the function has no way to return an error of ours.
        if self.now >= self.deadline && (self.plan.own_limit().is_some() || self.breaker.is_some())
        {
            self.miss_deadline();
            return false;
        }
        if let Some(breaker) = &self.breaker {
            if let Err(refusal) = breaker.admit(self.now, &mut self.ticket) {
                self.refused(refusal);
                return false;
            }
        }
        if let (0, Some(budget)) = (self.retried, &self.budget) {
            budget.count_first_attempt(self.now);
        }
        self.until =
            self.plan.timeout.map_or(Tick::NEVER, |limit| self.now.after(limit)).min(self.deadline);
        true
    }

    #[inline(always)]
    fn refused(&mut self, refusal: Refusal) {
        self.refusal = Some(refusal);
        self.ending = if matches!(refusal, Refusal::Busy { .. }) { On::BUSY } else { On::OPEN };
        if self.retried > 0 {
            self.give_up(Halt::Breaker);
        }
    }

    #[cold]
    fn miss_deadline(&mut self) {
        self.ending = On::DEADLINE;
        self.signals = self.signals.with(Signals::OUT_OF_TIME);
        // An inherited deadline may be the caller's timeout, which the caller is entitled to retry.
        if self.retried > 0 && self.deadline_is_own {
            self.give_up(Halt::Deadline);
        } else {
            self.bar_retries_if_retried();
        }
    }

    /// Why the call ended without a result.
    #[inline(always)]
    pub(crate) fn error(&self) -> Error {
        let name = || self.breaker.as_deref().map(Breaker::shared_name);
        match (self.refusal, &self.breaker, self.plan.timeout) {
            (Some(refusal), Some(breaker), _) => breaker.error_for(refusal),
            (_, _, Some(limit)) if self.ending == On::TIMEOUT => Error::timeout(limit, name()),
            _ => Error::deadline(self.plan.deadline.filter(|_| self.deadline_is_own), name()),
        }
    }

    #[inline(always)]
    fn record(&mut self, end: End) {
        self.in_user_code = false;
        if let (Some(ticket), Some(breaker)) = (self.ticket.take(), &self.breaker) {
            breaker.record(ticket, self.now, self.plan.own_limit(), end);
        }
    }

    #[cold]
    fn abandon(&mut self) {
        self.now = Tick::now();
        self.record(if self.in_user_code { End::Failed } else { End::CutShort });
    }

    fn count(&self, event: Event) {
        if let Some(breaker) = &self.breaker {
            breaker.count(event, self.now);
        }
    }

    fn give_up(&mut self, why: Halt) {
        self.signals = self.signals.with(Signals::GAVE_UP);
        self.bar_retries_if_retried();
        tracing::debug!(
            target: "resilient",
            function = self.site.function,
            breaker = self.breaker.as_deref().map(Breaker::name),
            retries = self.retried,
            reason = why.as_str(),
            "giving up"
        );
    }

    /// Keeps later attempts of enclosing calls from retrying on this budget all over again.
    fn bar_retries_if_retried(&mut self) {
        if let (1.., Some(budget)) = (self.retried, &self.budget) {
            self.notes.spend(budget.id());
        }
    }

    #[inline]
    pub(crate) fn ending(&self) -> On {
        self.ending
    }

    #[cfg(feature = "stale")]
    pub(crate) fn nested_fell_back(&self) -> bool {
        self.signals.has(Signals::FELL_BACK)
    }

    /// Whether a fallback with this `on` answers. If so, the call is over.
    #[inline]
    pub fn falls_back(&mut self, on: On) -> bool {
        let matches = on.includes(self.ending);
        if matches {
            self.fall_back(Signals::NONE);
        }
        matches
    }

    pub(crate) fn fall_back(&mut self, also: Signals) {
        self.count(Event::FellBack);
        if tracing::enabled!(target: "resilient", tracing::Level::DEBUG) {
            // Refusals come as fast as callers do.
            let refusing = self.breaker.as_ref().filter(|_| On::REFUSED.includes(self.ending));
            if refusing.is_none_or(|breaker| breaker.may_log_refusal(self.now)) {
                tracing::debug!(
                    target: "resilient",
                    function = self.site.function,
                    breaker = self.breaker.as_deref().map(Breaker::name),
                    cause = self.ending.name(),
                    "falling back"
                );
            }
        }
        // An answer from a fallback is not giving up, and owes nothing to the attempts before it.
        self.signals = Signals::FELL_BACK.with(also);
        self.close();
    }

    #[inline(always)]
    pub fn finish<T, E>(
        &mut self,
        ended: Ended<T, E>,
        map_err: impl FnOnce(Error) -> E,
    ) -> Result<T, E> {
        self.close();
        ended.unwrap_or_else(|| Err(map_err(self.error())))
    }

    /// Reports to whatever this call is nested in.
    #[inline(always)]
    pub(crate) fn close(&mut self) {
        self.signals.send();
        self.notes.hand_up();
        self.timer.park();
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.abandon();
        }
    }
}
