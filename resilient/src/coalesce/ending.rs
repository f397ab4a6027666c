//! How a run ended, and what that means for each waiter. Pure.

use std::any::Any;

use super::standing::Standing;
use crate::base::time::Tick;
use crate::context::feedback::Feedback;
use crate::outcome::call::CallOutcome;
use crate::outcome::error::Stop;
use crate::retry::retries::Cost;

/// A value or an error, of the function's own type.
pub(crate) type Stored = Box<dyn Any + Send + Sync>;

pub(crate) enum Ending {
    Finished(Finished),
    Panicked,
    /// The body is no read, so each caller has to run it.
    Wrote,
}

pub(crate) struct Finished {
    pub(crate) outcome: CallOutcome,
    /// `None` if there is none, if it can't be cloned, or if a nested call's fallback had a part in it.
    pub(crate) result: Option<Result<Stored, Stored>>,
    pub(crate) feedback: Feedback,
    pub(crate) cost: Cost,
    pub(crate) runner: Standing,
    /// A caller with a later deadline than this might have done better.
    pub(crate) fair_until: Tick,
    /// The number of the oldest run that had a part in the result.
    pub(crate) oldest_source: u64,
}

pub(crate) enum Fate<'a> {
    Takes(&'a Finished),
    /// The ending may be the runner's own bad luck, so the waiters share another run.
    SharesAgain,
    GoesAlone,
}

impl Ending {
    pub(crate) fn fate_of(&self, waiter: &Standing) -> Fate<'_> {
        let run = match self {
            Self::Finished(run) => run,
            Self::Panicked => return Fate::SharesAgain,
            Self::Wrote => return Fate::GoesAlone,
        };
        // A peer sheds by priority too.
        let ranks_higher = waiter.caller.priority > run.runner.caller.priority;
        let could_do_better = run.oldest_source <= waiter.too_old
            || waiter.deadline > run.fair_until
            || (ranks_higher && !run.outcome.is_healthy());
        match run.outcome {
            _ if could_do_better => Fate::SharesAgain,
            CallOutcome::Stopped(Stop::Timeout(_)) if waiter.timeout <= run.runner.timeout => {
                Fate::Takes(run)
            }
            CallOutcome::Stopped(_) => Fate::SharesAgain,
            _ if run.result.is_some() => Fate::Takes(run),
            _ => Fate::GoesAlone,
        }
    }
}
