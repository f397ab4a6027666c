//! Deadlines, `Retry-After` and "do not retry" for a reqwest client.
//!
//! | Result | Breaker | Retried |
//! |---|---|---|
//! | could not connect | failure | yes, even with `idempotent = false` |
//! | connection lost, reqwest's own timeout, 502, 503, 504 | failure | yes |
//! | 500 and other 5xx | failure | no |
//! | 429 | ignored | yes |
//! | 408 | healthy | yes |
//! | other 4xx, a body that does not parse | healthy | no |

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use reqwest::{RequestBuilder, Response};

use super::headers::{self, SHOULD_RETRY, TIMEOUT_MS};
use crate::classify::chain;
use crate::context::Signals;
use crate::{Classify, Verdict, deadline};

/// Sends a request with the time left in `x-envoy-expected-rq-timeout-ms`, and turns a 4xx or 5xx
/// into an [`Error`].
///
/// It returns at the headers, so read the body inside the same attempt. Mark a POST that must not
/// run twice `idempotent = false`.
///
/// ```
/// use resilient::reqwest_0_13::{Error, send};
///
/// #[resilient::resilient(timeout = "1s", retries = 3, breaker = "orders")]
/// async fn order(client: &reqwest::Client, url: &str) -> Result<String, Error> {
///     Ok(send(client.get(url)).await?.text().await?)
/// }
/// ```
pub async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let (client, request) = request.build_split();
    let mut request = request?;
    if let Some(left) = deadline::remaining() {
        request
            .headers_mut()
            .insert(TIMEOUT_MS, headers::whole_units(left, Duration::from_millis(1)).into());
    }
    let response = client.execute(request).await?;
    if !response.status().is_client_error() && !response.status().is_server_error() {
        return Ok(response);
    }
    let verdict = verdict_on(response.status(), response.headers());
    if verdict.peer_gave_up {
        // The verdict says so too, but the caller may wrap the error in one that hides its verdict.
        Signals::GAVE_UP.send();
    }
    Err(Error(Kind::Answered(Box::new(response), verdict)))
}

fn verdict_on(status: StatusCode, headers: &HeaderMap) -> Verdict {
    let mut verdict = match status.as_u16() {
        408 => Verdict::healthy().retry(),
        429 => Verdict::ignored().retry(),
        502 | 503 => Verdict::failure().retry(),
        504 => Verdict { peer_expired: true, ..Verdict::failure().retry() },
        500.. => Verdict::failure(),
        _ => Verdict::healthy(),
    };
    let delay = headers::texts(headers, RETRY_AFTER.as_str()).filter_map(parse_retry_after).max();
    if let Some(delay) = delay.filter(|_| verdict.retry) {
        verdict = verdict.retry_after(delay);
    }
    let peer_gave_up =
        headers::texts(headers, SHOULD_RETRY).any(|value| value.eq_ignore_ascii_case("false"));
    Verdict { peer_gave_up, ..verdict }
}

fn parse_retry_after(text: &str) -> Option<Duration> {
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    headers::number(text).map(Duration::from_secs).or_else(until_date)
}

impl Classify for reqwest::Error {
    fn classify(&self) -> Verdict {
        // Bad JSON and a connection lost in the body are both `is_decode`.
        let lost_body = || {
            chain(self).any(|link| {
                link.is::<io::Error>() || link.downcast_ref().is_some_and(Self::is_body)
            })
        };
        match self.status() {
            Some(status) => verdict_on(status, &HeaderMap::new()),
            None if self.is_connect() => Verdict::failure().retry().not_applied(),
            None if self.is_builder() => Verdict::ignored().not_applied(),
            None if self.is_redirect() => Verdict::failure(),
            None if self.is_decode() && !self.is_timeout() && !lost_body() => Verdict::healthy(),
            None => Verdict::failure().retry(),
        }
    }
}

/// A request failed, was answered with a 4xx or 5xx, or was ended by the library.
///
/// Neither its `Display` nor its `Debug` shows the URL, which may hold a secret.
pub struct Error(Kind);

enum Kind {
    Answered(Box<Response>, Verdict),
    Failed(reqwest::Error),
    Stopped(crate::Error),
}

impl Error {
    /// The status, if the peer answered.
    pub fn status(&self) -> Option<StatusCode> {
        match &self.0 {
            Kind::Answered(response, _) => Some(response.status()),
            Kind::Failed(error) => error.status(),
            Kind::Stopped(_) => None,
        }
    }

    /// The 4xx or 5xx response.
    pub fn response(&self) -> Option<&Response> {
        if let Kind::Answered(response, _) = &self.0 { Some(response) } else { None }
    }

    /// The 4xx or 5xx response, to read its body.
    pub fn into_http_response(self) -> Option<Response> {
        if let Kind::Answered(response, _) = self.0 { Some(*response) } else { None }
    }

    /// The timeout or the refusal, if the library ended the call.
    pub fn stopped(&self) -> Option<&crate::Error> {
        if let Kind::Stopped(error) = &self.0 { Some(error) } else { None }
    }
}

impl Classify for Error {
    fn classify(&self) -> Verdict {
        match &self.0 {
            Kind::Answered(_, verdict) => *verdict,
            Kind::Failed(error) => error.classify(),
            Kind::Stopped(error) => error.classify(),
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self(Kind::Failed(error.without_url()))
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self(Kind::Stopped(error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Answered(response, _) => write!(f, "the peer answered {}", response.status()),
            Kind::Failed(error) => error.fmt(f),
            Kind::Stopped(error) => error.fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Answered(response, _) => write!(f, "Answered({})", response.status()),
            Kind::Failed(error) => error.fmt(f),
            Kind::Stopped(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Kind::Failed(error) = &self.0 { error.source() } else { None }
    }
}
