//! Keeps a slow database or a dead peer from taking a tokio service down with it.
//!
//! ```
//! use resilient::{Classify, resilient};
//!
//! #[derive(Debug, Classify)]
//! enum OrderError {
//!     #[classify(healthy)]
//!     NotFound,
//!     #[classify(failure, retry)]
//!     Unavailable,
//!     #[classify(delegate)]
//!     Stopped(resilient::Error),
//! }
//!
//! impl From<resilient::Error> for OrderError {
//!     fn from(error: resilient::Error) -> Self {
//!         Self::Stopped(error)
//!     }
//! }
//!
//! #[resilient(timeout = "1s", retries = 3, breaker = "orders")]
//! async fn order_total(id: u64) -> Result<u32, OrderError> {
//!     // One attempt.
//!     if id == 7 { Ok(42) } else { Err(OrderError::NotFound) }
//! }
//! ```
//!
//! Any error type will do, but without [`Classify`] a "not found" is retried and counted as a failure.
//!
//! | To | See |
//! |---|---|
//! | protect a function, or give it a fallback | [`#[resilient]`](macro@resilient) |
//! | protect any async block | [`Policy`] |
//! | let equal calls share one run | [`coalesce`](macro@resilient#coalesce) |
//! | keep a write from being repeated | [`write()`], [`idempotent`](macro@resilient#idempotent) |
//! | let a job that has written finish, also at shutdown | [`finishing()`], [`drain()`] |
//! | say which errors count | [`Classify`], [`Verdict`], [`recognize()`] |
//! | tune or override a breaker | [`breaker()`], [`BreakerConfig`] |
//! | keep to a quota, or say which calls go first | [`BreakerConfig::max_rate`], [`BreakerConfig::max_cost`], [`Priority`] |
//! | choose among several hosts | [`Replicas`] |
//! | cap retries | [`budget()`], [`BudgetConfig`] |
//! | set or read the time left | [`deadline`] |
//! | learn the attempt's number, or get an idempotency key | [`attempt()`] |
//! | take a permit by hand, or write an integration | [`Breaker::acquire`], [`extend`] |
//! | see what is happening | [`snapshot()`], [`transitions()`], [`report()`], [`log_details()`] |
//!
//! # Features
//!
//! None is on by default. One for another crate carries that crate's version, and turns on none of
//! its TLS, drivers or runtimes.
//!
//! | Feature | Gives |
//! |---|---|
//! | `stale` | `StaleCache`, for serving the last good value |
//! | `stream` | `Policy::stream` and `Policy::resume` |
//! | `serde` | `Config`, and `Serialize` for the snapshot |
//! | `chaos` | `chaos::inject`, for injected faults |
//! | `fleet` | `fleet::Fleet`, for one quota and one switch across processes |
//! | `testing` | `testing::isolate` |
//! | `metrics-0_24`, `metrics-0_25` | `publish`, in the module of that name |
//! | `sqlx-0_8`, `sqlx-0_9`, `deadpool-0_13`, `bb8-0_9`, `tokio-postgres-0_7`, `redis-1` | verdicts for their errors |
//! | `diesel-2`, `sea-orm-2`, `aws-smithy-1`, `object_store-0_14` | the same, for an ORM or an SDK |
//! | `actix-web-4`, `axum-0_8`, `reqwest-0_12`, `reqwest-0_13`, `tonic-0_14` | deadlines, priorities and "do not retry" between services; shedding a server's overload |
//! | `http-1` | `http`, which does the same for any other client or server |
//! | `tower-0_5`, `reqwest-middleware-0_5`, `tonic-0_14` | a `Policy` for a whole client |

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(
    not(feature = "http-1"),
    allow(
        dead_code,
        reason = "only `http` uses parts of the core, so a build with it finds what is dead"
    )
)]

// Each module imports only from those above it. docs/architecture.md has the map.
mod base;

mod limit;
mod outcome;

mod context;

mod retry;

mod breaker;

mod registry;

mod coalesce;

mod call;

#[cfg(feature = "chaos")]
pub mod chaos;
#[cfg(feature = "serde")]
mod config;
pub mod extend;
mod fallback;
mod finishing;
#[cfg(feature = "fleet")]
pub mod fleet;
#[cfg(feature = "http-1")]
pub mod http;
mod observe;
mod policy;
mod replicas;
#[cfg(feature = "stream")]
mod stream;
#[cfg(feature = "testing")]
pub mod testing;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;
mod integrations;

pub use breaker::Breaker;
pub use breaker::feed::Transition;
pub use breaker::settings::BreakerConfig;
pub use breaker::state::{Mode, Reason, State};
pub use breaker::stats::{Counts, Stats};
pub use call::choice::AsBreaker;
pub use call::permit::{Demand, Permit};
#[cfg(feature = "serde")]
pub use config::Config;
pub use context::attempt::{Attempt, attempt};
pub use context::deadline;
pub use context::usage::spent;
pub use context::write::write;
pub use fallback::report::{Report, report};
#[cfg(feature = "stale")]
pub use fallback::stale::StaleCache;
pub use finishing::{drain, finishing};
#[cfg(feature = "actix-web-4")]
pub use integrations::actix_web_4;
#[cfg(feature = "axum-0_8")]
pub use integrations::axum_0_8;
#[cfg(feature = "diesel-2")]
pub use integrations::diesel_2;
#[cfg(feature = "metrics-0_24")]
pub use integrations::metrics_0_24;
#[cfg(feature = "metrics-0_25")]
pub use integrations::metrics_0_25;
#[cfg(feature = "reqwest-0_12")]
pub use integrations::reqwest_0_12;
#[cfg(feature = "reqwest-0_13")]
pub use integrations::reqwest_0_13;
#[cfg(feature = "reqwest-middleware-0_5")]
pub use integrations::reqwest_middleware_0_5;
#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
pub use integrations::server_layer;
#[cfg(feature = "tonic-0_14")]
pub use integrations::tonic_0_14;
#[cfg(feature = "tower-0_5")]
pub use integrations::tower_0_5;
pub use observe::function_stats::FunctionStats;
pub use observe::overrides::Override;
pub use observe::quotas::QuotaStats;
pub use observe::snapshot::{Snapshot, snapshot};
pub use observe::transitions::{Transitions, transitions};
pub use outcome::cause::Cause;
pub use outcome::classify::Classify;
pub use outcome::config_error::ConfigError;
pub use outcome::error::{Error, ErrorKind};
pub use outcome::has_verdict::HasVerdict;
pub use outcome::priority::Priority;
pub use outcome::recognize::recognize;
pub use outcome::verdict::Verdict;
pub use policy::Policy;
pub use registry::{breaker, budget, log_details};
pub use replicas::stats::ReplicaStats;
pub use replicas::{Replica, Replicas};
pub use retry::budget::Budget;
pub use retry::hedge::Hedge;
pub use retry::{account::BudgetStats, settings::BudgetConfig};
#[cfg(feature = "stream")]
pub use stream::PolicyStream;

#[doc = include_str!("reference/resilient.md")]
pub use resilient_macros::resilient;

#[doc = include_str!("reference/classify.md")]
pub use resilient_macros::Classify;

/// Gives a function a [fallback](macro@resilient#fallbacks). Write it below `#[resilient]`.
///
/// There it needs no import. Anywhere else, this macro only says where it belongs.
pub use resilient_macros::fallback;
