//! Judging a response, whose status is among its headers or comes last.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use crate::call::response::ResponsePermit;
use crate::outcome::classify::Classify;
use crate::outcome::verdict::Verdict;

/// `None` if the status is still to come.
pub(super) fn verdict_at_headers(response: &Response<Body>) -> Option<Verdict> {
    if let Some(status) = Status::from_header_map(response.headers()) {
        return Some(status.classify());
    }
    // A proxy answered in plain HTTP. These agree with the `Status` that tonic makes of it.
    match response.status().as_u16() {
        200 => None,
        429 | 502..=504 => Some(Verdict::failure().retry()),
        401 | 403 => Some(Verdict::ignored()),
        _ => Some(Verdict::failure()),
    }
}

/// Passes the body on unchanged, and tells the breaker how it ends.
pub(super) fn judged(body: Body, permit: ResponsePermit) -> Body {
    Body::new(Judged(Some((body, permit))))
}

/// `None` once the deadline has ended it.
struct Judged(Option<(Body, ResponsePermit)>);

impl http_body::Body for Judged {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some((body, permit)) = &mut self.0 else { return Poll::Ready(None) };
        if let Poll::Ready(expired) = permit.poll_deadline(cx) {
            self.0 = None;
            // As the server would end it. tonic yields an error from the body twice.
            let mut trailers = Status::from(expired).into_http::<()>().into_parts().0.headers;
            trailers.remove(http::header::CONTENT_TYPE);
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        let next = ready!(Pin::new(body).poll_frame(cx));
        match &next {
            Some(Ok(frame)) => match frame.trailers_ref().map(Status::from_header_map) {
                None => permit.note_item(),
                Some(status) => permit.end(status.map_or(Verdict::failure(), |s| s.classify())),
            },
            Some(Err(status)) => permit.end(status.classify()),
            // Unless trailers came first.
            None => permit.end(Verdict::failure()),
        }
        Poll::Ready(next)
    }
}
