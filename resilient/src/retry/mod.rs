//! Whether to retry, and when.

pub(crate) mod backoff;
mod blip;
pub(crate) mod budget;
pub(crate) mod decision;
pub(crate) mod hedge;
pub(crate) mod ledger;
mod shares;
