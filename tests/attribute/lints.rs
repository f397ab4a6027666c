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

/// A `forbid` refuses any `allow` below it. For a group that is only a warning, so the lints that
/// generated code comes near are also named.
///
/// With `serde`, each function is listed by inventory, whose macro has an `allow`.
#[cfg(not(feature = "operate"))]
mod forbidding {
    #![forbid(
        warnings,
        forbidden_lint_groups,
        unused,
        unreachable_code,
        unused_braces,
        unused_mut,
        unused_variables,
        clippy::all,
        clippy::pedantic,
        clippy::diverging_sub_expression,
        clippy::never_loop,
        clippy::no_effect_underscore_binding,
        clippy::redundant_closure,
        clippy::used_underscore_binding
    )]

    use std::io;

    use resilient::{Cause, resilient};
    use tokio::task::yield_now;

    #[resilient(timeout = "1s")]
    pub(super) async fn unwritten() -> io::Result<u8> {
        todo!()
    }

    #[resilient(timeout = "1ms", retries = 1)]
    #[fallback(|cause| explain(cause))]
    pub(super) async fn endless(_id: u8, _name: &str, (_a, _b): (u8, u8)) -> io::Result<u8> {
        loop {
            yield_now().await;
        }
    }

    fn explain(cause: Cause<u8, io::Error>) -> io::Result<u8> {
        cause.into_result()
    }

    #[resilient(retries = 1)]
    #[fallback(todo!())]
    pub(super) async fn unwritten_fallback(_id: u8) -> io::Result<u8> {
        Ok(1)
    }

    #[resilient(breaker = "forbidding", key = host)]
    #[fallback(Ok(host))]
    pub(super) async fn destructured(&(host, mut port, _spare): &(u8, u8, u8)) -> io::Result<u8> {
        port += 1;
        Ok(port)
    }

    #[resilient(timeout = "1s")]
    #[fallback(spare)]
    pub(super) async fn passed_on(_id: u8, _name: &str, _: String) -> io::Result<u8> {
        Err(io::Error::other("down"))
    }

    async fn spare(id: u8, _: &str, _: String) -> io::Result<u8> {
        yield_now().await;
        Ok(id)
    }
}

#[cfg(not(feature = "operate"))]
#[tokio::test]
async fn functions_under_forbid_run() {
    assert!(tokio::spawn(forbidding::unwritten()).await.is_err_and(|error| error.is_panic()));
    let ended = forbidding::endless(0, "", (0, 0)).await;
    assert!(ended.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut));
    assert!(matches!(forbidding::unwritten_fallback(0).await, Ok(1)));
    assert!(matches!(forbidding::destructured(&(0, 1, 0)).await, Ok(2)));
    assert!(matches!(forbidding::passed_on(3, "", String::new()).await, Ok(3)));
}

#[tokio::test]
async fn linted_functions_run() {
    assert!(matches!(Client(1).get("a", 2, String::new()).await, Ok(1)));
    assert!(matches!(Client(3).one_line(0).await, Ok(3)));
}
