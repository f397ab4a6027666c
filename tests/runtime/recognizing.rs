//! Verdicts on errors that are inside other errors.

use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use anyhow::Context;
use resilient::Classify;

use crate::prelude::*;

#[derive(Debug, thiserror::Error, Classify)]
#[error("the payment failed")]
enum PayError {
    #[classify(healthy)]
    Declined,
    #[classify(ignored)]
    Garbled(#[source] io::Error),
}

fn refused() -> io::Error {
    io::ErrorKind::ConnectionRefused.into()
}

#[tokio::test(start_paused = true)]
async fn declined_cards_under_a_context_are_neither_retried_nor_counted() {
    #[resilient(timeout = "1s", retries = 3, breaker = breaker)]
    async fn pay(breaker: &Breaker, attempts: &Attempts) -> anyhow::Result<()> {
        attempts.start();
        Err(PayError::Declined).context("paying").context("checking out")
    }

    let (breaker, attempts) = (owned(BreakerConfig::new()), Attempts::default());
    for _ in 0..30 {
        pay(&breaker, &attempts).await.unwrap_err();
    }
    assert_eq!((attempts.count(), breaker.state()), (30, State::Closed));
}

#[test]
fn a_label_holds_in_every_wrapper_and_the_outermost_decides() {
    let declined = || PayError::Declined;
    let shared: Arc<dyn StdError + Send + Sync> = Arc::new(declined());
    let verdicts = [
        eyre::Report::new(declined()).wrap_err("paying").classify(),
        Box::<dyn StdError>::from(declined()).classify(),
        io::Error::other(declined()).classify(),
        anyhow::Error::new(io::Error::other(declined())).context("paying").classify(),
        anyhow::Error::new(Arc::new(declined())).classify(),
        anyhow::Error::new(Box::new(declined())).classify(),
        anyhow::Error::new(shared).classify(),
    ];
    assert_eq!(verdicts, [Verdict::healthy(); 7]);
    assert_eq!(anyhow::Error::new(PayError::Garbled(refused())).classify(), Verdict::ignored());
}

#[test]
fn recognize_teaches_a_type_overrides_a_label_and_replaces_itself() {
    #[derive(Debug, thiserror::Error, Classify)]
    #[error("")]
    #[classify(healthy)]
    struct Generic<T>(T);
    #[derive(Debug, thiserror::Error, Classify)]
    #[error("")]
    #[classify(healthy)]
    struct Labelled;

    let generic = || anyhow::Error::new(Generic(1u8)).context("outer").classify();
    assert_eq!(generic(), Verdict::failure().retry());
    resilient::recognize(Generic::<u8>::classify);
    assert_eq!(generic(), Verdict::healthy());

    for verdict in [Verdict::ignored(), Verdict::failure()] {
        resilient::recognize(move |_: &Labelled| verdict);
        assert_eq!(anyhow::Error::new(Labelled).classify(), verdict);
    }
    assert_eq!((Labelled.classify(), generic()), (Verdict::healthy(), Verdict::healthy()));
}

#[test]
fn a_refused_connection_under_an_unknown_error_may_have_been_applied() {
    #[derive(Debug, thiserror::Error)]
    #[error("some client failed")]
    struct Client(#[source] io::Error);

    let lost = Verdict::failure().retry();
    assert_eq!(anyhow::Error::new(Client(refused())).context("outer").classify(), lost);
    assert_eq!(io::Error::other(Client(refused())).classify(), lost);
    assert_eq!(
        anyhow::Error::new(refused()).context("a").context("b").classify(),
        lost.not_applied()
    );
    assert_eq!(eyre::Report::new(refused()).wrap_err("a").classify(), lost.not_applied());
}
