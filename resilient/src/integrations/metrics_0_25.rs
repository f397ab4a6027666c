//! The [`snapshot`](crate::snapshot()) as metrics, through version 0.25 of the `metrics` facade.
//!
//! Each version has its own recorder, so your exporter must use the same one, as
//! metrics-exporter-prometheus 0.19 does. With any other, nothing is exported.

use ::metrics;

#[path = "versioned/metrics.rs"]
mod versioned;

pub use versioned::publish;
