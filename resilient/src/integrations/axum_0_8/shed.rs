//! An axum server that protects itself from its callers.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum_core::body::Body;
use axum_core::response::Response;
use http::Request;
use http_body::Body as _;
use tower_layer::Layer;
use tower_service::Service;

use super::{ServerLayer, WasShed, unavailable_for};
use crate::integrations::server::shed_delay;
use crate::integrations::shed::{Gate, shed_layer};

shed_layer!();

impl<S, B: Send + 'static> Service<Request<B>> for Shedding<S>
where
    S: Service<Request<B>, Response = Response, Future: Send> + Clone + Send + 'static,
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
            server.time_in(&parts.headers),
        );
        // Readiness does not pass to a clone, so the one that was readied is the one called.
        let (clone, admission) = (self.inner.clone(), gate.admit());
        let mut inner = std::mem::replace(&mut self.inner, clone);
        server.serve(callers_time, caller, async move {
            let Some(admitted) = admission.await else { return Ok(refusal()) };
            let response = inner.call(Request::from_parts(parts, body)).await?;
            if response.body().size_hint().exact().is_some() {
                admitted.end(response.status().is_server_error());
                return Ok(response);
            }
            Ok(response.map(|body| Body::new(admitted.hold(body))))
        })
    }
}

fn refusal() -> Response {
    let mut response = unavailable_for(shed_delay());
    response.extensions_mut().insert(WasShed);
    response
}
