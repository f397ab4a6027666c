//! Attempts that last as long as a stream does.

use std::future::poll_fn;
use std::pin::{Pin, pin};

use futures_core::Stream;

use super::Call;
use super::decide::Seen;
use super::keep::{Keep, KeepErrors};
use super::settle::Step;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::context::feedback::Effect;
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::classify::Classify;
use crate::outcome::error::Error;
use crate::outcome::verdict::Verdict;
use crate::retry::decision::Cost;

/// Where a stream's items come from, and where they go.
pub(crate) trait Source {
    type Item;
    type Error: Classify + From<Error>;
    type Stream: Stream<Item = Result<Self::Item, Self::Error>>;
    type Opening: Future<Output = Result<Self::Stream, Self::Error>>;

    fn open(&mut self) -> Self::Opening;
    /// Whether it can be opened again after it has given items.
    fn can_resume(&self) -> bool;
    /// Hands an item to the consumer, who takes it at the next suspension.
    fn deliver(&mut self, item: Self::Item);
}

/// One attempt's stream, which is dropped inside that attempt's context.
struct Flow<'c, 'a, S> {
    call: &'c mut Call<'a>,
    stream: Pin<Box<Option<S>>>,
    has_items: bool,
}

impl<S> Drop for Flow<'_, '_, S> {
    fn drop(&mut self) {
        self.call.attempt.abandon(self.stream.as_mut());
    }
}

impl Call<'_> {
    /// Runs until the stream has ended, and gives its error if it has one.
    pub(crate) async fn stream<S: Source>(&mut self, source: &mut S) -> Result<(), S::Error> {
        let classify = |result: &Result<(), S::Error>| {
            result.as_ref().err().map_or(Verdict::healthy(), Classify::classify)
        };
        self.attempt.keeps_slot = true;
        let mut kept = KeepErrors::default();
        self.may_wait::<(), _, _>(&kept);
        while self.next_attempt().await {
            kept = KeepErrors::default();
            let mut flow = Flow { call: self, stream: Box::pin(None), has_items: false };
            let output = flow.run(source).await;
            flow.call.attempt.run_user_code(|| flow.stream.set(None));
            let has_items = flow.has_items;
            drop(flow);
            if has_items {
                // Whatever the last error says, the request was applied.
                let effect = &mut self.attempt.context.report().feedback.effect;
                *effect = Effect::OfFailure.max(*effect);
            }
            let seen = Seen::of(&output, classify);
            let step = if has_items && !source.can_resume() {
                Step::Done(self.settle_as_last(output, seen))
            } else {
                self.settle_as(output, seen)
            };
            match step {
                Step::Done(output) => return self.finish(output, Into::into),
                Step::Retry(output) if self.is_held() => kept.put(output),
                Step::Retry(_) => {}
            }
        }
        self.finish(self.last_result(kept.take()), Into::into)
    }

    /// `None` if the wait ran out of time.
    async fn wait_for<F: Future>(&mut self, future: F) -> Option<F::Output> {
        let (mut future, mut timer) = (pin!(Some(future)), Timer::default());
        poll_fn(|cx| {
            self.follow_caller();
            let started = self.attempt.started;
            self.attempt.move_limit(self.until(started));
            // A peer that was sent the timeout as its deadline would end the whole stream then.
            self.attempt.context.deadline = self.deadline;
            self.attempt.poll(future.as_mut(), self.expiry(started), &mut timer, cx)
        })
        .await
    }

    /// A first item is a success, and gives the call its retries back.
    fn note_progress(&mut self) {
        (self.retried, self.earlier_waits, self.cost_so_far) = (0, 0, Cost::Free);
        self.attempt.link_nested();
        if let Some(permit) = &mut self.attempt.permit {
            permit.record_and_keep_slot(AttemptOutcome::Succeeded, Tick::now());
        }
        self.note_answer();
    }
}

impl<T, E, S: Stream<Item = Result<T, E>>> Flow<'_, '_, S> {
    /// `None` if a wait ran out of time.
    async fn run(
        &mut self,
        source: &mut impl Source<Item = T, Error = E, Stream = S>,
    ) -> Option<Result<(), E>> {
        let Self { call, stream, has_items } = self;
        match call.wait_for(async { source.open().await }).await? {
            Ok(opened) => stream.set(Some(opened)),
            Err(error) => return Some(Err(error)),
        }
        loop {
            call.attempt.started = Tick::now();
            call.follow_caller();
            let is_in_time =
                call.attempt.started < call.deadline || !call.setup.plan.has_own_limit();
            let mut stream = stream.as_mut().as_pin_mut().filter(|_| is_in_time)?;
            match call.wait_for(poll_fn(|cx| stream.as_mut().poll_next(cx))).await? {
                None => return Some(Ok(())),
                Some(Err(error)) => return Some(Err(error)),
                Some(Ok(item)) => source.deliver(item),
            }
            call.attempt.suspend();
            if !std::mem::replace(has_items, true) {
                call.note_progress();
            }
            hand_over().await;
        }
    }
}

/// Suspends once. It needs no wake-up: the consumer gets an item, and polls again for the next.
async fn hand_over() {
    let mut once = Some(());
    poll_fn(|_| {
        if once.take().is_some() { std::task::Poll::Pending } else { std::task::Poll::Ready(()) }
    })
    .await;
}
