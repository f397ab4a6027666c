//! The server's layer.

use http::{HeaderMap, HeaderValue, Response};
use tonic::Status;
use tonic::body::Body;

use super::status::{NOT_APPLIED, has_transports_text};
use crate::http::grpc::Pushback;
use crate::http::{self as ours, Inbound, OpenBody, Served, Unserved};
use crate::integrations::server_layer::sealed::{Boxes, Framework};
use crate::{Verdict, server_layer};

/// Runs each handler under the caller's `grpc-timeout`, and answers `DEADLINE_EXCEEDED` when it
/// passes. Add it with `Server::builder().layer(..)`.
///
/// A failed response whose handler had a call give up gets `grpc-retry-pushback-ms: -1`. If the handler
/// returns the `Status` of a connection error, its caller gets only the code.
///
/// [The shared layer](server_layer::ServerLayer) has its methods and its other rules.
pub type ServerLayer = server_layer::ServerLayer<Tonic>;
/// A [`ServerLayer`] that also sheds load.
pub type ShedLayer = server_layer::ShedLayer<Tonic>;
/// The service that [`ServerLayer`] makes.
pub type Server<S> = server_layer::Serving<S, Tonic>;
/// The service that [`ShedLayer`] makes.
pub type Shedding<S> = server_layer::Shedding<S, Tonic>;

/// Tells the shared layer that it is tonic's.
#[derive(Clone, Copy, Debug)]
pub enum Tonic {}

impl<B: Default> Framework<B> for Tonic {
    fn accept(server: ours::Server, headers: &HeaderMap) -> Inbound {
        server.accept_grpc(headers)
    }

    fn respond<E>(served: Served<Result<Response<B>, E>>) -> Result<Response<OpenBody<B>>, E> {
        let Served { result, mut permit, gave_up, .. } = served;
        let mut response = match result {
            Ok(output) => output?,
            Err(Unserved::Expired(error)) => Status::from(error).into_http(),
            Err(Unserved::Shed(delay)) => refusal(Pushback::After(delay)),
        };
        // A handler's error is a response with no body, whose status is among its headers.
        let status = response.headers().get("grpc-status");
        if let Some(permit) = permit.take_if(|_| status.is_some()) {
            permit.record(Verdict::ignored());
        }
        if gave_up && status.is_some_and(|code| code != "0") {
            mark_as_given_up(&mut response);
        }
        if response.extensions().get().is_some_and(has_transports_text) {
            response.headers_mut().remove("grpc-message");
        }
        Ok(response.map(|body| OpenBody::new(body, permit)))
    }
}

impl Boxes<Body> for Tonic {
    fn boxed(body: OpenBody<Body>) -> Body {
        Body::new(body)
    }
}

fn refusal<B: Default>(pushback: Pushback) -> Response<B> {
    let mut response = Status::unavailable("service unavailable").into_http();
    pushback.write(response.headers_mut());
    response.headers_mut().insert(NOT_APPLIED.0, HeaderValue::from_static(NOT_APPLIED.1));
    response
}

/// A delay of this service's own stays. A peer's was already waited for, and passing it on would
/// have each hop retry in turn.
fn mark_as_given_up<B>(response: &mut Response<B>) {
    // A status that came over the wire has its response's headers among its metadata.
    let is_from_peer = |status: &Status| status.metadata().contains_key("content-type");
    let is_relayed = response.extensions().get().is_some_and(is_from_peer);
    if is_relayed || Pushback::read(response.headers()).is_none() {
        Pushback::Never.write(response.headers_mut());
    }
}
