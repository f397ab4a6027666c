//! Deadlines and "do not retry" for an axum server.
//!
//! This feature also makes [`Error`] a response: 503 with `Retry-After` for a refusal, and 504 for
//! a timeout or a deadline. The body names nothing internal.

mod shed;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum_core::response::{IntoResponse, Response};
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use tower_layer::Layer;
use tower_service::Service;

pub use self::shed::{ShedLayer, Shedding};
use super::headers::{self, NOT_APPLIED, SHOULD_RETRY, TIMEOUT_MS};
use super::server::{Limits, Served, retry_delay, sent_priority};
use super::shed::Gate;
use crate::call::choice::AsBreaker;
use crate::outcome::caller::Caller;
use crate::outcome::error::{Error, ErrorKind};
use crate::outcome::priority::Priority;

/// Runs each handler under a deadline, and answers 504 when it passes.
///
/// A handler that has made a [write](macro@crate::resilient#idempotent) is not cut in half. If its time
/// runs out or its caller hangs up, it finishes in a task, and gets the layer's limit once more.
/// [`drain`](crate::drain()) waits for that task. Put a layer that sets a task-local inside this one, so that it moves too.
///
/// Add it with `Router::layer`. The deadline covers the handler, not a body that streams afterwards.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ServerLayer {
    limits: Limits,
    trusts_callers: bool,
}

impl ServerLayer {
    /// No handler gets longer than `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { limits: Limits::new(limit), trusts_callers: false }
    }

    /// Takes a shorter deadline from the caller's `x-envoy-expected-rq-timeout-ms` and a priority from its `x-resilient-priority`, and sends
    /// `x-should-retry: false` on a failed response whose handler had a call give up.
    ///
    /// Use it where the callers are your own services.
    pub fn trust_callers(self) -> Self {
        Self { trusts_callers: true, ..self }
    }

    /// The time kept back from a caller's deadline, so that a fallback's answer still reaches it.
    /// Default 20 ms, and never more than half of the caller's time.
    pub fn margin(self, margin: Duration) -> Self {
        Self { limits: self.limits.margin(margin), ..self }
    }

    /// Also puts requests under this breaker's limits, so that the server answers what it can of an overload, and refuses
    /// the rest before their handlers run. It takes a name, or a `&Breaker`. Errors never open that breaker.
    #[track_caller]
    pub fn shed(self, breaker: impl AsBreaker) -> ShedLayer {
        ShedLayer { server: self, gate: Gate::new(breaker.choice().into_breaker()) }
    }

    fn priority_in(self, headers: &HeaderMap) -> Option<Priority> {
        sent_priority(headers, self.trusts_callers)
    }

    fn time_in(self, headers: &HeaderMap) -> Option<Duration> {
        // Zero means no limit.
        let sent = headers::texts(headers, TIMEOUT_MS)
            .flat_map(|joined| joined.split(','))
            .filter_map(|value| headers::number(value.trim()))
            .filter(|ms| *ms > 0)
            .min();
        sent.filter(|_| self.trusts_callers).map(Duration::from_millis)
    }

    fn serve<E>(
        self,
        callers_time: Option<Duration>,
        caller: Caller,
        handler: impl Future<Output = Result<Response, E>> + Send + 'static,
    ) -> Pin<Box<dyn Future<Output = Result<Response, E>> + Send>> {
        let serving = self.limits.serve(callers_time, caller, handler);
        Box::pin(async move {
            let Served { output, nested_gave_up } = serving.await;
            let mut response = output.unwrap_or_else(|expired| Ok(expired.into_response()))?;
            let failed = response.status().is_client_error() || response.status().is_server_error();
            if self.trusts_callers && nested_gave_up && failed {
                mark_as_given_up(&mut response);
            }
            // A peer's mark says nothing of what this handler has done.
            response.headers_mut().remove(NOT_APPLIED);
            if response.extensions_mut().remove::<WasShed>().is_some() {
                response.headers_mut().insert(NOT_APPLIED, HeaderValue::from_static("true"));
            }
            Ok(response)
        })
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Server<S> {
        Server { inner, layer: *self }
    }
}

/// The service that [`ServerLayer`] makes.
#[derive(Clone, Debug)]
pub struct Server<S> {
    inner: S,
    layer: ServerLayer,
}

impl<S, B> Service<Request<B>> for Server<S>
where
    S: Service<Request<B>, Response = Response, Future: Send + 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (layer, headers) = (self.layer, request.headers());
        let caller = Caller {
            priority: layer.priority_in(headers).unwrap_or_default(),
            ..Caller::default()
        };
        layer.serve(layer.time_in(headers), caller, self.inner.call(request))
    }
}

/// On this server's own refusal.
#[derive(Clone)]
struct WasShed;

/// On a response whose `Retry-After` is a peer's, not this service's own.
#[derive(Clone)]
struct RelayedDelay;

fn mark_as_given_up(response: &mut Response) {
    // Passing on a delay that was already waited for would have each hop retry in turn.
    if response.extensions().get::<RelayedDelay>().is_some() {
        response.headers_mut().remove(RETRY_AFTER);
    }
    if !response.headers().contains_key(RETRY_AFTER) {
        response.headers_mut().insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}

fn unavailable_for(delay: Duration) -> Response {
    let seconds = headers::whole_units(delay, Duration::from_secs(1));
    ([(RETRY_AFTER, seconds)], plain(StatusCode::SERVICE_UNAVAILABLE)).into_response()
}

fn plain(status: StatusCode) -> Response {
    (status, status.canonical_reason().unwrap_or_default()).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self.kind() {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => plain(StatusCode::GATEWAY_TIMEOUT),
            ErrorKind::Open | ErrorKind::Busy => unavailable_for(retry_delay(&self)),
            #[cfg(feature = "chaos")]
            ErrorKind::Injected => relay(crate::outcome::classify::Classify::classify(&self)),
        }
    }
}

/// What this service's caller is told of a peer's failure.
#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13"))]
pub(super) fn relay(verdict: crate::outcome::verdict::Verdict) -> Response {
    if verdict.peer_expired {
        plain(StatusCode::GATEWAY_TIMEOUT)
    } else if verdict.not_before > 0 {
        let mut response = unavailable_for(Duration::from_nanos(verdict.not_before));
        response.extensions_mut().insert(RelayedDelay);
        response
    } else if verdict.asks_for_retry() {
        plain(StatusCode::BAD_GATEWAY)
    } else {
        // A bare 500 would be retried.
        ([(SHOULD_RETRY, "false")], plain(StatusCode::INTERNAL_SERVER_ERROR)).into_response()
    }
}
