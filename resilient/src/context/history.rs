//! What a call remembers from one attempt to the next, for the calls nested in it.

use std::hash::{BuildHasher, RandomState};

use super::asker::Picking;
use super::deletes::Deletes;
use super::freshness::{RunsMet, note_end_of_write};
use super::keys::{KeyedRequest, SentKeys};
use super::writes::{Kind, Visibility, Write};
use super::{Context, Scope, with_details, with_thread};

/// Bounds the history of a long attempt that makes up new keys as it goes.
const MAX_SPENT: usize = 64;

/// Whose retries: a budget's, and within it one key's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retrier {
    pub(crate) budget: u64,
    pub(crate) key: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Identity {
    pub(super) earlier_attempts: u32,
    pub(super) is_hedge: bool,
    /// Made when it is first asked for.
    pub(super) call_id: Option<u128>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum IdUse {
    #[default]
    Unread,
    Read,
    /// The call's callers know that it was read.
    Reported,
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    /// The nested calls that failed after retrying, in this attempt and in earlier ones.
    spent_now: Vec<Retrier>,
    spent_earlier: Vec<Retrier>,
    identity: Identity,
    call_id_use: IdUse,
    keys: SentKeys,
    deletes: Deletes,
    pub(super) picking: Picking,
    pub(super) runs_met: RunsMet,
    /// The `earlier_attempts` of the last hedge beside it, which the next attempt counts on from.
    last_hedge: u32,
}

impl History {
    /// For a future that runs elsewhere: the retries that its callers have used up, and what its picks go by.
    pub(super) fn inherited() -> Self {
        let mut spent_earlier = Vec::new();
        each_history(|it| it.spent_earlier.iter().for_each(|it| keep(&mut spent_earlier, *it)));
        Self {
            spent_earlier,
            picking: Picking::here(),
            runs_met: RunsMet::inherited(),
            ..Self::default()
        }
    }

    pub(super) fn earlier_attempts(&self) -> u32 {
        self.identity.earlier_attempts
    }

    pub(super) fn is_hedge(&self) -> bool {
        self.identity.is_hedge
    }

    pub(super) fn pass_up(&mut self, visibility: Visibility) {
        if self.call_id_use == IdUse::Read {
            self.call_id_use = IdUse::Reported;
            Write::begin(Kind::Plain);
        }
        // The write that the id is for may have ended in any poll.
        if self.call_id_use == IdUse::Reported {
            note_end_of_write();
        }
        // Keys go up with their writes, to the call that may repeat them.
        if visibility == Visibility::Unchanged {
            std::mem::take(&mut self.keys).into_requests().for_each(remember);
        }
    }
}

impl Context {
    pub(crate) fn note_retry(&mut self, must_repeat_keys: bool) {
        self.forget_picks();
        let History {
            spent_now, spent_earlier, identity, keys, deletes, runs_met, last_hedge, ..
        } = &mut self.details().history;
        keys.next_attempt(must_repeat_keys);
        deletes.next_attempt();
        runs_met.next_attempt();
        spent_now.drain(..).for_each(|retrier| keep(spent_earlier, retrier));
        identity.earlier_attempts = identity.earlier_attempts.max(*last_hedge).saturating_add(1);
        identity.is_hedge = false;
    }

    /// The context of an attempt that runs beside this one.
    pub(crate) fn for_hedge(&mut self) -> Self {
        let mut hedge =
            Self::new(self.scope, self.deadline, self.caller()).with_cost(self.given_cost());
        let in_use = self.members_in_use();
        let history = &mut self.details().history;
        history.identity.call_id.get_or_insert_with(new_call_id);
        hedge.details().history = history.clone();
        hedge.details().history.picking.tried.take_from(in_use);
        // The hedge of a retry is held to the same keys as that retry.
        hedge.note_retry(history.keys.are_binding);
        let identity = &mut hedge.details().history.identity;
        (identity.is_hedge, history.last_hedge) = (true, identity.earlier_attempts);
        hedge
    }

    pub(crate) fn is_hedge(&self) -> bool {
        self.details.0.as_ref().is_some_and(|details| details.history.identity.is_hedge)
    }

    /// Takes in the history of an attempt that ran beside this one.
    pub(crate) fn merge(&mut self, other: &mut Self) {
        self.merge_picks(other);
        let spent = &mut self.details().history.spent_now;
        other.details().history.spent_now.drain(..).for_each(|retrier| keep(spent, retrier));
    }

    /// The call is over, so the retries that were used up in it are now its caller's to remember.
    pub(crate) fn hand_up_spent(&mut self) {
        if let Some(details) = &mut self.details.0 {
            let History { spent_now, spent_earlier, .. } = &mut details.history;
            spent_now.drain(..).chain(spent_earlier.drain(..)).for_each(spend);
        }
    }
}

fn keep(list: &mut Vec<Retrier>, retrier: Retrier) {
    if list.len() < MAX_SPENT && !list.contains(&retrier) {
        list.push(retrier);
    }
}

/// Runs `act` on the history of the innermost attempt, if there is one.
fn with_history<R>(act: impl FnOnce(&mut History) -> R) -> Option<R> {
    with_details(|scope| matches!(scope, Scope::Attempt(_)), |details| act(&mut details.history))
}

pub(super) fn each_history(mut act: impl FnMut(&mut History)) {
    with_thread(|thread| {
        let all = thread.stack.iter_mut().filter_map(|context| context.details.0.as_mut());
        all.for_each(|details| act(&mut details.history));
    });
}

/// Unlike `each_history`, it gives one to each attempt that has none yet.
pub(super) fn each_attempts_history(mut act: impl FnMut(&mut History)) {
    with_thread(|super::Thread { stack, spares, .. }| {
        let attempts = stack.iter_mut().filter(|it| matches!(it.scope, Scope::Attempt(_)));
        attempts.for_each(|attempt| act(&mut attempt.details_from(spares).history));
    });
}

pub(super) fn identity() -> Option<Identity> {
    with_history(|history| {
        history.identity.call_id.get_or_insert_with(new_call_id);
        history.identity
    })
}

/// Those of the innermost call. Unlike `identity`, it costs a first attempt nothing.
pub(crate) fn earlier_attempts() -> u32 {
    with_thread(|thread| {
        let attempt =
            thread.stack.iter().rfind(|context| matches!(context.scope, Scope::Attempt(_)));
        let details = attempt.and_then(|context| context.details.0.as_ref());
        details.map_or(0, |details| details.history.earlier_attempts())
    })
}

/// The id may have been passed down, so its call need not be the innermost.
pub(super) fn note_read(call_id: u128) {
    each_history(|history| {
        if history.identity.call_id == Some(call_id) {
            history.call_id_use = history.call_id_use.max(IdUse::Read);
        }
    });
}

/// Notes a keyed request that is about to be sent, unless its key has changed.
pub(crate) fn check_key(request: KeyedRequest) -> super::keys::Precedent {
    use super::keys::Precedent;

    let mut precedent = Precedent::None;
    each_history(|history| precedent = precedent.max(history.keys.precedent(request)));
    if precedent == Precedent::None {
        remember(request);
    }
    precedent
}

/// Notes a DELETE that is about to be sent, in every call that could repeat it. Returns whether an earlier attempt
/// may have applied it.
pub(crate) fn note_delete(url: u64) -> bool {
    let mut is_repeat = false;
    each_attempts_history(|history| is_repeat |= history.deletes.add(url));
    is_repeat
}

/// It has deleted nothing.
pub(crate) fn take_back_delete(url: u64) {
    each_history(|history| history.deletes.take_back(url));
}

fn remember(request: KeyedRequest) {
    // A retry could not be held to a key that was forgotten.
    if with_history(|history| history.keys.add(request)) == Some(false) {
        Write::begin(Kind::Plain);
    }
}

/// Keeps later attempts of the enclosing calls from making these retries all over again.
pub(crate) fn spend(retrier: Retrier) {
    with_history(|history| keep(&mut history.spent_now, retrier));
}

/// Whether an earlier attempt of an enclosing call has used up these retries.
pub(crate) fn is_spent(retrier: Retrier) -> bool {
    let mut is_spent = false;
    each_history(|history| is_spent |= history.spent_earlier.contains(&retrier));
    is_spent
}

/// A call has succeeded, so later ones may retry again.
pub(crate) fn unspend(retrier: Retrier) {
    each_history(|history| {
        for list in [&mut history.spent_now, &mut history.spent_earlier] {
            list.retain(|spent| *spent != retrier);
        }
    });
}

/// Each `RandomState` has new keys, seeded by the system. The process id tells forked children apart.
fn new_call_id() -> u128 {
    let keys = RandomState::new();
    let half = |which: u8| u128::from(keys.hash_one((which, std::process::id())));
    half(0) << 64 | half(1)
}
