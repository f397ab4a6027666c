//! Other crates and other programs, for real and on loopback.
//!
//! A test that needs a program installed is `#[ignore]`d, and `.ci/run` runs it.

mod batch;
#[cfg(all(feature = "pools", unix))]
mod checkout;
#[cfg(all(feature = "pools", unix))]
mod coalesce;
#[cfg(feature = "operate")]
mod config;
mod events;
#[cfg(feature = "grpc")]
mod foreign_clients;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "grpc")]
mod grpc_client;
mod handlers;
#[cfg(feature = "grpc")]
mod hops;
mod http;
mod http_writes;
mod layer;
mod limits;
#[cfg(feature = "operate")]
mod metrics;
mod middleware;
#[cfg(all(feature = "pools", unix))]
mod mysql;
mod peers;
#[cfg(all(feature = "pools", unix))]
mod pgbouncer;
#[cfg(all(feature = "pools", unix))]
mod postgres;
#[cfg(all(feature = "pools", unix))]
mod postgres_verdicts;
#[cfg(feature = "operate")]
mod prometheus;
mod quotas;
#[cfg(all(feature = "redis", unix))]
mod redis;
#[cfg(feature = "operate")]
mod reload;
mod reqwest_versions;
mod shedding;
#[cfg(feature = "pools")]
mod sqlite;
#[cfg(feature = "older")]
mod sqlx_versions;
#[cfg(feature = "telemetry")]
mod traces;
mod write_trees;

// Which of these are used depends on the features.
#[allow(unused_imports)]
mod prelude {
    pub use std::sync::Arc;
    pub use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    pub use std::time::Duration;

    pub use resilient::testing::isolate;
    pub use resilient::{
        BreakerConfig, Classify, Mode, Policy, State, Verdict, deadline, resilient,
    };
    pub use resilient_workspace::*;
    pub use tokio::time::sleep;

    pub const LOST: Verdict = Verdict::failure().retry();
    pub const UNREACHED: Verdict = LOST.not_applied();

    /// Waits up to 30 s for something that another thread or process will bring about.
    #[cfg(any(feature = "grpc", feature = "operate", feature = "pools", feature = "redis"))]
    pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
        let start = std::time::Instant::now();
        while !is_so().await {
            assert!(start.elapsed() < secs(30), "gave up waiting until {what}");
            sleep(ms(20)).await;
        }
    }

    /// The verdict on an error, which must be the same behind anyhow and `delegate`.
    pub fn verdict_on<E: Classify + std::error::Error + Send + Sync + 'static>(
        error: E,
    ) -> Verdict {
        #[derive(Classify)]
        #[classify(delegate)]
        struct Wrapper<E>(E);

        let wrapper = Wrapper(error);
        let (direct, delegated) = (wrapper.0.classify(), wrapper.classify());
        assert_eq!(
            [delegated, anyhow::Error::new(wrapper.0).context("outer").classify()],
            [direct; 2]
        );
        direct
    }
}
