//! Deadlines and "do not retry" for tonic servers and clients.
//!
//! This feature also converts [`Error`] to a `Status`, and gives `Status` its verdicts.

use std::error::Error as _;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use tonic::{Code, ConnectError, Status, TimeoutExpired};
use tower_layer::Layer;
use tower_service::Service;

use super::headers;
use super::server::{Limits, Served, retry_delay};
use crate::context::deadline;
use crate::outcome::classify::Classify;
use crate::outcome::error::{Error, ErrorKind};
use crate::outcome::recognize::{chain, known};
use crate::outcome::verdict::Verdict;

known!(Status, ConnectError);

const TIMEOUT: &str = "grpc-timeout";
const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// The units of `grpc-timeout`, finest first.
const UNITS: [(char, Duration); 6] = [
    ('n', Duration::from_nanos(1)),
    ('u', Duration::from_micros(1)),
    ('m', Duration::from_millis(1)),
    ('S', Duration::from_secs(1)),
    ('M', Duration::from_secs(60)),
    ('H', Duration::from_secs(3_600)),
];
const MOST_UNITS: u64 = 99_999_999;

fn timeout_in(headers: &HeaderMap) -> Option<Duration> {
    let parse = |text: &str| {
        let (digits, unit) =
            UNITS.iter().find_map(|(symbol, unit)| Some((text.strip_suffix(*symbol)?, unit)))?;
        let count = headers::number(digits).filter(|count| *count <= MOST_UNITS)?;
        Some(*unit * count as u32)
    };
    headers::texts(headers, TIMEOUT).filter_map(parse).min()
}

/// An interceptor that sends the time left as `grpc-timeout`, unless the request has a shorter one.
///
/// Give it to a generated client, as in `OrdersClient::with_interceptor(channel, propagate)`.
pub fn propagate(mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
    let already = timeout_in(request.metadata().as_ref());
    let left = deadline::remaining().filter(|left| already.is_none_or(|already| *left < already));
    // Rounded up, so that tonic's own timer, which reads this header, does not fire before ours.
    let in_units = |(symbol, unit): &(char, Duration)| {
        let count =
            Some(headers::whole_units(left?, *unit)).filter(|count| *count <= MOST_UNITS)?;
        format!("{count}{symbol}").parse().ok()
    };
    if let Some(value) = UNITS.iter().find_map(in_units) {
        request.metadata_mut().insert(TIMEOUT, value);
    }
    Ok(request)
}

/// Runs each handler under the caller's `grpc-timeout`, and answers `DEADLINE_EXCEEDED` when it
/// passes.
///
/// A failed response whose handler had a call give up gets `grpc-retry-pushback-ms: -1`. Add it with
/// `Server::builder().layer(..)`. It covers the handler, not a stream that the handler returns.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ServerLayer(Limits);

impl ServerLayer {
    /// No handler gets longer than `limit`.
    pub fn new(limit: Duration) -> Self {
        Self(Limits::new(limit))
    }

    /// The time kept back from a caller's deadline, so that a fallback's answer still reaches it.
    /// Default 20 ms, and never more than half of the caller's time.
    pub fn margin(self, margin: Duration) -> Self {
        Self(self.0.margin(margin))
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Server<S> {
        Server { inner, limits: self.0 }
    }
}

/// The service that [`ServerLayer`] makes.
#[derive(Clone, Debug)]
pub struct Server<S> {
    inner: S,
    limits: Limits,
}

impl<S, In, Out: Default> Service<http::Request<In>> for Server<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let serving = self.limits.serve(timeout_in(request.headers()), self.inner.call(request));
        Box::pin(async move {
            let Served { output, nested_gave_up } = serving.await;
            let mut response =
                output.unwrap_or_else(|expired| Ok(Status::from(expired).into_http()))?;
            // A handler's error is a response with no body, whose status is among its headers.
            let failed = response.headers().get("grpc-status").is_some_and(|code| code != "0");
            if nested_gave_up && failed {
                mark_as_given_up(&mut response);
            }
            Ok(response)
        })
    }
}

/// A delay of this service's own stays. A peer's was already waited for, and passing it on would
/// have each hop retry in turn.
fn mark_as_given_up<B>(response: &mut http::Response<B>) {
    // A status that came over the wire has its response's headers among its metadata.
    let is_from_peer = |status: &Status| status.metadata().contains_key("content-type");
    let is_relayed = response.extensions().get().is_some_and(is_from_peer);
    if is_relayed || !response.headers().contains_key(PUSHBACK) {
        response.headers_mut().insert(PUSHBACK, HeaderValue::from_static("-1"));
    }
}

/// A refusal is `UNAVAILABLE` with a pushback delay, and the rest `DEADLINE_EXCEEDED`. The message
/// names nothing internal. The original is the status's `source`, which is not sent.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut status = match error.kind() {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => {
                Self::deadline_exceeded("deadline exceeded")
            }
            ErrorKind::Open | ErrorKind::Busy => {
                let mut status = Self::unavailable("service unavailable");
                let delay = headers::whole_units(retry_delay(&error), Duration::from_millis(1));
                // Other clients read it as a signed 32-bit number.
                status
                    .metadata_mut()
                    .insert(PUSHBACK, i32::try_from(delay).unwrap_or(i32::MAX).into());
                status
            }
        };
        status.set_source(Arc::new(error));
        status
    }
}

/// How tonic words a response that was reset or ended early, whatever code it gives it.
const BROKEN_OFF: [&str; 4] = [
    "h2 protocol error",
    "protocol error: missing grpc-status trailer",
    "Unexpected EOF decoding stream",
    "Missing response message",
];

/// A peer that relays such a status has words like these too, so the transport must be the source,
/// or the code one that tonic gives.
fn is_broken_off(status: &Status) -> bool {
    (status.source().is_some() || matches!(status.code(), Code::Unknown | Code::Internal))
        && BROKEN_OFF.iter().any(|start| status.message().starts_with(start))
}

/// How tonic words a response that is not gRPC.
const NOT_GRPC: &str = "grpc-status header missing";

/// A failure worth retrying, which was not applied.
impl Classify for ConnectError {
    fn classify(&self) -> Verdict {
        Verdict::failure().retry().not_applied()
    }
}

impl Classify for Status {
    fn classify(&self) -> Verdict {
        if let Some(ours) = self.source().and_then(|source| source.downcast_ref::<Error>()) {
            return ours.classify();
        }
        let pushback = self
            .metadata()
            .get(PUSHBACK)
            .map(|value| value.to_str().ok().and_then(headers::number));
        let verdict = match self.code() {
            _ if chain(self).any(|link| link.is::<ConnectError>()) => {
                Verdict::failure().retry().not_applied()
            }
            _ if is_broken_off(self) => Verdict::failure().retry(),
            Code::DeadlineExceeded => Verdict::PEER_EXPIRED,
            // tonic's own timer, at either end.
            Code::Cancelled if self.message() == TimeoutExpired(()).to_string() => {
                Verdict::PEER_EXPIRED
            }
            Code::Unavailable => Verdict::failure().retry(),
            // A status that came from the peer has no source. These are the transport's.
            Code::Unknown | Code::Internal | Code::Cancelled if self.source().is_some() => {
                Verdict::failure().retry()
            }
            Code::Unknown | Code::Internal | Code::DataLoss => Verdict::failure(),
            Code::ResourceExhausted if pushback.is_some() => Verdict::ignored().retry(),
            Code::ResourceExhausted | Code::Cancelled | Code::Aborted => Verdict::ignored(),
            // A proxy answered in plain HTTP. With a 404, it has no route to the service.
            Code::Unimplemented if self.message().starts_with(NOT_GRPC) => Verdict::failure(),
            _ if self.message().starts_with(NOT_GRPC) => Verdict::ignored(),
            _ => Verdict::healthy(),
        };
        match pushback {
            Some(Some(delay)) if verdict.asks_for_retry() => {
                verdict.retry_after(Duration::from_millis(delay))
            }
            // Negative or unreadable.
            Some(None) => Verdict { peer_gave_up: true, ..verdict },
            _ => verdict,
        }
    }
}
