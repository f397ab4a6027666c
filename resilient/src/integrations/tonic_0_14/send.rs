//! One attempt of a gRPC call.

use std::future::poll_fn;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower_service::Service;

use super::replay::Replay;
use super::status::was_never_seen;
use crate::extend::exchange;
use crate::http::grpc;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Several calls in a row may meet a connection that is closing, before the channel has a new one.
const MOST_UNSEEN: u32 = 8;

pub(super) trait Channel: Clone + Send + 'static {
    fn ready(&mut self) -> impl Future<Output = Result<(), Status>> + Send;
    fn exchange(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Body>, Status>> + Send;
}

impl<S, B> Channel for S
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    async fn ready(&mut self) -> Result<(), Status> {
        poll_fn(|cx| self.poll_ready(cx)).await.map_err(|error| Status::from_error(error.into()))
    }

    async fn exchange(&mut self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let response =
            self.call(request).await.map_err(|error| Status::from_error(error.into()))?;
        Ok(response.map(Body::new))
    }
}

pub(super) async fn send(
    mut channel: impl Channel,
    head: &Parts,
    replay: &Replay,
    is_idempotent: bool,
) -> Result<Response<Body>, Status> {
    channel.ready().await?;
    let until_seen = async {
        for _ in 0..MOST_UNSEEN {
            match channel.exchange(request(head, replay)).await {
                // A hedge may be reading a whole body, so that is not cut off.
                Err(status)
                    if was_never_seen(&status) && (replay.is_whole() || replay.rewind()) => {}
                result => return result,
            }
            channel.ready().await?;
        }
        channel.exchange(request(head, replay)).await
    };
    exchange(is_idempotent, || until_seen).await
}

fn request(head: &Parts, replay: &Replay) -> Request<Body> {
    let mut request = Request::from_parts(head.clone(), replay.body());
    grpc::send_context(request.headers_mut());
    request
}
