//! What comes before an attempt: the backoff, the deadline and the breaker.

use std::future::poll_fn;
use std::task::Poll;

use super::Call;
use super::attempt::Attempt;
use super::judge::{Enforcement, TimeLimit};
use super::next::halted;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::outcome::ending::Ending;
use crate::outcome::error::Stop;
use crate::registry::admission::Admission;
use crate::retry::decision::Halt;

impl<'a> Call<'a> {
    /// The next attempt, once it is due. `None` if the call ends without it.
    #[inline]
    pub async fn admit(&mut self) -> Option<Attempt<'a>> {
        if self.retried > 0 {
            back_off(self.due).await;
            self.due = Tick::now();
        }
        self.begin()
    }

    #[inline]
    fn begin(&mut self) -> Option<Attempt<'a>> {
        let (now, limit) = (self.due, self.time_limit(self.due));
        // With retries alone, the function has no way to return an error of ours.
        if now >= self.deadline() && (self.plan.own_limit().is_some() || self.breaker.is_some()) {
            self.stop(limit.stop, Halt::Deadline);
            return None;
        }
        let admission = match self
            .breaker
            .clone()
            .map(|breaker| Admission::request(breaker, now))
            .transpose()
        {
            Ok(admission) => admission,
            Err(refusal) => {
                self.stop(Stop::Refused(refusal), Halt::Breaker);
                return None;
            }
        };
        if let (0, Some(budget)) = (self.retried, &self.budget) {
            budget.ledger().count_first_attempt(now);
        }
        let notes = std::mem::take(&mut self.notes);
        Some(Attempt::new(admission, now, limit, self.plan.own_limit(), notes))
    }

    /// A tie goes to the outer limit.
    #[inline]
    fn time_limit(&self, now: Tick) -> TimeLimit {
        let (until, stop) = match (self.plan.timeout, self.plan.deadline) {
            (Some(timeout), _) if now.after(timeout) < self.deadline() => {
                (now.after(timeout), Stop::Timeout(timeout))
            }
            (_, Some(own)) if self.own_deadline < self.callers_deadline => {
                (self.own_deadline, Stop::OwnDeadline(own))
            }
            _ => (self.callers_deadline, Stop::CallersDeadline),
        };
        let has_own_limit = self.plan.own_limit().is_some();
        let enforcement = if has_own_limit { Enforcement::DropsTheBody } else { Enforcement::None };
        TimeLimit { until, stop, enforcement }
    }

    #[cold]
    fn stop(&mut self, stop: Stop, halt: Halt) {
        self.ending = Ending::Stopped(stop);
        self.end(halted(self.ending, halt, self.retried));
    }
}

/// It yields at least once, so that a tight retry loop lets other tasks run.
fn back_off(until: Tick) -> impl Future<Output = ()> {
    let (mut timer, mut polls) = (Timer::default(), 0..);
    poll_fn(move |cx| {
        let is_first_poll = polls.next() == Some(0u64);
        let is_over = until <= Tick::now() || timer.poll_until(until, cx).is_ready();
        if is_over && is_first_poll {
            cx.waker().wake_by_ref();
        }
        if is_over && !is_first_poll { Poll::Ready(()) } else { Poll::Pending }
    })
}
