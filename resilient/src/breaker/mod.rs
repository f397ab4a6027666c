//! The circuit breaker: its decisions in `machine`, their shared form in `circuit`, and its statistics.

pub(crate) mod circuit;
pub(crate) mod config;
pub(crate) mod feed;
pub(crate) mod keys;
pub(crate) mod latency;
pub(crate) mod machine;
pub(crate) mod meter;
mod runs;
mod silence;
pub(crate) mod state;
pub(crate) mod stats;
pub(crate) mod tally;
pub(crate) mod window;
