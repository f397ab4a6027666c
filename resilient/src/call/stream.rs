//! Attempts that last as long as a stream does.

use std::future::poll_fn;
use std::pin::{Pin, pin};

use futures_core::Stream;

use super::Call;
use super::admit::Admitted;
use super::attempt::Attempt;
use super::judge::Seen;
use super::settle::Step;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::machine::Finished;
use crate::breaker::window::End;
use crate::context::findings::Effect;
use crate::context::holds;
use crate::outcome::classify::Classify;
use crate::outcome::error::Error;
use crate::outcome::verdict::Verdict;
use crate::registry::admission::KeptPlace;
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

/// An open stream, which is dropped inside its attempt's frame.
struct Flow<'a, S> {
    attempt: Attempt<'a>,
    stream: Option<Pin<Box<S>>>,
    items: u64,
}

impl<S> Drop for Flow<'_, S> {
    fn drop(&mut self) {
        self.attempt.abandon(|| self.stream = None);
    }
}

impl<'a> Call<'a> {
    /// Runs until the stream has ended, and gives its error if it has one.
    pub(crate) async fn stream<S: Source>(&mut self, source: &mut S) -> Result<(), S::Error> {
        let classify = |result: &Result<(), S::Error>| {
            result.as_ref().err().map_or(Verdict::healthy(), Classify::classify)
        };
        // Or another call could take the place during a backoff, and so end the stream.
        let mut place = None;
        loop {
            let mut flow = Flow { attempt: self.attempt(), stream: None, items: 0 };
            if self.admit_in(place.as_ref(), &mut flow.attempt).await == Admitted::No {
                return self.finish(None, Into::into);
            }
            let output = self.flow(&mut flow, source).await;
            flow.attempt.run_user_code(|| flow.stream = None);
            flow.attempt.frame.deadline = self.until(flow.attempt.started);
            if flow.items > 0 {
                // Whatever the last error says, the request was applied.
                let effect = &mut flow.attempt.frame.heard.get_or_insert_default().findings.effect;
                *effect = Effect::OfFailure.max(*effect);
            }
            if flow.items > 0 && !source.can_resume() {
                let seen = Seen::of(&output, classify);
                let output = self.settle_as_last(&mut flow.attempt, output, seen);
                return self.finish(output, Into::into);
            }
            place =
                place.or_else(|| KeptPlace::take(self.breaker?, flow.attempt.admission.as_mut()?));
            if let Step::Done(output) = self.settle(&mut flow.attempt, output, classify) {
                return self.finish(output, Into::into);
            }
        }
    }

    async fn admit_in(
        &mut self,
        place: Option<&KeptPlace<'a>>,
        attempt: &mut Attempt<'a>,
    ) -> Admitted {
        let mut admit = pin!(async {
            if self.admits_at_once(attempt) { Admitted::Yes } else { self.admit(attempt).await }
        });
        poll_fn(|cx| {
            let _hold = holds::show(place.map(KeptPlace::hold));
            admit.as_mut().poll(cx)
        })
        .await
    }

    /// `None` if a wait ran out of time.
    async fn flow<S: Source>(
        &mut self,
        flow: &mut Flow<'a, S::Stream>,
        source: &mut S,
    ) -> Option<Result<(), S::Error>> {
        let opened = flow.attempt.started;
        match self.wait_for(&mut flow.attempt, async { source.open().await }).await? {
            Ok(stream) => flow.stream = Some(Box::pin(stream)),
            Err(error) => return Some(Err(error)),
        }
        loop {
            flow.attempt.started = Tick::now();
            self.show_whole_deadline(&mut flow.attempt);
            let stream = flow.stream.as_mut().filter(|_| {
                flow.attempt.started < self.deadline || self.setup.plan.own_limit().is_none()
            })?;
            match self
                .wait_for(&mut flow.attempt, poll_fn(|cx| stream.as_mut().poll_next(cx)))
                .await?
            {
                None => return Some(Ok(())),
                Some(Err(error)) => return Some(Err(error)),
                Some(Ok(item)) => source.deliver(item),
            }
            flow.attempt.suspend();
            flow.items += 1;
            if flow.items == 1 {
                self.note_progress(&mut flow.attempt, opened);
            }
            hand_over().await;
        }
    }

    async fn wait_for<F: Future>(
        &mut self,
        attempt: &mut Attempt<'a>,
        future: F,
    ) -> Option<F::Output> {
        let (mut future, mut timer) = (pin!(Some(future)), Timer::default());
        poll_fn(|cx| {
            self.show_whole_deadline(attempt);
            attempt.poll(future.as_mut(), self.until(attempt.started), &mut timer, cx)
        })
        .await
    }

    /// A peer that was sent the timeout as its deadline would end the whole stream then.
    fn show_whole_deadline(&mut self, attempt: &mut Attempt<'a>) {
        self.follow_caller(attempt);
        attempt.frame.deadline = self.deadline;
    }

    /// A first item is a success, and gives the call its retries back.
    fn note_progress(&mut self, attempt: &mut Attempt<'a>, opened: Tick) {
        (self.retried, self.earlier_waits, self.cost_so_far) = (0, 0, Cost::Free);
        if let (Some(breaker), Some(admission)) = (self.breaker, &mut attempt.admission) {
            let success =
                Finished { started: opened, ended: Tick::now(), limit: None, end: End::Succeeded };
            breaker.record_first_item(admission, success, self.until(attempt.started));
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
