//! The replicas that an attempt has picked, and those that its call has tried.

use std::fmt::Debug;
use std::sync::Arc;

use super::{Context, Scope, Thread, with_thread};
use crate::base::time::Tick;
use crate::outcome::attempt::AttemptOutcome;

/// Bounds the history of a long call.
const MOST_TRIED: usize = 64;

/// One use of one replica. It counts as load until it is dropped, which runs no code of the user's.
pub(crate) trait Pick: Debug + Send + Sync {
    /// Tells its set from every other that is alive.
    fn set(&self) -> usize;
    fn report(&self, outcome: AttemptOutcome, now: Tick);
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tried {
    /// The ids of the replicas. Earlier attempts picked the first `earlier` of them.
    ids: Vec<u64>,
    earlier: usize,
    /// Whether this attempt's last pick left a replica that the call has not tried.
    has_another: bool,
}

impl Tried {
    fn add(&mut self, id: u64) {
        if self.ids.len() < MOST_TRIED && !self.ids.contains(&id) {
            self.ids.push(id);
        }
    }

    pub(super) fn next_attempt(&mut self) {
        (self.earlier, self.has_another) = (self.ids.len(), false);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.ids.iter().for_each(|id| self.add(*id));
    }
}

fn is_attempt(context: &Context) -> bool {
    matches!(context.scope, Scope::Attempt(_))
}

/// What the earlier attempts of the enclosing calls have picked. `None` outside an attempt.
pub(crate) fn tried() -> Option<Vec<u64>> {
    with_thread(|thread| {
        let details = thread.stack.iter().filter_map(|context| context.details.0.as_ref());
        let earlier = details.flat_map(|it| &it.history.tried.ids[..it.history.tried.earlier]);
        thread.stack.iter().any(is_attempt).then(|| earlier.copied().collect())
    })
}

/// The innermost attempt will report to it.
pub(crate) fn add(pick: Arc<dyn Pick>, id: u64, has_another: bool) {
    with_thread(|Thread { stack, spares, .. }| {
        let mut innermost = Some(pick);
        for context in stack.iter_mut().rev().filter(|it| is_attempt(it)) {
            let details = context.details_from(spares);
            let tried = &mut details.history.tried;
            tried.add(id);
            if let Some(pick) = innermost.take() {
                tried.has_another = has_another && tried.ids.len() < MOST_TRIED;
                // The body has finished with those, so its result will not be theirs.
                details.picks.retain(|it| Arc::strong_count(it) > 1 || it.set() != pick.set());
                details.picks.push(pick);
            }
        }
    });
}

impl Context {
    pub(crate) fn report_to_picks(&self, outcome: AttemptOutcome) {
        let picks = self.details.0.iter().flat_map(|details| &details.picks);
        picks.for_each(|pick| pick.report(outcome, Tick::now()));
    }

    /// The attempt is over.
    pub(crate) fn end_picks(&mut self, outcome: AttemptOutcome) {
        self.report_to_picks(outcome);
        self.details.0.iter_mut().for_each(|details| details.picks.clear());
    }

    /// Whether the next attempt will have a replica that the call has not tried.
    pub(crate) fn has_untried_replica(&self) -> bool {
        self.details.0.as_ref().is_some_and(|details| details.history.tried.has_another)
    }
}
