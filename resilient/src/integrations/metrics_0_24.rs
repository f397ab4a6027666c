//! The [`snapshot`](crate::snapshot()) as metrics, through version 0.24 of the `metrics` facade.
//!
//! Each version has its own recorder, so your exporter must use the same one, as
//! metrics-exporter-prometheus 0.16 to 0.18 does. With any other, nothing is exported.

use ::metrics_0_24 as metrics;

#[path = "versioned/metrics.rs"]
mod versioned;

pub use versioned::publish;
