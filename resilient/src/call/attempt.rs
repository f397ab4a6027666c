//! One run of the body, and all that it holds.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::machine::Finished;
use crate::breaker::window::End;
use crate::context::findings::{Effect, Findings};
use crate::context::frame::Frame;
use crate::context::notes::Notes;
use crate::context::time_left;
use crate::registry::admission::Admission;
use crate::registry::breaker::Breaker;
use crate::site::plan::Plan;

/// Dropping it records it, if nothing else has.
#[doc(hidden)]
pub struct Attempt<'a> {
    breaker: Option<&'a Breaker>,
    pub(super) admission: Option<Admission>,
    pub(super) started: Tick,
    plan: &'a Plan,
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
        plan: &'a Plan,
        breaker: Option<&'a Breaker>,
        started: Tick,
        until: Tick,
        notes: Notes,
    ) -> Self {
        Self {
            breaker,
            admission: None,
            started,
            plan,
            frame: Frame { deadline: until, notes, findings: None },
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
    fn enter(&mut self) -> impl Sized {
        self.frame
            .enter(self.admission.as_ref().and_then(|admission| admission.hold(self.breaker?)))
    }

    #[inline(always)]
    pub(super) fn record_success(&mut self) {
        let Some(breaker) = self.breaker else { return };
        // A clock read is a large share of a call that never suspends.
        if self.progress == Progress::Suspended || breaker.times_every_attempt() {
            return self.record_timed_success(breaker);
        }
        breaker.record_success(&mut self.admission, self.started, self.frame.deadline, 0);
    }

    #[inline(never)]
    fn record_timed_success(&mut self, breaker: &Breaker) {
        breaker.record_success(
            &mut self.admission,
            self.started,
            self.frame.deadline,
            Tick::now().since(self.started),
        );
    }

    pub(super) fn record(&mut self, end: End, ended: Tick) {
        if let (Some(breaker), Some(admission)) = (self.breaker, self.admission.take()) {
            breaker.record(
                admission,
                Finished { started: self.started, ended, limit: self.plan.own_limit(), end },
                self.frame.deadline,
            );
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
        let (plan, until) = (attempt.plan, attempt.frame.deadline);
        attempt.end_if_dropped = End::Failed;
        let polled = {
            let _frame = attempt.enter();
            let mut poll = |cx: &mut Context<'_>| {
                body.as_mut().as_pin_mut().expect("an attempt runs only once").poll(cx)
            };
            let polled = match poll(cx) {
                Poll::Pending if plan.own_limit().is_some() => {
                    time_left::poll_expiry(timer, until, cx, poll)
                }
                polled => polled.map(Some),
            };
            if polled.is_ready() {
                body.set(None);
            }
            polled
        };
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
            let frame = run.attempt.enter();
            run.body.set(None);
            drop(frame);
            // This attempt will never be settled, but a write inside it has still happened.
            if let Some(effect @ Effect::OfWrite) =
                run.attempt.frame.findings.map(|nested| nested.effect)
            {
                Findings { effect, ..Findings::default() }.send();
            }
        }
        if self.body.is_some() {
            drop_body(self);
        }
    }
}
