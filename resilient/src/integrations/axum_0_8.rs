//! Deadlines, "do not retry" and shedding for an axum server.
//!
//! This feature also makes [`Error`] a response: 503 with `Retry-After` for a refusal, and 504 for
//! a timeout or a deadline. The body names nothing internal.

use axum_core::body::Body;
use axum_core::response::{IntoResponse, Response};
use http::HeaderMap;

use super::server_layer::sealed::{Boxes, Framework};
use crate::http::{self as ours, Inbound, OpenBody, Served};
use crate::{Error, server_layer};

/// Runs each handler under a deadline, and answers 504 when it passes. Add it with `Router::layer`.
///
/// [The shared layer](server_layer::ServerLayer) has its methods and its rules.
pub type ServerLayer = server_layer::ServerLayer<Axum>;
/// A [`ServerLayer`] that also sheds load.
pub type ShedLayer = server_layer::ShedLayer<Axum>;
/// The service that [`ServerLayer`] makes.
pub type Server<S> = server_layer::Serving<S, Axum>;
/// The service that [`ShedLayer`] makes.
pub type Shedding<S> = server_layer::Shedding<S, Axum>;

/// Tells the shared layer that it is axum's.
#[derive(Clone, Copy, Debug)]
pub enum Axum {}

impl Framework<Body> for Axum {
    fn accept(server: ours::Server, headers: &HeaderMap) -> Inbound {
        server.accept(headers)
    }

    fn respond<E>(served: Served<Result<Response, E>>) -> Result<Response<OpenBody<Body>>, E> {
        served.into_http(Body::from)
    }
}

impl Boxes<Body> for Axum {
    fn boxed(body: OpenBody<Body>) -> Body {
        Body::new(body)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        ours::stopped(&self).map(Body::from)
    }
}
