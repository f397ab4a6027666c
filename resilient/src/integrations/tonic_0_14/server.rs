//! The server's layer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use tonic::Status;
use tower_layer::Layer;
use tower_service::Service;

use super::shed::ShedLayer;
use super::status::{PUSHBACK, has_transports_text};
use super::timeout::timeout_in;
use crate::call::choice::AsBreaker;
use crate::integrations::server::{Limits, Served, sent_priority};
use crate::integrations::shed::Gate;
use crate::outcome::caller::Caller;
use crate::outcome::priority::Priority;

/// Runs each handler under the caller's `grpc-timeout`, and answers `DEADLINE_EXCEEDED` when it
/// passes.
///
/// A failed response whose handler had a call give up gets `grpc-retry-pushback-ms: -1`. If the handler
/// returns the `Status` of a connection error, its caller gets only the code.
///
/// A handler that has made a [write](macro@crate::resilient#idempotent) is not cut in half. If its time
/// runs out or its caller hangs up, it finishes in a task, and gets the layer's limit once more.
/// [`drain`](crate::drain()) waits for that task. Put a layer that sets a task-local inside this one, so that it moves too.
///
/// Add it with `Server::builder().layer(..)`. It covers the handler, not a stream that the handler returns.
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

    /// Takes a priority from the caller's `x-resilient-priority`. Use it where the callers are your own services.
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

    pub(super) fn priority_in(self, headers: &HeaderMap) -> Option<Priority> {
        sent_priority(headers, self.trusts_callers)
    }

    pub(super) fn serve<Out: Default, E>(
        self,
        callers_time: Option<Duration>,
        caller: Caller,
        handler: impl Future<Output = Result<http::Response<Out>, E>> + Send + 'static,
    ) -> Pin<Box<dyn Future<Output = Result<http::Response<Out>, E>> + Send>> {
        let serving = self.limits.serve(callers_time, caller, handler);
        Box::pin(async move {
            let Served { output, nested_gave_up } = serving.await;
            let mut response =
                output.unwrap_or_else(|expired| Ok(Status::from(expired).into_http()))?;
            // A handler's error is a response with no body, whose status is among its headers.
            let failed = response.headers().get("grpc-status").is_some_and(|code| code != "0");
            if nested_gave_up && failed {
                mark_as_given_up(&mut response);
            }
            if response.extensions().get().is_some_and(has_transports_text) {
                response.headers_mut().remove("grpc-message");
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

impl<S, In, Out: Default> Service<http::Request<In>> for Server<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let priority = self.layer.priority_in(request.headers()).unwrap_or_default();
        let caller = Caller { priority, ..Caller::default() };
        self.layer.serve(timeout_in(request.headers()), caller, self.inner.call(request))
    }
}

/// A delay of this service's own stays. A peer's was already waited for, and passing it on would
/// have each hop retry in turn.
fn mark_as_given_up<B>(response: &mut http::Response<B>) {
    // A status that came over the wire has its response's headers among its metadata.
    let is_from_peer = |status: &Status| status.metadata().contains_key("content-type");
    let is_relayed = response.extensions().get().is_some_and(is_from_peer);
    if is_relayed || !response.headers().contains_key(PUSHBACK) {
        response.headers_mut().insert(PUSHBACK, HeaderValue::from_static("-1"));
    }
}
