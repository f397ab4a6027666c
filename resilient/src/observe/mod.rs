//! Seeing what the breakers and budgets do.

pub(crate) mod function_stats;
pub(crate) mod overrides;
pub(crate) mod quotas;
pub(crate) mod snapshot;
pub(crate) mod tables;
pub(crate) mod transitions;
