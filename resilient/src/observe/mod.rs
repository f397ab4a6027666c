//! Seeing what the breakers and budgets do.

pub(crate) mod function_stats;
pub(crate) mod snapshot;
pub(crate) mod transitions;
