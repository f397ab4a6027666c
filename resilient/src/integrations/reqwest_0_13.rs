//! Deadlines, `Retry-After` and "do not retry" for a client of reqwest 0.13, and verdicts for its
//! errors.
//!
//! ```
//! use resilient::reqwest_0_13::{DirectClient, Error, send};
//!
//! #[resilient::resilient(timeout = "1s", retries = 3, breaker = "orders")]
//! async fn order(client: &reqwest::Client, url: &str) -> Result<String, Error> {
//!     Ok(send(client.get(url)).await?.text().await?)
//! }
//!
//! // A write. It is retried only if the connection could not be made.
//! #[resilient::resilient(timeout = "1s", retries = 3, idempotent = false, breaker = "orders")]
//! async fn pay(client: &DirectClient, url: &str) -> Result<bool, Error> {
//!     // A redirect is not followed, and is no error.
//!     Ok(client.send(client.post(url)).await?.status().is_success())
//! }
//! ```

use ::reqwest;

#[path = "versioned/reqwest.rs"]
mod versioned;

pub use versioned::{DirectClient, Error, send, verdict};
