//! How many attempts a breaker lets run at once, how often, and who waits.
//!
//! An attempt needs a *place*, one of those that may run at once, and under `max_rate` a *turn*.
//! `desk` decides, with the help of `adaptive`, `rate` and `queue`. `limiter` shares it between threads.

pub(crate) mod adaptive;
pub(crate) mod desk;
pub(crate) mod limiter;
mod queue;
#[cfg(all(test, resilient_loom))]
mod races;
mod rate;
