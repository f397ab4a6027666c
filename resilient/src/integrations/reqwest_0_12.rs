//! Deadlines, `Retry-After` and "do not retry" for a client of reqwest 0.12, and verdicts for its
//! errors. It has the same items as the module for 0.13.

use ::reqwest_0_12 as reqwest;

#[path = "versioned/reqwest.rs"]
mod versioned;

pub use versioned::{DirectClient, Error, send, verdict};
