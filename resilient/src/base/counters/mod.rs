//! Ways to count that the breaker and the budget share.

mod ring;
mod stripes;
#[cfg_attr(all(test, resilient_loom), path = "threads_under_loom.rs")]
mod threads;

pub(crate) use ring::{Ring, STEPS};
pub(crate) use stripes::{Counters, Spread, Stripes};
