//! Marks one step of a body as its write.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;

use super::Context;
use super::feedback::{Effect, When};
use super::freshness::EndOfWrite;
use super::writes::{Failure, Kind, Write};
use crate::outcome::recognize::by_type;

/// Says that this step is a write, which must not happen twice.
///
/// Until the future is first polled, the functions around it retry as usual. From then on they don't,
/// unless one says `idempotent = true`.
///
/// ```
/// # use std::io;
/// # struct Transaction;
/// # async fn begin() -> io::Result<Transaction> { Ok(Transaction) }
/// # impl Transaction {
/// #     async fn add_order(&self) -> io::Result<()> { Ok(()) }
/// #     async fn commit(self) -> io::Result<()> { Ok(()) }
/// # }
/// #[resilient::resilient(timeout = "1s", retries = 3, breaker = "db")]
/// async fn place_order() -> io::Result<()> {
///     let transaction = begin().await?;
///     transaction.add_order().await?; // a failure up to here is retried
///     resilient::write(transaction.commit()).await
/// }
/// ```
///
/// If the write's own error is [`not_applied`](crate::Verdict::not_applied), and the body returns it at once, the
/// write has not happened. So a commit that meets a serialization failure is retried. That verdict speaks for one
/// request, so give each its own `write`.
///
/// `write` judges the error by its type: one that an integration knows, one that derives
/// [`Classify`](macro@crate::Classify) or was given to [`recognize`](crate::recognize()), an `io::Error`, or any of
/// those inside anyhow or a `Box<dyn Error>`. After any other error, the write may have happened.
pub fn write<T, E: 'static>(
    future: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    Writing { future, write: None, end: None, nested: Context::observer() }
}

pin_project! {
    struct Writing<F> {
        #[pin]
        future: F,
        write: Option<Write>,
        end: Option<EndOfWrite>,
        nested: Context,
    }
}

impl<T, E: 'static, F: Future<Output = Result<T, E>>> Future for Writing<F> {
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let write = *this.write.get_or_insert_with(|| Write::begin(Kind::Plain));
        this.end.get_or_insert_with(|| EndOfWrite);
        let result = ready!(this.nested.observe(|| this.future.poll(cx)));
        *this.end = None;
        let nested = this.nested.feedback();
        if nested.ran_short != When::Never {
            // The step may have changed something before its nested call, so that call's last word stands.
            nested.as_final().send();
        }
        // The attempt may end with another step's error, as after a `join!`, so its verdict is not enough.
        // And a nested call's last error says nothing of its earlier attempts.
        let is_unapplied = |error| by_type(error).is_some_and(|verdict| verdict.not_applied);
        if result.as_ref().is_err_and(|error| is_unapplied(error)) && nested.effect == Effect::None
        {
            write.fail(Failure::Step);
        }
        Poll::Ready(result)
    }
}

/// Sends one request of a client's layer, and marks it as a [write](write()) unless it `is_idempotent`.
///
/// `write` judges only an error, by its type. Here the attempt's verdict is about this request, whether its result is
/// `Ok` or not. So use it only as the last step of an attempt of [`Request::send`](crate::extend::Request::send).
pub async fn exchange<F: Future>(is_idempotent: bool, send: impl FnOnce() -> F) -> F::Output {
    let write = (!is_idempotent).then(|| (Write::begin(Kind::Plain), EndOfWrite));
    let result = send().await;
    if let Some((write, _end)) = write {
        write.fail(Failure::Step);
    }
    result
}
