//! What follows an attempt. Pure.

use super::judge::Judgement;
use crate::base::time::Nanos;
use crate::outcome::ending::Ending;
use crate::outcome::error::Stop;
use crate::retry::decision::{Halt, Retries, Situation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// If the budget allows it.
    Retry(Nanos),
    Done,
    /// Done, and the calls around this one should not retry either.
    GiveUp(Halt),
}

pub(crate) fn next(judgement: &Judgement, retries: &Retries, situation: Situation) -> Next {
    if !judgement.verdict.asks_for_retry() || retries.max == 0 {
        return Next::Done;
    }
    let wait = if judgement.is_out_of_time {
        Err(Halt::Deadline)
    } else {
        retries.wait(judgement.verdict, situation)
    };
    wait.map_or_else(|halt| halted(judgement.ending, halt, situation.retried), Next::Retry)
}

/// A retry was wanted, and there won't be one.
pub(crate) fn halted(ending: Ending, halt: Halt, retried: u32) -> Next {
    match (ending, halt) {
        // A healthy value that asked for a retry, as when polling, is no failure to give up on.
        (Ending::Answered, _) => Next::Done,
        // The caller's deadline may be its timeout, which it is entitled to retry.
        (Ending::Stopped(Stop::CallersDeadline), _) => Next::Done,
        (_, Halt::Budget | Halt::NestedGaveUp) => Next::GiveUp(halt),
        _ if retried > 0 => Next::GiveUp(halt),
        _ => Next::Done,
    }
}
