//! The rules of the runtime, through its public API and on tokio's paused clock.

mod adaptive;
mod batches;
mod blips;
mod budget;
mod cancellation;
#[cfg(feature = "hooks")]
mod chaos;
mod coalesce;
mod concurrency;
mod deadlines;
mod delays;
mod details;
mod errors;
mod executor;
mod finishing;
mod functions;
mod hedge;
mod keys;
mod layout;
mod lending;
mod lockouts;
mod long_streams;
mod model;
mod nesting;
mod observing;
mod opening;
mod overloads;
mod patience;
mod peers;
mod permits;
mod persist;
mod probes;
mod quiet;
mod quotas;
mod rates;
mod recognizing;
mod recovery;
mod refusals;
mod replica_limits;
mod replica_replies;
mod replicas;
mod retries;
mod settings;
mod slow_successes;
mod snapshots;
mod spawning;
mod stale;
mod statistics;
mod streams;
mod tenants;
mod threads;
mod unexplained;
mod waiting;
mod work;
mod writes;

mod prelude {
    pub use std::time::Duration;

    pub use resilient::{
        Breaker, BreakerConfig, BudgetConfig, ErrorKind, Mode, Policy, Reason, State, Verdict,
        deadline, resilient,
    };
    pub use resilient_workspace::*;
    pub use tokio::time::{advance, sleep};

    pub fn owned(config: BreakerConfig) -> Breaker {
        Breaker::new("db", config).unwrap()
    }

    pub fn reason(breaker: &Breaker) -> Option<Reason> {
        breaker.stats().last_transition().map(|(reason, _)| reason)
    }

    /// A breaker that had successes long ago, and has just opened.
    pub async fn just_opened(config: BreakerConfig) -> Breaker {
        let breaker = Breaker::new(fresh_name(), config).unwrap();
        feed(&breaker, "SS");
        sleep(secs(20)).await;
        while breaker.state() == State::Closed {
            feed(&breaker, "F");
        }
        breaker
    }

    pub async fn after(delay: Duration, result: Result<(), Fault>) -> Result<(), Fault> {
        sleep(delay).await;
        result
    }

    /// One call through the breaker, which takes this long.
    pub async fn call(
        breaker: &Breaker,
        delay: Duration,
        result: Result<(), Fault>,
    ) -> Result<(), Fault> {
        Policy::new().breaker(breaker).call(|| after(delay, result.clone())).await
    }
}
