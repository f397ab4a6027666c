//! Stale answers, and how a caller learns that a fallback answered.

#[cfg(feature = "stale")]
mod order;
pub(crate) mod report;
#[cfg(feature = "stale")]
pub(crate) mod stale;
