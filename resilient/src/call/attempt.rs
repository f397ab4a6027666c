//! One run of the body, and all that it holds.

use std::pin::Pin;
use std::task::{self, Poll};

use super::Call;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::acquire::Purpose;
use crate::breaker::permit::RawPermit;
use crate::context::picks::Reply;
use crate::context::{self, Context};
use crate::outcome::attempt::AttemptOutcome;

pub(super) struct Attempt<'a> {
    /// `None` if the call has no breaker.
    pub(super) permit: Option<RawPermit<'a>>,
    pub(super) context: Context,
    /// Before it has a permit, when it is due to start.
    pub(super) started: Tick,
    pub(super) has_suspended: bool,
    /// A stream's permit stays open through a backoff, or another call could take its slot and so end the stream.
    pub(super) purpose: Purpose,
    /// It is a stream's connection, and has lasted longer than `max_backoff`.
    pub(super) has_lasted: bool,
    #[cfg(feature = "chaos")]
    pub(super) injection: super::injection::Injection,
}

impl Attempt<'_> {
    #[inline]
    pub(super) fn new(context: Context, started: Tick) -> Self {
        Self {
            permit: None,
            context,
            started,
            has_suspended: false,
            purpose: Purpose::Attempt,
            has_lasted: false,
            #[cfg(feature = "chaos")]
            injection: Default::default(),
        }
    }

    pub(super) fn move_limit(&mut self, until: Tick) {
        self.context.deadline = until;
        self.permit.iter_mut().for_each(|permit| permit.until = until);
    }

    /// Gives `None` if the body is still pending at `until`. Either way it is then dropped.
    #[inline]
    pub(super) fn poll<F: Future>(
        &mut self,
        mut body: Pin<&mut Option<F>>,
        until: Tick,
        timer: &mut Timer,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<F::Output>> {
        #[cfg(feature = "chaos")]
        let mut injection = std::mem::take(&mut self.injection);
        let mut output = None;
        let polled = self.run_user_code(|| {
            let poll = |cx: &mut task::Context<'_>| {
                let body = body.as_mut().as_pin_mut().expect("an attempt runs only once");
                #[cfg(feature = "chaos")]
                return injection.poll(cx, |cx| body.poll(cx)).map(|it| output = it);
                #[cfg(not(feature = "chaos"))]
                body.poll(cx).map(|it| output = Some(it))
            };
            context::poll_in_time(timer, until, cx, poll).map(|()| body.set(None))
        });
        #[cfg(feature = "chaos")]
        {
            self.injection = injection;
        }
        if polled.is_pending() {
            self.suspend();
        }
        polled.map(|()| output)
    }

    /// Until `suspend`, a drop is taken for a panic.
    #[inline]
    pub(super) fn run_user_code<R>(&mut self, code: impl FnOnce() -> R) -> R {
        self.permit.iter_mut().for_each(|permit| permit.if_dropped = AttemptOutcome::Failed);
        self.context.enter(code)
    }

    #[inline]
    pub(super) fn suspend(&mut self) {
        self.has_suspended = true;
        self.permit.iter_mut().for_each(|permit| permit.if_dropped = AttemptOutcome::CutShort);
    }

    /// Drops a body that has not finished, inside the context.
    #[cold]
    pub(super) fn abandon<F>(&mut self, mut body: Pin<&mut Option<F>>) {
        if body.is_some() {
            self.context.enter(|| body.set(None));
        }
    }

    /// Tells the permit of the calls that were nested in it. Call it before the permit is recorded.
    #[cold]
    pub(super) fn link_nested(&mut self) {
        let shared = self.context.shared_permit();
        self.permit.iter_mut().for_each(|permit| permit.shared.clone_from(&shared));
    }

    /// Returns whether the attempt that it is nested in was told of a failure.
    pub(super) fn record(&mut self, outcome: AttemptOutcome, now: Tick) -> bool {
        self.link_nested();
        self.context.end_picks(Reply::of(outcome));
        self.context.end_span();
        match &mut self.permit {
            Some(it) if self.purpose == Purpose::Stream && it.has_slot() => {
                it.record_and_stay_open(outcome, now)
            }
            Some(permit) => permit.record(outcome, now),
            None => false,
        }
    }
}

impl Drop for Attempt<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.context.has_details() {
            self.link_nested();
            self.context.end_picks(Reply::of(AttemptOutcome::CutShort));
            self.context.hand_up_picks();
            self.context.hand_up_spent();
        }
    }
}

impl<'a> Call<'a> {
    /// Runs the attempt that `next_attempt` has begun. Gives `None` if time ran out.
    ///
    /// The body is pinned where it is, so that it takes its space only once. It is in an `Option` so
    /// that it can be dropped inside the context.
    #[inline]
    pub fn run<'r, F: Future>(&'r mut self, body: Pin<&'r mut Option<F>>) -> Run<'r, 'a, F> {
        Run { call: self, body, timer: Timer::default() }
    }

    /// When to drop the body of an attempt that started then. Only a call with a limit of its own does.
    #[inline]
    pub(super) fn expiry(&self, started: Tick) -> Tick {
        if self.setup.plan.has_own_limit() { self.until(started) } else { Tick::NEVER }
    }
}

pub struct Run<'r, 'a, F> {
    call: &'r mut Call<'a>,
    body: Pin<&'r mut Option<F>>,
    timer: Timer,
}

impl<F: Future> Future for Run<'_, '_, F> {
    type Output = Option<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let Self { call, body, timer } = self.get_mut();
        if call.attempt.has_suspended && call.follow_caller() {
            call.attempt.move_limit(call.until(call.attempt.started));
        }
        call.skip_any_wait();
        let until = if call.setup.plan.has_own_limit() {
            call.attempt.context.deadline
        } else {
            call.attempt.permit.iter().for_each(|permit| permit.renew_loan(cx.waker()));
            Tick::NEVER
        };
        call.attempt.poll(body.as_mut(), until, timer, cx)
    }
}

impl<F> Drop for Run<'_, '_, F> {
    #[inline]
    fn drop(&mut self) {
        if self.body.is_some() {
            self.call.attempt.abandon(self.body.as_mut());
        }
    }
}
