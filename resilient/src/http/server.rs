//! The server's half: runs one handler under its deadline, and under a gate.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use http::HeaderMap;

use super::gate::Gate;
use super::{grpc, headers};
use crate::base::time::{MILLISECOND, Nanos, nanos};
use crate::call::permit::Permit;
use crate::context;
use crate::context::deadline::Within;
use crate::context::feedback::When;
use crate::fallback::report::Reporting;
use crate::finishing::Finishing;
use crate::outcome::caller::{Caller, Tenant};
use crate::outcome::error::Error;
use crate::outcome::priority::Priority;

/// How a server treats each request.
///
/// ```
/// use resilient::http::{Gate, Server};
/// use std::{convert::Infallible, time::Duration};
///
/// async fn handle(request: http::Request<()>) -> Result<http::Response<String>, Infallible> {
///     Ok(http::Response::new("hello".into()))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let (server, gate) = (Server::new(Duration::from_secs(10)), Gate::new("inbound"));
///
/// // For each request:
/// # let request = http::Request::new(());
/// let served = server.accept(request.headers()).shed(&gate).serve(handle(request)).await;
/// let response = served.into_http(String::from);
/// # assert_eq!(response.unwrap().status(), 200);
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Server {
    limit: Nanos,
    margin: Nanos,
    trusts_callers: bool,
}

impl Server {
    /// No handler gets longer than `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { limit: nanos(limit), margin: 20 * MILLISECOND, trusts_callers: false }
    }

    /// Takes a priority from the caller's `x-resilient-priority`. Over plain HTTP, it also takes a shorter deadline from
    /// `x-envoy-expected-rq-timeout-ms`, and sends `x-should-retry: false` on a failed response whose handler had a call give up.
    ///
    /// Use it where the callers are your own services.
    pub fn trust_callers(self) -> Self {
        Self { trusts_callers: true, ..self }
    }

    /// The time kept back from a caller's deadline, so that a fallback's answer still reaches it.
    /// Default 20 ms, and never more than half of the caller's time.
    pub fn margin(self, margin: Duration) -> Self {
        Self { margin: nanos(margin), ..self }
    }

    /// Reads the headers of an HTTP request.
    pub fn accept(self, headers: &HeaderMap) -> Inbound {
        self.inbound(self.trusts_callers.then(|| headers::sent_time(headers)).flatten(), headers)
    }

    /// Reads the headers of a gRPC call. Its `grpc-timeout` is obeyed whoever sent it.
    pub fn accept_grpc(self, headers: &HeaderMap) -> Inbound {
        self.inbound(grpc::timeout(headers), headers)
    }

    fn inbound(self, callers_time: Option<Duration>, headers: &HeaderMap) -> Inbound {
        Inbound {
            server: self,
            callers_time: callers_time.map_or(Nanos::MAX, nanos),
            sent_priority: self.trusts_callers.then(|| headers::sent_priority(headers)).flatten(),
            caller: Caller::default(),
            gate: None,
        }
    }
}

/// One request, whose handler is still to run.
#[derive(Debug)]
#[must_use]
pub struct Inbound {
    server: Server,
    callers_time: Nanos,
    sent_priority: Option<Priority>,
    caller: Caller,
    gate: Option<Gate>,
}

/// What became of a request. For HTTP, [`into_http`](Self::into_http) makes the response of it.
#[derive(Debug)]
#[must_use]
pub struct Served<T> {
    /// The handler's output, if it has one.
    pub result: Result<T, Unserved>,
    /// Its place at the gate, if the handler ran under one and has returned. Record it, or give it to an
    /// [`OpenBody`](super::OpenBody). Dropping it says that the caller gave up.
    pub permit: Option<Permit>,
    /// Whether a call in the handler used up its retries. The request's caller should then not retry a failure.
    pub gave_up: bool,
    pub(super) is_trusted: bool,
}

/// Why a request has no output from its handler.
#[derive(Debug)]
pub enum Unserved {
    /// Its time ran out.
    Expired(Error),
    /// The gate refused it, so its handler never ran. Its caller should stay away for this long.
    Shed(Duration),
}

impl Inbound {
    /// Its priority, which the handler's calls inherit. One that a trusted caller has sent wins, since that caller knows
    /// what the request is for.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.caller.priority = priority;
        self
    }

    /// Its tenant, which the handler's calls inherit. A gate's refusals fall on the heaviest.
    pub fn tenant(mut self, tenant: impl Display) -> Self {
        self.caller.tenant = Tenant::of(&tenant);
        self
    }

    /// Has it wait at this gate, which may refuse it before its handler is polled.
    pub fn shed(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Runs the handler under the deadline. That does not cover a body that streams afterwards.
    ///
    /// A handler that has made a [write](macro@crate::resilient#idempotent) is not cut in half. If its time runs out, or
    /// this future is dropped, it finishes in a task, and gets the server's limit once more.
    /// [`drain`](crate::drain()) waits for that task.
    pub fn serve<F: Future + Send + 'static>(
        mut self,
        handler: F,
    ) -> impl Future<Output = Served<F::Output>> + Send {
        let handler = Finishing::new(self.server.limit, admitted(self.gate.take(), handler));
        self.run(handler)
    }

    /// Like [`serve`](Self::serve), for a handler that is not `Send`. It finishes through tokio's `spawn_local`, which
    /// panics outside a `LocalSet`.
    pub fn serve_local<F: Future + 'static>(
        mut self,
        handler: F,
    ) -> impl Future<Output = Served<F::Output>> {
        let handler = Finishing::local(self.server.limit, admitted(self.gate.take(), handler));
        self.run(handler)
    }

    /// The handler is shown a deadline one margin before the caller's, and is dropped half a margin
    /// later. The first half is for its fallbacks, and the second for the answer's way back.
    async fn run<T>(
        self,
        mut handler: impl Future<Output = Option<(T, Option<Permit>)>> + Unpin,
    ) -> Served<T> {
        let Self { server: Server { limit, margin, trusts_callers }, callers_time, .. } = self;
        let margin = margin.min(callers_time / 2);
        let shown = (callers_time - margin).min(limit);
        let dropped = (callers_time - margin / 2).min(limit);
        let priority = self.sent_priority.unwrap_or(self.caller.priority);
        let caller = Caller { priority, ..self.caller };
        let handler =
            poll_fn(move |cx| context::with_caller(caller, || Pin::new(&mut handler).poll(cx)));
        let (output, report) = Reporting::new(Within::new(shown, dropped - shown, handler)).await;
        let (result, permit) = match output {
            Ok(Some((output, permit))) => (Ok(output), permit),
            // The delay varies, so that the callers don't all come back at once.
            Ok(None) => {
                (Err(Unserved::Shed(Duration::from_millis(fastrand::u64(500..=1_500)))), None)
            }
            Err(expired) => (Err(Unserved::Expired(expired)), None),
        };
        let gave_up = report.feedback.last_gave_up() != When::Never;
        Served { result, permit, gave_up, is_trusted: trusts_callers }
    }
}

/// `None` if it was shed. The permit is in here, so that a handler that moves to a task still holds its slot.
async fn admitted<F: Future>(
    gate: Option<Gate>,
    handler: F,
) -> Option<(F::Output, Option<Permit>)> {
    let permit = match gate {
        Some(gate) => Some(gate.admit().await?),
        None => None,
    };
    Some((handler.await, permit))
}
