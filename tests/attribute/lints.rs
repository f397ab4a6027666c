//! Generated code trips no lint here. `ui/own_warnings_still_show.rs` is the other half.

#![deny(
    warnings,
    missing_docs,
    unused_results,
    unused_qualifications,
    clippy::pedantic,
    clippy::unwrap_used
)]
#![forbid(unsafe_code)]

use std::io;

use resilient::{Classify, resilient};
use tokio::task::yield_now;

#[derive(Classify)]
enum Failure {
    #[classify(delegate)]
    Io(io::Error),
}

#[derive(Clone)]
struct Client(u8);

impl Client {
    /// Doc comments are kept.
    #[resilient(timeout = "1s", retries = 3, breaker = "lints", key = host, retry_if = |_| true)]
    #[fallback(|_| Ok(only_in_fallback), on = open)]
    #[fallback(Self::spare)]
    #[must_use = "and so is this"]
    async fn get(&mut self, host: &str, only_in_fallback: u8, _unused: String) -> io::Result<u8> {
        #![allow(non_snake_case)]
        let Shouting = self.0;
        yield_now().await;
        Ok(Shouting)
    }

    async fn spare(&self, _: &str, _: u8, _: String) -> io::Result<u8> {
        yield_now().await;
        Ok(self.0)
    }

    #[rustfmt::skip]
    #[resilient(retries = 1)]
    async fn one_line(self, #[expect(unused_variables)] spare: u8) -> Result<u8, Failure> { ready(self.0).await.map_err(Failure::Io) }
}

#[resilient(timeout = "1s")]
async fn ready(value: u8) -> io::Result<u8> {
    loop {
        yield_now().await;
        if value > 0 {
            return Ok(value);
        }
    }
}

#[tokio::test]
async fn linted_functions_run() {
    assert!(matches!(Client(1).get("a", 2, String::new()).await, Ok(1)));
    assert!(matches!(Client(3).one_line(0).await, Ok(3)));
}
