//! Help for tests of code that uses named breakers and budgets.

pub use crate::registry::isolation::{IsolationGuard, isolate};
