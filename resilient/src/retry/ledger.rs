//! The cap on retries that all callers of one dependency share.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::counters::{Counters, Ring, Spread};
use crate::base::sync::{Mutex, MutexGuard};
use crate::base::time::{SECOND, Tick};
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
        let (ratio, reserve) = self.values();
        // The nudge undoes rounding, which leaves 0.29 × 100 just under 29.
        u64::from(reserve) + (ratio * usage.first_attempts as f64 + 1e-6) as u64
    }
}

/// How much of a budget a retry may draw on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Whole,
    /// For a key whose retries keep failing. It leaves the rest to the other keys.
    Half,
    /// For a hedge. Going without one is no trouble, and is not counted as a denial.
    Optional,
}

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    first_attempts: u64,
    retries: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.first_attempts += other.first_attempts;
        self.retries += other.retries;
    }
}

struct Account {
    from_code: BudgetConfig,
    from_file: BudgetConfig,
    window: Ring<Usage>,
    first_attempts_seen: u64,
    granted: u64,
    denied: u64,
}

impl Account {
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
    account: Mutex<Account>,
}

impl Ledger {
    pub(crate) fn new(now: Tick) -> Self {
        let window = Ring::new(now, SECOND);
        Self {
            first_attempts: Counters::new(Spread::PerThread),
            turns_at: AtomicU64::new(window.turns_at().0),
            account: Mutex::new(Account {
                from_code: BudgetConfig::new(),
                from_file: BudgetConfig::new(),
                window,
                first_attempts_seen: 0,
                granted: 0,
                denied: 0,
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
    pub(crate) fn try_withdraw(&self, claim: Claim, now: Tick) -> bool {
        let mut account = self.account_at(now);
        let usage = account.window.sum();
        let allowance = account.config().allowance(usage);
        let allowed = usage.retries < if claim == Claim::Half { allowance / 2 } else { allowance };
        if allowed {
            account.window.add(Usage { first_attempts: 0, retries: 1 });
            account.granted += 1;
        } else if claim != Claim::Optional {
            account.denied += 1;
        }
        allowed
    }

    #[cold]
    fn account_at(&self, now: Tick) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock();
        let [seen] = self.first_attempts.all();
        let first_attempts = seen - std::mem::replace(&mut account.first_attempts_seen, seen);
        account.window.add(Usage { first_attempts, retries: 0 });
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
