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

use std::borrow::Cow;
use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::breaker::{End, Event, Refusal, Ticket};
use crate::context::{self, Notes, Signals};
use crate::fallback::On;
use crate::plan::Plan;
use crate::retry::{Halt, Situation};
use crate::site::Site;
use crate::time::{MILLISECOND, Tick};
use crate::timer::Timer;
use crate::{Breaker, Budget, Error, Verdict};

/// The last attempt's result. If there is none, [`Call::error`] says why.
pub type Ended<T, E> = Option<Result<T, E>>;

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

    /// Gives `None` if time ran out. The body is pinned where it is, not moved in here, so that it
    /// takes its space only once.
    #[inline]
    pub fn attempt<'c, F: Future>(&'c mut self, body: Pin<&'c mut F>) -> Attempt<'c, 'a, F> {
        Attempt { call: self, body }
    }

    /// Records the attempt, and says whether it was the last. It takes the result away if that only
    /// reports that this call's own time ran out.
    #[inline(always)]
    pub fn settle<T, E>(
        &mut self,
        output: &mut Ended<T, E>,
        judge: impl FnOnce(&Result<T, E>) -> Verdict,
    ) -> bool {
        if let Some(result) = output {
            let verdict = judge(result);
            if result.is_ok() && verdict.is_healthy() && !verdict.retry {
                self.succeed();
                return true;
            }
            if let Some(is_last) = self.fail(verdict, result.is_err()) {
                return is_last;
            }
            *output = None;
        }
        self.expire()
    }

    #[inline(always)]
    fn succeed(&mut self) {
        if let Some(breaker) = &self.breaker {
            // A clock read is a large share of a call that never suspends.
            if self.suspended || breaker.watches_for_slow_calls() {
                self.now = Tick::now();
            }
        }
        self.record(End::Succeeded);
        if self.signals.has(Signals::OF_FAILURE) {
            self.signals = self.signals.without(Signals::OF_FAILURE);
        }
        if let Some(budget) = &self.budget {
            context::unspend(budget.id());
        }
    }

    /// Whether the attempt was the last, or `None` if it is to be treated as having run out of time.
    #[cold]
    fn fail(&mut self, verdict: Verdict, is_error: bool) -> Option<bool> {
        self.now = Tick::now();
        let blames_time =
            verdict.peer_expired || (is_error && self.signals.has(Signals::OUT_OF_TIME));
        let out_of_time = blames_time && self.now >= self.until;
        if out_of_time && self.plan.own_limit().is_some() {
            return None;
        }

        // A peer that obeyed our limit ran out of it a margin before we did. If the limit was the
        // timeout, that is worth a retry like any timeout. If not, it says nothing about the peer.
        let peer_obeyed = verdict.peer_expired && self.until.since(self.now) < PEER_MARGINS;
        let cut_short = out_of_time || (peer_obeyed && self.until == self.deadline);
        let verdict = if peer_obeyed { verdict.retry() } else { verdict };
        self.record(if cut_short { End::CutShort } else { verdict.health.into() });
        self.ending = if verdict.is_healthy() { On::NOTHING } else { On::FAILURE };
        if is_error && verdict.is_healthy() {
            self.ending = On::HEALTHY_ERROR;
        }
        if verdict.peer_gave_up {
            self.signals = self.signals.with(Signals::GAVE_UP);
        }

        if verdict.retry && !cut_short {
            return Some(!self.plan_retry(verdict));
        }
        if !verdict.is_healthy() {
            self.bar_retries_if_retried();
        } else if let Some(budget) = &self.budget {
            context::unspend(budget.id());
        }
        Some(true)
    }

    /// The attempt's time ran out. Says whether it was the last.
    #[cold]
    fn expire(&mut self) -> bool {
        self.now = Tick::now().max(self.until);
        if self.until == self.deadline {
            self.record(End::CutShort);
            self.miss_deadline();
            return true;
        }
        self.record(End::TimedOut);
        self.ending = On::TIMEOUT;
        self.signals = self.signals.without(Signals::OUT_OF_TIME);
        !self.plan_retry(Verdict::failure().retry())
    }

    #[cold]
    fn miss_deadline(&mut self) {
        self.ending = On::DEADLINE;
        self.signals = self.signals.with(Signals::OUT_OF_TIME);
        self.bar_retries_if_retried();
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

    /// Whether there will be a retry. If so, `until` is the end of the wait.
    fn plan_retry(&mut self, verdict: Verdict) -> bool {
        let Some(budget) = &self.budget else { return false };
        let situation = Situation {
            retried: self.retried,
            nested_gave_up: self.signals.has(Signals::GAVE_UP),
            spent_in_earlier_attempt: context::is_spent(budget.id()),
            breaker_open: self
                .breaker
                .as_ref()
                .is_some_and(|breaker| breaker.is_refusing(self.now)),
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

pub struct Attempt<'c, 'a, F> {
    call: &'c mut Call<'a>,
    body: Pin<&'c mut F>,
}

impl<F: Future> Future for Attempt<'_, '_, F> {
    type Output = Option<F::Output>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { call, body } = self.get_mut();
        call.in_user_code = true;
        let Call { plan, breaker, ticket, until, notes, signals, timer, .. } = &mut **call;
        let hold = breaker
            .as_ref()
            .zip(ticket.as_ref())
            .and_then(|(breaker, ticket)| breaker.hold(ticket));
        let enforced = if plan.own_limit().is_some() { *until } else { Tick::NEVER };

        // Set aside, so that only a flag is copied out through the layers below.
        let mut output = None;
        let polled = context::race(timer, enforced, cx, |cx| {
            let poll = || body.as_mut().poll(cx).map(|ready| output = Some(ready));
            let (polled, sent) =
                context::intercept(|| context::with_deadline(*until, || notes.enter(hold, poll)));
            // Having been polled again, the body has waited on something since the last signals.
            *signals = signals.aged().with(sent);
            polled
        });
        match polled {
            Poll::Pending => {
                call.in_user_code = false;
                call.suspended = true;
                return Poll::Pending;
            }
            Poll::Ready(None) => call.signals = call.signals.aged(),
            Poll::Ready(Some(())) => {}
        }
        Poll::Ready(output)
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
