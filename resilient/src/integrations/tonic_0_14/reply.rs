//! Judging a response, whose status is among its headers or comes last.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::Frame;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Status;
use tonic::body::Body;

use super::replay::Replay;
use crate::extend::{Protocol, verdict_on};
use crate::{Classify, Permit, Verdict};

/// The replies to one call.
pub(super) struct Replies<'a> {
    pub(super) replay: &'a Replay,
    pub(super) deadline: Option<Instant>,
}

impl Protocol<Response<Body>, Status> for Replies<'_> {
    fn verdict(&self, result: &Result<Response<Body>, Status>) -> Verdict {
        match result {
            Ok(response) => verdict_at_headers(response).unwrap_or(Verdict::healthy()),
            Err(_) if self.replay.has_failed() => Verdict::ignored(),
            Err(status) => verdict_on(status),
        }
    }

    fn log_text(&self, result: &Result<Response<Body>, Status>) -> Option<String> {
        match result {
            Ok(response) => Status::from_header_map(response.headers())
                .map_or(Some(response.status().to_string()), |status| status.log_text()),
            Err(status) => status.log_text(),
        }
    }

    fn rewind(&self) -> bool {
        self.replay.rewind()
    }

    fn hold(&self, response: &mut Response<Body>, permit: impl FnOnce() -> Permit) {
        if verdict_at_headers(response).is_none() {
            let body = Some(std::mem::take(response.body_mut()));
            let deadline = self.deadline.map(|at| Box::pin(sleep_until(at)));
            *response.body_mut() = Body::new(Judged { body, permit: Some(permit()), deadline });
        }
    }
}

/// `None` if the status is still to come.
fn verdict_at_headers(response: &Response<Body>) -> Option<Verdict> {
    if let Some(status) = Status::from_header_map(response.headers()) {
        return Some(verdict_on(&status));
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
struct Judged {
    /// `None` once the deadline has ended it.
    body: Option<Body>,
    permit: Option<Permit>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for Judged {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { body: Some(body), permit, deadline } = &mut *self else {
            return Poll::Ready(None);
        };
        if deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(cx).is_ready()) {
            *self = Self { body: None, permit: None, deadline: None };
            // As the server would end it. tonic yields an error from the body twice.
            let expired = Status::deadline_exceeded("deadline exceeded");
            let mut trailers = expired.into_http::<()>().into_parts().0.headers;
            trailers.remove(http::header::CONTENT_TYPE);
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        let next = ready!(Pin::new(body).poll_frame(cx));
        let verdict = match &next {
            Some(Ok(frame)) => match frame.trailers_ref().map(Status::from_header_map) {
                None => {
                    permit.iter_mut().for_each(Permit::answered);
                    return Poll::Ready(next);
                }
                Some(status) => status.map_or(Verdict::failure(), |status| verdict_on(&status)),
            },
            Some(Err(status)) => verdict_on(status),
            // Unless trailers came first.
            None => Verdict::failure(),
        };
        permit.take().into_iter().for_each(|permit| permit.record(verdict));
        Poll::Ready(next)
    }
}
