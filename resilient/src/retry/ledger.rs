//! A budget's account, shared between threads. A healthy call takes no lock.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::account::{Account, BudgetStats, Claimant, Receipt};
use super::settings::BudgetConfig;
use crate::base::counters::{Counters, Spread};
use crate::base::sync::Mutex;
use crate::base::time::Tick;

pub(crate) struct Ledger {
    /// Counted without the lock, and put into the account by whoever takes it next.
    first_attempts: Counters<1>,
    /// When the window's newest step ends.
    turns_at: AtomicU64,
    wants_successes: AtomicBool,
    /// With the first attempts that it has been told of.
    account: Mutex<(Account, u64)>,
}

impl Ledger {
    pub(crate) fn new(now: Tick) -> Self {
        let account = Account::new(now);
        Self {
            first_attempts: Counters::new(Spread::PerThread),
            turns_at: AtomicU64::new(account.turns_at().0),
            wants_successes: AtomicBool::new(account.streak.wants_successes()),
            account: Mutex::new((account, 0)),
        }
    }

    pub(crate) fn configure(&self, config: BudgetConfig) {
        self.account.lock().0.from_code = config;
    }

    #[cfg(feature = "serde")]
    pub(crate) fn set_file_layer(&self, config: BudgetConfig) {
        self.account.lock().0.from_file = config;
    }

    pub(crate) fn config(&self) -> BudgetConfig {
        self.account.lock().0.config()
    }

    pub(crate) fn stats(&self, now: Tick) -> BudgetStats {
        self.with_account(now, |account| account.stats())
    }

    #[inline]
    pub(crate) fn count_first_attempt(&self, now: Tick) {
        if now.0 >= self.turns_at.load(Relaxed) {
            self.with_account(now, |_| ());
        }
        self.first_attempts.increment(0);
    }

    /// Checks and subtracts under one lock, so that racing callers cannot overdraw it.
    pub(crate) fn withdraw(&self, claimant: Claimant, now: Tick) -> Option<Receipt> {
        self.with_account(now, |account| account.withdraw(claimant, now))
    }

    pub(crate) fn count_retry_that_waited(&self) {
        self.account.lock().0.made += 1;
    }

    pub(crate) fn pay_back(&self, receipt: Receipt) {
        self.account.lock().0.pay_back(receipt);
    }

    pub(crate) fn note_failure(&self, is_retry: bool, now: Tick) {
        self.with_account(now, |account| account.note_failure(is_retry));
    }

    #[inline]
    pub(crate) fn note_success(&self) {
        if self.wants_successes.load(Relaxed) {
            self.count_success();
        }
    }

    #[cold]
    fn count_success(&self) {
        let streak = &mut self.account.lock().0.streak;
        streak.note_success();
        self.wants_successes.store(streak.wants_successes(), Relaxed);
    }

    #[cold]
    fn with_account<R>(&self, now: Tick, act: impl FnOnce(&mut Account) -> R) -> R {
        let (account, told) = &mut *self.account.lock();
        let [counted] = self.first_attempts.all();
        account.advance(counted - std::mem::replace(told, counted), now);
        self.turns_at.store(account.turns_at().0, Relaxed);
        let result = act(account);
        self.wants_successes.store(account.streak.wants_successes(), Relaxed);
        result
    }
}
