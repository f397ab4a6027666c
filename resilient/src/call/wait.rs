//! What comes before an attempt: asking the breaker, and the one place where a call waits.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::coop;

use super::attempt::Attempt;
use super::until::Until;
use super::{Call, Stage};
use crate::base::time::{MILLISECOND, Tick};
use crate::base::timer::Timer;
use crate::breaker::Breaker;
use crate::breaker::acquire::{Acquire, Purpose, Queued, Request};
use crate::breaker::circuit::probes::Ask;
use crate::breaker::permit::RawPermit;
use crate::context::parent;
use crate::context::runs::{HeldUp, Obstacle};
use crate::limit::latency::Origin;
use crate::limit::request::Held;
use crate::outcome::call::CallOutcome;
use crate::outcome::caller::Caller;
use crate::outcome::error::{Refusal, Stop};
use crate::retry::decision::Next;
use crate::retry::retries::Halt;

/// Gives `false` if the call ends without another attempt. It holds nothing if the attempt has begun, as most have.
pub struct NextAttempt<'c>(Option<Waiting<'c>>);

type Waiting<'c> = Pin<Box<dyn Future<Output = bool> + Send + Sync + 'c>>;

impl Future for NextAttempt<'_> {
    type Output = bool;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        match &mut self.get_mut().0 {
            None => Poll::Ready(true),
            Some(waiting) => waiting.as_mut().poll(cx),
        }
    }
}

/// A refusal awaits nothing else, so a loop of them would never yield to the calls that hold the slots.
/// This has no size, and so its box allocates nothing.
fn take_a_turn() -> Waiting<'static> {
    Box::pin(poll_fn(|cx| coop::poll_proceed(cx).map(|turn| turn.made_progress()).map(|()| false)))
}

/// `Next::Go` means that the attempt has begun.
enum Turn<'a> {
    Decided(Next),
    /// A limit decides, when the call's place in its queue comes up.
    Queued(Box<Queued<'a>>),
}

impl<'a> Call<'a> {
    pub fn next_attempt(&mut self) -> NextAttempt<'_> {
        let turn = match self.pending {
            None => self.ask(self.attempt.started, Ask::First),
            Some(_) => Turn::Decided(Next::WaitUntil(self.attempt.started)),
        };
        NextAttempt(match turn {
            Turn::Decided(Next::Go) => None,
            Turn::Decided(Next::End(halt)) => {
                self.end(Some(halt));
                Some(take_a_turn())
            }
            turn => Some(self.wait(turn)),
        })
    }

    /// Like `next_attempt`. If it says no, the last attempt's result may be the call's.
    pub async fn next_attempt_until(&mut self, mut until: Pin<&mut Until<impl Future>>) -> bool {
        let is_first = self.is_first();
        let has_begun = {
            let mut next = self.next_attempt();
            poll_fn(|cx| {
                // Also before the first attempt, since a signal's future listens only once it is polled.
                let has_come = until.as_mut().has_come(cx);
                let polled = if has_come && !is_first {
                    Poll::Pending
                } else {
                    Pin::new(&mut next).poll(cx)
                };
                if has_come && polled.is_pending() { Poll::Ready(None) } else { polled.map(Some) }
            })
            .await
        };
        if has_begun.is_none() && self.stage == Stage::Running {
            if is_first && self.outcome == CallOutcome::Answered {
                self.outcome = CallOutcome::Stopped(Stop::Refused(Refusal::StoppedWaiting));
            }
            self.count_as_ended();
        }
        has_begun.unwrap_or(false)
    }

    #[cold]
    fn wait(&mut self, mut turn: Turn<'a>) -> Waiting<'_> {
        Box::pin(async move {
            loop {
                turn = match turn {
                    Turn::Decided(Next::Go) => {
                        self.count_any_held_retry(Tick::now());
                        self.begin_retry_span();
                        return true;
                    }
                    Turn::Decided(Next::End(halt)) => {
                        self.end(Some(halt));
                        return false;
                    }
                    Turn::Decided(Next::WaitUntil(until)) => {
                        let _held_up = self.held_up(until);
                        sleep_until(until).await;
                        self.follow_caller();
                        self.ask_again(Tick::now().max(until))
                    }
                    Turn::Queued(mut queued) => {
                        let permit = poll_fn(|cx| queued.poll(cx)).await;
                        let now = Tick::now();
                        let held = queued.held(now);
                        drop(queued);
                        self.follow_caller();
                        Turn::Decided(self.leave_queue(permit, held, now))
                    }
                }
            }
        })
    }

    fn held_up(&self, until: Tick) -> HeldUp {
        let is_denied = self.is_first() || self.is_held();
        match self.breaker.filter(|_| is_denied).map(Breaker::id) {
            Some(id) => HeldUp::by_breaker(id, parent::on(id).is_some()),
            None => HeldUp::by(&[Obstacle::Backoff { until }]),
        }
    }

    fn ask_again(&mut self, now: Tick) -> Turn<'a> {
        if !self.may_follow_last_attempt() {
            return Turn::Decided(Next::End(Halt::MayHaveBeenApplied));
        }
        if let Some(next) = self.after_waiting(now) {
            return Turn::Decided(next);
        }
        self.attempt.context.clear_report();
        let ask = match &self.pending {
            Some(pending) if !self.setup.plan.retries.persist => Ask::Again {
                came_ms_ago: u32::try_from(pending.wait.waited(now) / MILLISECOND)
                    .ok()
                    .filter(|_| self.is_first()),
                is_in_a_loop: pending.wait.is_in_a_loop,
            },
            _ => Ask::First,
        };
        self.ask(now, ask)
    }

    #[inline(always)] // See `Breaker::apply`.
    fn ask(&mut self, now: Tick, ask: Ask) -> Turn<'a> {
        if now >= self.deadline && self.can_be_stopped() {
            if !self.is_held() {
                self.outcome = CallOutcome::Stopped(self.time_limit(now).stop);
            }
            return Turn::Decided(Next::End(Halt::Deadline));
        }
        let Some(breaker) = self.breaker else { return Turn::Decided(self.begin(now)) };
        let request = Request { ask, ..self.request(self.attempt.purpose) };
        let (setup, may_wait) = (self.setup, self.may_wait);
        let patience = move || if may_wait { setup.time_of_retries(now) } else { 0 };
        match breaker.apply(request, patience, now, &mut self.attempt.permit) {
            Acquire::Granted => Turn::Decided(self.begin(now)),
            Acquire::Refused(refusal) => Turn::Decided(self.refused(refusal, false, now)),
            Acquire::Queued(queued) => Turn::Queued(queued),
        }
    }

    fn leave_queue(
        &mut self,
        permit: Result<RawPermit<'a>, Refusal>,
        held: Held,
        now: Tick,
    ) -> Next {
        match permit {
            Ok(permit) => {
                self.attempt.permit = Some(permit);
                self.begin(Tick(now.0 - held.of_timeout))
            }
            Err(refusal) => {
                if held.time > 0 && matches!(refusal, Refusal::Open { .. }) {
                    self.keep_waiting(now);
                }
                self.refused(refusal, true, now)
            }
        }
    }

    #[inline]
    pub(super) fn request(&self, purpose: Purpose) -> Request {
        let Caller { priority, tenant } = self.attempt.context.caller();
        Request {
            purpose,
            priority,
            tenant,
            cost: self.setup.plan.cost,
            origin: Origin::of(self.setup.site.location),
            deadline: self.deadline,
            limit: self.setup.plan.own_limit(),
            ask: Ask::First,
        }
    }

    /// The attempt's time runs from `now`.
    #[inline(always)] // See `Breaker::apply`.
    fn begin(&mut self, now: Tick) -> Next {
        let (until, breaker) = (self.until(now), self.breaker);
        self.attempt.begin(breaker, now, until);
        let can_retry = self.can_retry();
        (self.attempt.context.call_deadline, self.attempt.context.can_retry) =
            (self.deadline, can_retry);
        #[cfg(feature = "chaos")]
        {
            self.attempt.injection = self.injection(now);
        }
        if let (true, Some(budget)) = (self.is_first(), self.setup.budget()) {
            budget.ledger().count_first_attempt(now);
        }
        if self.setup.plan.is_one_write() {
            self.attempt.begin_as_write();
        }
        Next::Go
    }

    #[inline(always)] // Most of it folds away for a first attempt.
    fn refused(&mut self, refusal: Refusal, was_queued: bool, now: Tick) -> Next {
        let outcome = CallOutcome::Stopped(Stop::Refused(refusal));
        // Should `retry_until` end the wait, an attempt's result is worth more than a refusal.
        if self.is_first() {
            self.outcome = outcome;
        }
        let may_wait = self.pending.is_some() || self.may_wait_out(refusal);
        let next = if may_wait {
            self.after_refusal(refusal, was_queued, now)
        } else {
            Next::End(Halt::Breaker)
        };
        let is_refused = matches!(next, Next::End(_)) && !self.is_held();
        if is_refused {
            self.outcome = outcome;
        }
        if let Some(breaker) =
            self.breaker.filter(|_| is_refused || self.setup.plan.retries.persist)
        {
            breaker.count_refusal(refusal, now);
        }
        next
    }
}

impl Attempt<'_> {
    #[inline(always)] // See `Breaker::apply`.
    pub(super) fn begin(&mut self, breaker: Option<&Breaker>, now: Tick, until: Tick) {
        (self.started, self.has_suspended, self.context.deadline) = (now, false, until);
        if let (Some(breaker), Some(permit)) = (breaker, &mut self.permit) {
            (self.context.breaker, permit.until) = (breaker.id(), until);
            if let Some(generation) = permit.probe() {
                self.context.share_probe(generation);
            }
        }
    }
}

/// It yields at least once, so that a tight retry loop lets other tasks run.
async fn sleep_until(until: Tick) {
    if until <= Tick::now() {
        return tokio::task::yield_now().await;
    }
    let mut timer = Timer::default();
    poll_fn(|cx| timer.poll_until(until, cx)).await;
}
