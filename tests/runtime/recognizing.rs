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

/// Another crate's error, with an HTTP status.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Foreign(u16);

type ForeignResult<T> = Result<T, Foreign>;

#[tokio::test(start_paused = true)]
async fn a_taught_error_has_one_verdict_however_it_is_returned() {
    #[derive(Debug, thiserror::Error, Classify)]
    #[error(transparent)]
    #[classify(delegate)]
    struct Delegating(#[from] Foreign);

    macro_rules! attempts_when_returned_as {
        ($($result:ty),*) => {[$({
            #[resilient(retries = 3, budget = false)]
            async fn ask<T>(attempts: &Attempts, status: u16) -> $result {
                attempts.start();
                Err(Foreign(status))?
            }
            let attempts = [Attempts::default(), Attempts::default()];
            _ = ask::<()>(&attempts[0], 404).await;
            _ = ask::<()>(&attempts[1], 503).await;
            attempts.map(|it| it.count())
        }),*]};
    }

    resilient::recognize(|error: &Foreign| Verdict::from_status(error.0));
    let attempts = attempts_when_returned_as!(
        Result<T, Foreign>,
        ForeignResult<T>,
        Result<T, Box<Foreign>>,
        Result<T, Arc<Foreign>>,
        Result<T, Delegating>,
        anyhow::Result<T>
    );
    assert_eq!(attempts, [[1, 4]; 6]);
}

#[tokio::test(start_paused = true)]
async fn a_lesson_overrides_a_label_that_is_returned_directly_also_by_a_policy() {
    #[derive(Debug, thiserror::Error, Classify)]
    #[error("")]
    #[classify(failure, retry)]
    struct Labelled;

    impl From<resilient::Error> for Labelled {
        fn from(_: resilient::Error) -> Self {
            Self
        }
    }

    #[resilient(retries = 3)]
    async fn ask(attempts: &Attempts) -> Result<(), Labelled> {
        attempts.start();
        Err(Labelled)
    }

    resilient::recognize(|_: &Labelled| Verdict::healthy());
    let attempts = Attempts::default();
    ask(&attempts).await.unwrap_err();
    let once = || async { Err::<(), _>((attempts.start(), Labelled).1) };
    Policy::new().retries(3).call(once).await.unwrap_err();
    assert_eq!(attempts.count(), 2);
}

#[test]
fn delegate_judges_any_error_as_anyhow_would() {
    #[derive(Debug, thiserror::Error)]
    #[error("")]
    struct Outer(#[source] Option<io::Error>);
    #[derive(Classify)]
    #[classify(delegate)]
    struct Delegating(Outer);

    for kind in [None, Some(io::ErrorKind::NotFound), Some(io::ErrorKind::ConnectionRefused)] {
        let error = || Outer(kind.map(Into::into));
        assert_eq!(Delegating(error()).classify(), anyhow::Error::new(error()).classify());
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_may_borrow_is_judged_by_its_sources() {
    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Borrowing<'a>(&'a str, #[source] io::Error);

    #[resilient(retries = 3)]
    async fn parse<'a>(text: &'a str, attempts: &Attempts) -> Result<(), Borrowing<'a>> {
        attempts.start();
        Err(Borrowing(text, io::ErrorKind::NotFound.into()))
    }

    #[resilient(retries = 3)]
    async fn of_a_function<E: StdError + Unpin>(make: &impl Fn() -> E) -> Result<(), E> {
        Err(make())
    }

    struct Client<F>(F);

    impl<E: StdError, F: Fn() -> E> Client<F> {
        #[resilient(retries = 3)]
        async fn of_an_impl(&self) -> Result<(), E> {
            Err(self.0())
        }

        #[resilient(retries = 3)]
        async fn boxed(&self) -> Result<(), Box<E>> {
            Err(self.0().into())
        }
    }

    let (text, attempts) = (String::from("text"), Attempts::default());
    let make = || (attempts.start(), Borrowing(&text, io::ErrorKind::NotFound.into())).1;
    parse(&text, &attempts).await.unwrap_err();
    of_a_function(&make).await.unwrap_err();
    Client(make).of_an_impl().await.unwrap_err();
    Client(make).boxed().await.unwrap_err();
    assert_eq!(attempts.count(), 4);
}

#[test]
fn a_sqlstate_alone_never_says_that_nothing_was_applied() {
    for (code, expected) in [
        ("23505", Verdict::healthy()),
        ("40001", Verdict::ignored().retry()),
        ("08006", Verdict::failure().retry()),
        ("08P01", Verdict::failure().retry()),
        ("53100", Verdict::failure()),
        ("", Verdict::ignored()),
        ("2é", Verdict::ignored()),
    ] {
        assert_eq!(Verdict::from_sqlstate(code), expected, "{code}");
    }
    assert!(Verdict::from_postgres("40001", false, None).is_not_applied());
}
