//! Other crates' adaptive limiters, on their defaults, with the same timeout, retries and budget.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use resilient::Policy;
use tokio::time::{Instant, timeout_at};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt, service_fn};
use tower_acc::ConcurrencyLimit;
use tower_resilience_adaptive::{AdaptiveService, Aimd, ConcurrencyAlgorithm, Gradient2, Vegas};

use crate::SEED;
use crate::simulation::{self, Dependency, Record, Scenario, Unavailable};

/// A request is its deadline.
type Stack = BoxCloneSyncService<Instant, (), Unavailable>;
pub type Limiter = fn(Stack) -> Stack;

pub const PEERS: [(&str, Limiter); 6] = [
    ("tower-resilience Aimd", |inner| resilience(inner, Aimd::builder().build().unwrap())),
    ("tower-resilience Vegas", |inner| resilience(inner, Vegas::builder().build().unwrap())),
    ("tower-resilience Gradient2", |inner| {
        resilience(inner, Gradient2::builder().build().unwrap())
    }),
    ("tower-acc Aimd", |inner| acc(inner, tower_acc::Aimd::default())),
    ("tower-acc Vegas", |inner| acc(inner, tower_acc::Vegas::default())),
    ("tower-acc Gradient2", |inner| acc(inner, tower_acc::Gradient2::default())),
];

/// What becomes of a call that finds the limiter full.
#[derive(Clone, Copy)]
pub enum Excess {
    Waits,
    IsShed,
}

fn resilience(inner: Stack, algorithm: impl ConcurrencyAlgorithm + 'static) -> Stack {
    Stack::new(AdaptiveService::new(inner, Arc::new(algorithm)).map_err(|_| Unavailable::Refused))
}

fn acc(inner: Stack, algorithm: impl tower_acc::Algorithm + Send + 'static) -> Stack {
    Stack::new(ConcurrencyLimit::new(inner, algorithm))
}

pub async fn run(scenario: Scenario, limiter: Limiter, excess: Excess) -> Record {
    let timeout = Duration::from_secs_f64(scenario.timeout);
    simulation::run(&scenario, SEED, |dependency| {
        let (stack, policy) = (limiter(timed(dependency)), Arc::new(Policy::new().retries(3)));
        move || -> Pin<Box<dyn Future<Output = bool> + Send>> {
            let (stack, policy) = (stack.clone(), policy.clone());
            Box::pin(async move {
                let attempt = || attempt(stack.clone(), excess, Instant::now() + timeout);
                policy.call(attempt).await.unwrap_or(false)
            })
        }
    })
    .await
}

/// The timeout is inside the limiter, since these learn from an error and not from a dropped call.
fn timed(dependency: Arc<Dependency>) -> Stack {
    Stack::new(service_fn(move |deadline| {
        let dependency = dependency.clone();
        async move {
            timeout_at(deadline, dependency.request()).await.unwrap_or(Err(Unavailable::Refused))
        }
    }))
}

/// `Ok(false)` is a call that got no place. Like `Busy`, it is not retried.
async fn attempt(mut stack: Stack, excess: Excess, deadline: Instant) -> Result<bool, Unavailable> {
    let has_place = match excess {
        Excess::Waits => matches!(timeout_at(deadline, stack.ready()).await, Ok(Ok(_))),
        Excess::IsShed => {
            poll_fn(|cx| Poll::Ready(matches!(stack.poll_ready(cx), Poll::Ready(Ok(()))))).await
        }
    };
    if has_place { stack.call(deadline).await.map(|()| true) } else { Ok(false) }
}
