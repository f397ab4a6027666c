//! `retry_until`: a future that ends a call's waits.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::Call;
use crate::outcome::call::CallOutcome;
use crate::outcome::error::{Refusal, Stop};

pin_project! {
    #[doc(hidden)]
    pub struct Until<F> {
        // `None` once it has completed.
        #[pin]
        future: Option<F>,
    }
}

impl<F: Future> Until<F> {
    pub fn new(future: impl IntoFuture<IntoFuture = F>) -> Self {
        Self { future: Some(future.into_future()) }
    }

    pub fn has_come(self: Pin<&mut Self>, cx: &mut Context<'_>) -> bool {
        let mut future = self.project().future;
        if future.as_mut().as_pin_mut().is_some_and(|future| future.poll(cx).is_ready()) {
            future.set(None);
        }
        future.is_none()
    }
}

impl Call<'_> {
    /// Like `next_attempt`. If it says no, the last attempt's result may be the call's.
    pub async fn next_attempt_until(&mut self, mut until: Pin<&mut Until<impl Future>>) -> bool {
        let is_first = self.is_first();
        let has_begun = {
            let mut next = self.next_attempt();
            poll_fn(|cx| {
                // Also before the first attempt, since a signal's future listens only once it is polled.
                let has_come = until.as_mut().has_come(cx);
                let polled = if has_come && !is_first {
                    Poll::Pending
                } else {
                    Pin::new(&mut next).poll(cx)
                };
                if has_come && polled.is_pending() { Poll::Ready(None) } else { polled.map(Some) }
            })
            .await
        };
        if has_begun.is_none() {
            if is_first && self.outcome == CallOutcome::Answered {
                self.outcome = CallOutcome::Stopped(Stop::Refused(Refusal::StoppedWaiting));
            }
            self.count_as_ended();
        }
        has_begun.unwrap_or(false)
    }
}
