//! Looking up a breaker or a budget.

use super::breaker::Breaker;
use super::budget::Budget;
use super::current;
use super::shelf::Tenure;

/// The process-wide breaker of this name, created with the defaults on first use.
///
/// It lives as long as the process. For a breaker per host or tenant, use
/// [`for_key`](Breaker::for_key), which is bounded.
pub fn breaker(name: impl AsRef<str>) -> Breaker {
    current().breaker(name.as_ref())
}

/// The process-wide retry budget of this name, created with the defaults on first use.
pub fn budget(name: impl AsRef<str>) -> Budget {
    current().budget(name.as_ref(), Tenure::ForGood)
}
