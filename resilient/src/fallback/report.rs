//! Tells a caller that its answer came from a fallback.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use crate::context::findings::{self, Findings, Source};

/// Runs `future`, and also says whether any call in it fell back.
///
/// It sees nested calls at any depth, but not those in spawned tasks.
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
pub struct Report(pub(crate) Findings);

impl Report {
    /// Whether a fallback gave some part of the answer.
    pub fn fell_back(&self) -> bool {
        self.0.source != Source::Dependency
    }

    /// The age of the oldest stale value in the answer, if it has one.
    pub fn stale_age(&self) -> Option<Duration> {
        let Source::Stale { age } = self.0.source else { return None };
        Some(Duration::from_nanos(age))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("fell_back", &self.fell_back())
            .field("stale_age", &self.stale_age())
            .finish()
    }
}

pin_project! {
    pub(crate) struct Reporting<F> {
        #[pin]
        future: F,
        seen: Findings,
    }
}

impl<F> Reporting<F> {
    pub(crate) fn new(future: F) -> Self {
        Self { future, seen: Findings::default() }
    }
}

impl<F: Future> Future for Reporting<F> {
    type Output = (F::Output, Report);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut sent = None;
        let listening = findings::listen(&mut sent);
        let polled = this.future.poll(cx);
        drop(listening);
        if let Some(sent) = sent {
            sent.send();
            *this.seen = this.seen.with(sent);
        }
        polled.map(|output| (output, Report(*this.seen)))
    }
}
