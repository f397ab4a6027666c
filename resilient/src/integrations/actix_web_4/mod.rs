//! Deadlines, "do not retry" and shedding for an actix-web server.
//!
//! ```
//! use actix_web::App;
//! use resilient::actix_web_4::ServerLayer;
//!
//! let app = App::new().wrap(ServerLayer::new(std::time::Duration::from_secs(10)).shed("inbound"));
//! ```
//!
//! This feature also makes [`Error`](crate::Error) a response: 503 with `Retry-After` for a refusal, and 504 for
//! a timeout or a deadline. The body names nothing internal.

mod convert;

use std::cell::Cell;
use std::fmt::{self, Display};
use std::future::{Ready, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::body::MessageBody;
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform, forward_ready};
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::{Error, HttpResponse, ResponseError};

use self::convert::Reply;
pub use self::convert::response;
use crate::http::{self as ours, Gate, Inbound};
use crate::{AsBreaker, Classify, Priority, Verdict};

type Reader = Arc<dyn Fn(Inbound, &ServiceRequest) -> Inbound + Send + Sync>;

/// Runs each handler under a deadline, and answers 504 when it passes. Add it with `App::wrap`.
///
/// A handler that has made a [write](macro@crate::resilient#idempotent) is not cut in half. If its time runs out or its
/// connection is reset, it finishes in a task on its worker, and gets the layer's limit once more. That task ends with
/// the worker, so await [`drain`](crate::drain()) before you stop the server, and not after.
///
/// The deadline covers the handler, not a body that streams afterwards. Middleware around this one sees the 504 as an `Err`.
#[derive(Clone)]
#[must_use]
pub struct ServerLayer {
    server: ours::Server,
    gate: Option<Gate>,
    readers: Vec<Reader>,
}

impl ServerLayer {
    /// No handler gets longer than `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { server: ours::Server::new(limit), gate: None, readers: Vec::new() }
    }

    /// Obeys the caller's headers, as [`Server::trust_callers`](ours::Server::trust_callers) says. Use it where the
    /// callers are your own services.
    pub fn trust_callers(self) -> Self {
        Self { server: self.server.trust_callers(), ..self }
    }

    /// The time kept back from a caller's deadline. See [`Server::margin`](ours::Server::margin).
    pub fn margin(self, margin: Duration) -> Self {
        Self { server: self.server.margin(margin), ..self }
    }

    /// Also puts requests under this breaker's limits, so that the server answers what it can of an overload, and refuses
    /// the rest before their handlers run. Workers that give one name share its limits. Errors never open that breaker.
    ///
    /// Give the `HttpServer` `h1_allow_half_closed(false)`, or the layer can't tell that callers are giving up.
    #[track_caller]
    pub fn shed(self, breaker: impl AsBreaker) -> Self {
        Self { gate: Some(Gate::new(breaker)), ..self }
    }

    /// Reads each request's priority. One that a trusted caller sends wins. The handler's calls inherit it.
    pub fn priority(
        mut self,
        read: impl Fn(&ServiceRequest) -> Priority + Send + Sync + 'static,
    ) -> Self {
        self.readers.push(Arc::new(move |inbound, request| inbound.priority(read(request))));
        self
    }

    /// Reads each request's tenant, so that refusals fall on the heaviest. The handler's calls inherit it.
    pub fn tenant<T: Display>(
        mut self,
        read: impl Fn(&ServiceRequest) -> T + Send + Sync + 'static,
    ) -> Self {
        self.readers.push(Arc::new(move |inbound, request| inbound.tenant(read(request))));
        self
    }

    fn accept(&self, request: &ServiceRequest) -> Inbound {
        let inbound = self.server.accept(&convert::headers(request.headers()));
        let inbound = self.gate.iter().fold(inbound, Inbound::shed);
        self.readers.iter().fold(inbound, |inbound, read| read(inbound, request))
    }
}

impl fmt::Debug for ServerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerLayer")
            .field("server", &self.server)
            .field("gate", &self.gate)
            .finish_non_exhaustive()
    }
}

impl<S, B: MessageBody + 'static> Transform<S, ServiceRequest> for ServerLayer
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = Server<S>;
    type InitError = ();
    type Future = Ready<Result<Server<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(Server { inner: Rc::new(inner), layer: self.clone() }))
    }
}

/// The service that [`ServerLayer`] makes.
#[derive(Debug)]
pub struct Server<S> {
    inner: Rc<S>,
    layer: ServerLayer,
}

impl<S, B: MessageBody + 'static> Service<ServiceRequest> for Server<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<ServiceResponse, Error>>>>;

    forward_ready!(inner);

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let inbound = self.layer.accept(&request);
        // A response needs its request, and the router panics at one that has been cloned. So it waits here, and
        // is still there if its handler never runs.
        let waiting = Rc::new(Cell::new(Some(request)));
        let (inner, for_handler) = (self.inner.clone(), waiting.clone());
        let serving = inbound.serve_local(async move {
            let request = for_handler.take().expect("only its handler takes it before the end");
            inner
                .call(request)
                .await
                .map(|response| convert::to_http(response.map_into_boxed_body()))
        });
        Box::pin(async move {
            let (request, response) = convert::from_http(serving.await.into_http(Reply::text)?);
            match request.or_else(|| Some(waiting.take()?.into_parts().0)) {
                Some(request) => Ok(ServiceResponse::new(request, response)),
                None => Err(InternalError::from_response("deadline exceeded", response).into()),
            }
        })
    }
}

impl ResponseError for crate::Error {
    fn status_code(&self) -> StatusCode {
        self.error_response().status()
    }

    fn error_response(&self) -> HttpResponse {
        response(ours::stopped(self))
    }
}

/// One that has an error of ours is judged as that. Any other is judged by its status, but a 500 can hide any error.
impl Classify for Error {
    fn classify(&self) -> Verdict {
        match (self.as_error::<crate::Error>(), self.as_response_error().status_code().as_u16()) {
            (Some(ours), _) => ours.classify(),
            (None, 500) => Verdict::unknown(),
            (None, status) => Verdict::from_status(status),
        }
    }

    fn as_std_error(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self)
    }
}
