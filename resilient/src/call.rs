//! The one executor. Only it knows the order of the parts, and only it sleeps.
//!
//! It is stepped from outside, so that the body can stay inline in the user's function and borrow
//! whatever it likes:
//!
//! ```text
//! let ended = loop {
//!     if let Err(refusal) = call.admit() { break Err(refusal) }
//!     let output = call.attempt(pin!(body)).await;
//!     if let Some(ended) = call.settle(output, judge) { break ended }
//!     call.wait().await;
//! };
//! if call.falls_back(on) { fallback } else { call.finish(ended, map_err) }
//! ```

use std::borrow::Cow;
use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::breaker::{End, Event, Ticket};
use crate::context::{self, Notes, Signals};
use crate::fallback::On;
use crate::plan::Plan;
use crate::retry::{Halt, Situation};
use crate::site::Site;
use crate::time::{MILLISECOND, Tick};
use crate::timer::Timer;
use crate::{Breaker, Budget, Error, ErrorKind, Verdict};

/// The last attempt's result, or the reason that there is none.
pub type Ended<T, E> = Result<Result<T, E>, Error>;

/// A peer keeps a margin back from the deadline that it is sent, as does each peer behind it. Its
/// "out of time" this near to our deadline is taken to be about our deadline.
const PEER_MARGINS: u64 = 250 * MILLISECOND;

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
    notes: Notes,
    timer: Timer,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(site: &'a Site, plan: Plan, breaker: Option<Cow<'a, Breaker>>, budget: Option<&str>) -> Self {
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
            notes: Notes::default(),
            timer: Timer::default(),
        }
    }

    pub fn use_key(&mut self, key: &(impl Display + ?Sized)) {
        self.breaker = self.breaker.as_ref().map(|breaker| Cow::Owned(breaker.for_key(key)));
    }

    #[inline]
    pub fn admit(&mut self) -> Result<(), Error> {
        // With retries alone, the function has no way to return an error of ours.
        if self.now >= self.deadline && (self.plan.own_limit().is_some() || self.breaker.is_some()) {
            return Err(self.refuse(self.deadline_exceeded()));
        }
        if let Some(breaker) = &self.breaker {
            match breaker.admit(self.now) {
                Ok(ticket) => self.ticket = Some(ticket),
                Err(refusal) => return Err(self.refuse(refusal)),
            }
        }
        if let (0, Some(budget)) = (self.retried, &self.budget) {
            budget.count_first_attempt(self.now);
        }
        self.until = self.plan.timeout.map_or(Tick::NEVER, |limit| self.now.after(limit)).min(self.deadline);
        Ok(())
    }

    #[inline]
    fn refuse(&mut self, error: Error) -> Error {
        self.ending = error.kind().into();
        if error.kind() == ErrorKind::DeadlineExceeded {
            self.signals = Signals::OUT_OF_TIME;
            self.bar_retries_if_retried();
        } else if self.retried > 0 {
            self.give_up(Halt::Breaker);
        }
        error
    }

    /// Gives `None` if time ran out. The body is pinned where it is, not moved in here, so that it
    /// takes its space only once.
    #[inline]
    pub fn attempt<'c, F: Future>(&'c mut self, body: Pin<&'c mut F>) -> Attempt<'c, 'a, F> {
        Attempt { call: self, body }
    }

    /// Records the attempt. `None` means that there will be another, and drops the result, which may
    /// hold a connection, before the wait.
    #[inline]
    pub fn settle<T, E>(
        &mut self,
        output: Option<Result<T, E>>,
        judge: impl FnOnce(&Result<T, E>) -> Verdict,
    ) -> Option<Ended<T, E>> {
        let Some(result) = output else {
            return self.expire().map(Err);
        };
        let verdict = judge(&result);
        if result.is_ok() && verdict.is_healthy() && !verdict.retry {
            self.succeed();
            return Some(Ok(result));
        }
        match self.fail(verdict, result.is_err()) {
            Next::Return => Some(Ok(result)),
            Next::Stop(error) => Some(Err(error)),
            Next::Retry => None,
        }
    }

    /// `settle`, for a function without retries, which can give its arguments away.
    #[inline]
    pub fn settle_only<T, E>(
        &mut self,
        output: Option<Result<T, E>>,
        judge: impl FnOnce(&Result<T, E>) -> Verdict,
    ) -> Ended<T, E> {
        self.settle(output, judge).expect("a call without retries has one attempt")
    }

    #[inline]
    fn succeed(&mut self) {
        if let Some(breaker) = &self.breaker {
            // A clock read is a large share of a call that never suspends.
            if self.suspended || breaker.watches_for_slow_calls() {
                self.now = Tick::now();
            }
        }
        self.record(End::Succeeded);
        self.signals = self.signals.without(GAVE_UP_OR_OUT_OF_TIME);
        if let Some(budget) = &self.budget {
            context::unspend(budget.id());
        }
    }

    #[cold]
    fn fail(&mut self, verdict: Verdict, is_error: bool) -> Next {
        self.now = Tick::now();
        let blames_time = verdict.peer_expired || (is_error && self.signals.has(Signals::OUT_OF_TIME));
        let out_of_time = blames_time && self.now >= self.until;
        if out_of_time && self.plan.own_limit().is_some() {
            return self.expire().map_or(Next::Retry, Next::Stop);
        }

        // A peer that obeyed a short deadline says nothing about its health by running out of it.
        let peer_obeyed = verdict.peer_expired
            && self.until == self.deadline
            && self.deadline.since(self.now) < PEER_MARGINS;
        let cut_short = out_of_time || peer_obeyed;
        self.record(if cut_short { End::CutShort } else { verdict.health.into() });
        self.ending = if verdict.is_healthy() { On::NOTHING } else { On::FAILURE };
        if is_error && verdict.is_healthy() {
            self.ending = On::HEALTHY_ERROR;
        }
        if verdict.peer_gave_up {
            self.signals = self.signals.with(Signals::GAVE_UP);
        }

        if verdict.retry && !cut_short {
            if self.plan_retry(verdict) {
                return Next::Retry;
            }
        } else if !verdict.is_healthy() {
            self.bar_retries_if_retried();
        } else if let Some(budget) = &self.budget {
            context::unspend(budget.id());
        }
        Next::Return
    }

    /// The attempt's time ran out. `None` means that there will be another.
    #[cold]
    fn expire(&mut self) -> Option<Error> {
        self.now = Tick::now().max(self.until);
        let (Some(timeout), true) = (self.plan.timeout, self.until < self.deadline) else {
            self.record(End::CutShort);
            self.ending = On::DEADLINE;
            self.signals = self.signals.with(Signals::OUT_OF_TIME);
            self.bar_retries_if_retried();
            return Some(self.deadline_exceeded());
        };
        self.record(End::TimedOut);
        self.ending = On::TIMEOUT;
        self.signals = self.signals.without(Signals::OUT_OF_TIME);
        let retrying = self.plan_retry(Verdict::failure().retry());
        (!retrying).then(|| Error::timeout(timeout, self.breaker.as_deref().map(Breaker::shared_name)))
    }

    fn deadline_exceeded(&self) -> Error {
        let limit = self.plan.deadline.filter(|_| self.deadline_is_own);
        Error::deadline(limit, self.breaker.as_deref().map(Breaker::shared_name))
    }

    #[inline]
    fn record(&mut self, end: End) {
        self.in_user_code = false;
        if let (Some(ticket), Some(breaker)) = (self.ticket.take(), &self.breaker) {
            breaker.record(ticket, self.now, self.plan.own_limit(), end);
        }
    }

    fn count(&self, event: Event) {
        if let Some(breaker) = &self.breaker {
            breaker.count(event, self.now);
        }
    }

    /// Whether there will be a retry. If so, `until` is the end of the wait.
    fn plan_retry(&mut self, verdict: Verdict) -> bool {
        let Some(budget) = &self.budget else { return false };
        let situation = Situation {
            retried: self.retried,
            nested_gave_up: self.signals.has(Signals::GAVE_UP),
            spent_in_earlier_attempt: context::is_spent(budget.id()),
            breaker_open: self.breaker.as_ref().is_some_and(|breaker| breaker.is_refusing(self.now)),
            time_left: (self.deadline != Tick::NEVER).then(|| self.deadline.since(self.now)),
            random: fastrand::u64(..),
        };
        let planned = self.plan.retries.wait(verdict, situation).and_then(|wait| {
            if budget.try_withdraw(self.now) { Ok(wait) } else { Err(Halt::Budget) }
        });
        match planned {
            Ok(wait) => {
                self.retried += 1;
                self.until = self.now.after(wait);
                self.signals = Signals::NONE;
                self.notes.next_attempt();
                self.count(Event::Retried);
                tracing::debug!(
                    target: "resilient",
                    function = self.site.function,
                    breaker = self.breaker.as_deref().map(Breaker::name),
                    retry = self.retried,
                    wait_ms = wait / MILLISECOND,
                    "retrying"
                );
            }
            // A healthy value that asked for a retry, as when polling, is no failure to give up on.
            Err(_) if self.ending == On::NOTHING => {}
            Err(why @ (Halt::Budget | Halt::NestedGaveUp)) => self.give_up(why),
            Err(why) if self.retried > 0 => self.give_up(why),
            Err(_) => {}
        }
        if planned == Err(Halt::Budget) {
            self.count(Event::Denied);
        }
        planned.is_ok()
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

    pub fn wait<'c>(&'c mut self) -> Wait<'c, 'a> {
        self.suspended = false;
        Wait { call: self }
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

    #[inline]
    pub fn finish<T, E>(&mut self, ended: Ended<T, E>, map_err: impl FnOnce(Error) -> E) -> Result<T, E> {
        self.close();
        ended.unwrap_or_else(|error| Err(map_err(error)))
    }

    /// Reports to whatever this call is nested in.
    #[inline]
    pub(crate) fn close(&mut self) {
        self.signals.send();
        self.notes.hand_up();
        self.timer.park();
    }
}

const GAVE_UP_OR_OUT_OF_TIME: Signals = Signals::MOMENTARY.with(Signals::GAVE_UP_EARLIER);

enum Next {
    Return,
    Stop(Error),
    Retry,
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.now = Tick::now();
            self.record(if self.in_user_code { End::Failed } else { End::CutShort });
        }
    }
}

pub struct Attempt<'c, 'a, F> {
    call: &'c mut Call<'a>,
    body: Pin<&'c mut F>,
}

impl<F: Future> Future for Attempt<'_, '_, F> {
    type Output = Option<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { call, body } = self.get_mut();
        call.in_user_code = true;
        let Call { plan, breaker, ticket, until, notes, signals, timer, .. } = &mut **call;
        let hold = breaker.as_ref().zip(ticket.as_ref()).and_then(|(breaker, ticket)| breaker.hold(ticket));
        let enforced = if plan.own_limit().is_some() { *until } else { Tick::NEVER };

        let polled = context::race(timer, enforced, cx, |cx| {
            let (polled, sent) = context::intercept(|| {
                context::with_deadline(*until, || notes.enter(hold, || body.as_mut().poll(cx)))
            });
            // Having been polled again, the body has waited on something since the last signals.
            *signals = signals.aged().with(sent);
            polled
        });
        if polled.is_pending() {
            call.in_user_code = false;
            call.suspended = true;
        } else if let Poll::Ready(None) = polled {
            call.signals = call.signals.aged();
        }
        polled
    }
}

pub struct Wait<'c, 'a> {
    call: &'c mut Call<'a>,
}

impl Future for Wait<'_, '_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let call = &mut *self.get_mut().call;
        let over = call.until <= call.now || call.timer.poll_until(call.until, cx).is_ready();
        // Yield at least once, so that a tight retry loop lets other tasks run.
        if !std::mem::replace(&mut call.suspended, true) && over {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if !over {
            return Poll::Pending;
        }
        call.now = Tick::now();
        call.suspended = false;
        call.ending = On::NOTHING;
        Poll::Ready(())
    }
}
