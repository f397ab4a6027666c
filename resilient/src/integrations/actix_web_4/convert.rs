//! actix-web is built on version 0.2 of the `http` crate, and has a trait of its own for bodies.

use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::ServiceResponse;
use actix_web::http::{StatusCode, header};
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse};
use http::{Extensions, HeaderMap, HeaderValue, Response};
use http_body::{Body, Frame, SizeHint};

use crate::http::{OpenBody, SERVERS_HEADERS};

type BoxError = Box<dyn std::error::Error>;

/// A body, and whatever else of a handler's response the server need not see.
pub(super) struct Reply {
    body: BoxBody,
    rest: Option<(HttpRequest, HttpResponse<()>)>,
}

impl Reply {
    pub(super) fn text(text: &'static str) -> Self {
        Self { body: BoxBody::new(text), rest: None }
    }
}

/// Converts a response from [`stopped`](crate::http::stopped) or [`relay`](crate::http::relay), for an error type of your own.
pub fn response(response: Response<&'static str>) -> HttpResponse {
    from_http(response.map(|text| OpenBody::new(Reply::text(text), None))).1
}

/// Only those that the server reads.
pub(super) fn headers(theirs: &header::HeaderMap) -> HeaderMap {
    let values =
        SERVERS_HEADERS.iter().flat_map(|name| theirs.get_all(*name).map(move |it| (*name, it)));
    let convert = |(name, value): (_, &header::HeaderValue)| {
        Some((http::HeaderName::from_static(name), HeaderValue::from_bytes(value.as_bytes()).ok()?))
    };
    values.filter_map(convert).collect()
}

pub(super) fn to_http(response: ServiceResponse) -> Response<Reply> {
    let (request, response) = response.into_parts();
    let (mut rest, body) = response.into_parts();
    let (mut head, ()) = Response::new(()).into_parts();
    head.status = rest.status().as_u16().try_into().unwrap_or_default();
    head.extensions = rest.extensions_mut().remove().unwrap_or_default();
    head.headers = headers(rest.headers());
    head.headers.keys().for_each(|name| drop(rest.headers_mut().remove(name.as_str())));
    Response::from_parts(head, Reply { body, rest: Some((request, rest)) })
}

/// It has a request if it came from a handler.
pub(super) fn from_http(
    response: Response<OpenBody<Reply>>,
) -> (Option<HttpRequest>, HttpResponse) {
    let (head, body) = response.into_parts();
    let (mut reply, permit) = body.into_parts();
    let (request, rest) = reply.rest.take().unzip();
    let status = StatusCode::from_u16(head.status.as_u16()).unwrap_or_default();
    let mut rest = rest.unwrap_or_else(|| HttpResponse::with_body(status, ()));
    for (name, value) in &head.headers {
        if let (Ok(name), Ok(value)) = (name.as_str().try_into(), value.as_bytes().try_into()) {
            rest.headers_mut().append(name, value);
        }
    }
    if !head.extensions.is_empty() {
        rest.extensions_mut().insert::<Extensions>(head.extensions);
    }
    let body = match permit {
        None => reply.body,
        permit => BoxBody::new(Streamed(OpenBody::new(reply, permit))),
    };
    (request, rest.set_body(body))
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.body).poll_next(cx).map_ok(Frame::data)
    }

    fn size_hint(&self) -> SizeHint {
        match self.body.size() {
            BodySize::None => SizeHint::with_exact(0),
            BodySize::Sized(bytes) => SizeHint::with_exact(bytes),
            BodySize::Stream => SizeHint::new(),
        }
    }
}

struct Streamed(OpenBody<Reply>);

impl MessageBody for Streamed {
    type Error = BoxError;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(cx).map_ok(|frame| frame.into_data().unwrap_or_default())
    }
}
