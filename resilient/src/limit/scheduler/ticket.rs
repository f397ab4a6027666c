//! A request that the scheduler has seen.

use crate::base::time::{Nanos, Tick};
use crate::limit::backlog::Standing;
use crate::limit::queue::Position;
use crate::limit::request::Request;

/// What it found in its way. That decides how long it waits, whatever the settings become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// The adaptive limit alone. Its wait stands in for one at the dependency, and so spends its time.
    Adaptive,
    Quota,
    MaxConcurrent,
}

#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) request: Request,
    pub(crate) hold: Hold,
    pub(crate) arrived: Tick,
    pub(crate) position: Position,
    pub(super) standing: Standing,
    /// As `Backlog::speaks_for` gave it.
    pub(super) speaks_for: Standing,
    /// Another tenant had far more calls here when it came.
    pub(super) is_light: bool,
    pub(super) has_been_first: bool,
    /// How long a learnt quota was closed for, when it came.
    pub(super) closed_for: Nanos,
    /// The weight of all the calls that had come, with it.
    pub(super) weight_before: u64,
}

impl Ticket {
    /// An attempt that has ended has no slot to lend.
    pub(super) fn lender(&self) -> Option<usize> {
        self.position.lender.filter(|_| self.request.parent.iter().all(|it| !it.has_ended()))
    }

    /// When its attempt has to end, however long it waits.
    pub(super) fn end(&self) -> Tick {
        match self.hold {
            Hold::Adaptive => self.request.until(self.arrived.after(self.request.patience)),
            Hold::Quota | Hold::MaxConcurrent => self.request.deadline,
        }
    }
}
