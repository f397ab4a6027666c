//! Other crates' types, one feature and one file each. They use only what the crate exports.

#![allow(clippy::duplicate_mod, reason = "two versions of a crate compile the same code")]

/// `Classify::as_std_error`, for a type that is an `Error`.
#[allow(unused_macros, reason = "each integration is a feature")]
macro_rules! as_std_error {
    () => {
        fn as_std_error(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(self)
        }
    };
}

#[cfg(feature = "actix-web-4")]
pub mod actix_web_4;
#[cfg(feature = "aws-smithy-1")]
mod aws_smithy_1;
#[cfg(feature = "axum-0_8")]
pub mod axum_0_8;
#[cfg(feature = "bb8-0_9")]
mod bb8_0_9;
#[cfg(feature = "deadpool-0_13")]
mod deadpool_0_13;
#[cfg(feature = "diesel-2")]
pub mod diesel_2;
#[cfg(feature = "metrics-0_24")]
pub mod metrics_0_24;
#[cfg(feature = "metrics-0_25")]
pub mod metrics_0_25;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
mod mysql;
#[cfg(feature = "object_store-0_14")]
mod object_store_0_14;
#[cfg(any(feature = "diesel-2", feature = "tokio-postgres-0_7"))]
mod postgres_driver;
#[cfg(feature = "redis-1")]
mod redis_1;
#[cfg(feature = "reqwest-0_12")]
pub mod reqwest_0_12;
#[cfg(feature = "reqwest-0_13")]
pub mod reqwest_0_13;
#[cfg(feature = "reqwest-middleware-0_5")]
pub mod reqwest_middleware_0_5;
#[cfg(feature = "sea-orm-2")]
mod sea_orm_2;
#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
pub mod server_layer;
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
