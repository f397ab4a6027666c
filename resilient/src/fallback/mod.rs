//! Stale answers, and how a caller learns that a fallback answered.

pub(crate) mod report;
#[cfg(feature = "stale")]
pub(crate) mod stale;
