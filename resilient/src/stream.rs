//! A policy around a stream.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;

use crate::call::Call;
use crate::call::stream::Source;
use crate::outcome::error::Error;
use crate::outcome::has_verdict::HasVerdict;
use crate::outcome::verdict::Verdict;
use crate::policy::Policy;

/// Feature `stream`.
///
/// `timeout` bounds the opening, and then again the wait for the first item, and [`idle_timeout`](Self::idle_timeout) each later wait.
/// Neither counts the time that the consumer takes. `deadline` bounds the whole stream. The deadline of whoever
/// polls it applies only until its first item.
///
/// It holds its slot in the breaker until it ends or is dropped, also while it waits to reopen. Its first item is a success
/// for the breaker. A later stall or error is a failure, unless the connection had lasted longer than `max_backoff`.
/// After it has yielded an error, it ends. A stream is never hedged.
impl Policy {
    /// The longest wait for each item after the first. Default `timeout`.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.idle_timeout = Some(limit);
        self
    }

    /// Opens a stream, and retries until its first item, never after.
    pub fn stream<T, E, S, F, Open, How>(
        &self,
        mut open: Open,
    ) -> PolicyStream<T, impl Future<Output = Result<(), E>> + use<T, E, S, F, Open, How>>
    where
        Open: FnMut() -> F,
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        E: HasVerdict<How> + From<Error>,
    {
        self.flow((), move |()| open(), None::<fn(&mut (), &T)>)
    }

    /// Opens a stream at `cursor`, and when it fails or stalls, opens it again where it left off.
    ///
    /// `advance` moves the cursor past each item before that item is yielded. Reopening is a retry. A connection
    /// that lasted longer than `max_backoff` restores the retries and the backoff, and one that only gave an item
    /// restores the retries. A stream that ends cleanly is not reopened.
    pub fn resume<T, E, S, F, C, Open, Advance, How>(
        &self,
        cursor: C,
        open: Open,
        advance: Advance,
    ) -> PolicyStream<T, impl Future<Output = Result<(), E>> + use<T, E, S, F, C, Open, Advance, How>>
    where
        C: Clone,
        Open: FnMut(C) -> F,
        Advance: FnMut(&mut C, &T),
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        E: HasVerdict<How> + From<Error>,
    {
        self.flow(cursor, open, Some(advance))
    }

    fn flow<T, E, S, F, C, Open, Advance, How>(
        &self,
        cursor: C,
        open: Open,
        advance: Option<Advance>,
    ) -> PolicyStream<T, impl Future<Output = Result<(), E>> + use<T, E, S, F, C, Open, Advance, How>>
    where
        C: Clone,
        Open: FnMut(C) -> F,
        Advance: FnMut(&mut C, &T),
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        E: HasVerdict<How> + From<Error>,
    {
        let (policy, slot) = (self.clone(), Slot(Arc::default()));
        let mut source =
            Cursor { how: PhantomData, cursor, open, advance, slot: Slot(slot.0.clone()) };
        let future = async move {
            let setup = policy.setup();
            let mut flowing = setup.clone();
            flowing.plan =
                policy.idle_timeout.map_or(setup.plan, |limit| setup.plan.timeout(limit));
            Call::new(&setup).stream(&flowing, policy.extras(), &mut source).await
        };
        PolicyStream { future: Some(Box::pin(future)), slot, is_ahead: false }
    }
}

/// Takes one item from the future that has it to the stream that yields it.
struct Slot<T>(Arc<Mutex<Option<T>>>);

impl<T> Slot<T> {
    fn replace(&self, item: Option<T>) -> Option<T> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), item)
    }
}

struct Cursor<C, Open, Advance, T, How> {
    how: PhantomData<fn() -> How>,
    cursor: C,
    open: Open,
    advance: Option<Advance>,
    slot: Slot<T>,
}

impl<T, E, S, F, C, Open, Advance, How> Source for Cursor<C, Open, Advance, T, How>
where
    C: Clone,
    Open: FnMut(C) -> F,
    Advance: FnMut(&mut C, &T),
    F: Future<Output = Result<S, E>>,
    S: Stream<Item = Result<T, E>>,
    E: HasVerdict<How> + From<Error>,
{
    type Item = T;
    type Error = E;
    type Stream = S;
    type Opening = F;

    fn verdict(error: &E) -> Verdict {
        error.__verdict()
    }

    fn log_text(error: &E) -> Option<String> {
        error.__log_text()
    }

    fn open(&mut self) -> F {
        (self.open)(self.cursor.clone())
    }

    fn can_resume(&self) -> bool {
        self.advance.is_some()
    }

    fn deliver(&mut self, item: T) {
        if let Some(advance) = &mut self.advance {
            advance(&mut self.cursor, &item);
        }
        self.slot.replace(Some(item));
    }
}

/// The stream that [`Policy::stream`] and [`Policy::resume`] give. Feature `stream`.
#[must_use = "a stream does nothing until it is polled"]
pub struct PolicyStream<T, F> {
    future: Option<Pin<Box<F>>>,
    slot: Slot<T>,
    /// `opened` has left an item in the slot.
    is_ahead: bool,
}

impl<T, E, F: Future<Output = Result<(), E>>> PolicyStream<T, F> {
    /// Gives the stream once it has its first item, which is still to be read, or else the error. So a
    /// handler can answer 503 before it has committed itself to a 200.
    pub async fn opened(mut self) -> Result<Self, E> {
        let first = poll_fn(|cx| Pin::new(&mut self).poll_next(cx)).await.transpose()?;
        self.is_ahead = first.is_some();
        self.slot.replace(first);
        Ok(self)
    }
}

impl<T, E, F: Future<Output = Result<(), E>>> Stream for PolicyStream<T, F> {
    type Item = Result<T, E>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { future, slot, is_ahead } = self.get_mut();
        let Some(running) = future else { return Poll::Ready(None) };
        let polled =
            if std::mem::take(is_ahead) { Poll::Pending } else { running.as_mut().poll(cx) };
        match polled {
            Poll::Pending => {
                slot.replace(None).map_or(Poll::Pending, |it| Poll::Ready(Some(Ok(it))))
            }
            Poll::Ready(end) => {
                *future = None;
                Poll::Ready(end.err().map(Err))
            }
        }
    }
}

impl<T, F> fmt::Debug for PolicyStream<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyStream").finish_non_exhaustive()
    }
}
