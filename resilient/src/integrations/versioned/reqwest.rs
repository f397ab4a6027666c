//! The reqwest integration, for whichever version of reqwest the parent module names.

use std::fmt;
use std::ops::Deref;

use http::StatusCode;

use super::reqwest::{self, Client, ClientBuilder, Request, RequestBuilder, Response};
use crate::extend::{chain, known};
use crate::http::{KeyChanged, Sending};
use crate::{Classify, Verdict};

known!(Error, reqwest::Error);

/// Sends a request with the time left in `x-envoy-expected-rq-timeout-ms`, and turns a 4xx or 5xx
/// into an [`Error`].
///
/// It returns at the headers, so read the body inside the same attempt.
///
/// A POST, a PATCH or a conditional PUT or DELETE is a [write](macro@crate::resilient#idempotent), which the
/// functions around it don't repeat. With an `Idempotency-Key`, the nearest one that has retries does.
///
/// A 404 to a repeated DELETE is `Ok`, if the earlier attempt may have been applied.
pub async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let (client, request) = request.build_split();
    execute(&client, request, Redirects::Unseen).await
}

/// The verdict on a response, from its status and what its headers say of a retry. It is for a
/// client that you wrap yourself, with `classify` or [`Policy::call_with`](crate::Policy::call_with).
pub fn verdict(response: &Response) -> Verdict {
    crate::http::verdict(response.status(), response.headers())
}

/// A client that follows no redirects, so that a write can be retried after a refused connection.
///
/// An ordinary client follows redirects unseen. When it fails to connect, that may be to the target
/// of a redirect, after the request itself was applied. This client knows that it was not.
///
/// It derefs to the `Client`, to build requests. A redirect comes back as an `Ok` response.
#[derive(Clone, Debug)]
pub struct DirectClient(Client);

impl DirectClient {
    /// Builds the client with redirects turned off.
    pub fn build(builder: ClientBuilder) -> reqwest::Result<Self> {
        builder.redirect(reqwest::redirect::Policy::none()).build().map(Self)
    }

    /// Like [`send`], but a failure to connect is [`not_applied`](Verdict::not_applied).
    ///
    /// The request goes through this client, whichever client built it.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        execute(&self.0, request.build(), Redirects::Off).await
    }
}

impl Deref for DirectClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Redirects {
    Unseen,
    Off,
}

async fn execute(
    client: &Client,
    request: reqwest::Result<Request>,
    redirects: Redirects,
) -> Result<Response, Error> {
    let mut request = request.map_err(Error::unsent)?;
    let mut headers = std::mem::take(request.headers_mut());
    let sending = Sending::begin(request.method(), request.url().as_str(), &mut headers)?;
    *request.headers_mut() = headers;
    let response = match client.execute(request).await {
        Ok(response) => response,
        Err(error) => {
            let is_unsent =
                redirects == Redirects::Off && (error.is_connect() || error.is_builder());
            let verdict = sending.failed(error.classify().not_applied_if(is_unsent));
            return Err(Error::failed(error, verdict));
        }
    };
    let is_done = sending.was_deleted_earlier(response.status(), response.url().as_str());
    let verdict = sending.answered(
        verdict(&response),
        response.status(),
        response.url().as_str(),
        response.headers(),
    );
    if response.status().as_u16() < 400 || is_done {
        return Ok(response);
    }
    Err(Error(Kind::Answered(Box::new(response), verdict)))
}

/// None is `not_applied`: even a bad URL or a refused connection may be a redirect's.
impl Classify for reqwest::Error {
    as_std_error!();

    fn classify(&self) -> Verdict {
        let mut causes = chain(self).skip(1);
        match self.status() {
            Some(status) => Verdict::from_status(status.as_u16()),
            None if self.is_builder() => Verdict::ignored(),
            None if self.is_redirect() => Verdict::failure(),
            // A connection that is lost in the body is `is_decode` too.
            None if self.is_decode() && causes.any(|cause| cause.is::<serde_json::Error>()) => {
                Verdict::healthy()
            }
            // The stream that the caller gave as the request's body has failed.
            None if self.is_request()
                && causes.any(|cause| cause.downcast_ref().is_some_and(Self::is_body)) =>
            {
                Verdict::ignored()
            }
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
    Failed(reqwest::Error, Verdict),
    Stopped(crate::Error),
    KeyChanged(KeyChanged),
}

impl Error {
    fn failed(error: reqwest::Error, verdict: Verdict) -> Self {
        Self(Kind::Failed(error.without_url(), verdict))
    }

    fn unsent(error: reqwest::Error) -> Self {
        let verdict = error.classify().not_applied();
        Self::failed(error, verdict)
    }

    /// The status, if the peer answered.
    pub fn status(&self) -> Option<StatusCode> {
        match &self.0 {
            Kind::Answered(response, _) => Some(response.status()),
            Kind::Failed(error, _) => error.status(),
            Kind::Stopped(_) | Kind::KeyChanged(_) => None,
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
    as_std_error!();

    fn classify(&self) -> Verdict {
        match &self.0 {
            Kind::Answered(_, verdict) | Kind::Failed(_, verdict) => *verdict,
            Kind::Stopped(error) => error.classify(),
            Kind::KeyChanged(error) => error.classify(),
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let verdict = error.classify();
        Self::failed(error, verdict)
    }
}

impl From<KeyChanged> for Error {
    fn from(error: KeyChanged) -> Self {
        Self(Kind::KeyChanged(error))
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
            Kind::Failed(error, _) => error.fmt(f),
            Kind::Stopped(error) => error.fmt(f),
            Kind::KeyChanged(error) => error.fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Answered(response, _) => write!(f, "Answered({})", response.status()),
            Kind::Failed(error, _) => error.fmt(f),
            Kind::Stopped(error) => error.fmt(f),
            Kind::KeyChanged(_) => write!(f, "KeyChanged({self})"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Kind::Failed(error, _) = &self.0 { error.source() } else { None }
    }
}

impl Error {
    /// The response for this service's own caller. A timeout or a refusal is [`stopped`](crate::http::stopped), and
    /// the rest are [relayed](crate::http::relay).
    pub fn reply(&self) -> http::Response<&'static str> {
        self.stopped().map_or_else(|| crate::http::relay(self.classify()), crate::http::stopped)
    }
}

/// It is the error's [`reply`](Error::reply).
#[cfg(feature = "axum-0_8")]
impl axum_core::response::IntoResponse for Error {
    fn into_response(self) -> axum_core::response::Response {
        self.reply().map(Into::into)
    }
}

/// It is the error's [`reply`](Error::reply).
#[cfg(feature = "actix-web-4")]
impl actix_web::ResponseError for Error {
    fn status_code(&self) -> actix_web::http::StatusCode {
        self.error_response().status()
    }

    fn error_response(&self) -> actix_web::HttpResponse {
        crate::actix_web_4::response(self.reply())
    }
}
