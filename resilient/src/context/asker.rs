//! What a set of replicas needs to know of the call that asks it for one.

use super::{Context, Scope, with_thread};
use crate::base::time::{Nanos, SECOND, Tick};

/// Bounds the history of a long call.
const MOST_TRIED: usize = 64;
/// A worker that has reconnected must not shun a member for the rest of its life.
const TRIED_FOR: Nanos = 10 * SECOND;

/// The members that have failed a call, and when.
#[derive(Clone, Debug, Default)]
pub(super) struct Tried(Vec<(u64, Tick)>);

impl Tried {
    pub(super) fn add(&mut self, member: u64, at: Tick) {
        self.0.retain(|(other, when)| *other != member && at.since(*when) < TRIED_FOR);
        if self.0.len() < MOST_TRIED {
            self.0.push((member, at));
        }
    }

    pub(super) fn take_from(&mut self, other: Self) {
        other.0.into_iter().for_each(|(member, at)| self.add(member, at));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn members(&self, now: Tick) -> impl Iterator<Item = u64> {
        self.0.iter().filter(move |(_, at)| now.since(*at) < TRIED_FOR).map(|(member, _)| *member)
    }
}

/// What a call's picks go by, from one attempt to the next.
#[derive(Clone, Debug, Default)]
pub(super) struct Picking {
    /// In its earlier attempts.
    pub(super) tried: Tried,
    is_stream: bool,
}

impl Picking {
    /// That of the innermost attempt, with what the calls around it have tried.
    pub(super) fn here() -> Self {
        with_thread(|thread| Self::on(&thread.stack))
    }

    fn on(stack: &[Context]) -> Self {
        let mut all = Self::default();
        for context in stack {
            let own = context.details.0.as_ref().map(|details| &details.history.picking);
            if context.takes_picks() {
                all.is_stream = own.is_some_and(|it| it.is_stream);
            }
            own.into_iter().for_each(|own| all.tried.take_from(own.tried.clone()));
        }
        all
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Asker {
    /// The members that failed an earlier attempt of this call, or of one around it.
    pub(crate) tried: Vec<u64>,
    pub(crate) cost: u64,
    /// Whether an attempt will report to the pick.
    pub(crate) is_in_an_attempt: bool,
    pub(crate) can_retry: bool,
    pub(crate) is_stream: bool,
    pub(crate) is_hedge: bool,
    /// When a wait must end.
    pub(crate) deadline: Tick,
}

impl Asker {
    pub(crate) fn here(now: Tick) -> Self {
        with_thread(|thread| {
            let stack = &*thread.stack;
            let Picking { tried, is_stream } = Picking::on(stack);
            let attempt = stack.iter().rfind(|context| context.takes_picks());
            let details = attempt.and_then(|context| context.details.0.as_ref());
            let deadline = stack.last().map_or(Tick::NEVER, |context| context.deadline);
            let stops_its_clock =
                |it: &&Context| it.deadline == deadline && it.can_stop_its_clock();
            Self {
                tried: tried.members(now).collect(),
                cost: attempt.map_or(1, |it| it.cost),
                is_in_an_attempt: attempt.is_some(),
                can_retry: can_retry_on(stack),
                is_stream,
                is_hedge: details.is_some_and(|details| details.history.is_hedge()),
                deadline: attempt.filter(stops_its_clock).map_or(deadline, |it| it.call_deadline),
            }
        })
    }
}

/// That of the innermost attempt.
pub(super) fn given_cost() -> Option<u64> {
    with_thread(|thread| thread.stack.iter().rfind(|it| it.takes_picks())?.given_cost())
}

pub(super) fn can_retry() -> bool {
    with_thread(|thread| can_retry_on(&thread.stack))
}

fn can_retry_on(stack: &[Context]) -> bool {
    let has_time = |it: &Context| it.deadline < it.call_deadline || it.call_deadline == Tick::NEVER;
    let has_written =
        |it: &Context| it.has_details() && (it.log().own.is_some() || it.has_written());
    let unwritten =
        stack.iter().rev().filter(|it| it.takes_picks()).take_while(|it| !has_written(it));
    unwritten.into_iter().any(|it| it.can_retry && has_time(it))
}

impl Context {
    /// Whether it is an attempt, or has inherited one's picks.
    pub(super) fn takes_picks(&self) -> bool {
        matches!(self.scope, Scope::Attempt(_)) || self.picks().is_some()
    }

    #[cfg(feature = "stream")]
    pub(crate) fn mark_as_stream(&mut self) {
        self.details().history.picking.is_stream = true;
    }
}
