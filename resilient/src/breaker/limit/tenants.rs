//! How much each tenant has had, and how many calls it has here. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::slots::Slot;
use crate::base::generations::Generations;
use crate::outcome::caller::Tenant;

/// What a tenant has had is a running total. Only the differences between totals mean anything.
#[derive(Debug, Default)]
pub(super) struct Tenants {
    /// Those with calls that are waiting or running.
    active: BTreeMap<Tenant, Account>,
    by_calls: BTreeSet<(u64, Tenant)>,
    idle: Generations<Tenant, u128>,
    /// The total of the last to be served. Nobody is below it, so a quiet spell saves up no turns.
    level: u128,
    running: BTreeMap<Slot, Tenant>,
}

#[derive(Clone, Copy, Debug)]
struct Account {
    had: u128,
    calls: u64,
}

impl Tenants {
    fn account(&self, tenant: Tenant) -> Account {
        let idle = || Account { had: self.idle.get(&tenant).next().unwrap_or(0), calls: 0 };
        self.active.get(&tenant).copied().unwrap_or_else(idle)
    }

    pub(super) fn had(&self, tenant: Tenant) -> u128 {
        self.account(tenant).had.max(self.level)
    }

    /// Whether it has under two thirds as many calls here as another tenant.
    pub(super) fn is_light(&self, tenant: Tenant) -> bool {
        self.by_calls.last().is_some_and(|(most, _)| 3 * self.account(tenant).calls < 2 * most)
    }

    fn change(&mut self, tenant: Tenant, change: impl FnOnce(&mut Account)) {
        let mut account = self.account(tenant);
        self.by_calls.remove(&(account.calls, tenant));
        change(&mut account);
        if account.calls > 0 {
            self.by_calls.insert((account.calls, tenant));
            self.active.insert(tenant, account);
        } else {
            self.active.remove(&tenant);
            *self.idle.newest_mut(tenant) = account.had;
        }
    }

    pub(super) fn add_call(&mut self, tenant: Tenant) {
        self.change(tenant, |account| account.calls += 1);
    }

    pub(super) fn remove_call(&mut self, tenant: Tenant) {
        self.change(tenant, |account| account.calls -= 1);
    }

    pub(super) fn begin(&mut self, slot: Slot, tenant: Tenant, weight: u64) {
        let level = self.had(tenant);
        self.level = level;
        self.running.insert(slot, tenant);
        self.change(tenant, |it| {
            *it = Account { had: level + u128::from(weight), calls: it.calls + 1 }
        });
    }

    /// The attempt's weight was out by `correction`. Gives its tenant.
    pub(super) fn correct(&mut self, slot: Slot, correction: i128) -> Option<Tenant> {
        let tenant = *self.running.get(&slot)?;
        self.change(tenant, |account| account.had = account.had.saturating_add_signed(correction));
        Some(tenant)
    }

    pub(super) fn end(&mut self, slot: Slot) {
        if let Some(tenant) = self.running.remove(&slot) {
            self.remove_call(tenant);
        }
    }
}
