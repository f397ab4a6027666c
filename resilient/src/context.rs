//! What a call inherits from the calls around it, and what it reports back to them.
//!
//! It lives in thread-locals, but only for the length of one poll: each future puts its own values
//! in before it polls its body, and restores the old ones after. So it belongs to the future.

use std::cell::{Cell, RefCell};
use std::task::{Context, Poll, ready};

use crate::time::{Nanos, Tick};
use crate::timer::Timer;

thread_local! {
    static DEADLINE: Cell<Tick> = const { Cell::new(Tick::NEVER) };
    /// A time that an enclosing timer has seen pass.
    static PASSED: Cell<Tick> = const { Cell::new(Tick(0)) };
    static SIGNALS: Cell<Signals> = const { Cell::new(Signals::NONE) };
    static IN_ATTEMPT: Cell<bool> = const { Cell::new(false) };
    /// The length of `NOTES`, which is cheaper to read and nearly always zero.
    static NOTE_COUNT: Cell<usize> = const { Cell::new(0) };
    /// A stack: each attempt owns the notes above the length that it found.
    static NOTES: RefCell<Vec<Note>> = const { RefCell::new(Vec::new()) };
}

/// What nested calls report to whatever is polling them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signals {
    flags: u64,
    stale_age: Nanos,
}

impl Signals {
    pub(crate) const NONE: Self = Self::flag(0);
    /// A call gave up in this very poll.
    pub(crate) const GAVE_UP: Self = Self::flag(1);
    /// A call gave up, however long ago.
    pub(crate) const GAVE_UP_EARLIER: Self = Self::flag(2);
    /// A call failed in this very poll because its deadline had passed.
    pub(crate) const OUT_OF_TIME: Self = Self::flag(4);
    pub(crate) const FELL_BACK: Self = Self::flag(8);
    const STALE: Self = Self::flag(16);
    const MOMENTARY: Self = Self::GAVE_UP.with(Self::OUT_OF_TIME);
    pub(crate) const OF_FAILURE: Self = Self::MOMENTARY.with(Self::GAVE_UP_EARLIER);

    const fn flag(flags: u64) -> Self {
        Self { flags, stale_age: 0 }
    }

    #[cfg(feature = "stale")]
    pub(crate) fn stale(stale_age: Nanos) -> Self {
        Self { stale_age, ..Self::STALE }
    }

    pub(crate) fn stale_age(self) -> Option<Nanos> {
        self.has(Self::STALE).then_some(self.stale_age)
    }

    #[inline]
    pub(crate) fn has(self, flag: Self) -> bool {
        self.flags & flag.flags != 0
    }

    #[inline]
    pub(crate) const fn with(self, other: Self) -> Self {
        let oldest = if self.stale_age > other.stale_age { self } else { other };
        Self { flags: self.flags | other.flags, ..oldest }
    }

    /// What is left of them after a wait.
    #[inline]
    pub(crate) fn aged(self) -> Self {
        let lasting = if self.has(Self::GAVE_UP) { Self::GAVE_UP_EARLIER } else { Self::NONE };
        self.without(Self::MOMENTARY).with(lasting)
    }

    #[inline]
    pub(crate) fn without(self, other: Self) -> Self {
        Self { flags: self.flags & !other.flags, ..self }
    }

    #[inline]
    pub(crate) fn send(self) {
        if self.flags != 0 {
            SIGNALS.set(SIGNALS.get().with(self));
        }
    }
}

/// An attempt's claim on a breaker, which calls nested in it share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub(crate) breaker: usize,
    /// The half-open period, if the attempt is a probe.
    pub(crate) probe: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Note {
    Hold(Hold),
    Spent(Spent),
    /// Stands in for a removed note, so that the stack keeps its shape.
    Erased,
}

/// A nested call on this budget failed after retrying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Spent {
    budget: u64,
    in_earlier_attempt: bool,
}

/// Bounds the notes of a long attempt that makes up new budgets as it goes.
const MAX_SPENT: usize = 64;

struct Restore<F: FnMut()>(F);

impl<F: FnMut()> Drop for Restore<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

#[inline]
pub(crate) fn deadline() -> Tick {
    DEADLINE.get()
}

#[inline(always)]
pub(crate) fn with_deadline<R>(deadline: Tick, poll: impl FnOnce() -> R) -> R {
    let outer = DEADLINE.replace(deadline);
    let _restore = Restore(|| DEADLINE.set(outer));
    poll()
}

/// Keeps the signals that `poll` sends, for the caller to read and pass on as it sees fit.
#[inline(always)]
pub(crate) fn intercept<R>(poll: impl FnOnce() -> R) -> (R, Signals) {
    let outer = SIGNALS.replace(Signals::NONE);
    let _restore = Restore(|| SIGNALS.set(outer));
    (poll(), SIGNALS.get())
}

/// Polls a body, and gives `None` if it is still pending at `until`.
#[inline(always)]
pub(crate) fn race<T>(
    timer: &mut Timer,
    until: Tick,
    cx: &mut Context<'_>,
    mut body: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Poll<Option<T>> {
    // Nested calls have timers for the same instant, which may not have fired when ours has. So the
    // body is polled once more, knowing that the time has passed, and their fallbacks get to answer.
    let mut _restore = None;
    loop {
        if let Poll::Ready(output) = body(cx) {
            return Poll::Ready(Some(output));
        }
        if until <= PASSED.get() {
            return Poll::Ready(None);
        }
        ready!(timer.poll_until(until, cx));
        let outer = PASSED.replace(until);
        _restore = Some(Restore(move || PASSED.set(outer)));
    }
}

/// The notes of one call, kept between its polls.
#[derive(Default)]
pub(crate) struct Notes(Vec<Spent>);

impl Notes {
    /// Polls an attempt's body with these notes, and its hold, on the stack.
    #[inline(always)]
    pub(crate) fn enter<R>(&mut self, hold: Option<Hold>, poll: impl FnOnce() -> R) -> R {
        let base = NOTE_COUNT.get();
        let outer = IN_ATTEMPT.replace(true);
        if hold.is_some() || !self.0.is_empty() {
            push(self.0.drain(..).map(Note::Spent).chain(hold.map(Note::Hold)));
        }
        let _restore = Restore(|| {
            IN_ATTEMPT.set(outer);
            if NOTE_COUNT.get() != base {
                self.take_back(base);
            }
        });
        poll()
    }

    #[cold]
    fn take_back(&mut self, base: usize) {
        NOTE_COUNT.set(base);
        NOTES.with_borrow_mut(|notes| {
            for note in notes.drain(base..) {
                if let Note::Spent(spent) = note {
                    self.keep(spent);
                }
            }
        });
    }

    fn keep(&mut self, spent: Spent) {
        if self.0.len() < MAX_SPENT && !self.0.contains(&spent) {
            self.0.push(spent);
        }
    }

    pub(crate) fn next_attempt(&mut self) {
        for spent in &mut self.0 {
            spent.in_earlier_attempt = true;
        }
    }

    pub(crate) fn spend(&mut self, budget: u64) {
        self.keep(Spent { budget, in_earlier_attempt: false });
    }

    /// Hands the notes to the attempt that this call is nested in, if there is one.
    #[inline]
    pub(crate) fn hand_up(&mut self) {
        if !self.0.is_empty() && IN_ATTEMPT.get() {
            let fresh = |spent| Note::Spent(Spent { in_earlier_attempt: false, ..spent });
            push(self.0.drain(..).map(fresh));
        }
    }
}

#[cold]
fn push(more: impl Iterator<Item = Note>) {
    NOTES.with_borrow_mut(|notes| {
        notes.extend(more);
        NOTE_COUNT.set(notes.len());
    });
}

#[inline]
fn find<R>(select: impl FnMut(&mut Note) -> Option<R>) -> Option<R> {
    if NOTE_COUNT.get() == 0 {
        return None;
    }
    NOTES.with_borrow_mut(|notes| notes.iter_mut().rev().find_map(select))
}

/// The nearest enclosing attempt's hold on this breaker.
#[inline]
pub(crate) fn hold_on(breaker: usize) -> Option<Hold> {
    find(|note| match *note {
        Note::Hold(hold) if hold.breaker == breaker => Some(hold),
        _ => None,
    })
}

/// Whether an earlier attempt of an enclosing call has used up the retries on this budget.
pub(crate) fn is_spent(budget: u64) -> bool {
    let barred = Spent { budget, in_earlier_attempt: true };
    find(|note| matches!(*note, Note::Spent(spent) if spent == barred).then_some(())).is_some()
}

/// A call on this budget has succeeded, so later ones may retry again.
#[inline]
pub(crate) fn unspend(budget: u64) {
    find(|note| {
        if matches!(*note, Note::Spent(spent) if spent.budget == budget) {
            *note = Note::Erased;
        }
        None::<()>
    });
}
