//! A tonic server that protects itself from its callers.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::{HeaderValue, Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::server::ServerLayer;
use super::status::{NOT_APPLIED, PUSHBACK};
use crate::integrations::server::shed_delay;
use crate::integrations::shed::{Gate, shed_layer};

shed_layer!();

impl<S, B: Send + 'static> Service<Request<B>> for Shedding<S>
where
    S: Service<Request<B>, Response = Response<Body>, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (ShedLayer { server, gate }, (parts, body)) = (&self.layer, request.into_parts());
        let (caller, callers_time) = (
            gate.caller(&parts, server.priority_in(&parts.headers)),
            super::timeout::timeout_in(&parts.headers),
        );
        // Readiness does not pass to a clone, so the one that was readied is the one called.
        let (clone, admission) = (self.inner.clone(), gate.admit());
        let mut inner = std::mem::replace(&mut self.inner, clone);
        server.serve(callers_time, caller, async move {
            let Some(admitted) = admission.await else { return Ok(refusal()) };
            let response = inner.call(Request::from_parts(parts, body)).await?;
            // A status among the headers is a handler's error, which has no body.
            if response.headers().contains_key("grpc-status") {
                admitted.end(true);
                return Ok(response);
            }
            Ok(response.map(|body| Body::new(admitted.hold(body))))
        })
    }
}

fn refusal() -> Response<Body> {
    let mut response = Status::unavailable("service unavailable").into_http();
    response.headers_mut().insert(PUSHBACK, (shed_delay().as_millis() as u64).into());
    response.headers_mut().insert(NOT_APPLIED.0, HeaderValue::from_static(NOT_APPLIED.1));
    response
}
