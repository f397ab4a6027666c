//! A [`Policy`] for every request of a reqwest-middleware client, and verdicts for that client's
//! errors.
//!
//! ```
//! use resilient::{Policy, reqwest_middleware_0_5::PolicyMiddleware};
//! use std::time::Duration;
//!
//! let policy = Policy::new().timeout(Duration::from_secs(1)).retries(3).breaker("partners");
//! let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
//!     .with(PolicyMiddleware::new(policy).key_by_host())
//!     .build();
//! ```

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next};

use crate::extend::{self, Protocol, known, verdict_on};
use crate::http::Sending;
use crate::{Classify, Policy, Verdict, reqwest_0_13};

known!(Error);

/// Runs each request through a [`Policy`]. It sends the time left, obeys `Retry-After` and the
/// give-up mark, and returns the last response whatever its status.
///
/// It knows a write as [`send`](reqwest_0_13::send) does, and hedges only reads. A body that can't be
/// cloned is sent once. An attempt ends at the response's headers.
///
/// Middleware added after it runs for each attempt, with a copy of the extensions. The caller gets
/// the copy that belongs to its response.
///
/// A `Policy` in a request's extensions, from `with_extension`, replaces this one's for that request.
#[derive(Clone)]
#[must_use]
pub struct PolicyMiddleware {
    policy: Policy,
    keying: Keying,
    classify: Arc<Classifier>,
}

type Classifier = dyn Fn(&Response) -> Verdict + Send + Sync;

// The classifier is only ever called, so a panic in it leaves nothing of ours half done.
impl UnwindSafe for PolicyMiddleware {}
impl RefUnwindSafe for PolicyMiddleware {}

impl fmt::Debug for PolicyMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyMiddleware").field("policy", &self.policy).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Keying {
    None,
    ByHost,
}

impl PolicyMiddleware {
    /// All hosts share the policy's breaker.
    pub fn new(policy: Policy) -> Self {
        Self { policy, keying: Keying::None, classify: Arc::new(reqwest_0_13::verdict) }
    }

    /// Judges each response, in place of [`verdict`](reqwest_0_13::verdict). It can't make a write repeatable,
    /// except by saying that a 4xx or a 5xx was [`not_applied`](Verdict::not_applied).
    pub fn classify(self, classify: impl Fn(&Response) -> Verdict + Send + Sync + 'static) -> Self {
        Self { classify: Arc::new(classify), ..self }
    }

    /// Gives each host and port a [keyed breaker](crate::Breaker::for_key), such as `example.com:443`.
    pub fn key_by_host(self) -> Self {
        Self { keying: Keying::ByHost, ..self }
    }
}

#[async_trait::async_trait]
impl Middleware for PolicyMiddleware {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let own = extensions.get::<Policy>().cloned();
        let policy = own.as_ref().unwrap_or(&self.policy);
        let mut call = extend::Request::new(policy);
        if self.keying == Keying::ByHost {
            let host = request.url().host_str().unwrap_or_default();
            let port = request.url().port_or_known_default().unwrap_or_default();
            call.key(format_args!("{host}:{port}"));
        }
        let original = request.try_clone();
        if original.is_none() {
            call.no_retries();
        }

        let mut first = Some(request);
        let attempt = || {
            let request = (first.take().or_else(|| original.as_ref()?.try_clone()))
                .expect("a request that can't be cloned has only one attempt");
            send(request, extensions.clone(), next.clone(), &*self.classify)
        };
        let answer = call.send(&Answers, attempt).await?;
        *extensions = answer.extensions;
        Ok(answer.response)
    }
}

struct Answer {
    response: Response,
    verdict: Verdict,
    extensions: Extensions,
}

struct Answers;

impl Protocol<Answer, Error> for Answers {
    fn verdict(&self, result: &Result<Answer, Error>) -> Verdict {
        result.as_ref().map_or_else(verdict_on, |answer| answer.verdict)
    }

    fn log_text(&self, result: &Result<Answer, Error>) -> Option<String> {
        result.as_ref().map_or_else(Error::log_text, |it| Some(it.response.status().to_string()))
    }
}

async fn send(
    mut request: Request,
    mut extensions: Extensions,
    next: Next<'_>,
    classify: &Classifier,
) -> Result<Answer, Error> {
    let mut headers = std::mem::take(request.headers_mut());
    let sending = Sending::begin(request.method(), request.url().as_str(), &mut headers)
        .map_err(|changed| Error::middleware(reqwest_0_13::Error::from(changed)))?;
    *request.headers_mut() = headers;
    match next.run(request, &mut extensions).await {
        Ok(response) => {
            let verdict = sending.answered(
                classify(&response),
                response.status(),
                response.url().as_str(),
                response.headers(),
            );
            Ok(Answer { response, verdict, extensions })
        }
        Err(error) => {
            _ = sending.failed(error.classify());
            Err(error)
        }
    }
}

/// Both variants are `transparent`, so a walk over sources would miss what they hold.
impl Classify for Error {
    as_std_error!();

    fn classify(&self) -> Verdict {
        match self {
            Self::Middleware(error) => error.classify(),
            Self::Reqwest(error) => verdict_on(error),
        }
    }
}

/// It is the `Middleware` variant, where `downcast_ref` finds the original.
impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::middleware(error)
    }
}
