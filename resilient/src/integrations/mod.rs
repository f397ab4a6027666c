//! Other crates' types, one feature and one file each.

#[cfg(feature = "axum-0_8")]
pub mod axum_0_8;
#[cfg(feature = "bb8-0_9")]
mod bb8_0_9;
#[cfg(feature = "deadpool-0_13")]
mod deadpool_0_13;
#[cfg(any(feature = "axum-0_8", feature = "reqwest-0_13", feature = "tonic-0_14"))]
mod headers;
#[cfg(feature = "metrics-0_25")]
pub mod metrics_0_25;
#[cfg(feature = "reqwest-0_13")]
pub mod reqwest_0_13;
#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
mod server;
#[cfg(any(feature = "sqlx-0_9", feature = "tokio-postgres-0_7"))]
mod sqlstate;
#[cfg(feature = "sqlx-0_9")]
mod sqlx_0_9;
#[cfg(feature = "tokio-postgres-0_7")]
mod tokio_postgres_0_7;
#[cfg(feature = "tonic-0_14")]
pub mod tonic_0_14;

use crate::classify::{Recognizer, recognize};

/// The errors that are recognized inside anyhow, eyre and `Box<dyn Error>`.
///
/// A `#[error(transparent)]` wrapper hides the error that it wraps but not that error's source, so
/// the database errors are listed at both levels.
pub(crate) const KNOWN: &[Recognizer] = &[
    recognize::<crate::Error>,
    recognize::<std::io::Error>,
    #[cfg(feature = "sqlx-0_9")]
    recognize::<sqlx::Error>,
    #[cfg(feature = "sqlx-0_9")]
    recognize::<Box<dyn sqlx::error::DatabaseError>>,
    #[cfg(feature = "tokio-postgres-0_7")]
    recognize::<tokio_postgres::Error>,
    #[cfg(feature = "tokio-postgres-0_7")]
    recognize::<tokio_postgres::error::DbError>,
    #[cfg(all(feature = "deadpool-0_13", feature = "tokio-postgres-0_7"))]
    recognize::<deadpool::managed::PoolError<tokio_postgres::Error>>,
    #[cfg(feature = "deadpool-0_13")]
    recognize::<deadpool::managed::PoolError<std::io::Error>>,
    #[cfg(all(feature = "bb8-0_9", feature = "tokio-postgres-0_7"))]
    recognize::<bb8::RunError<tokio_postgres::Error>>,
    #[cfg(feature = "bb8-0_9")]
    recognize::<bb8::RunError<std::io::Error>>,
    #[cfg(feature = "reqwest-0_13")]
    recognize::<reqwest_0_13::Error>,
    #[cfg(feature = "reqwest-0_13")]
    recognize::<reqwest::Error>,
    #[cfg(feature = "tonic-0_14")]
    recognize::<tonic::Status>,
];
