//! What an attempt learns about its quota, on its way to the breaker.

use super::parent;
use crate::base::time::Tick;

/// Says what the running attempt has really cost, in place of its [`cost`](macro@crate::resilient#cost-tenant).
///
/// It applies to the nearest attempt that has a breaker, when that attempt ends. The last word stands.
/// For a stream, call it inside the stream that you give to the policy. Outside an attempt it does nothing.
pub fn spent(cost: u64) {
    parent::nearest().inspect(|permit| permit.update_usage(|usage| usage.spent = Some(cost)));
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) spent: Option<u64>,
    /// What the peer says is left, in requests and in cost.
    pub(crate) remaining: [Option<Remaining>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Remaining {
    pub(crate) left: u64,
    pub(crate) resets: Tick,
}

pub(crate) fn note_remaining(remaining: [Option<Remaining>; 2]) {
    if remaining != [None; 2] {
        parent::nearest()
            .inspect(|permit| permit.update_usage(|usage| usage.remaining = remaining));
    }
}
