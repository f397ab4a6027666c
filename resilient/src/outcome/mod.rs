//! Plain values that say how an attempt or a call went.

pub(crate) mod attempt;
pub(crate) mod call;
pub(crate) mod caller;
pub(crate) mod cause;
pub(crate) mod classify;
pub(crate) mod config_error;
pub(crate) mod error;
pub(crate) mod has_verdict;
pub(crate) mod priority;
pub(crate) mod recognize;
mod sqlstate;
pub(crate) mod text;
pub(crate) mod verdict;
