//! Whose turn it is, and which tenants ask for little. Pure.
//!
//! This is self-clocked fair queueing. What a tenant has had is a running total, and the lowest goes first. But a call
//! never stands lower than where it joined: a round behind the last to be served. So tenants that ask for little go in
//! order of arrival, and one with a backlog makes way for them.

use std::collections::{BTreeMap, BTreeSet};

use super::slots::Slot;
use crate::base::generations::Generations;
use crate::outcome::caller::Tenant;

/// A tenant's recent calls are those among about this many.
const RECENT_CALLS: f64 = 2_000.0;

/// A quiet tenant has made under this share of the recent calls that the usual call's tenant has. Were it larger, the
/// first of a request's several calls would be favoured over its last.
const QUIET: f64 = 0.25;

/// What a weight of one adds to a total.
const UNIT: u128 = 1 << 16;

/// What the newest call counts for in the usual one.
const NEWEST: f64 = 1.0 / 16.0;

/// How a newcomer's tenant compares with the others.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Share {
    /// It has under two thirds as many calls waiting or running as another.
    pub(super) is_light: bool,
    pub(super) is_quiet: bool,
}

#[derive(Debug, Default)]
pub(super) struct Tenants {
    /// Those with calls that are waiting or running.
    active: BTreeMap<Tenant, Account>,
    by_calls: BTreeSet<(u64, Tenant)>,
    idle: Generations<Tenant, History>,
    /// The total of the last to be served. Nobody joins below it, so a quiet spell saves up no turns.
    level: u128,
    running: BTreeMap<Slot, Tenant>,
    /// It wraps.
    arrivals: u32,
    usual_weight: f64,
    usual_recent: f64,
}

/// It is packed, since thousands are kept.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(4))]
struct History {
    had: u128,
    /// Its recent calls, as of this arrival.
    recent: f32,
    last_arrival: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    history: History,
    /// Waiting or running.
    calls: u64,
}

/// What a tenant pays for a slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge {
    pub(super) joined: u128,
    pub(super) weight: u64,
    /// How much of the weight counts, from 0 to 1.
    pub(super) part: f64,
    /// The calls that were waiting in its rank.
    pub(super) queued: u32,
    /// A call that went out of its turn says nothing of whose turn it is.
    pub(super) is_in_turn: bool,
}

impl Tenants {
    fn account(&self, tenant: Tenant) -> Account {
        let idle =
            || Account { history: self.idle.get(&tenant).next().unwrap_or_default(), calls: 0 };
        self.active.get(&tenant).copied().unwrap_or_else(idle)
    }

    /// Where a call joins now. It is a shade less than a round, so that it goes before the tenant that was served last.
    pub(super) fn next_round(&self) -> u128 {
        self.level + (self.usual_weight.round() as u128 * UNIT).saturating_sub(1)
    }

    /// Where its call stands, if that `joined` there.
    pub(super) fn place(&self, tenant: Tenant, joined: u128) -> u128 {
        self.place_of(self.account(tenant), joined)
    }

    fn place_of(&self, account: Account, joined: u128) -> u128 {
        account.history.had.max(joined).max(self.level)
    }

    pub(super) fn greet(&mut self, tenant: Tenant) -> Share {
        self.arrivals = self.arrivals.wrapping_add(1);
        let (account, last_arrival) = (self.account(tenant), self.arrivals);
        let age = f64::from(last_arrival.wrapping_sub(account.history.last_arrival)) / RECENT_CALLS;
        let recent = f64::from(account.history.recent) * (-age).exp() + 1.0;
        self.usual_recent += NEWEST * (recent - self.usual_recent);
        let history = History { recent: recent as f32, last_arrival, ..account.history };
        self.store(tenant, account.calls, Account { history, ..account });
        Share {
            is_light: self.by_calls.last().is_some_and(|(most, _)| 3 * account.calls < 2 * most),
            is_quiet: recent < QUIET * self.usual_recent,
        }
    }

    fn change(&mut self, tenant: Tenant, change: impl FnOnce(&mut Account)) {
        let mut account = self.account(tenant);
        let calls_before = account.calls;
        change(&mut account);
        self.store(tenant, calls_before, account);
    }

    fn store(&mut self, tenant: Tenant, calls_before: u64, account: Account) {
        if calls_before > 0 {
            self.by_calls.remove(&(calls_before, tenant));
        }
        if account.calls > 0 {
            self.by_calls.insert((account.calls, tenant));
            self.active.insert(tenant, account);
        } else {
            self.active.remove(&tenant);
            *self.idle.newest_mut(tenant) = account.history;
        }
    }

    pub(super) fn add_call(&mut self, tenant: Tenant) {
        self.change(tenant, |account| account.calls += 1);
    }

    pub(super) fn remove_call(&mut self, tenant: Tenant) {
        self.change(tenant, |account| account.calls -= 1);
    }

    pub(super) fn begin(&mut self, slot: Slot, tenant: Tenant, charge: Charge) {
        let Charge { joined, weight, part, queued, is_in_turn } = charge;
        let account @ Account { history, calls } = self.account(tenant);
        let had = self.place_of(account, joined);
        if is_in_turn {
            // Where a round is the whole queue, it moves with each call. Those who join then stand in order of arrival.
            let step = if part < 1.0 { u128::from(weight) * UNIT / u128::from(queued) } else { 0 };
            self.level = had.max(self.level + step);
        }
        let usual = if self.usual_weight == 0.0 { weight as f64 } else { self.usual_weight };
        self.usual_weight = usual + NEWEST * (weight as f64 - usual);
        self.running.insert(slot, tenant);
        let had = had + ((u128::from(weight) * UNIT) as f64 * part) as u128;
        self.store(
            tenant,
            calls,
            Account { history: History { had, ..history }, calls: calls + 1 },
        );
    }

    /// The attempt's weight was out by `correction`. Gives its tenant.
    pub(super) fn correct(&mut self, slot: Slot, correction: i128) -> Option<Tenant> {
        let tenant = *self.running.get(&slot)?;
        self.change(tenant, |account| {
            account.history.had =
                account.history.had.saturating_add_signed(correction * UNIT as i128)
        });
        Some(tenant)
    }

    pub(super) fn end(&mut self, slot: Slot) {
        if let Some(tenant) = self.running.remove(&slot) {
            self.remove_call(tenant);
        }
    }
}
