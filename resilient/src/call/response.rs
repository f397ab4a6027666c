//! The part of an attempt that goes on after its call has returned, as a response's body does.

use std::task::{Context, Poll};

use super::Call;
use super::judge::{Seen, TimeLimit, judge};
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::permit::RawPermit;
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::error::{Error, Stop};
use crate::outcome::verdict::Verdict;

/// It has the attempt's permit. As for any stream, the first item is a success and a later error a
/// failure. Dropping it cuts the attempt short.
pub(crate) struct ResponsePermit {
    permit: Option<RawPermit<'static>>,
    started: Tick,
    limit: TimeLimit,
    has_items: bool,
    /// Only the call's own: it may outlive its caller.
    deadline: Option<(Tick, Error)>,
    timer: Timer,
}

impl Call<'_> {
    /// Settling the attempt then tells the breaker nothing.
    pub(crate) fn pass_permit_to_response(&mut self) -> ResponsePermit {
        self.attempt.suspend();
        self.attempt.link_nested();
        let error = |limit| (self.setup.own_deadline(), self.error_for(Stop::OwnDeadline(limit)));
        ResponsePermit {
            deadline: self.setup.plan.deadline.get().map(error),
            permit: self.attempt.permit.take().map(RawPermit::into_owned),
            started: self.attempt.started,
            limit: self.time_limit(self.attempt.started),
            has_items: false,
            timer: Timer::default(),
        }
    }
}

impl ResponsePermit {
    pub(crate) fn note_item(&mut self) {
        let is_first = !std::mem::replace(&mut self.has_items, true);
        if let Some(permit) = self.permit.as_mut().filter(|_| is_first) {
            permit.record_and_keep_slot(AttemptOutcome::Succeeded, Tick::now());
        }
    }

    /// Only the first verdict counts.
    pub(crate) fn end(&mut self, verdict: Verdict) {
        if let Some(mut permit) = self.permit.take() {
            let now = Tick::now();
            permit.note_verdict(verdict, now);
            permit.record(judge(Seen::Error(verdict), self.limit, self.started, now).attempt, now);
        }
    }

    pub(crate) fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let Some((deadline, error)) = &self.deadline else { return Poll::Pending };
        self.timer.poll_until(*deadline, cx).map(|()| error.clone())
    }
}
