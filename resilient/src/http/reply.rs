//! What a server's caller is told.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body::Body;

use super::body::OpenBody;
use super::headers::{self, NOT_APPLIED, SHOULD_RETRY};
use super::server::{Served, Unserved};
use crate::outcome::error::{Error, ErrorKind};
use crate::outcome::verdict::Verdict;

/// On a response whose `Retry-After` is a peer's, not this service's own.
#[derive(Clone)]
struct RelayedDelay;

/// The response for a call that the library ended: 503 with `Retry-After` for a refusal, and 504 for a timeout or a
/// deadline. The body names nothing internal.
pub fn stopped(error: &Error) -> Response<&'static str> {
    match error.kind() {
        ErrorKind::Timeout | ErrorKind::DeadlineExceeded => plain(StatusCode::GATEWAY_TIMEOUT),
        ErrorKind::Open | ErrorKind::Busy => unavailable_for(headers::retry_delay(error)),
        #[cfg(feature = "chaos")]
        ErrorKind::Injected => relay(crate::outcome::classify::Classify::classify(error)),
    }
}

/// The response for a peer's failure that has this verdict.
///
/// The peer's status and body were meant for this service, so its caller learns only whether to retry. A 504 stays one,
/// a `Retry-After` is passed on in a 503, anything else that is worth a retry is a 502, and the rest are a 500 that
/// says not to retry. Keep the response's extensions, which a [`Server`](super::Server) reads.
pub fn relay(verdict: Verdict) -> Response<&'static str> {
    if verdict.peer_expired {
        plain(StatusCode::GATEWAY_TIMEOUT)
    } else if verdict.not_before > 0 {
        let mut response = unavailable_for(Duration::from_nanos(verdict.not_before));
        response.extensions_mut().insert(RelayedDelay);
        response
    } else if verdict.asks_for_retry() {
        plain(StatusCode::BAD_GATEWAY)
    } else {
        // A bare 500 would be retried.
        with(plain(StatusCode::INTERNAL_SERVER_ERROR), SHOULD_RETRY, "false")
    }
}

impl<B: Body, E> Served<Result<Response<B>, E>> {
    /// The response to send: the handler's, a 504 if its time ran out, or a 503 if it was shed. `text` makes the body
    /// of those two.
    ///
    /// If its caller is trusted, a failed response whose handler had a call give up gets `x-should-retry: false`.
    pub fn into_http(
        self,
        text: impl FnOnce(&'static str) -> B,
    ) -> Result<Response<OpenBody<B>>, E> {
        let mut response = match self.result {
            Ok(output) => {
                let mut response = output?;
                // A peer's mark says nothing of what this handler has done.
                response.headers_mut().remove(NOT_APPLIED);
                response
            }
            Err(Unserved::Expired(error)) => stopped(&error).map(text),
            Err(Unserved::Shed(delay)) => {
                with(unavailable_for(delay), NOT_APPLIED, "true").map(text)
            }
        };
        let status = response.status();
        if self.is_trusted && self.gave_up && (status.is_client_error() || status.is_server_error())
        {
            mark_as_given_up(&mut response);
        }
        let mut permit = self.permit;
        if let Some(whole) = permit.take_if(|_| response.body().size_hint().exact().is_some()) {
            // A failure is often quick, so its latency says nothing of the load.
            whole.record(if status.is_server_error() {
                Verdict::ignored()
            } else {
                Verdict::healthy()
            });
        }
        Ok(response.map(|body| OpenBody::new(body, permit)))
    }
}

fn mark_as_given_up<B>(response: &mut Response<B>) {
    // Passing on a delay that was already waited for would have each hop retry in turn.
    if response.extensions().get::<RelayedDelay>().is_some() {
        response.headers_mut().remove(RETRY_AFTER);
    }
    if !response.headers().contains_key(RETRY_AFTER) {
        response.headers_mut().insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}

fn unavailable_for(delay: Duration) -> Response<&'static str> {
    let mut response = plain(StatusCode::SERVICE_UNAVAILABLE);
    let seconds = headers::whole_units(delay, Duration::from_secs(1));
    response.headers_mut().insert(RETRY_AFTER, seconds.into());
    response
}

fn plain(status: StatusCode) -> Response<&'static str> {
    let mut response = Response::new(status.canonical_reason().unwrap_or_default());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

fn with<B>(mut response: Response<B>, name: &'static str, value: &'static str) -> Response<B> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
