//! One run of the body, and all that it holds.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Call;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::machine::Finished;
use crate::breaker::window::End;
use crate::context::findings::Findings;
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
    #[cfg(feature = "chaos")]
    pub(super) injection: super::injection::Injection,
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
            frame: Frame { deadline: until, notes, heard: None },
            progress: Progress::NeverSuspended,
            end_if_dropped: End::CutShort,
            #[cfg(feature = "chaos")]
            injection: Default::default(),
        }
    }

    /// Gives `None` if time ran out.
    ///
    /// The body is pinned where it is, so that it takes its space only once. It is in an `Option` so
    /// that it can be dropped inside the frame.
    #[inline]
    pub fn run<'r, F: Future>(
        &'r mut self,
        call: &'r mut Call<'a>,
        body: Pin<&'r mut Option<F>>,
    ) -> Run<'r, 'a, F> {
        Run { call, attempt: self, body, timer: Timer::default() }
    }

    /// Gives `None` if the body is still pending at `until`. Either way it is then dropped.
    #[inline(always)]
    pub(super) fn poll<F: Future>(
        &mut self,
        mut body: Pin<&mut Option<F>>,
        until: Tick,
        timer: &mut Timer,
        cx: &mut Context<'_>,
    ) -> Poll<Option<F::Output>> {
        let plan = self.plan;
        #[cfg(feature = "chaos")]
        let mut injection = std::mem::take(&mut self.injection);
        let polled = self.run_user_code(|| {
            let mut poll = |cx: &mut Context<'_>| {
                body.as_mut().as_pin_mut().expect("an attempt runs only once").poll(cx)
            };
            #[cfg(feature = "chaos")]
            let mut poll = |cx: &mut Context<'_>| injection.poll(cx, &mut poll);
            let polled = match poll(cx) {
                Poll::Pending if plan.own_limit().is_some() => {
                    time_left::poll_expiry(timer, until, cx, poll)
                }
                polled => polled.map(Some),
            };
            #[cfg(feature = "chaos")]
            let polled = polled.map(Option::flatten);
            if polled.is_ready() {
                body.set(None);
            }
            polled
        });
        #[cfg(feature = "chaos")]
        {
            self.injection = injection;
        }
        if polled.is_pending() {
            self.suspend();
        }
        polled
    }

    /// Call it before each poll.
    #[inline]
    pub(super) fn follow_caller(&mut self, call: &mut Call<'a>) {
        if self.progress == Progress::Suspended && call.follow_caller(self) {
            self.frame.deadline = call.until(self.started);
        }
    }

    /// Until `suspend`, a drop is taken for a panic.
    #[inline(always)]
    pub(super) fn run_user_code<R>(&mut self, code: impl FnOnce() -> R) -> R {
        self.end_if_dropped = End::Failed;
        self.enter(code)
    }

    #[inline]
    pub(super) fn suspend(&mut self) {
        (self.progress, self.end_if_dropped) = (Progress::Suspended, End::CutShort);
    }

    /// Drops a body that has not finished.
    #[cold]
    pub(super) fn abandon(&mut self, drop_body: impl FnOnce()) {
        self.enter(drop_body);
    }

    #[inline(always)]
    fn enter<R>(&mut self, code: impl FnOnce() -> R) -> R {
        let plan = self.plan;
        self.frame.enter(
            self.admission.as_ref().and_then(|admission| admission.hold(self.breaker)),
            move || plan.visibility_of_writes(),
            code,
        )
    }

    /// What the calls nested in it have reported.
    pub(super) fn findings(&self) -> Findings {
        self.frame.heard.unwrap_or_default().findings
    }

    /// Whether no other attempt may run beside it.
    pub(super) fn must_run_alone(&self) -> bool {
        let has_begun_a_change = self.frame.heard.is_some_and(|heard| heard.record.bars_hedges);
        !self.plan.retries.idempotent.unwrap_or(!has_begun_a_change)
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
    call: &'r mut Call<'a>,
    attempt: &'r mut Attempt<'a>,
    body: Pin<&'r mut Option<F>>,
    timer: Timer,
}

impl<F: Future> Future for Run<'_, '_, F> {
    type Output = Option<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { call, attempt, body, timer } = self.get_mut();
        attempt.follow_caller(call);
        attempt.poll(body.as_mut(), attempt.frame.deadline, timer, cx)
    }
}

impl<F> Drop for Run<'_, '_, F> {
    #[inline]
    fn drop(&mut self) {
        if self.body.is_some() {
            self.attempt.abandon(|| self.body.set(None));
        }
    }
}
