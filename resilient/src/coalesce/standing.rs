//! What tells one of several equal calls from another, and when one can't wait for another. Pure.

use crate::base::time::{Limit, Nanos, SECOND, Tick};
use crate::context::runs::Obstacle;
use crate::outcome::caller::Caller;

/// A run that is queued for one tenant may be far behind another's turn. So a few tenants queue a run each, and the
/// first to end answers all. With a run for every tenant, nothing would be shared in an overload.
const MOST_TENANTS_QUEUED: usize = 3;

/// A younger run is never taken to be hung.
const MAY_BE_HUNG_AFTER: Nanos = SECOND;
/// Nothing ends a hung run that has no time limit, so it would keep its key from everyone for good.
const OLDEST_WITH_NO_LIMIT: Nanos = 10 * SECOND;

#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub(crate) caller: Caller,
    pub(crate) timeout: Limit,
    pub(crate) deadline: Tick,
    /// The number of the newest run that is too old for it.
    pub(crate) too_old: u64,
}

impl Standing {
    /// For a call that has just come: whether a new attempt is likelier to answer it in time than this run is.
    /// Those that came earlier would have met the same trouble alone.
    pub(super) fn comes_too_late(
        &self,
        runner: &Self,
        obstacles: &[Obstacle],
        began: Tick,
        now: Tick,
    ) -> bool {
        let time_left = self.deadline.since(now);
        let has_no_limit = runner.timeout.from(began).min(runner.deadline) == Tick::NEVER;
        let oldest = if has_no_limit { time_left.min(OLDEST_WITH_NO_LIMIT) } else { time_left };
        let waits_until = self.timeout.from(now).min(now.after(time_left / 2));
        now.since(began) > oldest.max(MAY_BE_HUNG_AFTER)
            || obstacles
                .iter()
                .any(|it| matches!(it, Obstacle::Backoff { until } if *until > waits_until))
    }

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
            Obstacle::Backoff { .. } | Obstacle::Run(_) => false,
        };
        runner.timeout <= self.timeout && !obstacles.iter().any(could_pass)
    }
}
