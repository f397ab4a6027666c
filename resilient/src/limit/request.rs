//! What an attempt asks of a limiter, what it is told, and what it reports as it leaves.

use std::sync::Arc;

use super::adaptive::Shift;
use super::adaptive::round::Sample;
use super::adaptive::standstill::Starved;
use super::latency::Origin;
use super::slots::Slot;
use crate::base::time::{Limit, Nanos, Tick};
use crate::context::parent::Parent;
use crate::context::usage::Usage;
use crate::outcome::caller::Tenant;
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;
use crate::outcome::verdict::Verdict;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) need: Need,
    pub(crate) wait: Wait,
    pub(crate) priority: Priority,
    pub(crate) tenant: Tenant,
    pub(crate) cost: u64,
    pub(crate) origin: Origin,
    /// It waits no longer than this, and the attempt ends by then.
    pub(crate) deadline: Tick,
    /// The attempt's own time limit.
    pub(crate) timeout: Limit,
    /// How long the retries that its call has left would take to time out. The adaptive limit may spend that too.
    pub(crate) patience: Nanos,
    /// The attempt that it is nested in, under the same limiter.
    pub(crate) parent: Option<Arc<Parent>>,
    /// The adaptive limit lets it by, since only it can show that the dependency is back.
    pub(crate) is_probe: bool,
    /// Its call has asked before.
    pub(crate) is_retry: bool,
    /// It may go unanswered for long on a healthy dependency, as a long poll does.
    pub(crate) may_linger: bool,
}

/// Each also needs a token, under a quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Slot,
    /// For a stream, which holds it after its answer.
    SlotToStayOpen,
    /// It is extra load, which an overloaded dependency is never sent.
    SpareSlot,
    /// Its last attempt is open, and has the slot.
    TokenOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Never,
    /// Under a quota it waits only a moment, since nobody knows how long its caller will.
    Briefly,
    WhileItHasTime,
    /// Also at `max_concurrent`, as for a quota.
    ForAnyLimit,
}

impl Request {
    /// When an attempt that starts now must end.
    pub(super) fn until(&self, now: Tick) -> Tick {
        self.timeout.from(now).min(self.deadline)
    }
}

/// A wait at the adaptive limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    pub(crate) time: Nanos,
    /// The part that comes out of the attempt's `timeout`, since it was past the request's patience.
    pub(crate) of_timeout: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision<T = Slot> {
    Granted(T),
    Refused(Refusal),
    /// Ask again at this time, or when woken.
    Wait(Tick),
}

impl Decision {
    pub(crate) fn map<T>(self, granted: impl FnOnce(Slot) -> T) -> Decision<T> {
        match self {
            Self::Granted(slot) => Decision::Granted(granted(slot)),
            Self::Refused(refusal) => Decision::Refused(refusal),
            Self::Wait(until) => Decision::Wait(until),
        }
    }
}

/// The attempts that began while no limit was in force. They took no lock, so they have no slot, and only
/// the limiter's owner can count them. They count toward a limit until they end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Uncounted {
    pub(crate) running: u64,
    /// Without the successes that took no time, such as those from a cache in memory.
    pub(crate) ended: u64,
}

/// An attempt that has its result, or that was never made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Departure {
    pub(crate) slot: Option<Slot>,
    pub(crate) priority: Priority,
    pub(crate) origin: Origin,
    /// Its own id, if calls were nested in it.
    pub(crate) as_lender: Option<usize>,
    pub(crate) sample: Option<Sample>,
    pub(crate) usage: Usage,
    pub(crate) has_succeeded: bool,
    pub(crate) starved: Starved,
    /// Never `Running`.
    pub(crate) stage: Stage,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Throttle {
    /// Zero if the peer gave none.
    pub(crate) delay: Nanos,
    /// The delay is only the reset of the peer's quota.
    pub(crate) is_until_reset: bool,
}

impl Throttle {
    pub(crate) fn of(verdict: Verdict) -> Self {
        Self { delay: verdict.delay_nanos(), is_until_reset: verdict.is_until_reset }
    }
}

/// How far a permit has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Its attempt was never made, so its token goes back with its slot.
    Unused,
    Running,
    /// It has its answer, and more is to come, as from a stream or a body. It holds a slot, and gets one if it had none.
    Open,
    Over,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Left {
    /// The slot that an open permit goes on holding.
    pub(crate) open: Option<Slot>,
    /// The attempt whose slot it had borrowed.
    pub(super) lender: Option<usize>,
    pub(crate) shift: Option<Shift>,
}
