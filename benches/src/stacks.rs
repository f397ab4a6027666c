//! The same protection from each library: 3 retries, around a breaker, around a timeout of 1 s.

use std::future::poll_fn;
use std::hint::black_box;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use layered::{Execute, Stack as _};
use recloser::{AsyncRecloser, Recloser};
use resilient::tower_0_5::PolicyLayer;
use resilient::{BreakerConfig, Policy, Verdict, resilient};
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_resilience::circuitbreaker::{CircuitBreakerError, CircuitBreakerLayer};

pub const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Body {
    Ready,
    /// Wakes itself and returns `Pending` once, which is the cheapest way through the scheduler.
    Suspends,
    Fails,
}

#[derive(Debug)]
pub enum Fault {
    Down,
    TimedOut,
    Refused,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Fault {}

impl From<resilient::Error> for Fault {
    fn from(error: resilient::Error) -> Self {
        if error.kind() == resilient::ErrorKind::Open { Self::Refused } else { Self::TimedOut }
    }
}

pub type Answer = Result<u64, Fault>;

/// One handle for each task. Clones share a breaker.
pub trait Stack: Clone + Send + 'static {
    fn call(&mut self, body: Body) -> impl Future<Output = Answer> + Send;
}

pub async fn work(body: Body) -> Answer {
    let mut suspend = matches!(body, Body::Suspends);
    poll_fn(|cx| {
        if !std::mem::take(&mut suspend) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    if matches!(body, Body::Fails) { Err(Fault::Down) } else { Ok(black_box(1)) }
}

#[derive(Clone)]
pub struct Bare;

impl Stack for Bare {
    fn call(&mut self, body: Body) -> impl Future<Output = Answer> + Send {
        work(body)
    }
}

#[derive(Clone)]
pub struct Ours;

impl Ours {
    pub fn closed() -> Self {
        // The cooldown outlasts a round of refusals, as the peers' do. With a rate given, `Fault` needs no verdict.
        let config = BreakerConfig::new().failure_rate(0.95).cooldown(Duration::from_secs(30));
        resilient::breaker("orders").configure(config).unwrap();
        resilient::breaker("orders").reset();
        Self
    }
}

impl Stack for Ours {
    #[resilient(timeout = "1s", retries = 3, breaker = "orders")]
    async fn call(&mut self, body: Body) -> Answer {
        work(body).await
    }
}

#[derive(Clone)]
pub struct Keyed;

impl Stack for Keyed {
    #[resilient(timeout = "1s", retries = 3, breaker = "hosts", key = black_box("api.example.com"))]
    async fn call(&mut self, body: Body) -> Answer {
        work(body).await
    }
}

#[derive(Clone)]
pub struct Backon(AsyncRecloser);

impl Backon {
    pub fn closed() -> Self {
        Self(Recloser::default().into())
    }
}

impl Stack for Backon {
    async fn call(&mut self, body: Body) -> Answer {
        let attempt = || async {
            let timed = async {
                tokio::time::timeout(TIMEOUT, work(body)).await.unwrap_or(Err(Fault::TimedOut))
            };
            self.0.call(timed).await.map_err(|error| match error {
                recloser::Error::Inner(fault) => fault,
                recloser::Error::Rejected => Fault::Refused,
            })
        };
        let backoff =
            ExponentialBuilder::new().with_max_times(3).with_min_delay(Duration::from_millis(100));
        attempt.retry(backoff).when(|fault| !matches!(fault, Fault::Refused)).await
    }
}

pub struct Seatbelt<S>(Arc<S>);

impl<S> Clone for Seatbelt<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub fn seatbelt() -> impl Stack {
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let recovery = |answer: &Answer| match answer {
        Ok(_) | Err(Fault::Refused) => RecoveryInfo::never(),
        Err(_) => RecoveryInfo::retry(),
    };
    let layers = (
        seatbelt::retry::Retry::layer("retry", &context)
            .clone_input()
            .max_retry_attempts(3)
            .base_delay(Duration::from_millis(100))
            .recovery_with(move |answer: &Answer, _| recovery(answer)),
        seatbelt::breaker::Breaker::layer("breaker", &context)
            .recovery_with(move |answer: &Answer, _| recovery(answer))
            .rejected_input_error(|_, _| Fault::Refused),
        seatbelt::timeout::Timeout::layer("timeout", &context)
            .timeout_error(|_| Fault::TimedOut)
            .timeout(TIMEOUT),
        Execute::new(work),
    );
    Seatbelt(Arc::new(layers.into_service()))
}

impl<S: layered::Service<Body, Out = Answer> + 'static> Stack for Seatbelt<S> {
    fn call(&mut self, body: Body) -> impl Future<Output = Answer> + Send {
        self.0.execute(body)
    }
}

#[derive(Clone)]
pub struct Tower<S>(S);

#[derive(Clone)]
struct RetriesLeft(u32);

impl tower::retry::Policy<Body, u64, Fault> for RetriesLeft {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, _: &mut Body, answer: &mut Answer) -> Option<Self::Future> {
        self.0 = self
            .0
            .checked_sub(1)
            .filter(|_| matches!(answer, Err(Fault::Down | Fault::TimedOut)))?;
        Some(tokio::time::sleep(Duration::from_millis(100)))
    }

    fn clone_request(&mut self, body: &Body) -> Option<Body> {
        Some(*body)
    }
}

pub fn tower() -> impl Stack {
    let service = ServiceBuilder::new()
        .retry(RetriesLeft(3))
        .map_err(|error| match error {
            CircuitBreakerError::OpenCircuit => Fault::Refused,
            _ => Fault::Down,
        })
        .layer(CircuitBreakerLayer::builder().build().expect("the defaults are valid"))
        .timeout(TIMEOUT)
        .service_fn(work);
    Tower(service)
}

pub fn our_layer() -> impl Stack {
    let policy = Policy::new().timeout(TIMEOUT).retries(3).breaker("layer");
    let layer =
        PolicyLayer::new(policy).idempotent(|_: &Body| true).classify(
            |answer: &Answer| match answer {
                Ok(_) => Verdict::healthy(),
                Err(_) => Verdict::failure().retry(),
            },
        );
    Tower(ServiceBuilder::new().layer(layer).service_fn(work))
}

impl<S> Stack for Tower<S>
where
    S: Service<Body, Response = u64, Error = Fault, Future: Send> + Clone + Send + 'static,
{
    async fn call(&mut self, body: Body) -> Answer {
        self.0.ready().await?.call(body).await
    }
}
