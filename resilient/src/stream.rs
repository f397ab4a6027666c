//! A policy around a stream.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use futures_core::Stream;
use pin_project_lite::pin_project;

use crate::call::Call;
use crate::call::stream::Source;
use crate::outcome::classify::Classify;
use crate::outcome::error::Error;
use crate::policy::Policy;

/// Feature `stream`.
///
/// `timeout` bounds the opening and each wait for an item, but not the time that the consumer takes.
/// `deadline` bounds the whole stream. It holds its place in the breaker until it ends or is dropped,
/// also while it waits to reopen.
/// Its first item is a success for the breaker, and a later stall or error is a failure. After it has
/// yielded an error, it ends. A stream is never hedged.
///
/// Pin the result, with `pin!` or `Box::pin`, to call `next` on it.
impl Policy {
    /// Opens a stream, and retries until its first item, never after.
    pub fn stream<T, E, S, F, Open>(
        &self,
        mut open: Open,
    ) -> impl Stream<Item = Result<T, E>> + use<T, E, S, F, Open>
    where
        Open: FnMut() -> F,
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        E: Classify + From<Error>,
    {
        self.flow((), move |()| open(), None::<fn(&mut (), &T)>)
    }

    /// Opens a stream at `cursor`, and when it fails or stalls, opens it again where it left off.
    ///
    /// `advance` moves the cursor past each item before that item is yielded. Reopening is a retry, with
    /// backoff and budget, and each item restores the retries. A stream that ends cleanly is not reopened.
    pub fn resume<T, E, S, F, C, Open, Advance>(
        &self,
        cursor: C,
        open: Open,
        advance: Advance,
    ) -> impl Stream<Item = Result<T, E>> + use<T, E, S, F, C, Open, Advance>
    where
        C: Clone,
        Open: FnMut(C) -> F,
        Advance: FnMut(&mut C, &T),
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        E: Classify + From<Error>,
    {
        self.flow(cursor, open, Some(advance))
    }

    fn flow<T, E, S, F, C, Open, Advance>(
        &self,
        cursor: C,
        open: Open,
        advance: Option<Advance>,
    ) -> impl Stream<Item = Result<T, E>> + use<T, E, S, F, C, Open, Advance>
    where
        C: Clone,
        Open: FnMut(C) -> F,
        Advance: FnMut(&mut C, &T),
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        E: Classify + From<Error>,
    {
        let (policy, slot) = (self.clone(), Slot(Arc::default()));
        let mut source = Cursor { cursor, open, advance, slot: Slot(slot.0.clone()) };
        let future = async move {
            let setup = policy.setup();
            Call::new(&setup).stream(&mut source).await
        };
        Items { future: Some(future), slot }
    }
}

/// Takes one item from the future that has it to the stream that yields it.
struct Slot<T>(Arc<Mutex<Option<T>>>);

impl<T> Slot<T> {
    fn replace(&self, item: Option<T>) -> Option<T> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), item)
    }
}

struct Cursor<C, Open, Advance, T> {
    cursor: C,
    open: Open,
    advance: Option<Advance>,
    slot: Slot<T>,
}

impl<T, E, S, F, C, Open, Advance> Source for Cursor<C, Open, Advance, T>
where
    C: Clone,
    Open: FnMut(C) -> F,
    Advance: FnMut(&mut C, &T),
    F: Future<Output = Result<S, E>>,
    S: Stream<Item = Result<T, E>>,
    E: Classify + From<Error>,
{
    type Item = T;
    type Error = E;
    type Stream = S;
    type Opening = F;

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

pin_project! {
    struct Items<F, T> {
        #[pin]
        future: Option<F>,
        slot: Slot<T>,
    }
}

impl<T, E, F: Future<Output = Result<(), E>>> Stream for Items<F, T> {
    type Item = Result<T, E>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        let Some(future) = this.future.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        match future.poll(cx) {
            Poll::Pending => {
                this.slot.replace(None).map_or(Poll::Pending, |item| Poll::Ready(Some(Ok(item))))
            }
            Poll::Ready(end) => {
                this.future.set(None);
                Poll::Ready(end.err().map(Err))
            }
        }
    }
}
