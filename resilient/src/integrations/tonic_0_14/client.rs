//! A policy for every call on a channel.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::replay::Replay;
use super::reply::Replies;
use super::send::{BoxError, Channel, send};
use crate::Policy;
use crate::extend;
use crate::http::grpc;

/// An interceptor that sends the time left as `grpc-timeout`, unless the request has a shorter one, and the priority. On a
/// retry it also sends `grpc-previous-rpc-attempts`.
///
/// Give it to a generated client, as in `OrdersClient::with_interceptor(channel, propagate)`.
pub fn propagate(mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
    grpc::send_context(request.metadata_mut().as_mut());
    Ok(request)
}

/// Runs every call on a channel through a [`Policy`], and sends the time left as `grpc-timeout`.
///
/// A call is retried only until the response's headers come, and only while its request is within the
/// [`buffer`](Self::buffer). One whose message the server never saw, as when it recycles a connection, is sent again at once and uncounted.
///
/// `timeout` ends at those headers too, and `deadline` covers the whole response. The breaker
/// also hears of a status that comes in the trailers. A deadline that passes within a response ends it with a
/// plain `DEADLINE_EXCEEDED`, which has no `source()`. A retry carries `grpc-previous-rpc-attempts`.
#[derive(Clone)]
#[must_use]
pub struct ClientLayer {
    policy: Policy,
    is_idempotent: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    buffer: usize,
}

impl ClientLayer {
    /// Every call is a write, so it is retried only if the server never saw it.
    pub fn new(policy: Policy) -> Self {
        Self { policy, is_idempotent: Arc::new(|_| false), buffer: 64 * 1024 }
    }

    /// Says which methods are safe to repeat or hedge, by their path: `/shop.Orders/Get`, say.
    pub fn idempotent(self, is_idempotent: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { is_idempotent: Arc::new(is_idempotent), ..self }
    }

    /// The most of a request's body to keep for a retry. A longer one is sent once. Default 64 KiB.
    pub fn buffer(self, bytes: usize) -> Self {
        Self { buffer: bytes, ..self }
    }

    async fn run<S: Channel>(
        &self,
        request: Request<Body>,
        channel: S,
    ) -> Result<Response<Body>, Status> {
        let is_idempotent = (self.is_idempotent)(request.uri().path());
        let (head, mut body) = request.into_parts();
        let replay =
            poll_fn(|cx| Poll::Ready(Replay::start(std::mem::take(&mut body), self.buffer, cx)))
                .await;

        let mut call = extend::Request::new(&self.policy);
        // A request's own timeout is for the whole call, and does not start over with each attempt.
        grpc::timeout(&head.headers).into_iter().for_each(|limit| call.within(limit));
        if !replay.is_whole() {
            call.no_hedge();
        }
        let (head, replay) = (&head, &replay);
        let replies = Replies { replay, deadline: call.deadline() };
        call.send(&replies, move || send(channel.clone(), head, replay, is_idempotent)).await
    }
}

impl fmt::Debug for ClientLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientLayer").field("policy", &self.policy).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = Client<S>;

    fn layer(&self, inner: S) -> Client<S> {
        Client { inner, layer: Arc::new(self.clone()) }
    }
}

/// The service that [`ClientLayer`] makes. Give it to a generated client in place of the channel.
#[derive(Clone, Debug)]
pub struct Client<S> {
    inner: S,
    layer: Arc<ClientLayer>,
}

impl<S, B> Service<Request<Body>> for Client<S>
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Status;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Status>> + Send>>;

    /// Always ready: each attempt waits for the channel itself, within its timeout.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (layer, inner) = (self.layer.clone(), self.inner.clone());
        Box::pin(async move { layer.run(request, inner).await })
    }
}
