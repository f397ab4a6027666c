//! Lets a handler that has written finish, when its time runs out or its caller hangs up.

use std::pin::Pin;
use std::task::{self, Poll};

use tokio::runtime::Handle;
use tracing::Instrument;

use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::context::deadline::Within;
use crate::context::{self, Context};

/// The deadline moves this much early, so that it does not pass in the middle of a poll.
const LEAD: Nanos = 5 * MILLISECOND;

/// Dropping it after a write moves the rest of the handler to a task, with `limit` once more.
pub(super) struct Handler<F: Future + Send + 'static> {
    /// `None` once it has returned or panicked.
    future: Option<Pin<Box<F>>>,
    context: Context,
    limit: Nanos,
}

impl<F: Future + Send + 'static> Handler<F> {
    pub(super) fn new(future: F, limit: Nanos) -> Self {
        Self { future: Some(Box::pin(future)), context: Context::observer(), limit }
    }
}

impl<F: Future + Send + 'static> Future for Handler<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        // The handler's calls share its deadline, and would otherwise end there before it is moved.
        let deadline = context::deadline();
        let is_overdue = self.context.has_written() && Tick::now().after(LEAD) >= deadline;
        let shown = if is_overdue { deadline.after(self.limit) } else { deadline };

        let mut future = self.future.take().expect("polled after its end");
        let polled =
            context::with_deadline(shown, || self.context.observe(|| future.as_mut().poll(cx)));
        self.future = polled.is_pending().then_some(future);
        polled
    }
}

impl<F: Future + Send + 'static> Drop for Handler<F> {
    fn drop(&mut self) {
        let unfinished = self.future.take().filter(|_| self.context.has_written());
        let (Some(future), Ok(runtime)) = (unfinished, Handle::try_current()) else { return };
        let (rest, limit_ms) = (Within::new(self.limit, 0, future), self.limit / MILLISECOND);
        let finish = async move {
            if rest.await.is_err() {
                tracing::warn!(target: "resilient", limit_ms, "dropped a handler that had written, and did not finish in its extra time");
            }
        };
        runtime.spawn(finish.in_current_span());
    }
}
