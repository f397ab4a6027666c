//! Ways to count that the breaker and the budget share.

mod ring;
mod stripes;
mod threads;

pub(crate) use ring::{Ring, STEPS};
pub(crate) use stripes::{Counters, Stripes};
