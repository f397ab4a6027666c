//! `retry_until`: a future that ends a call's waits.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::admit::{Admit, Admitted};
use super::attempt::Attempt;
use super::{Call, Output, Stage};
use crate::outcome::ending::Ending;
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

    fn has_come(self: Pin<&mut Self>, cx: &mut Context<'_>) -> bool {
        let mut future = self.project().future;
        if future.as_mut().as_pin_mut().is_some_and(|future| future.poll(cx).is_ready()) {
            future.set(None);
        }
        future.is_none()
    }
}

impl<'a> Call<'a> {
    /// Like `admit`. `last` is the last attempt's result, and is left as the call's if this says no.
    pub async fn admit_until<T, E>(
        &mut self,
        attempt: &mut Attempt<'a>,
        mut until: Pin<&mut Until<impl Future>>,
        last: &mut Output<T, E>,
    ) -> Admitted {
        let is_first = self.retried == 0;
        let admitted = {
            let mut admit = if self.admits_at_once(attempt) {
                Admit::Decided(Admitted::Yes)
            } else {
                self.admit(attempt)
            };
            poll_fn(|cx| {
                // Also before the first attempt, since a signal's future listens only once it is polled.
                let has_come = until.as_mut().has_come(cx);
                let polled = if has_come && !is_first {
                    Poll::Pending
                } else {
                    Pin::new(&mut admit).poll(cx)
                };
                if has_come && polled.is_pending() { Poll::Ready(None) } else { polled.map(Some) }
            })
            .await
        };
        if admitted.is_some() {
            *last = None;
        } else {
            self.stage = Stage::Ended;
            if is_first && self.ending == Ending::Answered {
                self.ending = Ending::Stopped(Stop::Refused(Refusal::StoppedWaiting));
            }
        }
        admitted.unwrap_or(Admitted::No)
    }
}
