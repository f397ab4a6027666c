//! Puts a server's own requests under a breaker's limits, for HTTP and gRPC alike.

use std::fmt::{self, Display};
use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http_body::{Body, Frame, SizeHint};

use crate::base::time::{Limit, MILLISECOND, Nanos, Tick};
use crate::breaker::Breaker;
use crate::breaker::acquire::{Acquire, Purpose, Request};
use crate::breaker::circuit::probes::Ask;
use crate::breaker::permit::RawPermit;
use crate::context;
use crate::limit::latency::Origin;
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::caller::{Caller, Tenant};
use crate::outcome::priority::Priority;

/// A request that waits this long to be polled starts the adaptive limit.
const SHORT_OF_CPU: Nanos = 20 * MILLISECOND;

type Reader<T> = Option<Arc<dyn Fn(&Parts) -> T + Send + Sync>>;

/// The breaker, and how to read a request.
#[derive(Clone)]
pub(super) struct Gate {
    breaker: Breaker,
    made_at: &'static Location<'static>,
    priority: Reader<Priority>,
    tenant: Reader<Tenant>,
}

impl Gate {
    #[track_caller]
    pub(super) fn new(breaker: Breaker) -> Self {
        breaker.mark_as_inbound();
        Self { breaker, made_at: Location::caller(), priority: None, tenant: None }
    }

    pub(super) fn priority(
        self,
        read: impl Fn(&Parts) -> Priority + Send + Sync + 'static,
    ) -> Self {
        Self { priority: Some(Arc::new(read)), ..self }
    }

    pub(super) fn tenant<T: Display>(
        self,
        read: impl Fn(&Parts) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { tenant: Some(Arc::new(move |parts| Tenant::of(&read(parts)))), ..self }
    }

    /// The priority that a trusted caller has `sent` wins, since it knows what the request is for.
    pub(super) fn caller(&self, parts: &Parts, sent: Option<Priority>) -> Caller {
        Caller {
            priority: sent.or_else(|| Some(self.priority.as_ref()?(parts))).unwrap_or_default(),
            tenant: self.tenant.as_ref().map_or(Tenant::NONE, |read| read(parts)),
        }
    }

    /// Waits for a slot, for the caller and within the deadline of the present context. `None` is a refusal.
    pub(super) fn admit(&self) -> impl Future<Output = Option<Admitted>> + Send + use<> {
        let breaker = self.breaker.clone();
        breaker.note_use(self.made_at);
        async move {
            let (deadline, Caller { priority, tenant }) = context::inherited();
            let (purpose, limit) = (Purpose::Serving, Limit::NONE);
            let (cost, origin, ask) = (1, Origin::default(), Ask::First);
            let request = Request { purpose, priority, tenant, cost, origin, deadline, limit, ask };
            let mut granted = None;
            let permit = match breaker.acquire(request, || 0, Tick::now(), &mut granted) {
                Acquire::Granted => Ok(granted?),
                Acquire::Refused(refusal) => Err(refusal),
                Acquire::Queued(mut queued) => poll_fn(|cx| queued.poll(cx)).await,
            };
            let count = |refusal| breaker.count_refusal(refusal, Tick::now());
            let mut permit = permit.map_err(count).ok()?.into_owned();
            permit.spare_the_circuit();
            // A runtime that is short of CPU has its queue ahead of the handler, where no limit would see it.
            // Going to the back of that queue makes it part of the request's latency, and of the load.
            let admitted = Tick::now();
            // Twice, since tokio resumes those that yield in reverse, and the last to come would see no queue.
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
            let now = Tick::now();
            if now.since(admitted) > SHORT_OF_CPU {
                breaker.note_short_of_cpu(now);
            }
            Some(Admitted(permit))
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.breaker.fmt(f)
    }
}

/// A request's slot. Dropping it cuts the request short.
pub(super) struct Admitted(RawPermit<'static>);

impl Admitted {
    /// The whole response is ready. A failure is often quick, so its latency says nothing of the load.
    pub(super) fn end(mut self, has_failed: bool) {
        self.0.record(
            if has_failed { AttemptOutcome::Ignored } else { AttemptOutcome::Succeeded },
            Tick::now(),
        );
    }

    pub(super) fn hold<B>(self, body: B) -> Holding<B> {
        Holding { body, permit: Some(self.0), has_begun: false }
    }
}

/// A body that keeps its request's slot, as a stream does: toward the adaptive limit until its first frame, and toward
/// `max_concurrent` until it ends.
pub(super) struct Holding<B> {
    body: B,
    permit: Option<RawPermit<'static>>,
    has_begun: bool,
}

impl<B: Body + Unpin> Body for Holding<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let Self { body, permit, has_begun } = &mut *self;
        let frame = ready!(Pin::new(body).poll_frame(cx));
        if let (Some(permit), false) = (permit.as_mut(), std::mem::replace(has_begun, true)) {
            permit.record_and_keep_slot(AttemptOutcome::Succeeded, Tick::now());
        }
        permit.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Declares `ShedLayer` and its service, for the `ServerLayer` that is in scope.
macro_rules! shed_layer {
    () => {
        /// A [`ServerLayer`] that also sheds load. See [`ServerLayer::shed`].
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct ShedLayer {
            pub(super) server: ServerLayer,
            pub(super) gate: Gate,
        }

        impl ShedLayer {
            /// Reads each request's priority. One that a trusted caller sends wins. The handler's calls inherit it.
            pub fn priority(
                self,
                read: impl Fn(&http::request::Parts) -> $crate::outcome::priority::Priority
                + Send
                + Sync
                + 'static,
            ) -> Self {
                Self { gate: self.gate.priority(read), ..self }
            }

            /// Reads each request's tenant, so that refusals fall on the heaviest. The handler's calls inherit it.
            pub fn tenant<T: std::fmt::Display>(
                self,
                read: impl Fn(&http::request::Parts) -> T + Send + Sync + 'static,
            ) -> Self {
                Self { gate: self.gate.tenant(read), ..self }
            }

            /// See [`ServerLayer::trust_callers`].
            pub fn trust_callers(self) -> Self {
                Self { server: self.server.trust_callers(), ..self }
            }

            /// See [`ServerLayer::margin`].
            pub fn margin(self, margin: std::time::Duration) -> Self {
                Self { server: self.server.margin(margin), ..self }
            }
        }

        impl<S> Layer<S> for ShedLayer {
            type Service = Shedding<S>;

            fn layer(&self, inner: S) -> Shedding<S> {
                Shedding { inner, layer: self.clone() }
            }
        }

        /// The service that [`ShedLayer`] makes.
        #[derive(Clone, Debug)]
        pub struct Shedding<S> {
            inner: S,
            layer: ShedLayer,
        }
    };
}

pub(super) use shed_layer;
