//! What the HTTP and gRPC server layers share.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use super::headers::{self, PRIORITY};
use crate::base::time::{MILLISECOND, Nanos, nanos};
use crate::context;
use crate::context::deadline::Within;
use crate::context::feedback::When;
use crate::fallback::report::Reporting;
use crate::finishing::Finishing;
use crate::outcome::caller::Caller;
use crate::outcome::error::Error;
use crate::outcome::priority::Priority;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    limit: Nanos,
    margin: Nanos,
}

pub(super) struct Served<T> {
    pub(super) output: Result<T, Error>,
    pub(super) nested_gave_up: bool,
}

impl Limits {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit: nanos(limit), margin: 20 * MILLISECOND }
    }

    pub(super) fn margin(self, margin: Duration) -> Self {
        Self { margin: nanos(margin), ..self }
    }

    /// The handler is shown a deadline one margin before the caller's, and is dropped half a margin
    /// later. The first half is for its fallbacks, and the second for the answer's way back.
    pub(super) async fn serve<F: Future + Send + 'static>(
        self,
        callers: Option<Duration>,
        caller: Caller,
        handler: F,
    ) -> Served<F::Output> {
        let callers = callers.map_or(Nanos::MAX, nanos);
        let margin = self.margin.min(callers / 2);
        let shown = (callers - margin).min(self.limit);
        let dropped = (callers - margin / 2).min(self.limit);
        let mut handler = Finishing::new(self.limit, handler);
        let handler =
            poll_fn(move |cx| context::with_caller(caller, || Pin::new(&mut handler).poll(cx)));
        let (output, report) = Reporting::new(Within::new(shown, dropped - shown, handler)).await;
        Served { output, nested_gave_up: report.feedback.last_gave_up() != When::Never }
    }
}

/// How long a refused caller should stay away. A second, where no cooldown says.
pub(super) fn retry_delay(refusal: &Error) -> Duration {
    refusal.retry_after().filter(|left| !left.is_zero()).unwrap_or(Duration::from_secs(1))
}

/// The priority that a caller has sent, if it is trusted.
pub(super) fn sent_priority(headers: &http::HeaderMap, is_trusted: bool) -> Option<Priority> {
    match &*headers::texts(headers, PRIORITY).next().filter(|_| is_trusted)?.to_ascii_lowercase() {
        "low" => Some(Priority::Low),
        "high" => Some(Priority::High),
        _ => None,
    }
}

/// How long a caller that was shed should stay away. It varies, so that they don't all come back at once.
pub(super) fn shed_delay() -> Duration {
    Duration::from_millis(fastrand::u64(500..=1_500))
}
