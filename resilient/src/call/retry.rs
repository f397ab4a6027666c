//! Acting on the decision about another attempt.

use std::time::Duration;

use super::decide::{Judgement, Next, halted, next};
use super::hold::Hold;
use super::writes::HeldBack;
use super::{Call, Output, log};
use crate::base::time::{Limit, MILLISECOND, Nanos, SECOND, Tick};
use crate::breaker::Breaker;
use crate::breaker::stats::meter::Event;
use crate::context::feedback::{Effect, When};
use crate::context::{history, parent};
use crate::outcome::call::CallOutcome;
use crate::outcome::cause::Cause;
use crate::outcome::error::{Refusal, Stop};
use crate::registry::function::CallEvent;
use crate::retry::backoff::Backoff;
use crate::retry::decision::{Cost, Halt, Situation};
use crate::retry::ledger::Claim;

impl Call<'_> {
    pub(super) fn retry_or_end(&mut self, judgement: &Judgement, ran: Nanos, now: Tick) -> Next {
        let retries = &mut { self.setup.plan.retries };
        // Another replica needs no time to recover from this one's failure.
        if self.attempt.context.has_untried_replica() {
            retries.backoff =
                Backoff { first: 0, max: Limit::of(retries.backoff.cap()), ..retries.backoff };
        }
        let retries = &*retries;
        // A connection that held for a long time has not been failing all along.
        if retries.persist && ran > retries.backoff.cap() {
            self.earlier_waits = 0;
        }
        let (situation, so_far) = (self.situation(now), self.cost_so_far);
        let decide = |situation| next(judgement, retries, situation, so_far);
        if self.hold == Hold::Released {
            self.hold = Hold::No;
        }
        let is_everything_failing = !self.outcome.is_healthy()
            && retries.cost(judgement.verdict).is_some()
            && self.setup.budget().is_some_and(|budget| budget.ledger().note_failure());
        let (next, if_closed) =
            (decide(situation), decide(Situation { breaker_open: false, ..situation }));
        let is_paced =
            judgement.verdict.is_throttled() && self.breaker.is_some_and(Breaker::has_quota);
        self.start_patience(now);
        let next = match (next, if_closed) {
            (Next::Retry(wait, Cost::Paid), _) if !is_paced && !self.pay_for_retry(now) => {
                // A stream that is denied its reopening would end for good.
                if (is_everything_failing || self.attempt.keeps_slot)
                    && self.try_hold(wait, Cost::Paid, now)
                {
                    return next;
                }
                halted(self.outcome, Halt::Budget, so_far)
            }
            (Next::Retry(..), _) => next,
            (_, Next::Retry(wait, cost)) => {
                if self.breaker.is_some_and(|it| it.open_until(now) < self.waits_until)
                    && self.try_hold(wait, cost, now)
                {
                    return if_closed;
                }
                next
            }
            _ => {
                if let Next::Retry(..) = decide(Situation { has_written: false, ..situation }) {
                    self.warn_of_write(HeldBack::Retry);
                }
                next
            }
        };
        match next {
            Next::Retry(wait, cost) => {
                self.start_waiting(wait, now);
                self.count_retry(wait, cost, now);
            }
            Next::Done | Next::GiveUp(_) => self.end(next),
        }
        next
    }

    fn situation(&self, now: Tick) -> Situation {
        Situation {
            retried: self.retried,
            earlier_waits: self.earlier_waits,
            has_written: self.feedback.effect == Effect::OfWrite,
            nested_gave_up: self.feedback.gave_up == When::JustNow,
            spent_in_earlier_attempt: self.retrier().is_some_and(history::is_spent),
            breaker_open: self.breaker.is_some_and(|breaker| breaker.is_refusing(now)),
            time_left: (self.deadline != Tick::NEVER).then(|| self.deadline.since(now)),
            random: fastrand::u64(..),
        }
    }

    pub(super) fn claim(&self, now: Tick) -> Claim {
        self.breaker.map_or(Claim::Whole, |breaker| breaker.claim(self.retried == 0, now))
    }

    fn pay_for_retry(&self, now: Tick) -> bool {
        let is_paid = self.pay(self.claim(now), now);
        if !is_paid {
            self.count(Event::Denied, now);
        }
        is_paid
    }

    pub(super) fn pay(&self, claim: Claim, now: Tick) -> bool {
        let tenant = self.attempt.context.caller().tenant;
        self.setup.budget().is_none_or(|budget| budget.ledger().try_withdraw(claim, tenant, now))
    }

    pub(super) fn count_retry(&mut self, wait: Nanos, cost: Cost, now: Tick) {
        self.retried += 1;
        self.cost_so_far = self.cost_so_far.max(cost);
        self.carry_on();
        let relies_on_keys = self.setup.plan.retries.idempotent.is_none()
            && self.feedback.effect == Effect::OfKeyedWrite;
        self.attempt.context.note_retry(relies_on_keys);
        self.count(Event::Retried, now);
        self.setup.function.count(CallEvent::Retried);
        let cause = self.outcome.kind().name();
        log!(DEBUG, self, retry = self.retried, wait_ms = wait / MILLISECOND, cause, "retrying");
    }

    /// Another attempt takes over from the one that was just recorded, of which only the effect stands.
    pub(super) fn carry_on(&mut self) {
        self.feedback = self.feedback.only_effect();
        if std::mem::take(&mut self.has_failed_its_parent) {
            self.breaker.and_then(|it| parent::on(it.id())).inspect(|parent| parent.note_retry());
        }
    }

    /// Says whether a call that was refused will ask again, which uses up no retry.
    #[cold]
    pub(super) fn wait_out(&mut self, refusal: Refusal, now: Tick) -> bool {
        if !self.setup.plan.retries.persist {
            let Refusal::Open { cooldown_left } = refusal else { return false };
            return self.wait_for_breaker(cooldown_left, now);
        }
        if let Refusal::TooCostly { .. } = refusal {
            return false;
        }
        // Should `retry_until` end the wait, an attempt's result is worth more than this.
        if self.retried == 0 {
            self.outcome = CallOutcome::Stopped(Stop::Refused(refusal));
        }
        let mut retries = self.setup.plan.retries;
        // A refusal takes no time, so with no backoff this would spin.
        if retries.backoff.first.min(retries.backoff.cap()) < MILLISECOND {
            retries.backoff = Backoff { max: Limit::of(SECOND), ..Backoff::DEFAULT };
        }
        let wait = retries.wait_at_least(refusal.lasts().unwrap_or(0), self.situation(now));
        wait.map(|wait| self.start_waiting(wait, now)).is_ok()
    }

    fn start_waiting(&mut self, wait: Nanos, now: Tick) {
        if self.setup.plan.retries.persist {
            self.warn_of_persisting(wait, now);
        }
        self.attempt.started = now.after(wait);
        self.earlier_waits = self.earlier_waits.saturating_add(1);
    }

    fn warn_of_persisting(&self, wait: Nanos, now: Tick) {
        let warnings = &self.setup.site.persistence_warnings;
        if (self.retried, self.earlier_waits) == (0, 0) {
            warnings.restart(now);
        } else if !warnings.allows(now) {
            return;
        }
        let cause = self.outcome.kind().name();
        log!(
            WARN,
            self,
            retries = self.retried,
            wait_ms = wait / MILLISECOND,
            cause,
            "still trying"
        );
    }

    /// What `on_retry` is shown, straight after the retry was decided on.
    pub(crate) fn coming_retry<'o, T, E>(
        &self,
        output: &'o Output<T, E>,
    ) -> (Cause<&'o T, &'o E>, Duration) {
        (
            self.cause(output.as_ref().map(Result::as_ref)),
            Duration::from_nanos(self.attempt.started.since(Tick::now())),
        )
    }
}
