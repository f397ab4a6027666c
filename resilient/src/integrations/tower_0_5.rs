//! A [`Policy`] as a tower layer.
//!
//! ```
//! use resilient::{Policy, tower_0_5::PolicyLayer};
//! use std::time::Duration;
//!
//! let policy = Policy::new().timeout(Duration::from_secs(1)).retries(3).breaker("shards");
//! let layer = PolicyLayer::new(policy).idempotent(|_: &u64| true).key(|id: &u64| id % 16);
//! ```

use std::fmt::{self, Display};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use self::sealed::{Idempotence, Judge, Keying, Reads};
use crate::extend::{Protocol, Request, exchange, verdict_on};
use crate::{Classify, Error, Policy, Verdict};

/// Runs each request through a [`Policy`]. Every service that it makes shares the policy's state.
///
/// Requests and the inner service must be `Clone`. The error is the inner service's, and must be
/// `From<resilient::Error>`, as tower's `BoxError` is.
///
/// Every request is taken for a write, unless [`idempotent`](Self::idempotent) says otherwise.
#[derive(Clone)]
#[must_use]
pub struct PolicyLayer<C = ByError, K = NoKey, I = AllWrites, X = ()> {
    policy: Policy,
    classify: C,
    key: K,
    idempotent: I,
    /// What else it reads from a request.
    reads: X,
}

/// Without [`classify`](PolicyLayer::classify), a response is healthy and an error is asked for its
/// verdict.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ByError;

/// Without [`key`](PolicyLayer::key), all requests share the breaker.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NoKey;

/// Without [`idempotent`](PolicyLayer::idempotent), every request is a write.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AllWrites;

/// What [`cost`](PolicyLayer::cost) was given.
#[derive(Clone, Copy, Debug)]
pub struct CostBy<F, X>(F, X);

/// What [`tenant`](PolicyLayer::tenant) was given.
#[derive(Clone, Copy, Debug)]
pub struct TenantBy<F, X>(F, X);

impl PolicyLayer {
    /// The inner service's error must be [`Classify`], unless you add [`classify`](Self::classify).
    pub fn new(policy: Policy) -> Self {
        Self { policy, classify: ByError, key: NoKey, idempotent: AllWrites, reads: () }
    }
}

impl<C, K, I, X> PolicyLayer<C, K, I, X> {
    /// Judges each result. If the last response is unhealthy, the caller still gets it.
    pub fn classify<F, T, E>(self, classify: F) -> PolicyLayer<F, K, I, X>
    where
        F: Fn(&Result<T, E>) -> Verdict,
    {
        let Self { policy, key, idempotent, reads, .. } = self;
        PolicyLayer { policy, classify, key, idempotent, reads }
    }

    /// Gives each host or shard a [keyed breaker](crate::Breaker::for_key) of its own.
    pub fn key<F, R, Key: Display>(self, key: F) -> PolicyLayer<C, F, I, X>
    where
        F: Fn(&R) -> Key,
    {
        let Self { policy, classify, idempotent, reads, .. } = self;
        PolicyLayer { policy, classify, key, idempotent, reads }
    }

    /// Says which requests are safe to repeat or hedge. Any other is retried only if it was
    /// [not applied](Verdict::not_applied), by this layer or by a function above it.
    pub fn idempotent<F, R>(self, idempotent: F) -> PolicyLayer<C, K, F, X>
    where
        F: Fn(&R) -> bool,
    {
        let Self { policy, classify, key, reads, .. } = self;
        PolicyLayer { policy, classify, key, idempotent, reads }
    }

    /// Gives each request its [cost](crate::BreakerConfig::max_cost), in place of the policy's.
    pub fn cost<F: Fn(&R) -> u64, R>(self, cost: F) -> PolicyLayer<C, K, I, CostBy<F, X>> {
        let Self { policy, classify, key, idempotent, reads } = self;
        PolicyLayer { policy, classify, key, idempotent, reads: CostBy(cost, reads) }
    }

    /// Gives each request its [tenant](Policy::tenant), in place of the policy's.
    pub fn tenant<F: Fn(&R) -> T, R, T: Display>(
        self,
        tenant: F,
    ) -> PolicyLayer<C, K, I, TenantBy<F, X>> {
        let Self { policy, classify, key, idempotent, reads } = self;
        PolicyLayer { policy, classify, key, idempotent, reads: TenantBy(tenant, reads) }
    }
}

impl<C, K, I, X> fmt::Debug for PolicyLayer<C, K, I, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyLayer").field("policy", &self.policy).finish_non_exhaustive()
    }
}

impl<S, C: Clone, K: Clone, I: Clone, X: Clone> Layer<S> for PolicyLayer<C, K, I, X> {
    type Service = PolicyService<S, C, K, I, X>;

    fn layer(&self, inner: S) -> Self::Service {
        PolicyService { inner, layer: Arc::new(self.clone()) }
    }
}

/// The service that [`PolicyLayer`] makes.
#[derive(Clone, Debug)]
pub struct PolicyService<S, C = ByError, K = NoKey, I = AllWrites, X = ()> {
    inner: S,
    layer: Arc<PolicyLayer<C, K, I, X>>,
}

impl<S, R, C, K, I, X> Service<R> for PolicyService<S, C, K, I, X>
where
    S: Service<R, Response: Send, Error: From<Error> + Send, Future: Send> + Clone + Send + 'static,
    R: Clone + Send + 'static,
    C: Judge<S::Response, S::Error> + Send + Sync + 'static,
    K: Keying<R> + Send + Sync + 'static,
    X: Reads<R> + Send + Sync + 'static,
    I: Idempotence<R> + Send + Sync + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    /// Always ready. Each attempt waits for the inner service itself, so the timeout bounds that
    /// wait, and an open breaker refuses without it.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let (layer, inner) = (self.layer.clone(), self.inner.clone());
        Box::pin(async move {
            let mut call = Request::new(&layer.policy);
            layer.key.apply(&request, &mut call);
            layer.reads.apply(&request, &mut call);
            let is_idempotent = layer.idempotent.holds_for(&request);
            let attempt = move || {
                // Readiness does not pass to a clone, so the one that is readied is the one called.
                let (mut inner, request) = (inner.clone(), request.clone());
                async move {
                    poll_fn(|cx| inner.poll_ready(cx)).await?;
                    exchange(is_idempotent, || inner.call(request)).await
                }
            };
            call.send(&Judging(&layer.classify), attempt).await
        })
    }
}

mod sealed {
    use super::{Request, Verdict};

    pub trait Judge<T, E> {
        fn verdict(&self, result: &Result<T, E>) -> Verdict;

        fn log_text(&self, _: &Result<T, E>) -> Option<String> {
            None
        }
    }

    pub trait Idempotence<R> {
        fn holds_for(&self, request: &R) -> bool;
    }

    pub trait Reads<R> {
        fn apply(&self, request: &R, call: &mut Request<'_>);
    }

    pub trait Keying<R> {
        fn apply(&self, request: &R, call: &mut Request<'_>);
    }
}

struct Judging<'a, C>(&'a C);

impl<T, E, C: Judge<T, E>> Protocol<T, E> for Judging<'_, C> {
    fn verdict(&self, result: &Result<T, E>) -> Verdict {
        self.0.verdict(result)
    }

    fn log_text(&self, result: &Result<T, E>) -> Option<String> {
        self.0.log_text(result)
    }
}

impl<T, E: Classify> Judge<T, E> for ByError {
    fn verdict(&self, result: &Result<T, E>) -> Verdict {
        result.as_ref().err().map_or(Verdict::healthy(), verdict_on)
    }

    fn log_text(&self, result: &Result<T, E>) -> Option<String> {
        result.as_ref().err()?.log_text()
    }
}

impl<T, E, F: Fn(&Result<T, E>) -> Verdict> Judge<T, E> for F {
    fn verdict(&self, result: &Result<T, E>) -> Verdict {
        self(result)
    }
}

impl<R> Idempotence<R> for AllWrites {
    fn holds_for(&self, _: &R) -> bool {
        false
    }
}

impl<R, F: Fn(&R) -> bool> Idempotence<R> for F {
    fn holds_for(&self, request: &R) -> bool {
        self(request)
    }
}

impl<R> Keying<R> for NoKey {
    fn apply(&self, _: &R, _: &mut Request<'_>) {}
}

impl<R, Key: Display, F: Fn(&R) -> Key> Keying<R> for F {
    fn apply(&self, request: &R, call: &mut Request<'_>) {
        call.key(self(request));
    }
}

impl<R> Reads<R> for () {
    fn apply(&self, _: &R, _: &mut Request<'_>) {}
}

impl<R, F: Fn(&R) -> u64, X: Reads<R>> Reads<R> for CostBy<F, X> {
    fn apply(&self, request: &R, call: &mut Request<'_>) {
        self.1.apply(request, call);
        call.cost(self.0(request));
    }
}

impl<R, T: Display, F: Fn(&R) -> T, X: Reads<R>> Reads<R> for TenantBy<F, X> {
    fn apply(&self, request: &R, call: &mut Request<'_>) {
        self.1.apply(request, call);
        call.tenant(self.0(request));
    }
}
