//! What comes before an attempt: the backoff, the deadline and the breaker.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Call;
use super::attempt::Attempt;
use super::decide::halted;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::Breaker;
use crate::breaker::acquire::{Acquire, Purpose, Queued, Request};
use crate::breaker::permit::RawPermit;
use crate::outcome::call::CallOutcome;
use crate::outcome::caller::Caller;
use crate::outcome::error::{Refusal, Stop};
use crate::retry::decision::Halt;

/// Gives `false` if the call ends without another attempt.
pub enum NextAttempt<'c> {
    Decided(bool),
    /// Boxed, because most calls never wait.
    Waiting(Waiting<'c>),
}

type Waiting<'c> = Pin<Box<dyn Future<Output = bool> + Send + Sync + 'c>>;

impl Future for NextAttempt<'_> {
    type Output = bool;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        match self.get_mut() {
            Self::Decided(has_begun) => Poll::Ready(*has_begun),
            Self::Waiting(waiting) => waiting.as_mut().poll(cx),
        }
    }
}

enum Turn<'a> {
    Decided(bool),
    AfterBackoff,
    AfterQueue(Box<Queued<'a>>),
}

impl<'a> Call<'a> {
    #[inline(always)] // Most of it folds away for a first attempt.
    pub fn next_attempt(&mut self) -> NextAttempt<'_> {
        match if self.is_first() {
            self.ask(self.attempt.started, false)
        } else {
            Turn::AfterBackoff
        } {
            Turn::Decided(has_begun) => NextAttempt::Decided(has_begun),
            turn => NextAttempt::Waiting(self.wait(turn)),
        }
    }

    #[cold]
    fn wait(&mut self, mut turn: Turn<'a>) -> Waiting<'_> {
        Box::pin(async move {
            loop {
                turn = match turn {
                    Turn::Decided(false) => return false,
                    Turn::Decided(true) => {
                        self.release_hold();
                        self.begin_retry_span();
                        return true;
                    }
                    Turn::AfterBackoff => {
                        if !self.wait_for_budget(back_off(self.attempt.started)).await {
                            return false;
                        }
                        self.follow_caller();
                        if !self.may_follow_last_attempt() {
                            return false;
                        }
                        self.attempt.context.clear_report();
                        self.ask(Tick::now(), !self.setup.plan.retries.persist)
                    }
                    Turn::AfterQueue(mut queued) => {
                        let permit = poll_fn(|cx| queued.poll(cx)).await;
                        drop(queued);
                        self.follow_caller();
                        match permit {
                            Ok(permit) => {
                                let started = Tick(Tick::now().0 - permit.waited());
                                self.attempt.permit = Some(permit);
                                self.begin(started)
                            }
                            Err(refusal) => self.refused(refusal, Tick::now()),
                        }
                    }
                }
            }
        })
    }

    #[inline(always)] // See `Breaker::acquire`.
    fn ask(&mut self, now: Tick, is_patient: bool) -> Turn<'a> {
        // With retries alone, the function has no way to return an error of ours.
        if now >= self.deadline && (self.setup.plan.has_own_limit() || self.breaker.is_some()) {
            return self.stop(self.time_limit(now).stop, Halt::Deadline);
        }
        let Some(breaker) = self.breaker else { return self.begin(now) };
        let has_slot = self.attempt.permit.as_ref().is_some_and(RawPermit::has_slot);
        let purpose = match (has_slot, self.attempt.keeps_slot) {
            (true, _) => Purpose::Reopening,
            (false, true) => Purpose::Opening,
            (false, false) => Purpose::Attempt,
        };
        let request = Request { is_patient, ..self.request(purpose) };
        match breaker.acquire(request, now, &mut self.attempt.permit) {
            Acquire::Granted => self.begin(now),
            Acquire::Refused(refusal) => self.refused(refusal, now),
            Acquire::Queued(queued) => Turn::AfterQueue(queued),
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
            deadline: self.deadline,
            limit: self.setup.plan.own_limit(),
            is_patient: false,
        }
    }

    /// The attempt's time runs from `now`.
    #[inline(always)] // See `Breaker::acquire`.
    fn begin(&mut self, now: Tick) -> Turn<'a> {
        let (until, breaker) = (self.until(now), self.breaker);
        self.attempt.begin(breaker, now, until);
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
        Turn::Decided(true)
    }

    #[inline]
    fn refused(&mut self, refusal: Refusal, now: Tick) -> Turn<'a> {
        if (self.setup.plan.retries.persist || !self.is_first()) && self.wait_out(refusal, now) {
            return Turn::AfterBackoff;
        }
        self.stop(Stop::Refused(refusal), Halt::Breaker)
    }

    #[inline(always)] // Most of `end` folds away for a refusal.
    fn stop(&mut self, stop: Stop, halt: Halt) -> Turn<'a> {
        if !self.is_held() {
            self.outcome = CallOutcome::Stopped(stop);
        }
        self.end(halted(self.outcome, halt, self.cost_so_far));
        Turn::Decided(false)
    }
}

impl Attempt<'_> {
    #[inline(always)] // See `Breaker::acquire`.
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
async fn back_off(until: Tick) {
    if until <= Tick::now() {
        return tokio::task::yield_now().await;
    }
    let mut timer = Timer::default();
    poll_fn(|cx| timer.poll_until(until, cx)).await;
}
