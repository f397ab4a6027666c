//! What follows an attempt. Pure.

use super::judge::Judgement;
use crate::base::time::Nanos;
use crate::outcome::ending::Ending;
use crate::outcome::error::Stop;
use crate::retry::decision::{Cost, Halt, Retries, Situation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// If it is free, or the budget allows it.
    Retry(Nanos, Cost),
    Done,
    /// Done, and the calls around this one should not retry either.
    GiveUp(Halt),
}

/// `so_far` is `Paid` if any earlier retry of this call was.
pub(crate) fn next(
    judgement: &Judgement,
    retries: &Retries,
    situation: Situation,
    so_far: Cost,
) -> Next {
    let Some(cost) = retries.cost(judgement.verdict) else { return Next::Done };
    let wait = if judgement.is_out_of_time {
        Err(Halt::Deadline)
    } else {
        retries.wait(judgement.verdict, cost, situation)
    };
    match wait {
        Ok(wait) => Next::Retry(wait, cost),
        Err(_) if cost == Cost::Free => Next::Done,
        Err(halt) => halted(judgement.ending, halt, so_far),
    }
}

/// A retry was wanted, and there won't be one.
pub(crate) fn halted(ending: Ending, halt: Halt, so_far: Cost) -> Next {
    match (ending, halt) {
        // A healthy value that asked for a retry, as when polling, is no failure to give up on.
        (Ending::Answered, _) => Next::Done,
        // The caller's deadline may be its timeout, which it is entitled to retry.
        (Ending::Stopped(Stop::CallersDeadline), _) => Next::Done,
        (_, Halt::Budget | Halt::NestedGaveUp) => Next::GiveUp(halt),
        _ if so_far == Cost::Paid => Next::GiveUp(halt),
        _ => Next::Done,
    }
}
