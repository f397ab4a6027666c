//! Lets equal calls share one run.
//!
//! The calls with one `Key` meet in a `Flight`, where each has a `Seat`. A *runner* makes the attempts, and the
//! *waiters* take its `Ending`. There is one runner, unless it would keep a waiter from what that could get alone.

pub(crate) mod ending;
pub(crate) mod flight;
pub(crate) mod key;
#[cfg(all(test, resilient_loom))]
mod races;
pub(crate) mod standing;
pub(crate) mod table;
