//! What only some calls have to tell those nested in them. It lasts from one attempt to the next.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::mem::ManuallyDrop;

use super::inbox;
use super::keys::{KeyedRequest, SentKeys};
use super::writes::{Kind, Visibility, Write};
use crate::outcome::priority::Priority;

/// Bounds the notes of a long attempt that makes up new budgets or keys as it goes.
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
struct Page {
    /// Those that failed after retrying, in this attempt and in earlier ones.
    spent_now: Vec<Retrier>,
    spent_earlier: Vec<Retrier>,
    priority: Option<Priority>,
    identity: Identity,
    call_id_use: IdUse,
    keys: SentKeys,
    /// The `earlier_attempts` of the last hedge beside it, which the next attempt counts on from.
    last_hedge: u32,
    /// While its attempt is polled: the next page further out, and how deep that one is nested.
    outer: Option<Box<Page>>,
    outer_depth: usize,
}

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The depth of `INNERMOST`'s page, which is cheaper to read. Zero for none.
    static PAGE_DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Only an attempt that has notes has a page. Between polls there is none, so nothing leaks.
    static INNERMOST: RefCell<ManuallyDrop<Option<Box<Page>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// The notes of one call. When they are dropped, they go to the attempt that the call is nested in.
#[derive(Debug, Default)]
pub(crate) struct Notes(ManuallyDrop<Option<Box<Page>>>);

/// An attempt's notes while its body is polled.
pub(crate) struct Open<'a, V: Fn() -> Visibility>(&'a mut Notes, V);

impl Notes {
    #[inline]
    pub(crate) fn new(priority: Option<Priority>) -> Self {
        Self(ManuallyDrop::new(priority.map(|_| Box::new(Page { priority, ..Page::default() }))))
    }

    #[inline]
    pub(crate) fn open<V: Fn() -> Visibility>(&mut self, visibility: V) -> Open<'_, V> {
        DEPTH.set(DEPTH.get() + 1);
        if let Some(page) = self.0.take() {
            lay(page);
        }
        Open(self, visibility)
    }

    pub(crate) fn next_attempt(&mut self, must_repeat_keys: bool) {
        let page = self.0.get_or_insert_default();
        page.keys.next_attempt(must_repeat_keys);
        page.spent_now.drain(..).for_each(|retrier| keep(&mut page.spent_earlier, retrier));
        page.identity.earlier_attempts =
            page.identity.earlier_attempts.max(page.last_hedge).saturating_add(1);
        page.identity.is_hedge = false;
    }

    /// A copy for an attempt that runs beside this one.
    pub(crate) fn for_hedge(&mut self) -> Self {
        let page = self.0.get_or_insert_default();
        page.identity.call_id.get_or_insert_with(new_call_id);
        let mut copy = Self(ManuallyDrop::new(Some(page.clone())));
        copy.next_attempt(false);
        if let Some(hedge) = &mut *copy.0 {
            hedge.identity.is_hedge = true;
            page.last_hedge = hedge.identity.earlier_attempts;
        }
        copy
    }

    pub(crate) fn is_hedge(&self) -> bool {
        self.0.as_ref().is_some_and(|page| page.identity.is_hedge)
    }

    /// Takes in those of an attempt that ran beside this one.
    pub(crate) fn merge(&mut self, mut other: Self) {
        if let (Some(page), Some(other)) = (&mut *self.0, other.0.take()) {
            other.spent_now.into_iter().for_each(|retrier| keep(&mut page.spent_now, retrier));
        }
    }

    #[cold]
    fn hand_up(&mut self) {
        if let Some(page) = self.0.take() {
            page.spent_now.into_iter().chain(page.spent_earlier).for_each(spend);
        }
    }
}

impl<V: Fn() -> Visibility> Drop for Open<'_, V> {
    #[inline]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == PAGE_DEPTH.get() {
            lift(self.0, self.1());
        }
    }
}

impl Drop for Notes {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.hand_up();
        }
    }
}

#[cold]
fn lay(mut page: Box<Page>) {
    page.outer_depth = PAGE_DEPTH.replace(DEPTH.get());
    INNERMOST.with_borrow_mut(|innermost| {
        page.outer = innermost.take();
        **innermost = Some(page);
    });
}

#[cold]
fn lift(into: &mut Notes, visibility: Visibility) {
    *into.0 = INNERMOST.with_borrow_mut(|innermost| innermost.take());
    let Some(page) = &mut *into.0 else { return };
    INNERMOST.with_borrow_mut(|innermost| **innermost = page.outer.take());
    PAGE_DEPTH.set(page.outer_depth);

    if page.call_id_use == IdUse::Read {
        page.call_id_use = IdUse::Reported;
        inbox::note_call_id_read();
    }
    // Keys go up with their writes, to the call that may repeat them.
    if visibility == Visibility::Unchanged {
        std::mem::take(&mut page.keys).into_requests().for_each(remember);
    }
}

fn keep(list: &mut Vec<Retrier>, retrier: Retrier) {
    if list.len() < MAX_SPENT && !list.contains(&retrier) {
        list.push(retrier);
    }
}

/// Runs `act` on the page of the attempt that is being polled, if one is.
fn with_own_page<R>(act: impl FnOnce(&mut Page) -> R) -> Option<R> {
    // With no attempt, both are zero.
    if PAGE_DEPTH.get() != DEPTH.get() {
        lay(Box::default());
    }
    INNERMOST.with_borrow_mut(|innermost| innermost.as_deref_mut().map(act))
}

/// Whether there are any notes, here or further out.
#[inline]
pub(crate) fn are_about(own: &Notes) -> bool {
    own.0.is_some() || PAGE_DEPTH.get() != 0
}

fn each_page(mut act: impl FnMut(&mut Page)) {
    INNERMOST.with_borrow_mut(|innermost| {
        let mut next = innermost.as_deref_mut();
        while let Some(page) = next {
            act(page);
            next = page.outer.as_deref_mut();
        }
    });
}

pub(super) fn identity() -> Option<Identity> {
    with_own_page(|page| {
        page.identity.call_id.get_or_insert_with(new_call_id);
        page.identity
    })
}

/// The id may have been passed down, so its call need not be the innermost.
pub(super) fn note_read(call_id: u128) {
    each_page(|page| {
        if page.identity.call_id == Some(call_id) {
            page.call_id_use = page.call_id_use.max(IdUse::Read);
        }
    });
}

/// Notes a keyed request that is about to be sent, unless its key has changed.
#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13"))]
pub(crate) fn check_key(request: KeyedRequest) -> super::keys::Precedent {
    use super::keys::Precedent;

    let mut precedent = Precedent::None;
    each_page(|page| precedent = precedent.max(page.keys.precedent(request)));
    if precedent == Precedent::None {
        remember(request);
    }
    precedent
}

fn remember(request: KeyedRequest) {
    // A retry could not be held to a key that was forgotten.
    if with_own_page(|page| page.keys.add(request)) == Some(false) {
        Write::begin(Kind::Plain);
    }
}

/// The priority of the nearest enclosing call that has one.
pub(crate) fn priority() -> Priority {
    let mut nearest = None;
    each_page(|page| nearest = nearest.or(page.priority));
    nearest.unwrap_or_default()
}

/// Keeps later attempts of the enclosing calls from making these retries all over again.
pub(crate) fn spend(retrier: Retrier) {
    with_own_page(|page| keep(&mut page.spent_now, retrier));
}

/// Whether an earlier attempt of an enclosing call has used up these retries.
pub(crate) fn is_spent(retrier: Retrier) -> bool {
    let mut is_spent = false;
    each_page(|page| is_spent |= page.spent_earlier.contains(&retrier));
    is_spent
}

/// A call has succeeded, so later ones may retry again.
pub(crate) fn unspend(retrier: Retrier) {
    each_page(|page| {
        for list in [&mut page.spent_now, &mut page.spent_earlier] {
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
