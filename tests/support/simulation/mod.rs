//! A simulated dependency in every kind of trouble, and callers that arrive whatever it does.

mod dependency;
mod record;
mod scenarios;

use std::sync::Arc;
use std::time::Duration;

pub use dependency::{Dependency, Unavailable};
use fastrand::Rng;
pub use record::Record;
use resilient::{Breaker, BreakerConfig, Policy};
pub use scenarios::{Kind, Phase, Scenario};
use tokio::task::JoinSet;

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
        let next = due - (1.0 - rng.f64()).ln() / phase.calls_per_second;
        let bursts =
            phase.bursts.filter(|(every, _)| (next / every).floor() > (due / every).floor());
        for _ in 0..1 + bursts.map_or(0, |(_, size)| size) {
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
    Record::new(scenario.clone(), ended, dependency.attempts_in_trouble())
}

/// Runs a scenario with `retries = 3` and its timeout, through a breaker for each client, or none.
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
    let mut number = 0;
    run(scenario, seed, |dependency| {
        number += 1;
        let policy = Policy::new().timeout(Duration::from_secs_f64(scenario.timeout)).retries(3);
        // The name is also the budget's, which nothing else running at the same time may share.
        let name = format!("{:p} {number}", &*dependency);
        let breaker = config.clone().map(|config| Breaker::new(name, config).unwrap());
        let policy = Arc::new(breaker.into_iter().fold(adjust(policy), Policy::breaker));
        move || {
            let (policy, dependency) = (policy.clone(), dependency.clone());
            async move { policy.call(|| dependency.request()).await.is_ok() }
        }
    })
    .await
}
