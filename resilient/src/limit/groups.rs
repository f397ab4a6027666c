//! Finds the calls that one request makes at once, as with `try_join!`.
//!
//! To serve some of them and refuse the rest would waste the first ones. So once one has gone, the others follow.

use tokio::task;

use crate::base::time::{MILLISECOND, Tick};
use crate::outcome::caller::Tenant;

/// More calls than this are a batch, which takes its tenant's turns.
pub(super) const MOST_IN_A_REQUEST: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Groups {
    first: u64,
    began: Tick,
    caller: (Option<task::Id>, Tenant),
}

impl Groups {
    /// A group is named for the arrival of its first call.
    pub(super) fn of(&mut self, arrival: u64, tenant: Tenant, now: Tick) -> u64 {
        let caller = (task::try_id(), tenant);
        let has_room = arrival - self.first < MOST_IN_A_REQUEST.into();
        if caller != self.caller || now.since(self.began) >= MILLISECOND || !has_room {
            *self = Self { first: arrival, began: now, caller };
        }
        self.first
    }
}
