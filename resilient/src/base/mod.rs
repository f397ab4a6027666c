//! Tools that know nothing of this product.

pub(crate) mod counters;
pub(crate) mod generations;
pub(crate) mod guard;
#[cfg(all(test, resilient_loom))]
pub(crate) mod races;
pub(crate) mod spelling;
pub(crate) mod sync;
pub(crate) mod throttle;
pub(crate) mod time;
pub(crate) mod timer;
