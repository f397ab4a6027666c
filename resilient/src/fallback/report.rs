//! Tells a caller that its answer came from a fallback.

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use crate::context::Context;
use crate::context::feedback::{Feedback, Source};

/// Runs `future`, and also says whether any call in it fell back, and whether it may have written.
///
/// It sees nested calls at any depth, and those in a task that [inherits](crate::deadline::inherit) from it.
///
/// ```
/// #[resilient::resilient(timeout = "1s", fallback = Ok(0))]
/// async fn stock() -> std::io::Result<u32> {
///     std::future::pending().await
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let (stock, report) = resilient::report(stock()).await;
/// assert!(report.fell_back());
/// # }
/// ```
pub fn report<F: Future>(future: F) -> impl Future<Output = (F::Output, Report)> {
    Reporting::new(future)
}

/// How an answer was produced. See [`report`].
#[derive(Clone, Copy)]
pub struct Report {
    pub(crate) feedback: Feedback,
    may_have_written: bool,
}

impl Report {
    /// Whether a fallback gave some part of the answer.
    pub fn fell_back(&self) -> bool {
        self.feedback.source != Source::Dependency
    }

    /// The age of the oldest stale value in the answer, if it has one.
    pub fn stale_age(&self) -> Option<Duration> {
        let found = self.feedback;
        (found.source == Source::Stale).then(|| Duration::from_nanos(found.stale_age))
    }

    /// Whether it made a [write](macro@crate::resilient#idempotent) that was applied, or may have been. A PUT
    /// or a DELETE counts too.
    ///
    /// After a failure, `false` means that running it again repeats no write that the library can see.
    pub fn may_have_written(&self) -> bool {
        self.may_have_written
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("fell_back", &self.fell_back())
            .field("stale_age", &self.stale_age())
            .field("may_have_written", &self.may_have_written())
            .finish()
    }
}

pin_project! {
    pub(crate) struct Reporting<F> {
        #[pin]
        future: F,
        context: Context,
    }
}

impl<F> Reporting<F> {
    pub(crate) fn new(future: F) -> Self {
        Self { future, context: Context::observer() }
    }
}

impl<F: Future> Future for Reporting<F> {
    type Output = (F::Output, Report);

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let polled = this.context.observe(|| this.future.poll(cx));
        polled.map(|output| {
            let (may_have_written, feedback) = (this.context.may_write(), this.context.feedback());
            (output, Report { feedback, may_have_written })
        })
    }
}
