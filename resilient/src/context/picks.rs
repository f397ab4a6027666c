//! The replicas that an attempt has picked, and what it tells them.
//!
//! Dropping a pick may wake a waiter, so none is dropped under a lock.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::asker::{Asker, Tried};
use super::usage::Usage;
use super::{Context, Scope, Spares, Thread, with_thread};
use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::error::Refusal;
use crate::outcome::verdict::Verdict;

/// An error that comes later than this after a nested call's is not taken for the same one.
const PASSED_UP_WITHIN: Nanos = 100 * MILLISECOND;

/// One use of one replica. It counts as load until it is dropped.
pub(crate) trait Pick: Debug + Send + Sync {
    /// Tells its set from every other that is alive.
    fn set(&self) -> usize;
    fn member(&self) -> u64;
    /// Returns whether the member has failed the call.
    fn report(&self, reply: Reply, now: Tick) -> bool;
    fn outlook(&self, tried: &[u64], now: Tick) -> Outlook;
    fn update_usage(&self, update: &mut dyn FnMut(&mut Usage));
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reply {
    pub(crate) outcome: AttemptOutcome,
    pub(crate) verdict: Verdict,
    pub(crate) is_error: bool,
}

impl Reply {
    /// For a value, or for an attempt that gave nothing.
    pub(crate) fn of(outcome: AttemptOutcome) -> Self {
        Self { outcome, verdict: Verdict::healthy(), is_error: false }
    }
}

/// What a set can offer the next attempt, after one of its members has failed this one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outlook {
    /// A member that the call has not tried is well, and is not resting.
    pub(crate) has_another: bool,
    /// The member gives far more such errors than the others, so this one says nothing of the request.
    pub(crate) is_suspect: bool,
    /// When the delay of a member that is well ends.
    pub(crate) ready_at: Tick,
    /// When any member might answer, for a call that can't wait that long.
    pub(crate) worth_a_try_at: Tick,
}

/// Why an attempt's error may be about one replica, and not about the dependency.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Advice {
    Failed(Outlook),
    /// `pick` had no replica to give, and could not wait for one.
    Refused(Refusal),
}

#[derive(Debug, Default)]
struct Picks {
    held: Vec<Arc<dyn Pick>>,
    /// The members that have failed this attempt, or a call in it.
    failed: Tried,
    /// With its time, and the verdict that it is for. A refusal has none until an attempt has ended in it.
    advice: Option<(Advice, Tick, Option<Verdict>)>,
    /// The time for which it waits for a replica. A waiter that is not polled stops renewing it.
    wait: Option<Range<Tick>>,
    has_ended: bool,
}

/// An attempt shares them with the futures that inherit from it.
#[derive(Clone, Debug, Default)]
pub(super) struct SharedPicks(Arc<Mutex<Picks>>);

impl SharedPicks {
    /// Those of the innermost attempt.
    pub(super) fn here() -> Option<Self> {
        with_thread(|Thread { stack, spares, .. }| {
            Some(stack.iter_mut().rfind(|it| it.takes_picks())?.picks_from(spares).clone())
        })
    }

    fn lock(&self) -> MutexGuard<'_, Picks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes it fit for another attempt, unless it is still shared.
    pub(super) fn emptied(mut self) -> Option<Self> {
        let picks = Arc::get_mut(&mut self.0)?.get_mut().ok()?;
        picks.held.clear();
        *picks = Picks { held: std::mem::take(&mut picks.held), ..Picks::default() };
        Some(self)
    }
}

/// The picks of the innermost attempt, as a set of replicas sees them.
pub(crate) struct Picker(Option<SharedPicks>);

impl Picker {
    pub(crate) fn here() -> Self {
        Self(SharedPicks::here())
    }

    /// `None` outside an attempt, or after its end.
    fn with<R>(&self, act: impl FnOnce(&mut Picks) -> R) -> Option<R> {
        let mut picks = self.0.as_ref()?.lock();
        (!picks.has_ended).then(|| act(&mut picks))
    }

    /// Lets go of the picks from this set that the body has finished with, since its result will not be theirs.
    /// Returns whether any are still in use.
    pub(crate) fn release_finished(&self, set: usize) -> bool {
        loop {
            let taken = self.with(|Picks { held, .. }| {
                let is_finished =
                    |it: &Arc<dyn Pick>| Arc::strong_count(it) == 1 && it.set() == set;
                held.iter().position(is_finished).map(|at| held.remove(at)).ok_or(!held.is_empty())
            });
            match taken {
                Some(Ok(finished)) => drop(finished),
                Some(Err(are_any_left)) => return are_any_left,
                None => return false,
            }
        }
    }

    pub(crate) fn add(&self, pick: &Arc<impl Pick + 'static>) {
        self.with(|picks| {
            (picks.advice, picks.wait) = (None, None);
            picks.held.push(pick.clone());
        });
    }

    pub(crate) fn note_refusal(&self, refusal: Refusal, now: Tick) {
        self.with(|picks| picks.advice = Some((Advice::Refused(refusal), now, None)));
    }

    /// The attempt's `timeout` does not run for this time, unless it is using a replica meanwhile.
    pub(crate) fn note_wait(&self, wait: Option<Range<Tick>>) {
        self.with(|picks| picks.wait = wait.filter(|_| picks.is_idle()));
    }
}

impl Picks {
    fn is_idle(&self) -> bool {
        self.held.iter().all(|pick| Arc::strong_count(pick) == 1)
    }
}

/// The last pick of the innermost attempt that has one. It looks no further out than one that `is_last`.
pub(super) fn newest(is_last: fn(&Context) -> bool) -> Option<Arc<dyn Pick>> {
    with_thread(|thread| {
        let from = thread.stack.iter().rposition(is_last).unwrap_or(0);
        thread.stack[from..].iter().rev().find_map(|it| it.picks()?.lock().held.last().cloned())
    })
}

impl Context {
    pub(super) fn picks(&self) -> Option<&SharedPicks> {
        self.details.0.as_ref()?.picks.as_ref()
    }

    fn picks_from(&mut self, spares: &mut Spares) -> &SharedPicks {
        self.details_from(spares)
            .picks
            .get_or_insert_with(|| spares.picks.pop().unwrap_or_default())
    }

    /// A future that runs elsewhere has its deadline already, and so has a request that was sent.
    pub(super) fn can_stop_its_clock(&self) -> bool {
        matches!(self.scope, Scope::Attempt(_)) && self.picks().is_none_or(|it| it.lock().is_idle())
    }

    /// How long it has waited for a replica since this was last asked.
    #[cold]
    pub(crate) fn take_wait(&mut self) -> Nanos {
        let Some(mut picks) = self.picks().map(SharedPicks::lock) else { return 0 };
        picks.wait.as_mut().map_or(0, |wait| {
            let until = Tick::now().min(wait.end);
            until.since(std::mem::replace(&mut wait.start, until))
        })
    }

    #[cfg(feature = "stream")]
    pub(crate) fn report_first_item(&self) {
        let held = self.picks().map(|picks| picks.lock().held.clone());
        let reply = Reply::of(AttemptOutcome::Succeeded);
        held.iter().flatten().for_each(|pick| _ = pick.report(reply, Tick::now()));
    }

    /// The attempt is over.
    pub(crate) fn end_picks(&mut self, reply: Reply) -> Option<Advice> {
        let details = self.details.0.as_mut()?;
        let mut tried = std::mem::take(&mut details.history.picking.tried);
        let Some(shared) = &details.picks else {
            if reply.outcome != AttemptOutcome::Succeeded || reply.verdict.asks_for_retry() {
                details.history.picking.tried = tried;
            }
            return None;
        };
        let mut picks = shared.lock();
        if std::mem::replace(&mut picks.has_ended, true) {
            details.history.picking.tried = tried;
            return None;
        }
        let (mut held, earlier, now) =
            (std::mem::take(&mut picks.held), picks.advice.take(), Tick::now());
        tried.take_from(std::mem::take(&mut picks.failed));
        drop(picks);

        let is_for_this_error = |(_, at, verdict): &(Advice, Tick, Option<Verdict>)| {
            now.since(*at) <= PASSED_UP_WITHIN
                && verdict.map_or(reply.verdict.is_refusal, |it| it == reply.verdict)
        };
        let earlier = earlier.filter(is_for_this_error).map(|(advice, ..)| advice);
        // An error that is known to be about another replica says nothing of those that it holds.
        let heard = if earlier.is_some() { Reply::of(AttemptOutcome::Outrun) } else { reply };
        let mut last_to_fail = None;
        for pick in held.iter().filter(|pick| pick.report(heard, now)) {
            tried.add(pick.member(), now);
            last_to_fail = Some(pick);
        }
        let advice = earlier.or_else(|| {
            let pick = last_to_fail?;
            let all = Vec::from_iter(Asker::here(now).tried.into_iter().chain(tried.members(now)));
            Some(Advice::Failed(pick.outlook(&all, now)))
        });
        held.clear();
        let mut picks = shared.lock();
        (picks.held, picks.advice) = (held, advice.map(|it| (it, now, Some(reply.verdict))));
        if advice.is_some() || reply.outcome != AttemptOutcome::Succeeded {
            details.history.picking.tried = tried;
        }
        advice
    }

    /// Whether the next attempt will have a replica that the call has not tried.
    pub(crate) fn has_untried_replica(&self) -> bool {
        let advice = self.picks().and_then(|picks| picks.lock().advice);
        matches!(advice, Some((Advice::Failed(outlook), ..)) if outlook.has_another)
    }

    /// Another attempt follows.
    pub(super) fn forget_picks(&mut self) {
        let details = self.details();
        details.picks = details.picks.take().and_then(SharedPicks::emptied);
    }

    pub(super) fn members_in_use(&self) -> Tried {
        let (mut members, picks) = (Tried::default(), self.picks().map(SharedPicks::lock));
        picks.iter().flat_map(|it| &it.held).for_each(|it| members.add(it.member(), Tick::now()));
        members
    }

    /// Takes over from an attempt that ran beside this one, and has ended.
    pub(super) fn merge_picks(&mut self, other: &mut Self) {
        other.forget_picks();
        let tried = std::mem::take(&mut other.details().history.picking.tried);
        self.details().history.picking.tried.take_from(tried);
    }

    /// The call is over. If it had no answer, its caller's retry goes elsewhere.
    pub(crate) fn hand_up_picks(&mut self) {
        let advice = self.picks().and_then(|picks| picks.lock().advice);
        let tried = std::mem::take(&mut self.details().history.picking.tried);
        if advice.is_some() || !tried.is_empty() {
            Picker::here().with(|picks| {
                picks.failed.take_from(tried);
                picks.advice = advice;
            });
        }
    }
}
