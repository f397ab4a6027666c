//! Keeps the end of a budget for the tenants that have had least of it. Pure.

use crate::base::generations::Generations;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::outcome::caller::Tenant;

/// Two of these make the budget's window.
const GENERATION: Nanos = 5 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Shares {
    retries: Generations<Tenant, u64>,
    turned: Tick,
}

impl Shares {
    /// The last fifth of `allowance` is only for a tenant that has had under a quarter of what is `used`.
    /// The more of that fifth is gone, the less it may have had.
    pub(super) fn allow(&mut self, tenant: Tenant, used: u64, allowance: u64, now: Tick) -> bool {
        for _ in 0..(now.since(self.turned) / GENERATION).min(2) {
            self.retries.turn();
            self.turned = now;
        }
        let had: u64 = self.retries.get(&tenant).sum();
        let (left, kept) = (allowance.saturating_sub(used), allowance / 5);
        left > kept || u128::from(had) * 4 * u128::from(kept) <= u128::from(used) * u128::from(left)
    }

    pub(super) fn add(&mut self, tenant: Tenant) {
        *self.retries.newest_mut(tenant) += 1;
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
