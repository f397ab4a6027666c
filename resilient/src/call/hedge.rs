//! A second attempt beside a slow one.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::attempt::Attempt;
use super::judge::Seen;
use super::settle::Step;
use super::{Call, Output, log};
use crate::base::time::{Tick, nanos};
use crate::base::timer::Timer;
use crate::breaker::meter::Event;
use crate::breaker::window::End;
use crate::context::findings::Findings;
use crate::context::notes;
use crate::outcome::verdict::Verdict;
use crate::registry::breaker::Breaker;
use crate::registry::function::CallEvent;
use crate::retry::budget::Claim;
use crate::retry::hedge::Hedge;

/// An attempt with its body, which is boxed so that a call that may hedge is no larger than another.
struct Runner<'a, F> {
    attempt: Attempt<'a>,
    body: Pin<Box<Option<F>>>,
    timer: Timer,
}

impl<'a, F: Future> Runner<'a, F> {
    fn start(mut attempt: Attempt<'a>, body: impl FnOnce() -> F) -> Self {
        let body = Box::pin(Some(attempt.run_user_code(body)));
        attempt.suspend();
        Self { attempt, body, timer: Timer::default() }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<F::Output>> {
        self.attempt.poll(self.body.as_mut(), self.attempt.frame.deadline, &mut self.timer, cx)
    }

    /// Drops the other attempt, which counts against nothing.
    fn outrun(&mut self, mut other: Self) {
        let now = Tick::now();
        other.attempt.abandon(|| other.body.set(None));
        other.attempt.record(End::Outrun, now);
        self.attempt.frame.notes.merge(std::mem::take(&mut other.attempt.frame.notes));
    }
}

impl<F> Drop for Runner<'_, F> {
    fn drop(&mut self) {
        if self.body.is_some() {
            self.attempt.abandon(|| self.body.set(None));
        }
    }
}

impl<'a> Call<'a> {
    /// Runs an admitted attempt and perhaps a hedge, in place of `Attempt::run` and `settle`.
    pub async fn hedged<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        first: Attempt<'a>,
        hedge: Hedge,
        body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
    ) -> Step<T, E> {
        self.race(first, hedge, body, classify, Self::settle_as).await
    }

    pub(super) async fn race<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        first: Attempt<'a>,
        hedge: Hedge,
        mut body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        settle: impl Fn(&mut Self, &mut Attempt<'a>, Output<T, E>, Seen) -> Step<T, E>,
    ) -> Step<T, E> {
        let hedge = self.setup.tuned_hedge.unwrap_or(hedge);
        let mut due = self.hedge_due(hedge, first.started);
        let (mut older, mut newer, mut timer) =
            (Runner::start(first, &mut body), None, Timer::default());
        let mut was_hedged = false;
        poll_fn(|cx| {
            if self.follow_caller(&older.attempt) {
                for Runner { attempt, .. } in std::iter::once(&mut older).chain(&mut newer) {
                    attempt.frame.deadline = self.until(attempt.started);
                }
            }
            loop {
                let mut polled = older.poll(cx);
                if polled.is_pending() && !older.attempt.must_run_alone() {
                    if let Some(hedge) = &mut newer {
                        polled = Runner::poll(hedge, cx);
                        if polled.is_pending() && !hedge.attempt.must_run_alone() {
                            return Poll::Pending;
                        }
                        std::mem::swap(&mut older, hedge);
                    }
                }
                // The other attempt would come to the same write, so it is never polled again.
                if let Some(other) = newer.take_if(|_| older.attempt.must_run_alone()) {
                    older.outrun(other);
                }
                let Poll::Ready(output) = polled else {
                    std::task::ready!(timer.poll_until(due, cx));
                    due = Tick::NEVER;
                    newer = self
                        .admit_hedge(hedge, &mut older.attempt)
                        .map(|attempt| Runner::start(attempt, &mut body));
                    was_hedged = newer.is_some();
                    continue;
                };
                // Whichever has ended is now in `older`.
                let seen = Seen::of(&output, &classify);
                if self.ends_the_race(&mut older, &mut newer, seen) {
                    self.has_outrun_its_hedge = was_hedged && !older.attempt.frame.notes.is_hedge();
                    return Poll::Ready(settle(self, &mut older.attempt, output, seen));
                }
            }
        })
        .await
    }

    /// Returns `false` if this attempt failed and the other is still running. The call then waits for
    /// the other.
    fn ends_the_race<F: Future>(
        &mut self,
        ended: &mut Runner<'a, F>,
        other: &mut Option<Runner<'a, F>>,
        seen: Seen,
    ) -> bool {
        if let Some(mut other) = other.take() {
            if !seen.is_healthy() {
                self.record(&mut ended.attempt, seen);
                // The call goes on, so of this attempt's findings only its effect stands.
                self.findings = self.findings.map(Findings::only_effect);
                other.attempt.frame.notes.merge(std::mem::take(&mut ended.attempt.frame.notes));
                *ended = other;
                return false;
            }
            let started = other.attempt.started;
            ended.outrun(other);
            if let Some(latency) =
                self.breaker.and_then(Breaker::latency).filter(|_| started < ended.attempt.started)
            {
                latency.add_outrun(Tick::now().since(started));
            }
        }
        true
    }

    fn hedge_due(&self, hedge: Hedge, started: Tick) -> Tick {
        let recent = |percent| self.breaker?.latency()?.hedge_delay(percent, started);
        let delay = match hedge {
            Hedge::After(delay) => Some(nanos(delay)),
            Hedge::P90 => recent(90),
            Hedge::P95 => recent(95),
            Hedge::P99 => recent(99),
        };
        delay.map_or(Tick::NEVER, |delay| started.after(delay))
    }

    fn admit_hedge(&self, hedge: Hedge, first: &mut Attempt<'a>) -> Option<Attempt<'a>> {
        let now = Tick::now();
        if now >= self.deadline
            || first.must_run_alone()
            || self.retrier().is_some_and(notes::is_spent)
        {
            return None;
        }
        let latency =
            self.breaker.and_then(Breaker::latency).filter(|_| !matches!(hedge, Hedge::After(_)));
        if latency.is_some_and(|latency| latency.is_hedging_futile(now)) {
            return None;
        }
        let pay = || self.pay(Claim::Optional, now);
        let admission = match self.breaker {
            Some(breaker) => Some(breaker.admit_hedge(self.priority(), pay, now)?),
            None => pay().then_some(None)?,
        };
        let mut hedge = Attempt::new(
            &self.setup.plan,
            self.breaker,
            now,
            self.until(now),
            first.frame.notes.for_hedge(),
        );
        hedge.admission = admission;
        #[cfg(feature = "chaos")]
        self.inject(&mut hedge);
        latency.into_iter().for_each(|latency| latency.add_hedge(now));
        self.count(Event::Hedged, now);
        self.setup.function.count(CallEvent::Hedged);
        log!(DEBUG, self, "hedging");
        Some(hedge)
    }
}
