//! The part of an attempt that goes on after its call has returned, as a response's body does.

use std::task::{Context, Poll};

use super::Call;
use super::attempt::Attempt;
use super::judge::{Seen, TimeLimit, judge};
use crate::base::time::{Nanos, Tick};
use crate::base::timer::Timer;
use crate::breaker::machine::Finished;
use crate::breaker::window::End;
use crate::outcome::error::{Error, Stop};
use crate::outcome::verdict::Verdict;
use crate::registry::admission::Admission;
use crate::registry::breaker::Breaker;

/// It holds the attempt's place. As for any stream, the first item is a success and a later error a
/// failure. Dropping it cuts the attempt short.
pub(crate) struct Remainder {
    admitted: Option<(Breaker, Admission)>,
    started: Tick,
    own_limit: Option<Nanos>,
    limit: TimeLimit,
    progress: Progress,
    /// Only the call's own: it may outlive its caller.
    deadline: Option<(Tick, Error)>,
    timer: Timer,
}

#[derive(PartialEq)]
enum Progress {
    NoItemYet,
    Flowing,
}

impl<'a> Call<'a> {
    /// Settling the attempt then tells the breaker nothing.
    pub(crate) fn remainder(&self, attempt: &mut Attempt<'a>) -> Remainder {
        let own_deadline =
            |limit| (self.setup.started.after(limit), self.error_for(Stop::OwnDeadline(limit)));
        Remainder {
            admitted: self.breaker.cloned().zip(attempt.admission.take()),
            started: attempt.started,
            own_limit: self.setup.plan.own_limit(),
            limit: self.time_limit(attempt.started),
            progress: Progress::NoItemYet,
            deadline: self.setup.plan.deadline.map(own_deadline),
            timer: Timer::default(),
        }
    }
}

impl Remainder {
    pub(crate) fn note_item(&mut self) {
        if std::mem::replace(&mut self.progress, Progress::Flowing) == Progress::NoItemYet {
            let success = self.finished(End::Succeeded);
            if let Some((breaker, admission)) = &mut self.admitted {
                breaker.record_first_item(admission, success, self.limit.until);
            }
        }
    }

    /// Only the first verdict counts.
    pub(crate) fn end(&mut self, verdict: Verdict) {
        self.record(judge(Seen::Error(verdict), self.limit, self.started, Tick::now()).end);
    }

    pub(crate) fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let Some((deadline, error)) = &self.deadline else { return Poll::Pending };
        self.timer.poll_until(*deadline, cx).map(|()| error.clone())
    }

    fn record(&mut self, end: End) {
        if let Some((breaker, admission)) = self.admitted.take() {
            breaker.record(admission, self.finished(end), self.limit.until);
        }
    }

    fn finished(&self, end: End) -> Finished {
        Finished { started: self.started, ended: Tick::now(), limit: self.own_limit, end }
    }
}

impl Drop for Remainder {
    fn drop(&mut self) {
        self.record(End::CutShort);
    }
}
