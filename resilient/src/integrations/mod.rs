//! Other crates' types, one feature and one file each.

#![allow(clippy::duplicate_mod, reason = "two versions of a crate compile the same code")]

#[cfg(feature = "axum-0_8")]
pub mod axum_0_8;
#[cfg(feature = "bb8-0_9")]
mod bb8_0_9;
#[cfg(feature = "deadpool-0_13")]
mod deadpool_0_13;
#[cfg(any(
    feature = "axum-0_8",
    feature = "reqwest-0_12",
    feature = "reqwest-0_13",
    feature = "tonic-0_14"
))]
mod headers;
#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13"))]
mod http_quota;
#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13"))]
mod http_request;
#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13"))]
mod http_status;
#[cfg(feature = "metrics-0_24")]
pub mod metrics_0_24;
#[cfg(feature = "metrics-0_25")]
pub mod metrics_0_25;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
mod mysql;
#[cfg(feature = "redis-1")]
mod redis_1;
#[cfg(feature = "reqwest-0_12")]
pub mod reqwest_0_12;
#[cfg(feature = "reqwest-0_13")]
pub mod reqwest_0_13;
#[cfg(feature = "reqwest-middleware-0_5")]
pub mod reqwest_middleware_0_5;
#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
mod server;
#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
mod shed;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9", feature = "tokio-postgres-0_7"))]
mod sqlstate;
#[cfg(feature = "sqlx-0_8")]
mod sqlx_0_8;
#[cfg(feature = "sqlx-0_9")]
mod sqlx_0_9;
#[cfg(feature = "tokio-postgres-0_7")]
mod tokio_postgres_0_7;
#[cfg(feature = "tonic-0_14")]
pub mod tonic_0_14;
#[cfg(feature = "tower-0_5")]
pub mod tower_0_5;
