//! Which retries a budget grants. Pure.
//!
//! It caps waste. A retry is paid for when it is granted, and paid back if it succeeds.

use std::ops::AddAssign;

use super::settings::BudgetConfig;
use super::shares::Shares;
use super::streak::Streak;
use crate::base::counters::Ring;
use crate::base::time::{SECOND, Tick};
use crate::outcome::caller::Tenant;

/// A time is calm if no more than one first attempt in this many has failed.
const CALM: u64 = 10;

/// While retries are failing too, those that succeed add load as well. All retries together may then be this many
/// times what the calls earn, which by default keeps the attempts under 1.4 times the calls.
const CEILING: f64 = 10.0 / 3.0;

/// More than the retries that fail in one window as scouts, or as a default breaker's probes.
const SCOUTS: u64 = 16;

/// How much of a budget a retry may draw on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Whole,
    /// For a key whose attempts keep failing. Such keys share half of the reserve and what they have
    /// earned themselves, and leave the rest to the others.
    Failing {
        is_first_retry: bool,
    },
    /// For a hedge. Going without one is no trouble, and is not counted as a denial.
    Optional,
}

/// Who asks the budget for a retry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claimant {
    pub(crate) claim: Claim,
    pub(crate) tenant: Tenant,
    /// It is asking again, after a wait.
    pub(crate) has_waited: bool,
}

/// What a retry has paid, to be given back if it succeeds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    at: Tick,
    paid: Usage,
}

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    first_attempts: u64,
    failures: u64,
    retries: u64,
    failed_retries: u64,
    good_retries: u64,
    /// The retries that were paid for, and have not succeeded.
    wasted: u64,
    /// The part of the calls and of the waste that is from failing keys.
    failing_calls: u64,
    failing_waste: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.first_attempts += other.first_attempts;
        self.failures += other.failures;
        self.retries += other.retries;
        self.failed_retries += other.failed_retries;
        self.good_retries += other.good_retries;
        self.wasted += other.wasted;
        self.failing_calls += other.failing_calls;
        self.failing_waste += other.failing_waste;
    }
}

impl Usage {
    fn is_calm(self) -> bool {
        self.first_attempts > 0 && self.failures * CALM <= self.first_attempts
    }
}

pub(super) struct Account {
    pub(super) from_code: BudgetConfig,
    pub(super) from_file: BudgetConfig,
    window: Ring<Usage>,
    /// When the calls began, after a whole window with none.
    busy_since: Tick,
    /// First attempts a second, before the trouble.
    usual_rate: f64,
    has_been_calm: bool,
    pub(super) streak: Streak,
    /// A retry that has waited counts only once it goes. It may be granted and never go, or go unasked as a probe.
    pub(super) made: u64,
    denied: u64,
    /// Boxed when a tenant first retries.
    shares: Option<Box<Shares>>,
}

impl Account {
    pub(super) fn new(now: Tick) -> Self {
        Self {
            from_code: BudgetConfig::new(),
            from_file: BudgetConfig::new(),
            window: Ring::new(now, SECOND),
            busy_since: now,
            usual_rate: 0.0,
            has_been_calm: false,
            streak: Streak::default(),
            made: 0,
            denied: 0,
            shares: None,
        }
    }

    pub(super) fn config(&self) -> BudgetConfig {
        self.from_file.over(&self.from_code)
    }

    pub(super) fn turns_at(&self) -> Tick {
        self.window.turns_at()
    }

    /// Takes the first attempts since it was last called, and applies the passing of time.
    pub(super) fn advance(&mut self, first_attempts: u64, now: Tick) {
        self.window.add(Usage { first_attempts, ..Usage::default() });
        if now < self.turns_at() {
            return;
        }
        let usage = self.window.sum();
        let rate = usage.first_attempts as f64 / self.seconds_until(self.turns_at());
        // In trouble a batch slows down, as its workers wait. That is not its usual rate.
        if usage.is_calm() && self.window.newest().is_calm() {
            (self.usual_rate, self.has_been_calm) = (rate, true);
        } else if !self.has_been_calm {
            self.usual_rate = rate.max(self.usual_rate);
        }
        self.window.advance(now);
        let Usage { first_attempts, retries, .. } = self.window.sum();
        if first_attempts + retries == 0 {
            (self.busy_since, self.usual_rate, self.has_been_calm) = (now, 0.0, false);
        }
    }

    /// How much time the window's counts cover.
    fn seconds_until(&self, end: Tick) -> f64 {
        end.since(self.window.begins_at().max(self.busy_since)).max(SECOND) as f64 / SECOND as f64
    }

    fn allowance(&self, usage: Usage) -> u64 {
        let config = self.config();
        config.reserved() + config.earned_by(usage.first_attempts)
    }

    pub(super) fn note_failure(&mut self, is_retry: bool) {
        self.window.add(Usage { failures: 1, failed_retries: is_retry.into(), ..Usage::default() });
        self.streak.note_failure();
    }

    pub(super) fn withdraw(&mut self, claimant: Claimant, now: Tick) -> Option<Receipt> {
        let Claimant { claim, tenant, has_waited } = claimant;
        let is_new_call = !has_waited && claim == Claim::Failing { is_first_retry: true };
        self.window.add(Usage { failing_calls: is_new_call.into(), ..Usage::default() });

        let (usage, is_retry) = (self.window.sum(), claim != Claim::Optional);
        let free = Usage { retries: 1, ..Usage::default() };
        let paid = if is_retry && self.is_free(claimant, usage, now) {
            free
        } else if self.can_pay(claimant, usage, now) {
            self.shares.iter_mut().filter(|_| tenant != Tenant::NONE).for_each(|it| it.add(tenant));
            Usage {
                wasted: 1,
                failing_waste: matches!(claim, Claim::Failing { .. }).into(),
                ..free
            }
        } else if has_waited && self.streak.sends_a_scout(now) {
            free
        } else {
            self.denied += u64::from(is_retry && !has_waited);
            return None;
        };
        self.window.add(paid);
        self.made += u64::from(!has_waited);
        Some(Receipt { at: now, paid })
    }

    /// The first attempts that the window would hold, had there been no trouble. A count varies by its square
    /// root, and a service must not be taken for a batch that has slowed down.
    fn usual_attempts(&self, now: Tick) -> u64 {
        let mean = self.usual_rate * self.seconds_until(now);
        (mean - mean.sqrt()) as u64
    }

    fn is_free(&self, claimant: Claimant, usage: Usage, now: Tick) -> bool {
        // While a batch's workers retry they begin no new jobs, so the dependency is sent no more than before.
        let replaces_a_first_attempt = self.streak.do_some_succeed()
            && usage.first_attempts + usage.retries < self.usual_attempts(now);
        // An outage's waste stays in the window, and would keep its waiters waiting after it is over.
        // If free retries have failed too, their return is what brings the dependency down.
        let has_outlasted_an_outage = claimant.has_waited
            && self.streak.is_back()
            && usage.failed_retries < self.allowance(usage) + SCOUTS;
        replaces_a_first_attempt || has_outlasted_an_outage
    }

    fn can_pay(&mut self, claimant: Claimant, usage: Usage, now: Tick) -> bool {
        let (Claimant { claim, tenant, has_waited }, config) = (claimant, self.config());
        let allowance = self.allowance(usage);
        // Where retries often succeed, one that has waited for its turn is likely to be worth it.
        let earned = if has_waited && claim == Claim::Whole { usage.good_retries } else { 0 };
        let left = (allowance + earned)
            .saturating_sub(usage.wasted)
            .min(self.room_under_ceiling(usage, now));
        let for_failing_keys = config.reserved() / 2 + config.earned_by(usage.failing_calls);
        let is_within_claim = !matches!(claim, Claim::Failing { .. })
            || (usage.wasted < allowance / 2 && usage.failing_waste < for_failing_keys);
        let used = allowance.saturating_sub(left);
        left > 0
            && is_within_claim
            && (tenant == Tenant::NONE
                || self.shares.get_or_insert_default().allow(tenant, used, allowance, now))
    }

    fn room_under_ceiling(&self, usage: Usage, now: Tick) -> u64 {
        if usage.failed_retries == 0 {
            return u64::MAX;
        }
        // The calm before a trouble would otherwise pay for a burst of retries at its start.
        let in_trouble = self.window.sum_of(|step| step.failures > 0).first_attempts;
        let first_attempts = usage.first_attempts.max((CEILING * in_trouble as f64) as u64);
        let extra = self.allowance(Usage { first_attempts, ..usage });
        let calls = usage.first_attempts.max(self.usual_attempts(now));
        (calls + extra).saturating_sub(usage.first_attempts + usage.retries)
    }

    pub(super) fn pay_back(&mut self, Receipt { at, paid }: Receipt) {
        if let Some(step) = self.window.at(at) {
            step.good_retries += 1;
            step.wasted = step.wasted.saturating_sub(paid.wasted);
            step.failing_waste = step.failing_waste.saturating_sub(paid.failing_waste);
        }
    }

    pub(super) fn stats(&self) -> BudgetStats {
        let usage = self.window.sum();
        BudgetStats {
            first_attempts: usage.first_attempts,
            retries: usage.retries,
            available: self.allowance(usage).saturating_sub(usage.wasted),
            total_retries: self.made,
            total_denied: self.denied,
        }
    }
}

/// A budget at one moment, from [`Budget::stats`](crate::Budget::stats).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct BudgetStats {
    first_attempts: u64,
    retries: u64,
    available: u64,
    total_retries: u64,
    total_denied: u64,
}

impl BudgetStats {
    /// First attempts in the last 10 s.
    pub fn first_attempts(&self) -> u64 {
        self.first_attempts
    }

    /// Retries granted in the last 10 s.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// How many more retries may be wasted now. Zero means drained.
    pub fn available(&self) -> u64 {
        self.available
    }

    /// Retries granted since it was created.
    pub fn total_retries(&self) -> u64 {
        self.total_retries
    }

    /// Retries denied since it was created, including those that went after a wait.
    pub fn total_denied(&self) -> u64 {
        self.total_denied
    }
}
