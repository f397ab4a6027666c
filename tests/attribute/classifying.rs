use std::error::Error as StdError;

use crate::prelude::*;

/// Attempts made, and failures recorded, by a function with this error type and these keys.
macro_rules! judged {
    ($type:ty = $error:expr $(, $($keys:tt)*)?) => {{
        #[resilient(retries = 1, breaker = "judged", map_err = |_| unreachable!(), $($($keys)*)?)]
        async fn failing(attempts: &Attempts) -> Result<(), $type> {
            attempts.start();
            Err($error)
        }

        let (_guard, attempts) = (isolate(), Attempts::default());
        assert!(failing(&attempts).await.is_err());
        (attempts.count(), resilient::breaker("judged").stats().total().failed())
    }};
}

fn missing() -> io::Error {
    io::ErrorKind::NotFound.into()
}

#[tokio::test(start_paused = true)]
async fn an_error_is_judged_by_its_type_then_its_chain_then_by_default() {
    assert_eq!(judged!(Fault = NOT_FOUND), (1, 0));
    assert_eq!(judged!(Box<Fault> = Box::new(NOT_FOUND)), (1, 0));
    assert_eq!(judged!(io::Error = missing()), (1, 0));
    assert_eq!(judged!(anyhow::Error = anyhow::Error::new(missing()).context("reading")), (1, 0));
    assert_eq!(judged!(eyre::Report = eyre::Report::new(missing()).wrap_err("reading")), (1, 0));
    assert_eq!(judged!(Box<dyn StdError> = missing().into()), (1, 0));
    assert_eq!(judged!(Box<dyn StdError + Send + Sync> = missing().into()), (1, 0));
    assert_eq!(judged!(anyhow::Error = anyhow::anyhow!("who knows")), (2, 2));
    assert_eq!(judged!(std::fmt::Error = std::fmt::Error), (2, 2));
    assert_eq!(judged!(() = ()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn each_predicate_overrides_its_own_half() {
    assert_eq!(judged!(Fault = DOWN, retry_if = |_| false), (1, 1));
    assert_eq!(judged!(Fault = DOWN, record_if = |_| false), (2, 0));
    assert_eq!(judged!(Fault = NOT_FOUND, retry_if = |fault| *fault == NOT_FOUND), (2, 0));
    assert_eq!(judged!(Fault = NOT_FOUND, record_if = |_| true), (1, 1));
    assert_eq!(judged!(Fault = DOWN, retry_if = |_| true, idempotent = false), (1, 1));
    assert_eq!(judged!(Fault = NOT_FOUND, classify = |_| Verdict::failure().retry()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn predicates_are_not_shown_timeouts() {
    #[resilient(timeout = "1s", retries = 1, retry_if = |_| false)]
    async fn hang(attempts: &Attempts) -> Result<(), Fault> {
        attempts.hang().await
    }

    let attempts = Attempts::default();
    assert_eq!((stopped(hang(&attempts).await), attempts.count()), (Some(ErrorKind::Timeout), 2));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_arrives_as_the_function_s_own_error() {
    macro_rules! timed_out {
        ($type:ty $(, $($keys:tt)*)?) => {{
            #[resilient(timeout = "1s", $($($keys)*)?)]
            async fn hang() -> Result<(), $type> {
                std::future::pending().await
            }
            hang().await.unwrap_err().to_string()
        }};
    }

    let messages = [
        timed_out!(anyhow::Error),
        timed_out!(eyre::Report),
        timed_out!(Box<dyn StdError>),
        timed_out!(io::Error),
        timed_out!(String),
    ];
    assert_eq!(messages, ["timed out after 1s"; 5]);
    assert_eq!(timed_out!(bool, map_err = |error| error.kind() == ErrorKind::Timeout), "true");
}

#[derive(Debug, thiserror::Error, Classify)]
#[classify(failure)]
enum AppError<E> {
    #[error("")]
    #[classify(healthy)]
    Missing { id: u8 },
    #[error("")]
    #[classify(ignored, retry_after = "2s", not_applied)]
    Limited(u8, u8),
    #[error("")]
    #[classify(delegate)]
    Io { path: String, source: io::Error },
    #[error("")]
    #[classify(delegate, retry)]
    Other(anyhow::Error),
    #[error("")]
    #[classify(delegate)]
    Generic(E),
    #[error("")]
    Unlabelled,
}

#[derive(Classify)]
#[classify(delegate)]
struct Wrapper(Fault);

#[test]
fn the_derive_gives_each_variant_its_label() {
    for (error, verdict) in [
        (AppError::Missing { id: 1 }, Verdict::healthy()),
        (AppError::Limited(0, 0), Verdict::ignored().retry_after(secs(2)).not_applied()),
        (AppError::Io { path: String::new(), source: missing() }, Verdict::healthy()),
        (AppError::Other(missing().into()), Verdict::healthy().retry()),
        (AppError::Generic(Wrapper(DOWN)), Verdict::failure().retry()),
        (AppError::Unlabelled, Verdict::failure()),
    ] {
        assert_eq!(error.classify(), verdict);
    }
}
