//! The cap on retries that all callers of one dependency share.

use std::ops::AddAssign;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::blip::{Blip, RELEASED};
use super::shares::Shares;
use crate::base::counters::{Counters, Ring, Spread};
use crate::base::guard::OnDrop;
use crate::base::sync::{Mutex, MutexGuard};
use crate::base::time::{SECOND, Tick};
use crate::outcome::caller::Tenant;
use crate::outcome::config_error::ConfigError;

/// Over the last 10 s, retries may number `reserve + ratio × first attempts`.
///
/// ```
/// # use resilient::BudgetConfig;
/// resilient::budget("orders").configure(BudgetConfig::new().ratio(0.1).reserve(20))?;
/// # Ok::<(), resilient::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BudgetConfig {
    ratio: Option<f64>,
    reserve: Option<u32>,
}

impl PartialEq for BudgetConfig {
    /// A default that is spelt out equals one that is left out.
    fn eq(&self, other: &Self) -> bool {
        self.values() == other.values()
    }
}

impl Default for BudgetConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl BudgetConfig {
    /// Each setting, for the log.
    #[cfg(feature = "serde")]
    pub(crate) fn described(&self) -> Vec<(&'static str, String)> {
        let (ratio, reserve) = self.values();
        vec![("ratio", ratio.to_string()), ("reserve", reserve.to_string())]
    }

    /// The defaults, which each method states.
    pub const fn new() -> Self {
        Self { ratio: None, reserve: None }
    }

    fn values(&self) -> (f64, u32) {
        (self.ratio.unwrap_or(0.1), self.reserve.unwrap_or(20))
    }

    /// The retries that each first attempt earns. From 0 to 10; default 0.1.
    pub const fn ratio(mut self, ratio: f64) -> Self {
        self.ratio = Some(ratio);
        self
    }

    /// The retries allowed whatever the traffic, so that a quiet service has some. Default 20.
    pub const fn reserve(mut self, retries: u32) -> Self {
        self.reserve = Some(retries);
        self
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let (ratio, _) = self.values();
        ConfigError::unless(
            (0.0..=10.0).contains(&ratio),
            "ratio",
            ratio,
            "from 0 to 10 (for 10%, write 0.1)",
        )
    }

    fn allowance(&self, usage: Usage) -> u64 {
        u64::from(self.values().1) + self.earned_by(usage.first_attempts)
    }

    fn earned_by(&self, first_attempts: u64) -> u64 {
        // The nudge undoes rounding, which leaves 0.29 × 100 just under 29.
        (self.values().0 * first_attempts as f64 + 1e-6) as u64
    }
}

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

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    first_attempts: u64,
    retries: u64,
    /// The part of each that is from failing keys.
    failing_calls: u64,
    failing_retries: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.first_attempts += other.first_attempts;
        self.retries += other.retries;
        self.failing_calls += other.failing_calls;
        self.failing_retries += other.failing_retries;
    }
}

struct Account {
    from_code: BudgetConfig,
    from_file: BudgetConfig,
    window: Ring<Usage>,
    first_attempts_seen: u64,
    granted: u64,
    denied: u64,
    blip: Blip,
    /// Boxed when a tenant first retries.
    shares: Option<Box<Shares>>,
}

impl Account {
    fn withdraw(&mut self, claim: Claim, tenant: Tenant, now: Tick) -> bool {
        let is_failing = matches!(claim, Claim::Failing { .. });
        let (usage, config) = (self.window.sum(), self.config());
        let for_failing = u64::from(config.values().1) / 2 + config.earned_by(usage.failing_calls);
        let allowance = config.allowance(usage);
        let mut shares = (tenant != Tenant::NONE).then(|| self.shares.get_or_insert_default());
        let allowed = usage.retries < allowance / if is_failing { 2 } else { 1 }
            && (!is_failing || usage.failing_retries < for_failing)
            && shares.as_mut().is_none_or(|it| it.allow(tenant, usage.retries, allowance, now));
        if allowed {
            shares.into_iter().for_each(|shares| shares.add(tenant));
            self.window.add(Usage {
                retries: 1,
                failing_retries: is_failing.into(),
                ..Usage::default()
            });
            self.granted += 1;
        }
        allowed
    }

    /// Each key of the file's entry wins over the code's.
    fn config(&self) -> BudgetConfig {
        let Self { from_code, from_file, .. } = self;
        BudgetConfig {
            ratio: from_file.ratio.or(from_code.ratio),
            reserve: from_file.reserve.or(from_code.reserve),
        }
    }
}

/// A budget's counts, shared between threads.
pub(crate) struct Ledger {
    /// Counted without the lock, and put into the window by whoever takes it next.
    first_attempts: Counters<1>,
    /// When the window's newest step ends.
    turns_at: AtomicU64,
    /// Spares a success the lock while nothing is failing.
    wants_successes: AtomicBool,
    released: Notify,
    account: Mutex<Account>,
}

impl Ledger {
    pub(crate) fn new(now: Tick) -> Self {
        let window = Ring::new(now, SECOND);
        Self {
            first_attempts: Counters::new(Spread::PerThread),
            turns_at: AtomicU64::new(window.turns_at().0),
            wants_successes: AtomicBool::new(false),
            released: Notify::new(),
            account: Mutex::new(Account {
                from_code: BudgetConfig::new(),
                from_file: BudgetConfig::new(),
                window,
                first_attempts_seen: 0,
                granted: 0,
                denied: 0,
                blip: Blip::default(),
                shares: None,
            }),
        }
    }

    pub(crate) fn configure(&self, config: BudgetConfig) {
        self.account.lock().from_code = config;
    }

    #[cfg(feature = "serde")]
    pub(crate) fn set_file_layer(&self, config: BudgetConfig) {
        self.account.lock().from_file = config;
    }

    pub(crate) fn config(&self) -> BudgetConfig {
        self.account.lock().config()
    }

    pub(crate) fn stats(&self, now: Tick) -> BudgetStats {
        let account = self.account_at(now);
        let usage = account.window.sum();
        BudgetStats {
            first_attempts: usage.first_attempts,
            retries: usage.retries,
            available: account.config().allowance(usage).saturating_sub(usage.retries),
            total_retries: account.granted,
            total_denied: account.denied,
        }
    }

    #[inline]
    pub(crate) fn count_first_attempt(&self, now: Tick) {
        if now.0 >= self.turns_at.load(Relaxed) {
            drop(self.account_at(now));
        }
        self.first_attempts.increment(0);
    }

    /// Checks and subtracts under one lock, so that racing callers cannot overdraw it.
    pub(crate) fn try_withdraw(&self, claim: Claim, tenant: Tenant, now: Tick) -> bool {
        let mut account = self.account_at(now);
        let failing_calls = (claim == Claim::Failing { is_first_retry: true }).into();
        account.window.add(Usage { failing_calls, ..Usage::default() });
        let allowed = account.withdraw(claim, tenant, now);
        account.denied += u64::from(!allowed && claim != Claim::Optional);
        allowed
    }

    /// Returns whether everything is failing.
    pub(crate) fn note_failure(&self) -> bool {
        self.with_blip(|blip| {
            blip.note_failure();
            blip.is_everything_failing()
        })
    }

    #[inline]
    pub(crate) fn note_success(&self) {
        if self.wants_successes.load(Relaxed) {
            self.release();
        }
    }

    #[cold]
    fn release(&self) {
        self.with_blip(|blip| blip.note_success(Tick::now()));
        (0..RELEASED).for_each(|_| self.released.notify_one());
    }

    fn with_blip<R>(&self, act: impl FnOnce(&mut Blip) -> R) -> R {
        let blip = &mut self.account.lock().blip;
        let result = act(blip);
        self.wants_successes.store(blip.wants_successes(), Relaxed);
        result
    }

    /// For a retry that has not paid: waits out its `backoff`, and then until it can pay or is let go
    /// without. Returns `false` if that has not happened by `until`.
    pub(crate) async fn wait_for_turn(
        &self,
        claim: Claim,
        tenant: Tenant,
        backoff: impl Future,
        until: Tick,
    ) -> bool {
        self.with_blip(|blip| blip.join(Tick::now()));
        let _leave = OnDrop(|| self.with_blip(Blip::leave));
        backoff.await;
        loop {
            let (mut released, now) = (pin!(self.released.notified()), Tick::now());
            // Before looking, so that a success in between is not missed.
            released.as_mut().enable();
            let turn = {
                let mut account = self.account_at(now);
                // Where answers are slow, releasing two for each would leave most of a batch to expire.
                let is_last_chance = now >= until && account.blip.is_over();
                account.blip.take_turn(now).or_else(|next| {
                    (account.withdraw(claim, tenant, now) || is_last_chance)
                        .then_some(())
                        .ok_or(next)
                })
            };
            match turn {
                Err(next) if now < until => {
                    _ = timeout_at(next.min(until).instant(), released).await
                }
                turn => return turn.is_ok(),
            }
        }
    }

    #[cold]
    fn account_at(&self, now: Tick) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock();
        let [seen] = self.first_attempts.all();
        let first_attempts = seen - std::mem::replace(&mut account.first_attempts_seen, seen);
        account.window.add(Usage { first_attempts, ..Usage::default() });
        account.window.advance(now);
        self.turns_at.store(account.window.turns_at().0, Relaxed);
        account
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

    /// The retries that it would grant now. Zero means drained.
    pub fn available(&self) -> u64 {
        self.available
    }

    /// Retries granted since it was created.
    pub fn total_retries(&self) -> u64 {
        self.total_retries
    }

    /// Retries denied since it was created.
    pub fn total_denied(&self) -> u64 {
        self.total_denied
    }
}
