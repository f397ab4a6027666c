//! The server's layer that axum and tonic share: a [`Server`] for tower.
//!
//! Use it by its name in the module for your framework, such as `axum_0_8::ServerLayer`.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use self::sealed::{Boxes, Framework};
use crate::http::{Gate, Inbound, OpenBody, Server};
use crate::{AsBreaker, Priority};

pub(super) mod sealed {
    use http::{HeaderMap, Response};

    use crate::http::{Inbound, OpenBody, Served, Server};

    /// How a framework reads a request, and answers with a body of type `B`.
    pub trait Framework<B>: 'static {
        fn accept(server: Server, headers: &HeaderMap) -> Inbound;
        fn respond<E>(served: Served<Result<Response<B>, E>>) -> Result<Response<OpenBody<B>>, E>;
    }

    /// Its body can have any other inside.
    pub trait Boxes<B>: Framework<B> {
        fn boxed(body: OpenBody<B>) -> B;
    }
}

type Responding<B, E> = Pin<Box<dyn Future<Output = Result<Response<B>, E>> + Send>>;

/// Runs each handler under a deadline. That covers the handler, and not a body that streams afterwards.
///
/// A handler that has made a [write](macro@crate::resilient#idempotent) is not cut in half. If its time
/// runs out or its caller hangs up, it finishes in a task, and gets the layer's limit once more.
/// [`drain`](crate::drain()) waits for that task. Put a layer that sets a task-local inside this one, so that it moves too.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ServerLayer<F> {
    server: Server,
    framework: PhantomData<F>,
}

impl<F> ServerLayer<F> {
    /// No handler gets longer than `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { server: Server::new(limit), framework: PhantomData }
    }

    /// Obeys the caller's headers, as [`Server::trust_callers`] says. Use it where the callers are your own services.
    pub fn trust_callers(self) -> Self {
        Self { server: self.server.trust_callers(), ..self }
    }

    /// The time kept back from a caller's deadline. See [`Server::margin`].
    pub fn margin(self, margin: Duration) -> Self {
        Self { server: self.server.margin(margin), ..self }
    }

    /// Also puts requests under this breaker's limits, so that the server answers what it can of an overload, and refuses
    /// the rest before their handlers run. It takes a name, or a `&Breaker`. Errors never open that breaker.
    #[track_caller]
    pub fn shed(self, breaker: impl AsBreaker) -> ShedLayer<F> {
        ShedLayer { layer: self, gate: Gate::new(breaker), readers: Arc::new([]) }
    }
}

impl<S, F: Copy> Layer<S> for ServerLayer<F> {
    type Service = Serving<S, F>;

    fn layer(&self, inner: S) -> Serving<S, F> {
        Serving { inner, layer: *self }
    }
}

/// The service that [`ServerLayer`] makes.
#[derive(Clone, Debug)]
pub struct Serving<S, F> {
    inner: S,
    layer: ServerLayer<F>,
}

impl<S, F: Framework<Out>, In, Out: 'static> Service<Request<In>> for Serving<S, F>
where
    S: Service<Request<In>, Response = Response<Out>, Error: 'static, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Responding<Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let serving =
            F::accept(self.layer.server, request.headers()).serve(self.inner.call(request));
        // With no gate there is no permit.
        Box::pin(async move { Ok(F::respond(serving.await)?.map(|body| body.into_parts().0)) })
    }
}

type Reader = Arc<dyn Fn(Inbound, &Parts) -> Inbound + Send + Sync>;

/// A [`ServerLayer`] that also sheds load. See [`ServerLayer::shed`].
#[derive(Clone)]
#[must_use]
pub struct ShedLayer<F> {
    layer: ServerLayer<F>,
    gate: Gate,
    readers: Arc<[Reader]>,
}

impl<F> ShedLayer<F> {
    /// Reads each request's priority. One that a trusted caller sends wins. The handler's calls inherit it.
    pub fn priority(self, read: impl Fn(&Parts) -> Priority + Send + Sync + 'static) -> Self {
        self.reading(Arc::new(move |inbound, parts| inbound.priority(read(parts))))
    }

    /// Reads each request's tenant, so that refusals fall on the heaviest. The handler's calls inherit it.
    pub fn tenant<T: Display>(self, read: impl Fn(&Parts) -> T + Send + Sync + 'static) -> Self {
        self.reading(Arc::new(move |inbound, parts| inbound.tenant(read(parts))))
    }

    /// See [`ServerLayer::trust_callers`].
    pub fn trust_callers(self) -> Self {
        Self { layer: self.layer.trust_callers(), ..self }
    }

    /// See [`ServerLayer::margin`].
    pub fn margin(self, margin: Duration) -> Self {
        Self { layer: self.layer.margin(margin), ..self }
    }

    fn reading(self, reader: Reader) -> Self {
        Self { readers: self.readers.iter().cloned().chain([reader]).collect(), ..self }
    }
}

impl<F> fmt::Debug for ShedLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShedLayer")
            .field("server", &self.layer.server)
            .field("gate", &self.gate)
            .finish_non_exhaustive()
    }
}

impl<S, F: Copy> Layer<S> for ShedLayer<F> {
    type Service = Shedding<S, F>;

    fn layer(&self, inner: S) -> Shedding<S, F> {
        Shedding { inner, layer: self.clone() }
    }
}

/// The service that [`ShedLayer`] makes.
#[derive(Clone, Debug)]
pub struct Shedding<S, F> {
    inner: S,
    layer: ShedLayer<F>,
}

impl<S, F: Boxes<Out>, In: Send + 'static, Out: 'static> Service<Request<In>> for Shedding<S, F>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Responding<Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (ShedLayer { layer, gate, readers }, (parts, body)) =
            (&self.layer, request.into_parts());
        let inbound = F::accept(layer.server, &parts.headers).shed(gate);
        let inbound = readers.iter().fold(inbound, |inbound, read| read(inbound, &parts));
        // Readiness does not pass to a clone, so the one that was readied is the one called.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let serving =
            inbound.serve(async move { inner.call(Request::from_parts(parts, body)).await });
        Box::pin(async move {
            Ok(F::respond(serving.await)?.map(|body| match body.into_parts() {
                (whole, None) => whole,
                (body, permit) => F::boxed(OpenBody::new(body, permit)),
            }))
        })
    }
}
