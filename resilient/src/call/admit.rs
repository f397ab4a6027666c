//! What comes before an attempt: the backoff, the deadline and the breaker.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::attempt::Attempt;
use super::judge::{Enforcement, TimeLimit};
use super::next::halted;
use super::{Call, Owner};
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::context::notes;
use crate::limit::desk::Patience;
use crate::outcome::ending::Ending;
use crate::outcome::error::{Refusal, Stop};
use crate::outcome::priority::Priority;
use crate::registry::admission::{Admission, Asked, Queued};
use crate::retry::decision::Halt;

#[doc(hidden)]
#[derive(Clone, Copy, PartialEq)]
pub enum Admitted {
    Yes,
    /// The call ends without this attempt.
    No,
}

/// Boxed, because most calls never wait.
type Wait<'c> = Pin<Box<dyn Future<Output = Admitted> + Send + Sync + 'c>>;

pub enum Admit<'c> {
    Decided(Admitted),
    Waiting(Wait<'c>),
}

impl Future for Admit<'_> {
    type Output = Admitted;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Admitted> {
        match self.get_mut() {
            Self::Decided(admitted) => Poll::Ready(*admitted),
            Self::Waiting(waiting) => waiting.as_mut().poll(cx),
        }
    }
}

enum Progress<'a> {
    BackingOff,
    Queued(Queued<'a>),
    Over(Admitted),
}

impl<'a> Call<'a> {
    /// The next attempt, which is still to be admitted.
    #[inline]
    pub fn attempt(&mut self) -> Attempt<'a> {
        let (until, notes) = (self.until(self.due), std::mem::take(&mut self.notes));
        Attempt::new(&self.setup.plan, self.breaker, self.due, until, notes)
    }

    /// The usual case, without the cost of an await. If it says no, `admit` has the answer.
    #[inline(always)]
    pub fn admits_at_once(&mut self, attempt: &mut Attempt<'a>) -> bool {
        if self.retried != 0 || self.due >= self.deadline {
            return false;
        }
        if let Some(breaker) = self.breaker {
            let Some(admission) = breaker.admit_quickly(self.due) else { return false };
            attempt.admission = Some(admission);
        }
        self.begin(attempt, true) == Admitted::Yes
    }

    #[inline(always)] // Returned through memory, `Admit` would stall every refusal.
    pub fn admit<'c>(&'c mut self, attempt: &'c mut Attempt<'a>) -> Admit<'c> {
        match if self.retried == 0 { self.ask(attempt, self.due) } else { Progress::BackingOff } {
            Progress::Over(admitted) => Admit::Decided(admitted),
            progress => Admit::Waiting(self.wait(progress, attempt)),
        }
    }

    #[cold]
    fn wait<'c>(
        &'c mut self,
        mut progress: Progress<'a>,
        attempt: &'c mut Attempt<'a>,
    ) -> Wait<'c> {
        Box::pin(async move {
            loop {
                progress = match progress {
                    Progress::Over(admitted) => return admitted,
                    Progress::BackingOff => {
                        back_off(self.due).await;
                        self.follow_caller(attempt);
                        self.ask(attempt, Tick::now())
                    }
                    Progress::Queued(queued) => {
                        let admission = queued.wait().await;
                        self.follow_caller(attempt);
                        self.take(admission.map(Some), attempt, Tick::now())
                    }
                }
            }
        })
    }

    #[cold]
    fn ask(&mut self, attempt: &mut Attempt<'a>, now: Tick) -> Progress<'a> {
        // With retries alone, the function has no way to return an error of ours.
        if now >= self.deadline && (self.setup.plan.own_limit().is_some() || self.breaker.is_some())
        {
            return self.stop(self.time_limit(now).stop, Halt::Deadline);
        }
        let Some(breaker) = self.breaker else { return self.take(Ok(None), attempt, now) };
        if self.until(now) == Tick::NEVER {
            self.setup.site.warn_once_if_unjudged(breaker);
        }
        match breaker.ask(self.priority(), self.deadline, Patience::WillWait, now) {
            Asked::Answered(admission) => self.take(admission.map(Some), attempt, now),
            Asked::Queued(queued) => Progress::Queued(queued),
        }
    }

    pub(super) fn priority(&self) -> Priority {
        self.setup.plan.priority.unwrap_or_else(notes::priority)
    }

    /// The attempt's time starts now, after any wait.
    fn take(
        &mut self,
        admission: Result<Option<Admission>, Refusal>,
        attempt: &mut Attempt<'a>,
        now: Tick,
    ) -> Progress<'a> {
        match admission {
            Ok(admission) => attempt.admission = admission,
            Err(refusal) if self.setup.plan.retries.persist && self.wait_out(refusal, now) => {
                return Progress::BackingOff;
            }
            Err(refusal) => return self.stop(Stop::Refused(refusal), Halt::Breaker),
        }
        (self.due, attempt.started, attempt.frame.deadline) = (now, now, self.until(now));
        Progress::Over(self.begin(attempt, self.retried == 0))
    }

    #[inline(always)]
    fn begin(&mut self, attempt: &mut Attempt<'a>, is_first: bool) -> Admitted {
        #[cfg(feature = "chaos")]
        self.inject(attempt);
        if let (true, Some(budget)) = (is_first, &self.setup.budget) {
            budget.ledger().count_first_attempt(self.due);
        }
        if self.setup.plan.is_one_write() {
            attempt.begin_as_write();
        }
        Admitted::Yes
    }

    fn stop(&mut self, stop: Stop, halt: Halt) -> Progress<'a> {
        self.ending = Ending::Stopped(stop);
        self.end(halted(self.ending, halt, self.cost_so_far));
        Progress::Over(Admitted::No)
    }

    #[inline]
    pub(super) fn until(&self, started: Tick) -> Tick {
        self.setup
            .plan
            .timeout
            .map_or(self.deadline, |timeout| started.after(timeout).min(self.deadline))
    }

    /// A tie goes to the outer limit.
    pub(super) fn time_limit(&self, started: Tick) -> TimeLimit {
        let (plan, until) = (&self.setup.plan, self.until(started));
        let stop = match (plan.timeout, plan.deadline) {
            (Some(timeout), _) if until < self.deadline => Stop::Timeout(timeout),
            (_, Some(own)) if self.deadline_owner == Owner::Call => Stop::OwnDeadline(own),
            _ => Stop::CallersDeadline,
        };
        let enforcement =
            if plan.own_limit().is_some() { Enforcement::DropsTheBody } else { Enforcement::None };
        TimeLimit { until, stop, enforcement }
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
