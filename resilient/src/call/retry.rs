//! What follows a failure or a refusal. This gathers the facts for `retry::decision`, and acts on its answer.

use std::time::Duration;

use super::judge::Judgement;
use super::plan::Plan;
use super::writes::HeldBack;
use super::{Call, Output, log};
use crate::base::time::{Limit, MILLISECOND, Nanos, Tick};
use crate::breaker::Breaker;
use crate::breaker::circuit::outage::Refused;
use crate::breaker::permit::RawPermit;
use crate::breaker::stats::meter::Event;
use crate::context::feedback::{Effect, When};
use crate::context::{gate, history, parent};
use crate::outcome::call::CallOutcome;
use crate::outcome::cause::Cause;
use crate::outcome::error::{Refusal, Stop};
use crate::registry::function::CallEvent;
use crate::retry::account::{Claim, Claimant, Receipt};
use crate::retry::backoff::Backoff;
use crate::retry::decision::{Denial, Next, Wait, is_far_off};
use crate::retry::retries::{Cost, Halt, Retries, Situation};

/// An attempt that its call waits for. It lasts until that attempt has its result.
pub(super) struct Pending {
    pub(super) wait: Wait,
    cost: Cost,
    payment: Payment,
    /// It is a retry that was denied at first. Until it begins it is not counted, and the last result stands.
    is_held: bool,
}

#[derive(Clone, Copy)]
enum Payment {
    /// The budget has no say in it, or has been paid back.
    None,
    Owed,
    Made(Receipt),
}

impl Pending {
    fn new(wait: Wait, cost: Cost, payment: Payment) -> Box<Self> {
        Box::new(Self { wait, cost, payment, is_held: false })
    }

    fn owes(&self) -> bool {
        matches!(self.payment, Payment::Owed)
    }
}

impl Call<'_> {
    /// For a function with retries and no fallback, which may or may not be able to keep its last result.
    #[inline]
    pub(crate) fn may_wait(&mut self, can_keep: bool) {
        (self.may_wait, self.can_keep) = (self.setup.plan.retries.max > 0, can_keep);
    }

    /// After `settle`, whether the retry may yet not happen, so that the result must be kept. After
    /// `next_attempt`, whether the attempt is such a retry.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.is_held)
    }

    /// Returns whether another attempt may follow. If not, the call has ended.
    pub(super) fn retry_or_end(&mut self, judgement: &Judgement, now: Tick) -> bool {
        let retries = &self.retries_after_this_attempt();
        let Some(cost) = retries.cost(judgement.verdict) else {
            self.end(None);
            return false;
        };
        if let Some(budget) = self.setup.budget().filter(|_| !self.outcome.is_healthy()) {
            budget.ledger().note_failure(self.retried > 0, now);
        }
        self.attempt.started = match self.after_failure(judgement, retries, cost, now) {
            Next::Go => now,
            Next::WaitUntil(until) => until,
            Next::End(halt) => {
                if halt == Halt::MayHaveBeenApplied {
                    self.warn_of_write(HeldBack::Retry);
                }
                self.had_no_time_to_retry = halt == Halt::Deadline;
                // A free retry is no part of what the callers around this one must not multiply.
                self.end((cost == Cost::Paid).then_some(halt));
                return false;
            }
        };
        if !self.is_held() {
            self.count_retry(self.attempt.started.since(now), now);
        }
        true
    }

    fn after_failure(
        &mut self,
        judgement: &Judgement,
        retries: &Retries,
        cost: Cost,
        now: Tick,
    ) -> Next {
        let (verdict, took) = (judgement.verdict, now.since(self.attempt.started));
        // A connection that held for a long time has not been failing all along.
        if retries.persist && took > retries.backoff.cap() {
            self.earlier_waits = 0;
        }
        let at = &self.situation(now);
        let backoff = match retries.after_failure(verdict, cost, at) {
            _ if judgement.is_out_of_time => return Next::End(Halt::Deadline),
            Ok(backoff) => backoff,
            Err(halt) => return Next::End(halt),
        };
        let can_wait = self.may_wait && self.can_keep;
        let patience =
            if can_wait { self.setup.plan.retries.patience(verdict, took, at) } else { 0 };
        let mut wait = Wait::new(backoff, patience, self.deadline, now);
        // A probe that fails gives its call no new patience, or the call could wait that long before each probe.
        let was_probe = self.attempt.permit.as_ref().and_then(RawPermit::probe).is_some();
        if let Some(earlier) = self.pending.as_ref().filter(|_| was_probe) {
            wait.end_with(&earlier.wait);
        }
        let is_paced = verdict.is_throttled() && self.breaker.is_some_and(Breaker::has_quota);
        let owes = cost == Cost::Paid && !is_paced && self.setup.plan.needs_a_budget();
        let payment = if owes { Payment::Owed } else { Payment::None };
        self.pending = Some(Pending::new(wait, cost, payment));

        let denial = self.denial(false, now);
        let next = self.decide(denial, at);
        if let (Some(pending), Some(_), Next::WaitUntil(_)) = (&mut self.pending, denial, next) {
            pending.is_held = true;
            self.log_wait(now);
        }
        next
    }

    fn retries_after_this_attempt(&mut self) -> Retries {
        let mut retries = self.setup.plan.retries;
        // Another replica needs no time to recover from this one's failure.
        if self.attempt.context.has_untried_replica() {
            let max = Limit::of(retries.backoff.cap());
            retries.backoff = Backoff { first: 0, max, ..retries.backoff };
        }
        retries
    }

    /// Whether a first attempt that was refused might wait, as far as can be told without a lock.
    #[inline]
    pub(super) fn may_wait_out(&self, refusal: Refusal) -> bool {
        let plan = &self.setup.plan;
        plan.retries.persist
            || matches!(refusal, Refusal::Open { cooldown_left }
                if self.may_wait && !is_far_off(cooldown_left, plan.retries.most_patience(plan.timeout)))
    }

    #[cold]
    pub(super) fn after_refusal(&mut self, refusal: Refusal, was_queued: bool, now: Tick) -> Next {
        let is_new = self.pending.is_none();
        if is_new {
            let Some(patience) = self.first_patience(was_queued, now) else {
                return Next::End(Halt::Breaker);
            };
            self.wait_for_first_attempt(patience, now);
        }
        let next = self.decide(Some(Denial::Breaker(refusal)), &self.situation(now));
        match next {
            Next::WaitUntil(until) if self.setup.plan.retries.persist => {
                self.count_wait(until.since(now), now)
            }
            Next::WaitUntil(_) if is_new => self.log_wait(now),
            _ => {}
        }
        next
    }

    /// `None` if the first attempt is refused at once.
    fn first_patience(&self, was_queued: bool, now: Tick) -> Option<Nanos> {
        let Plan { retries, timeout, .. } = &self.setup.plan;
        if retries.persist {
            return Some(Nanos::MAX);
        }
        let has_waited_at_gate = gate::take_wait();
        let call = Refused { backoffs: retries.first_patience(0), was_queued, has_waited_at_gate };
        let failure_takes = self.breaker?.meet(call, now)?;
        Some(retries.first_patience(failure_takes.min(timeout.get().unwrap_or(Nanos::MAX))))
    }

    /// The breaker has opened on a call that the adaptive limit was holding. A plain loop would have sent its first
    /// attempt by now, so it waits as a retry does.
    pub(super) fn keep_waiting(&mut self, now: Tick) {
        let patience = if self.may_wait { self.setup.time_of_retries(now) } else { 0 };
        if self.pending.is_none() && patience > 0 && !self.setup.plan.retries.persist {
            self.wait_for_first_attempt(patience, now);
        }
    }

    fn wait_for_first_attempt(&mut self, patience: Nanos, now: Tick) {
        let wait = Wait::new(0, patience, self.deadline, now);
        self.pending = Some(Pending::new(wait, Cost::Free, Payment::None));
    }

    /// `None` if a retry that has waited may now ask the breaker for a permit.
    pub(super) fn after_waiting(&mut self, now: Tick) -> Option<Next> {
        self.pending.as_ref().filter(|pending| pending.owes())?;
        let denial = self.denial(true, now)?;
        Some(self.decide(Some(denial), &self.situation(now)))
    }

    /// A retry pays only when the breaker is not open, so that no budget goes on one that can't be sent.
    fn denial(&mut self, has_waited: bool, now: Tick) -> Option<Denial> {
        let breaker = self.breaker.filter(|_| !self.setup.plan.retries.persist);
        if let Some(refusal) = breaker.and_then(|breaker| breaker.refusal(now)) {
            return Some(Denial::Breaker(refusal));
        }
        // The breaker bounds its probes itself, and in a batch it has only retries to choose from.
        if has_waited && breaker.is_some_and(|breaker| breaker.is_tripped(now)) {
            return None;
        }
        let pending = self.pending.as_mut().filter(|pending| pending.owes())?;
        let claim = breaker.map_or(Claim::Whole, |it| it.claim(self.retried == 0, now));
        let claimant = Claimant { claim, tenant: self.attempt.context.caller().tenant, has_waited };
        let Some(receipt) = self.setup.budget()?.ledger().withdraw(claimant, now) else {
            if !has_waited {
                self.count(Event::Denied, now);
            }
            return Some(Denial::Budget);
        };
        pending.payment = Payment::Made(receipt);
        None
    }

    fn decide(&mut self, denial: Option<Denial>, at: &Situation) -> Next {
        let Some(Pending { wait, .. }) = self.pending.as_deref_mut() else { return Next::Go };
        if let (Some(Denial::Breaker(Refusal::Open { .. })), Some(breaker)) = (denial, self.breaker)
        {
            wait.is_in_a_loop = breaker.has_a_loop(at.now);
        }
        wait.decide(denial, &self.setup.plan.retries, at)
    }

    fn situation(&self, now: Tick) -> Situation {
        Situation {
            has_failed: !matches!(self.outcome, CallOutcome::Stopped(Stop::Refused(_))),
            retried: self.retried,
            earlier_waits: self.earlier_waits,
            has_written: self.feedback.effect == Effect::OfWrite,
            nested_gave_up: self.feedback.last_gave_up() == When::JustNow,
            spent_in_earlier_attempt: self.retrier().is_some_and(history::is_spent),
            now,
            deadline: self.deadline,
            random: fastrand::u64(..),
        }
    }

    /// The retry that is running has succeeded.
    pub(super) fn pay_back(&mut self) {
        let payment =
            self.pending.as_mut().map(|it| std::mem::replace(&mut it.payment, Payment::None));
        if let Some(Payment::Made(receipt)) = payment {
            self.setup.budget().inspect(|budget| budget.ledger().pay_back(receipt));
        }
    }

    /// The attempt that it has waited for has begun.
    pub(super) fn count_any_held_retry(&mut self, now: Tick) {
        let Some(pending) = self.pending.as_ref().filter(|pending| pending.is_held) else { return };
        if !matches!(pending.payment, Payment::None) {
            self.setup.budget().inspect(|budget| budget.ledger().count_retry_that_waited());
        }
        self.count_retry(0, now);
    }

    fn count_retry(&mut self, backoff: Nanos, now: Tick) {
        self.count_wait(backoff, now);
        self.retried += 1;
        self.cost_so_far = self.pending.iter().map(|it| it.cost).fold(self.cost_so_far, Cost::max);
        self.carry_on();
        let relies_on_keys = self.setup.plan.retries.idempotent.is_none()
            && self.feedback.effect == Effect::OfKeyedWrite;
        self.attempt.context.note_retry(relies_on_keys);
        self.count(Event::Retried, now);
        self.setup.function.count(CallEvent::Retried);
        let cause = self.outcome.kind().name();
        log!(DEBUG, self, retry = self.retried, wait_ms = backoff / MILLISECOND, cause, "retrying");
    }

    /// The next backoff will be longer.
    fn count_wait(&mut self, backoff: Nanos, now: Tick) {
        if self.setup.plan.retries.persist {
            self.warn_of_persisting(backoff, now);
        }
        self.earlier_waits = self.earlier_waits.saturating_add(1);
    }

    /// Another attempt takes over from the one that was just recorded, of which only the effect stands.
    pub(super) fn carry_on(&mut self) {
        self.feedback = self.feedback.only_effect();
        if std::mem::take(&mut self.has_failed_its_parent) {
            self.breaker.and_then(|it| parent::on(it.id())).inspect(|parent| parent.note_retry());
        }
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
