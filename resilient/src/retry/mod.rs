//! Whether to retry, and when.

mod backoff;
mod budget;
mod decision;

pub(crate) use backoff::Backoff;
pub use budget::{Budget, BudgetConfig, BudgetStats};
pub(crate) use decision::{Halt, Retries, Situation};
