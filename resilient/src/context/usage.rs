//! What an attempt learns about its quota, on its way to the breaker.

use super::{parent, picks};
use crate::base::time::Nanos;

/// Says what the running attempt has really cost, in place of its [`cost`](macro@crate::resilient#cost-tenant).
///
/// It corrects the nearest attempt that has a breaker, and the [replica](crate::Replicas::acquire) that was picked
/// last. The last word stands. An attempt further out that has a `cost` is charged the sum of what is said inside it, without
/// the estimates of nested attempts that say nothing. What is said after an attempt has ended is lost.
///
/// For a stream, call it inside the stream that you give to the policy. Outside an attempt it does nothing.
pub fn spent(cost: u64) {
    picks::newest(|_| false)
        .inspect(|pick| pick.update_usage(&mut |usage| usage.spent = Some(cost)));
    let mut permits = parent::all().into_iter();
    let Some(nearest) = permits.next() else { return };
    let mut change = nearest.update_usage(|usage| usage.change(|it| it.spent = Some(cost)));
    for permit in permits.filter(|permit| permit.has_cost) {
        change = permit.update_usage(|usage| usage.change(|it| it.add_inside(change)));
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) spent: Option<u64>,
    /// By the attempts nested in it. Its own word comes first.
    pub(crate) spent_inside: Option<u64>,
    /// What the peer says is left, in requests and in cost.
    pub(crate) remaining: [Option<Remaining>; 2],
}

impl Usage {
    pub(crate) fn cost(&self) -> Option<u64> {
        self.spent.or(self.spent_inside)
    }

    /// Gives what that adds to its cost.
    fn change(&mut self, change: impl FnOnce(&mut Self)) -> i128 {
        let before = self.cost().unwrap_or(0);
        change(self);
        i128::from(self.cost().unwrap_or(0)) - i128::from(before)
    }

    fn add_inside(&mut self, change: i128) {
        let sum = i128::from(self.spent_inside.unwrap_or(0)) + change;
        self.spent_inside = Some(sum.max(0).try_into().unwrap_or(u64::MAX));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Remaining {
    pub(crate) left: u64,
    pub(crate) limit: Option<u64>,
    /// Until the reset. Never zero.
    pub(crate) lasts: Nanos,
    /// What is usual for a peer that sends such headers.
    pub(crate) refill: Refill,
}

/// How what was spent of a quota comes back, from the slowest to the quickest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refill {
    /// A fixed window.
    AtReset,
    /// A sliding window.
    AsSpent,
    /// A bucket, which is full at the reset.
    Evenly,
}

/// A replica's quota is its own, and not that of the function's breaker.
pub(crate) fn note_remaining(remaining: [Option<Remaining>; 2]) {
    if remaining == [None; 2] {
        return;
    }
    let mut note = |usage: &mut Usage| usage.remaining = remaining;
    match picks::newest(|attempt| attempt.breaker != 0) {
        Some(pick) => pick.update_usage(&mut note),
        None => _ = parent::nearest().map(|permit| permit.update_usage(note)),
    }
}
