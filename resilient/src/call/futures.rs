//! The two places where a call suspends: an attempt, and the wait after it.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Call;
use crate::context;
use crate::fallback::On;
use crate::time::Tick;

impl<'a> Call<'a> {
    /// Gives `None` if time ran out. The body is pinned where it is, not moved in here, so that it
    /// takes its space only once.
    #[inline]
    pub fn attempt<'c, F: Future>(&'c mut self, body: Pin<&'c mut F>) -> Attempt<'c, 'a, F> {
        Attempt { call: self, body }
    }

    pub fn wait<'c>(&'c mut self) -> Wait<'c, 'a> {
        self.suspended = false;
        Wait { call: self }
    }
}

pub struct Attempt<'c, 'a, F> {
    call: &'c mut Call<'a>,
    body: Pin<&'c mut F>,
}

impl<F: Future> Future for Attempt<'_, '_, F> {
    type Output = Option<F::Output>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { call, body } = self.get_mut();
        call.in_user_code = true;
        let Call { plan, breaker, ticket, until, notes, signals, timer, .. } = &mut **call;
        let hold = breaker
            .as_ref()
            .zip(ticket.as_ref())
            .and_then(|(breaker, ticket)| breaker.hold(ticket));
        let enforced = if plan.own_limit().is_some() { *until } else { Tick::NEVER };

        // Set aside, so that only a flag is copied out through the layers below.
        let mut output = None;
        let polled = context::race(timer, enforced, cx, |cx| {
            let poll = || body.as_mut().poll(cx).map(|ready| output = Some(ready));
            let (polled, sent) =
                context::intercept(|| context::with_deadline(*until, || notes.enter(hold, poll)));
            // Having been polled again, the body has waited on something since the last signals.
            *signals = signals.aged().with(sent);
            polled
        });
        match polled {
            Poll::Pending => {
                call.in_user_code = false;
                call.suspended = true;
                return Poll::Pending;
            }
            Poll::Ready(None) => call.signals = call.signals.aged(),
            Poll::Ready(Some(())) => {}
        }
        Poll::Ready(output)
    }
}

pub struct Wait<'c, 'a> {
    call: &'c mut Call<'a>,
}

impl Future for Wait<'_, '_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let call = &mut *self.get_mut().call;
        let over = call.until <= call.now || call.timer.poll_until(call.until, cx).is_ready();
        // Yield at least once, so that a tight retry loop lets other tasks run.
        if !std::mem::replace(&mut call.suspended, true) && over {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if !over {
            return Poll::Pending;
        }
        call.now = Tick::now();
        call.suspended = false;
        call.ending = On::NOTHING;
        Poll::Ready(())
    }
}
