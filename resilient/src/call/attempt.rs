//! One run of the body, and all that it holds.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::judge::{Enforcement, TimeLimit};
use crate::base::time::{Nanos, Tick};
use crate::base::timer::Timer;
use crate::breaker::machine::Finished;
use crate::breaker::window::End;
use crate::context::frame::Frame;
use crate::context::notes::Notes;
use crate::context::time_left;
use crate::registry::admission::Admission;

/// Dropping it records it, if nothing else has.
#[doc(hidden)]
pub struct Attempt<'a> {
    admission: Option<Admission<'a>>,
    pub(super) started: Tick,
    pub(super) limit: TimeLimit,
    /// What the breaker measures it against, if it is cut short.
    own_limit: Option<Nanos>,
    pub(super) frame: Frame,
    progress: Progress,
    /// While the user's code runs, a drop means that it has panicked.
    end_if_dropped: End,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    NeverSuspended,
    Suspended,
}

impl<'a> Attempt<'a> {
    #[inline]
    pub(super) fn new(
        admission: Option<Admission<'a>>,
        started: Tick,
        limit: TimeLimit,
        own_limit: Option<Nanos>,
        notes: Notes,
    ) -> Self {
        Self {
            admission,
            started,
            limit,
            own_limit,
            frame: Frame { deadline: limit.until, notes, findings: None },
            progress: Progress::NeverSuspended,
            end_if_dropped: End::CutShort,
        }
    }

    /// Gives `None` if time ran out.
    ///
    /// The body is pinned where it is, so that it takes its space only once. It is in an `Option` so
    /// that it can be dropped inside the frame.
    #[inline]
    pub fn run<'r, F: Future>(&'r mut self, body: Pin<&'r mut Option<F>>) -> Run<'r, 'a, F> {
        Run { attempt: self, body, timer: Timer::default() }
    }

    #[inline]
    fn enter<R>(&mut self, act: impl FnOnce() -> R) -> R {
        self.frame.enter(self.admission.as_ref().and_then(Admission::hold), act)
    }

    #[inline]
    pub(super) fn record_success(&mut self) {
        // A clock read is a large share of a call that never suspends.
        let is_timed =
            |admission| self.progress == Progress::Suspended || Admission::needs_timing(admission);
        let ended =
            if self.admission.as_ref().is_some_and(is_timed) { Tick::now() } else { self.started };
        self.record(End::Succeeded, ended);
    }

    #[inline]
    pub(super) fn record(&mut self, end: End, ended: Tick) {
        if let Some(admission) = self.admission.take() {
            admission.record(Finished { started: self.started, ended, limit: self.own_limit, end });
        }
    }

    #[cold]
    fn record_dropped(&mut self) {
        self.record(self.end_if_dropped, Tick::now());
    }
}

impl Drop for Attempt<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.admission.is_some() {
            self.record_dropped();
        }
    }
}

pub struct Run<'r, 'a, F> {
    attempt: &'r mut Attempt<'a>,
    body: Pin<&'r mut Option<F>>,
    timer: Timer,
}

impl<F: Future> Future for Run<'_, '_, F> {
    type Output = Option<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { attempt, body, timer } = self.get_mut();
        let TimeLimit { until, enforcement, .. } = attempt.limit;
        attempt.end_if_dropped = End::Failed;
        let polled = attempt.enter(|| {
            let mut poll = |cx: &mut Context<'_>| {
                body.as_mut().as_pin_mut().expect("an attempt runs only once").poll(cx)
            };
            let polled = match poll(cx) {
                Poll::Pending if enforcement == Enforcement::DropsTheBody => {
                    time_left::poll_expiry(timer, until, cx, poll)
                }
                polled => polled.map(Some),
            };
            if polled.is_ready() {
                body.set(None);
            }
            polled
        });
        if polled.is_pending() {
            (attempt.progress, attempt.end_if_dropped) = (Progress::Suspended, End::CutShort);
        }
        polled
    }
}

impl<F> Drop for Run<'_, '_, F> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn drop_body<F>(run: &mut Run<'_, '_, F>) {
            run.attempt.enter(|| run.body.set(None));
        }
        if self.body.is_some() {
            drop_body(self);
        }
    }
}
