//! A simulated dependency in every kind of trouble, and callers of every shape.

pub mod callers;
mod dependency;
pub mod features;
pub mod overloads;
pub mod plain;
pub mod quota;
mod record;
pub mod replica_worlds;
pub mod replicas;
mod scenarios;
mod targets;
pub mod worlds;

use std::sync::Arc;
use std::time::Duration;

pub use dependency::{Dependency, Unavailable};
use fastrand::Rng;
use futures_util::future::try_join_all;
pub use record::Record;
use resilient::{Breaker, BreakerConfig, Policy};
pub use scenarios::{Arrivals, Kind, Phase, Scenario, Throttle, UNLIMITED};
pub use targets::{Score, scores};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// Runs a scenario on tokio's clock. `client` is called once for each client, and gives what makes
/// one call and says whether it succeeded.
pub async fn run<C, F>(
    scenario: &Scenario,
    seed: u64,
    mut client: impl FnMut(Arc<Dependency>) -> C,
) -> Record
where
    C: Fn() -> F,
    F: Future<Output = bool> + Send + 'static,
{
    let mut rng = Rng::with_seed(seed);
    // The library draws its jitter from this thread's generator.
    fastrand::seed(rng.u64(..));
    let dependency = Arc::new(Dependency::new(scenario.clone(), rng.fork()));
    let clients: Vec<C> = (0..scenario.clients).map(|_| client(dependency.clone())).collect();
    let (mut calls, mut ended, mut due) = (JoinSet::new(), Vec::new(), 0.0);
    while due < scenario.length() {
        dependency.sleep_until(due).await;
        let phase = scenario.phase_at(due);
        let gap = -(1.0 - rng.f64()).ln() / phase.calls_per_second * scenario.fan_out as f64;
        let (size, next) = match scenario.arrivals {
            Arrivals::InGroupsOf(size) => (size, due + gap * size as f64),
            Arrivals::List(size) => (size, f64::MAX),
        };
        let bursts =
            phase.bursts.filter(|(every, _)| (next / every).floor() > (due / every).floor());
        for _ in 0..size + bursts.map_or(0, |(_, size)| size) {
            let (client, clock) = (rng.usize(..clients.len()), dependency.clone());
            let call = clients[client]();
            calls.spawn(async move {
                let succeeded = call.await;
                record::Call { client, arrived: due, ended: clock.now(), succeeded }
            });
        }
        ended.extend(std::iter::from_fn(|| calls.try_join_next()).map(Result::unwrap));
        due = next;
    }
    ended.extend(calls.join_all().await);
    Record::new(scenario.clone(), ended, dependency.take_seen())
}

/// Runs a scenario with its retries and its timeout, through a breaker for each client, or none.
pub async fn run_with(scenario: &Scenario, seed: u64, config: Option<BreakerConfig>) -> Record {
    run_adjusted(scenario, seed, config, |policy| policy).await
}

/// Like `run_with`, with a change to each client's policy.
pub async fn run_adjusted(
    scenario: &Scenario,
    seed: u64,
    config: Option<BreakerConfig>,
    adjust: impl Fn(Policy) -> Policy,
) -> Record {
    let (mut number, fan_out) = (0, scenario.fan_out);
    let patience = scenario.callers_leave_after.map(Duration::from_secs_f64);
    run(scenario, seed, |dependency| {
        number += 1;
        let policy = Policy::new().timeout(Duration::from_secs_f64(scenario.timeout));
        let policy = policy.retries(scenario.retries);
        // The name is also the budget's, which nothing else running at the same time may share.
        let name = format!("{:p} {number}", &*dependency);
        let breaker = config.clone().map(|config| Breaker::new(name, config).unwrap());
        let policy = Arc::new(breaker.into_iter().fold(adjust(policy), Policy::breaker));
        move || {
            let (policy, dependency) = (policy.clone(), dependency.clone());
            async move {
                let request = || policy.call(|| dependency.request());
                let call = async {
                    match fan_out {
                        1 => request().await,
                        _ => policy
                            .call(|| try_join_all((0..fan_out).map(|_| request())))
                            .await
                            .map(drop),
                    }
                };
                match patience {
                    Some(patience) => {
                        timeout(patience, call).await.is_ok_and(|result| result.is_ok())
                    }
                    None => call.await.is_ok(),
                }
            }
        }
    })
    .await
}
