//! The calls that are waiting, in the order in which they are served. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use crate::base::time::{Nanos, SECOND, Tick};

/// A future that is woken but never polled must not hold up those behind it for longer than this.
pub(super) const PATIENCE: Nanos = SECOND;

/// Each priority has two: its nested calls, and then its new ones.
const RANKS: usize = 6;

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) rank: usize,
    pub(super) arrival: u64,
    /// The attempt that it is nested in.
    pub(super) lender: Option<usize>,
}

#[derive(Debug)]
struct Waiting {
    /// Taken when it is woken.
    waker: Option<Waker>,
    /// When it should next be polled.
    due: Tick,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: BTreeMap<Position, Waiting>,
    in_rank: [usize; RANKS],
    by_lender: BTreeSet<(usize, Position)>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many a newcomer of this rank would wait behind.
    pub(super) fn ahead_of_new(&self, rank: usize) -> usize {
        self.in_rank[..=rank].iter().sum()
    }

    pub(super) fn is_first(&self, position: Position) -> bool {
        self.entries.first_key_value().is_none_or(|(first, _)| position <= *first)
    }

    /// The first of all, or of those nested in `lender`, and when it should next be polled.
    pub(super) fn first(&self, lender: Option<usize>) -> Option<(Position, Tick)> {
        let position = match lender {
            None => self.entries.first_key_value()?.0,
            Some(lender) => {
                let lowest = Position { rank: 0, arrival: 0, lender: None };
                &self.by_lender.range((lender, lowest)..).next().filter(|it| it.0 == lender)?.1
            }
        };
        Some((*position, self.entries[position].due))
    }

    /// Gives the waker that it replaces, to be dropped outside any lock.
    pub(super) fn wait(
        &mut self,
        position: Position,
        due: Tick,
        waker: Option<Waker>,
    ) -> Option<Waker> {
        let replaced = self.entries.insert(position, Waiting { waker, due });
        self.in_rank[position.rank] += usize::from(replaced.is_none());
        self.by_lender.extend(position.lender.map(|lender| (lender, position)));
        replaced?.waker
    }

    pub(super) fn contains(&self, position: Position) -> bool {
        self.entries.contains_key(&position)
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<Waker> {
        let removed = self.entries.remove(&position)?;
        self.in_rank[position.rank] -= 1;
        position.lender.map(|lender| self.by_lender.remove(&(lender, position)));
        removed.waker
    }

    /// Removes the first if it is long overdue. It gets its position back when it is polled.
    pub(super) fn pass_over_sleeper(&mut self, now: Tick) -> Option<Option<Waker>> {
        let (&first, entry) = self.entries.first_key_value()?;
        (now.since(entry.due) > PATIENCE).then(|| self.remove(first))
    }

    /// When one that is behind others should look again, since only a waiter that looks can pass over
    /// one that is not being polled.
    pub(super) fn next_look(&self, has_looked: bool, now: Tick) -> Tick {
        match self.first(None) {
            Some((_, due)) if due < now => due.after(PATIENCE + 1),
            _ => now.after(if has_looked { 16 * PATIENCE } else { PATIENCE }),
        }
    }

    /// The first one's waker, unless it has been woken already.
    pub(super) fn call_first(&mut self, lender: Option<usize>, now: Tick) -> Option<Waker> {
        let entry = self.entries.get_mut(&self.first(lender)?.0)?;
        entry.due = entry.due.min(now);
        entry.waker.take()
    }

    /// Like `call_first`. One sleeper is seldom alone, as in a `buffered` stream, so the next gets less time.
    pub(super) fn call_after_sleeper(&mut self, now: Tick) -> Option<Waker> {
        self.call_first(None, Tick(now.0.saturating_sub(PATIENCE - PATIENCE / 50)))
    }

    pub(super) fn call_all(&mut self) -> Vec<Waker> {
        self.entries.values_mut().filter_map(|entry| entry.waker.take()).collect()
    }
}
