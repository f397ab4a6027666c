//! Ways to count that the breaker and the budget share.

mod ring;
mod stripes;
mod tally;

pub(crate) use ring::{Ring, STEPS};
pub(crate) use stripes::{Stripes, this_thread};
pub(crate) use tally::{Batch, Tally};
