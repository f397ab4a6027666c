//! The shell around a body. It is compiled again for each function, so it does nothing that needs no type.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Call;
use super::attempt::{Attempt, Inside};
use crate::base::timer::Timer;

/// Gives `None` if the body is still pending when its time is up. Either way it is then dropped.
#[inline]
pub(super) fn poll<F: Future>(
    mut inside: Inside<'_, '_>,
    mut body: Pin<&mut Option<F>>,
    timer: &mut Timer,
    cx: &mut Context<'_>,
) -> Poll<Option<F::Output>> {
    let output = loop {
        let Some(future) = body.as_mut().as_pin_mut() else { break None };
        #[cfg(feature = "chaos")]
        if let Poll::Ready(output) = inside.injection().poll(cx, |cx| future.poll(cx)) {
            break output;
        }
        #[cfg(not(feature = "chaos"))]
        if let Poll::Ready(output) = future.poll(cx) {
            break Some(output);
        }
        match inside.poll_expiry(timer, cx) {
            Poll::Pending => return Poll::Pending,
            Poll::Ready(true) => break None,
            Poll::Ready(false) => {}
        }
    };
    body.set(None);
    Poll::Ready(output)
}

/// Drops a body that has not finished, inside its attempt's context.
pub(super) fn abandon<F>(attempt: &mut Attempt<'_>, mut body: Pin<&mut Option<F>>) {
    if body.is_some() {
        let _inside = attempt.enter_to_abandon();
        body.set(None);
    }
}

impl<'a> Call<'a> {
    /// Runs the attempt that `next_attempt` has begun. Gives `None` if time ran out.
    ///
    /// The body is pinned where it is, so that it takes its space only once. It is in an `Option` so
    /// that it can be dropped inside the context.
    pub fn run<'r, F: Future>(&'r mut self, body: Pin<&'r mut Option<F>>) -> Run<'r, 'a, F> {
        Run { call: self, body, timer: Timer::default() }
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
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { call, body, timer } = self.get_mut();
        poll(call.resume(cx), body.as_mut(), timer, cx)
    }
}

impl<F> Drop for Run<'_, '_, F> {
    fn drop(&mut self) {
        abandon(&mut self.call.attempt, self.body.as_mut());
    }
}
