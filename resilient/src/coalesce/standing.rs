//! What tells one of several equal calls from another, and when one can't wait for another. Pure.

use crate::base::time::{Limit, Tick};
use crate::context::runs::Obstacle;
use crate::outcome::caller::Caller;

/// A run that is queued for one tenant may be far behind another's turn. So a few tenants queue a run each, and the
/// first to end answers all. With a run for every tenant, nothing would be shared in an overload.
const MOST_TENANTS_QUEUED: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub(crate) caller: Caller,
    pub(crate) timeout: Limit,
    pub(crate) deadline: Tick,
    /// The number of the newest run that is too old for it.
    pub(crate) too_old: u64,
}

impl Standing {
    /// Whether it loses nothing by waiting for `runner`, which these obstacles hold up, and which is one of `runners`.
    /// `is_nested_in` says whether it is nested in a permit of a breaker.
    pub(super) fn can_wait_for(
        &self,
        runner: &Self,
        obstacles: &[Obstacle],
        runners: usize,
        is_nested_in: impl Fn(u64) -> bool,
    ) -> bool {
        let (own, theirs) = (self.caller, runner.caller);
        let has_own_turn = own.priority == theirs.priority
            && own.tenant != theirs.tenant
            && runners < MOST_TENANTS_QUEUED;
        let could_pass = |obstacle: &Obstacle| match obstacle {
            Obstacle::Breaker { lender } => {
                own.priority > theirs.priority || has_own_turn || lender.is_some_and(&is_nested_in)
            }
            Obstacle::Run(_) => false,
        };
        runner.timeout <= self.timeout && !obstacles.iter().any(could_pass)
    }
}
