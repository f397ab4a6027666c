//! A second attempt beside a slow one.

use std::future::poll_fn;
use std::mem::swap;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::attempt::Attempt;
use super::judge::{Judgement, Seen};
use super::{Call, Output, log, run};
use crate::base::time::{Limit, Tick, nanos};
use crate::base::timer::Timer;
use crate::breaker::Breaker;
use crate::breaker::acquire::{Acquire, Purpose};
use crate::breaker::stats::meter::Event;
use crate::context::history;
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::verdict::Verdict;
use crate::registry::function::CallEvent;
use crate::retry::account::{Claim, Claimant};
use crate::retry::hedge::Hedge;

/// It is boxed, so that a call that may hedge is no larger than another.
struct Body<F> {
    future: Pin<Box<Option<F>>>,
    timer: Timer,
}

impl<F> Body<F> {
    fn start(attempt: &mut Attempt<'_>, body: impl FnOnce() -> F) -> Self {
        let future = Box::pin(Some(attempt.run_user_code(body)));
        attempt.suspend();
        Self { future, timer: Timer::default() }
    }
}

/// The call's own attempt is the one that is being looked at, and the two trade places.
struct Race<'c, 'a, F> {
    call: &'c mut Call<'a>,
    body: Body<F>,
    other: Option<(Attempt<'a>, Body<F>)>,
}

impl<F: Future> Race<'_, '_, F> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<F::Output>> {
        self.call.skip_any_wait();
        let until = self.call.expiry(self.call.attempt.started);
        run::poll(
            self.call.attempt.enter(until),
            self.body.future.as_mut(),
            &mut self.body.timer,
            cx,
        )
    }

    fn trade_places(&mut self) {
        if let Some((attempt, body)) = &mut self.other {
            swap(&mut self.call.attempt, attempt);
            swap(&mut self.body, body);
        }
    }

    /// Drops the other attempt, which counts against nothing. Gives the time that it started.
    fn outrun(&mut self) -> Option<Tick> {
        let (mut other, mut body) = self.other.take()?;
        run::abandon(&mut other, body.future.as_mut());
        other.record(AttemptOutcome::Outrun, Tick::now());
        self.call.attempt.context.merge(&mut other.context);
        Some(other.started)
    }

    /// Returns `false` if this attempt failed and the other is still running. The call then waits for
    /// the other.
    fn is_ended_by(&mut self, seen: Seen) -> bool {
        if self.other.is_some() && !seen.is_healthy() {
            let (Judgement { verdict, .. }, now) = self.call.record(seen);
            (self.call.come_back_at, self.call.has_peer_given_up) =
                (now.after(verdict.delay_nanos()), verdict.peer_gave_up);
            self.call.carry_on();
            self.trade_places();
            self.outrun();
            return false;
        }
        let outrun = self.outrun().filter(|started| *started < self.call.attempt.started);
        if let Some((started, latency)) = outrun.zip(self.call.breaker.and_then(Breaker::latency)) {
            latency.add_outrun(Tick::now().since(started));
        }
        true
    }
}

impl<F> Drop for Race<'_, '_, F> {
    fn drop(&mut self) {
        if let Some((other, body)) = &mut self.other {
            run::abandon(other, body.future.as_mut());
        }
        run::abandon(&mut self.call.attempt, self.body.future.as_mut());
    }
}

impl<'a> Call<'a> {
    /// Runs the attempt and perhaps a hedge, in place of `run` and `settle`, and gives what those do. `is_too_late` says whether
    /// `retry_until` has fired.
    pub async fn hedged<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        hedge: Hedge,
        body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        describe: impl Fn(&Result<T, E>) -> Option<String>,
        is_too_late: impl FnMut(&mut Context<'_>) -> bool,
    ) -> (Output<T, E>, bool) {
        self.race(hedge, body, classify, describe, Self::settle_as, is_too_late).await
    }

    pub(super) async fn race<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        hedge: Hedge,
        mut body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        describe: impl Fn(&Result<T, E>) -> Option<String>,
        settle: impl Fn(&mut Self, &mut Output<T, E>, Seen) -> bool,
        mut is_too_late: impl FnMut(&mut Context<'_>) -> bool,
    ) -> (Output<T, E>, bool) {
        let hedge = self.setup.tuned_hedge.as_deref().copied().unwrap_or(hedge);
        let mut delay = self.hedge_delay(hedge);
        let first = Body::start(&mut self.attempt, &mut body);
        let mut race = Race { call: self, body: first, other: None };
        let (mut timer, mut was_hedged) = (Timer::default(), false);
        poll_fn(|cx| {
            if race.call.follow_caller() {
                race.call.attempt.move_limit(race.call.until(race.call.attempt.started));
                if let Some((other, _)) = &mut race.other {
                    other.move_limit(race.call.until(other.started));
                }
            }
            loop {
                let mut polled = race.poll(cx);
                if polled.is_pending() && race.other.is_some() && !race.call.must_run_alone() {
                    race.trade_places();
                    polled = race.poll(cx);
                    if polled.is_pending() && !race.call.must_run_alone() {
                        race.trade_places();
                        return Poll::Pending;
                    }
                }
                // The other attempt would come to the same write, so it is never polled again.
                if race.call.must_run_alone() {
                    race.outrun();
                }
                let Poll::Ready(mut output) = polled else {
                    std::task::ready!(timer.poll_until(delay.from(race.call.attempt.started), cx));
                    delay = Limit::NONE;
                    let hedge = if is_too_late(cx) { None } else { race.call.begin_hedge(hedge) };
                    if let Some(mut attempt) = hedge {
                        let body = Body::start(&mut attempt, &mut body);
                        (race.other, was_hedged) = (Some((attempt, body)), true);
                    }
                    continue;
                };
                let seen = race.call.see(&output, &classify, &describe);
                if race.is_ended_by(seen) {
                    let call = &mut *race.call;
                    call.has_outrun_its_hedge = was_hedged && !call.attempt.context.is_hedge();
                    let will_retry = settle(call, &mut output, seen);
                    return Poll::Ready((output, will_retry));
                }
            }
        })
        .await
    }

    fn hedge_delay(&self, hedge: Hedge) -> Limit {
        let recent = |percent| self.breaker?.latency()?.hedge_delay(percent, self.attempt.started);
        let delay = match hedge {
            Hedge::After(delay) => Some(nanos(delay)),
            Hedge::P90 => recent(90),
            Hedge::P95 => recent(95),
            Hedge::P99 => recent(99),
        };
        delay.map_or(Limit::NONE, Limit::of)
    }

    fn begin_hedge(&mut self, hedge: Hedge) -> Option<Attempt<'a>> {
        let now = Tick::now();
        if now >= self.deadline
            || self.must_run_alone()
            || self.retrier().is_some_and(history::is_spent)
        {
            return None;
        }
        let latency =
            self.breaker.and_then(Breaker::latency).filter(|_| !matches!(hedge, Hedge::After(_)));
        if latency.is_some_and(|latency| latency.is_hedging_futile(now)) {
            return None;
        }
        let mut permit = None;
        let acquire =
            |it: &'a Breaker| it.apply(self.request(Purpose::Hedge), || 0, now, &mut permit);
        if self.breaker.map(acquire).is_some_and(|it| !matches!(it, Acquire::Granted)) {
            return None;
        }
        let tenant = self.attempt.context.caller().tenant;
        let claimant = Claimant { claim: Claim::Optional, tenant, has_waited: false };
        if self.setup.budget().is_some_and(|it| it.ledger().withdraw(claimant, now).is_none()) {
            drop(permit.map(|permit| permit.into_unused()));
            return None;
        }
        let mut attempt = Attempt::new(self.attempt.context.for_hedge(), now);
        (attempt.permit, attempt.context.call_deadline) = (permit, self.deadline);
        attempt.begin(self.breaker, now, self.until(now));
        #[cfg(feature = "chaos")]
        {
            attempt.injection = self.injection(now);
        }
        latency.into_iter().for_each(|latency| latency.add_hedge(now));
        self.count(Event::Hedged, now);
        self.setup.function.count(CallEvent::Hedged);
        log!(DEBUG, self, "hedging");
        self.begin_hedge_span(&mut attempt.context);
        Some(attempt)
    }
}
