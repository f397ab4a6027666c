//! The span that a retry or a hedge runs in. A first attempt has none.

use std::sync::Arc;

use tracing::Span;

use super::Context;

/// The field that OpenTelemetry gives to a request that is sent again.
pub(crate) const RESEND_COUNT: &str = "http.request.resend_count";

/// Its methods run the subscriber's code, so none is called while the thread's stack is borrowed.
#[derive(Debug)]
pub(super) struct AttemptSpan {
    /// Shared, since cloning a `Span` would run the subscriber's code too.
    span: Arc<Span>,
    /// Until the attempt has sent an HTTP request.
    resend_count: Option<u32>,
}

impl AttemptSpan {
    // By hand, since a guard would have to live on the path of every healthy call.
    pub(super) fn enter(&self) {
        self.span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
    }

    pub(super) fn exit(&self) {
        self.span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
    }
}

impl Context {
    /// `make` is given the attempt's number, from 1.
    pub(crate) fn begin_span(&mut self, make: impl FnOnce(u32) -> Span) {
        let details = self.details();
        let earlier = details.history.earlier_attempts();
        let span = Some(make(earlier.saturating_add(1))).filter(|span| !span.is_disabled());
        details.span =
            span.map(|span| AttemptSpan { span: span.into(), resend_count: Some(earlier) });
    }

    pub(crate) fn end_span(&mut self) {
        self.details.0.iter_mut().for_each(|details| details.span = None);
    }
}

/// Marks the innermost retry or hedge, if there is one, as that of an HTTP request.
pub(crate) fn note_http_request() {
    let unmarked = super::with_thread(|thread| {
        let mut inside_out = thread.stack.iter_mut().rev();
        let span = inside_out.find_map(|context| context.details.0.as_mut()?.span.as_mut())?;
        Some((span.resend_count.take()?, span.span.clone()))
    });
    if let Some((count, span)) = unmarked {
        span.record(RESEND_COUNT, i64::from(count));
    }
}
