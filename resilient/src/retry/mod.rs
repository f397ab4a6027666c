//! Whether to retry, and when.

pub(crate) mod account;
pub(crate) mod backoff;
pub(crate) mod budget;
pub(crate) mod decision;
pub(crate) mod hedge;
pub(crate) mod ledger;
pub(crate) mod retries;
pub(crate) mod settings;
mod shares;
mod streak;
