//! A retry that the budget or an open breaker has denied, and that waits for the dependency to come back.

use super::decide::halted;
use super::keep::Keep;
use super::{Call, Output, log};
use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::outcome::error::Refusal;
use crate::retry::decision::{Cost, Halt};

/// How soon, and at most how much later, a retry asks again while the breaker's probes run.
const ASK_AGAIN: Nanos = 25 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hold {
    /// The function has a fallback, or can't keep its result.
    Never,
    No,
    /// The retry is not counted, and the last result stands, until it has been admitted.
    Waiting {
        cost: Cost,
        is_paid: bool,
    },
    /// It has just been admitted.
    Released,
}

impl Call<'_> {
    /// Lets it wait out a blip, if `kept` can hold its last result meanwhile.
    #[inline]
    pub fn may_wait<T, E, K: Keep<T, E>>(&mut self, _kept: &K) {
        self.hold = if K::CAN_KEEP { Hold::No } else { Hold::Never };
    }

    /// Whether the retry that `settle` asked for may yet not happen. If so, keep the result.
    #[inline]
    pub fn is_held(&self) -> bool {
        matches!(self.hold, Hold::Waiting { .. })
    }

    /// Whether the attempt that is beginning is a retry that was held.
    pub fn was_held(&self) -> bool {
        self.hold == Hold::Released
    }

    /// The call's result once `next_attempt` has said no.
    #[inline]
    pub fn last_result<T, E>(&self, kept: Option<Output<T, E>>) -> Output<T, E> {
        self.own_error_or(kept.flatten())
    }

    /// Notes how long the coming retry may wait: as long as its remaining backoffs, and half its time at most.
    pub(super) fn start_patience(&mut self, now: Tick) {
        let retries = &self.setup.plan.retries;
        let backoffs =
            retries.backoff.total(self.earlier_waits, retries.max.saturating_sub(self.retried));
        let patience = if self.hold == Hold::Never { 0 } else { backoffs };
        self.waits_until = now.after(patience.min(self.deadline.since(now) / 2));
    }

    /// Returns `false` if the call can't wait even for its backoff.
    pub(super) fn try_hold(&mut self, wait: Nanos, cost: Cost, now: Tick) -> bool {
        let can_wait = self.waits_until > now
            && now.after(wait) <= self.waits_until
            && !self.outcome.is_healthy();
        if can_wait {
            (self.hold, self.attempt.started) =
                (Hold::Waiting { cost, is_paid: cost == Cost::Free }, now.after(wait));
            let (cause, wait_ms) =
                (self.outcome.kind().name(), self.waits_until.since(now) / MILLISECOND);
            log!(DEBUG, self, cause, wait_ms, "waiting for the dependency to come back");
        }
        can_wait
    }

    /// Waits out `backoff`, and then for a turn if the retry is held and has not paid.
    pub(super) async fn wait_for_budget(&mut self, backoff: impl Future) -> bool {
        let (Hold::Waiting { cost, is_paid: false }, Some(budget)) =
            (self.hold, self.setup.budget())
        else {
            backoff.await;
            return true;
        };
        let (claim, tenant) = (self.claim(Tick::now()), self.attempt.context.caller().tenant);
        let has_turn =
            budget.ledger().wait_for_turn(claim, tenant, backoff, self.waits_until).await;
        self.hold = Hold::Waiting { cost, is_paid: true };
        if !has_turn {
            self.end(halted(self.outcome, Halt::Budget, self.cost_so_far));
        }
        has_turn
    }

    /// For a retry that has found the breaker open. Returns whether it will ask again.
    pub(super) fn wait_for_breaker(&mut self, cooldown_left: Nanos, now: Tick) -> bool {
        let next = now.after(cooldown_left).after(fastrand::u64(ASK_AGAIN..2 * ASK_AGAIN));
        self.attempt.started = next.min(self.waits_until);
        let will_ask_again = now.after(cooldown_left) < self.waits_until;
        if !will_ask_again && !self.is_held() {
            self.breaker.inspect(|it| it.count_refusal(Refusal::Open { cooldown_left }, now));
        }
        will_ask_again
    }

    /// The next attempt has been admitted.
    pub(super) fn release_hold(&mut self) {
        if let Hold::Waiting { cost, .. } = self.hold {
            self.hold = Hold::Released;
            self.earlier_waits = self.earlier_waits.saturating_add(1);
            self.count_retry(0, cost, Tick::now());
        }
    }
}
