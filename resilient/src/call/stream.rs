//! Attempts that last as long as a stream does.

use std::future::poll_fn;
use std::pin::{Pin, pin};

use futures_core::Stream;

use super::drive::Extras;
use super::keep::{Keep, KeepErrors};
use super::setup::Setup;
use super::{Call, run};
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::acquire::Purpose;
use crate::context::feedback::Effect;
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::error::Error;
use crate::outcome::verdict::Verdict;
use crate::retry::retries::Cost;

/// Where a stream's items come from, and where they go.
pub(crate) trait Source {
    type Item;
    type Error: From<Error>;
    type Stream: Stream<Item = Result<Self::Item, Self::Error>>;
    type Opening: Future<Output = Result<Self::Stream, Self::Error>>;

    fn verdict(error: &Self::Error) -> Verdict;
    fn log_text(error: &Self::Error) -> Option<String>;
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
    opened: Option<Tick>,
    has_items: bool,
}

impl<S> Flow<'_, '_, S> {
    /// Dropping the stream is no wait, so what nested calls have just reported stays as it is.
    fn close(&mut self) {
        let attempt = &mut self.call.attempt;
        let before = attempt.context.feedback();
        attempt.run_user_code(|| self.stream.set(None));
        let feedback = &mut attempt.context.report().feedback;
        *feedback = feedback.with(before);
    }
}

impl<S> Drop for Flow<'_, '_, S> {
    fn drop(&mut self) {
        run::abandon(&mut self.call.attempt, self.stream.as_mut());
    }
}

impl<'a> Call<'a> {
    /// Runs until the stream has ended, and gives its error if it has one. `flowing` is the call's own
    /// setup, but for the timeout, which there bounds the wait for each item after the first.
    pub(crate) async fn stream<S: Source>(
        &mut self,
        flowing: &'a Setup<'a>,
        mut extras: Extras<'_>,
        source: &mut S,
    ) -> Result<(), S::Error> {
        let classify = |result: &Result<(), S::Error>| {
            result.as_ref().err().map_or(Verdict::healthy(), S::verdict)
        };
        let (opening, mut kept) = (self.setup, KeepErrors::default());
        self.attempt.purpose = Purpose::Stream;
        self.attempt.context.mark_as_stream();
        self.may_wait(true);
        while extras.next_attempt::<(), _>(self, &mut kept).await {
            let mut flow =
                Flow { call: self, stream: Box::pin(None), opened: None, has_items: false };
            let mut output = flow.run(source, flowing).await;
            flow.close();
            let (opened, has_items) = (flow.opened, flow.has_items);
            drop(flow);
            if has_items {
                // Whatever the last error says, the request was applied.
                let effect = &mut self.attempt.context.report().feedback.effect;
                *effect = Effect::OfFailure.max(*effect);
            }
            // A stall is no part of the connection's life.
            let ended = if output.is_some() { Tick::now() } else { self.attempt.started };
            let lasted =
                opened.filter(|_| has_items || source.can_resume()).map_or(0, |at| ended.since(at));
            if lasted > opening.plan.retries.backoff.cap() {
                (self.retried, self.earlier_waits, self.cost_so_far) = (0, 0, Cost::Free);
                self.attempt.has_lasted = true;
            }
            let seen = self.see(&output, classify, |it| S::log_text(it.as_ref().err()?));
            let will_retry = if has_items && !source.can_resume() {
                self.settle_as_last(&mut output, seen);
                false
            } else {
                self.settle_as(&mut output, seen)
            };
            self.setup = opening;
            if !will_retry {
                return self.finish(output, Into::into);
            }
            extras.before_retry(self, output, &mut kept, classify);
        }
        self.finish(self.last_result(kept.take()), Into::into)
    }

    /// `None` if the wait ran out of time.
    async fn wait_for<F: Future>(&mut self, future: F) -> Option<F::Output> {
        let (mut future, mut timer) = (pin!(Some(future)), Timer::default());
        poll_fn(|cx| {
            self.follow_caller();
            self.skip_any_wait();
            let started = self.attempt.started;
            self.attempt.move_limit(self.until(started));
            // A peer that was sent the timeout, or the caller's deadline, would end the whole stream then.
            self.attempt.context.deadline = self.setup.own_deadline();
            let until = self.expiry(started);
            run::poll(self.attempt.enter(until), future.as_mut(), &mut timer, cx)
        })
        .await
    }

    /// A stream may be quiet for a long time, so others must not wait for its first item.
    fn note_opening(&mut self) {
        if self.attempt.permit.as_ref().is_some_and(|permit| permit.probe().is_some()) {
            self.record_success_and_stay_open();
        }
        self.note_answer();
    }

    /// A first item is a success, and gives the call its retries back. From now on, whoever polls the
    /// stream only reads it, and has no say in its deadline.
    fn note_first_item(&mut self, flowing: &'a Setup<'a>) {
        (self.retried, self.cost_so_far, self.setup) = (0, Cost::Free, flowing);
        (self.deadline, self.is_own_deadline) = (flowing.own_deadline(), true);
        self.pay_back();
        self.attempt.context.report_first_item();
        self.record_success_and_stay_open();
    }

    fn record_success_and_stay_open(&mut self) {
        self.attempt.link_nested();
        if let Some(permit) = &mut self.attempt.permit {
            permit.record_and_stay_open(AttemptOutcome::Succeeded, Tick::now());
        }
    }
}

impl<'a, T, E, S: Stream<Item = Result<T, E>>> Flow<'_, 'a, S> {
    /// `None` if a wait ran out of time.
    async fn run(
        &mut self,
        source: &mut impl Source<Item = T, Error = E, Stream = S>,
        flowing: &'a Setup<'a>,
    ) -> Option<Result<(), E>> {
        let Self { call, stream, opened, has_items } = self;
        match call.wait_for(async { source.open().await }).await? {
            Ok(items) => stream.set(Some(items)),
            Err(error) => return Some(Err(error)),
        }
        *opened = Some(Tick::now());
        call.note_opening();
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
                call.note_first_item(flowing);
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
