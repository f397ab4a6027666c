//! The calls that are waiting, in the order in which they are served. Pure.
//!
//! Within a rank, each tenant has a lane, in order of arrival. The lanes take turns, as `tenants`
//! says. Calls with no tenant share one lane.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use tokio::task;

use super::slots::Slot;
use super::tenants::{Charge, Share, Tenants};
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::outcome::caller::Tenant;
use crate::outcome::priority::Priority;

/// A future that is woken but never polled must not hold up those behind it for longer than this.
pub(super) const PATIENCE: Nanos = SECOND;

/// The same, for a waiter in the sleeper's own task, which would have polled it by then. It covers a timer's rounding.
const PATIENCE_IN_TASK: Nanos = 2 * MILLISECOND;

/// One sleeper is seldom alone, as in a `buffered` stream, so the next in line gets only this long.
const PATIENCE_AFTER_SLEEPER: Nanos = 20 * MILLISECOND;

/// A waiter that is behind others looks for a sleeper after `PATIENCE`, and from then on no more often than this.
const RARELY: Nanos = 16 * SECOND;

const RANKS: usize = 9;

/// Within a priority, in the order in which they are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// It is part of work that is under way, such as a nested call.
    #[default]
    Admitted,
    New,
    /// It has had its turn in a lasting overload, and gets a slot that no new call wants.
    Late,
}

/// Within a lane, lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(super) priority: Reverse<Priority>,
    pub(super) class: Class,
    pub(super) tenant: Tenant,
    /// As `Groups` gives it. A late call's is inverted, so that the one with the most time left goes first.
    pub(super) group: u64,
    pub(super) arrival: u64,
    /// The attempt that it is nested in.
    pub(super) lender: Option<usize>,
    pub(super) weight: u64,
}

impl Position {
    pub(super) const LOWEST: Self = Self {
        priority: Reverse(Priority::High),
        class: Class::Admitted,
        tenant: Tenant::NONE,
        arrival: 0,
        group: 0,
        lender: None,
        weight: 0,
    };

    fn rank(self) -> usize {
        let above = [Priority::Normal, Priority::High].iter().filter(|it| **it > self.priority.0);
        3 * above.count() + self.class as usize
    }
}

#[derive(Debug)]
struct Waiting {
    /// Taken when it is woken.
    waker: Option<Waker>,
    /// When it should next be polled.
    due: Tick,
    task: Option<task::Id>,
    /// As `Tenants::next_round` gave it.
    joined: u128,
}

/// A lane's rank, what its tenant has had, and the group of its first call. Lower goes first.
type Turn = (usize, u128, u64);

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    calls: u32,
    lanes: u32,
}

impl Count {
    /// How much of a round one turn costs. Where most tenants have one call, a round is the whole queue, and a tenant that
    /// calls regularly would get only one call in each. So it pays by how much of the queue is anyone's backlog.
    fn part(self) -> f64 {
        (2.0 * f64::from(self.calls - self.lanes + 1) / f64::from(self.calls)).min(1.0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: BTreeMap<Position, Waiting>,
    /// Each lane's length and turn, and the first call of each.
    lanes: BTreeMap<(usize, Tenant), (u32, Turn)>,
    heads: BTreeMap<Turn, Position>,
    /// Of all that wait. It wraps.
    pub(super) weight: u64,
    in_rank: [Count; RANKS],
    /// The last call to be given a slot.
    served: Option<Position>,
    by_lender: BTreeSet<(usize, Position)>,
    /// Boxed when a call first has a tenant.
    tenants: Option<Box<Tenants>>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Notes a newcomer's tenant.
    pub(super) fn greet(&mut self, tenant: Tenant) -> Share {
        if tenant != Tenant::NONE && self.tenants.is_none() {
            let tenants = self.tenants.insert(Box::default());
            self.entries.keys().for_each(|position| tenants.add_call(position.tenant));
        }
        self.tenants.as_mut().map_or_else(Share::default, |tenants| tenants.greet(tenant))
    }

    /// Where a call joined the queue, or would now.
    fn joined(&self, position: Position) -> u128 {
        let Some(tenants) = &self.tenants else { return 0 };
        self.entries.get(&position).map_or_else(|| tenants.next_round(), |entry| entry.joined)
    }

    fn place(&self, position: Position) -> u128 {
        let tenants = self.tenants.as_ref().filter(|_| position.class != Class::Late);
        tenants.map_or(0, |it| it.place(position.tenant, self.joined(position)))
    }

    /// How many a newcomer would wait behind. With several lanes it is an estimate, but zero is exact.
    pub(super) fn ahead_of_new(&self, position: Position) -> usize {
        if self.entries.is_empty() {
            return 0;
        }
        let (rank, tenant) = (position.rank(), position.tenant);
        let above: usize = self.in_rank[..rank].iter().map(|count| count.calls as usize).sum();
        let own = self.lanes.get(&(rank, tenant)).map_or(0, |(length, _)| *length as usize);
        let is_behind = self
            .heads
            .range((rank, 0, 0)..=(rank, self.place(position), u64::MAX))
            .next()
            .is_some();
        let (count, rounds) = (self.in_rank[rank], own + usize::from(is_behind));
        let in_rounds = rounds as f64 * f64::from(count.lanes) / count.part();
        above + (in_rounds as usize).min(count.calls as usize)
    }

    pub(super) fn in_rank_of(&self, position: Position) -> u64 {
        self.in_rank[position.rank()].calls.into()
    }

    pub(super) fn is_first(&self, position: Position) -> bool {
        self.first(None).is_none_or(|(first, _)| position == first)
    }

    /// The first of all, or of those nested in `lender`, and when it should next be polled.
    pub(super) fn first(&self, lender: Option<usize>) -> Option<(Position, Tick)> {
        let position = match lender {
            None => {
                let head = self.heads.first_key_value()?.1;
                self.next_in_group().filter(|it| it.rank() <= head.rank()).unwrap_or(head)
            }
            Some(lender) => {
                let lowest = (lender, Position::LOWEST);
                &self.by_lender.range(lowest..).next().filter(|it| it.0 == lender)?.1
            }
        };
        Some((*position, self.entries[position].due))
    }

    fn next_in_group(&self) -> Option<&Position> {
        let (next, _) = self.entries.range(self.served?..).next()?;
        self.follows_its_group(*next).then_some(next)
    }

    /// Whether the last call to be given a slot was made together with this one.
    pub(super) fn follows_its_group(&self, position: Position) -> bool {
        self.served.is_some_and(|served| served.group == position.group)
    }

    /// Gives the waker that it replaces, to be dropped outside any lock.
    pub(super) fn wait(
        &mut self,
        position: Position,
        due: Tick,
        waker: Option<Waker>,
    ) -> Option<Waker> {
        let joined = self.joined(position);
        self.insert(position, Waiting { waker, due, task: task::try_id(), joined })
    }

    fn insert(&mut self, position: Position, entry: Waiting) -> Option<Waker> {
        let replaced = self.entries.insert(position, entry);
        if replaced.is_none() {
            self.weight = self.weight.wrapping_add(position.weight);
            self.by_lender.extend(position.lender.map(|lender| (lender, position)));
            self.tenants.iter_mut().for_each(|tenants| tenants.add_call(position.tenant));
            self.change_lane(position, 1);
        }
        replaced?.waker
    }

    pub(super) fn contains(&self, position: Position) -> bool {
        self.entries.contains_key(&position)
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<Waker> {
        let removed = self.entries.remove(&position)?;
        self.weight = self.weight.wrapping_sub(position.weight);
        position.lender.map(|lender| self.by_lender.remove(&(lender, position)));
        self.tenants.iter_mut().for_each(|tenants| tenants.remove_call(position.tenant));
        self.change_lane(position, -1);
        removed.waker
    }

    /// Makes a new call late, or a late one new again. Its waiter must have taken its waker.
    pub(super) fn reclass(&mut self, position: Position, class: Class) -> Position {
        let moved = Position { class, group: !position.group, ..position };
        // In this order, the tenant is never seen to have left.
        let Waiting { due, joined, .. } = self.entries[&position];
        self.insert(moved, Waiting { waker: None, due, task: task::try_id(), joined });
        self.remove(position);
        moved
    }

    /// Gives a lane its turn anew, after it has grown by `growth` or its tenant has been charged.
    fn change_lane(&mut self, lane: Position, growth: i32) {
        let (rank, tenant) = (lane.rank(), lane.tenant);
        let before = self.lanes.remove(&(rank, tenant));
        before.and_then(|(_, turn)| self.heads.remove(&turn));
        let length = before.map_or(0, |(length, _)| length).saturating_add_signed(growth);
        let count = &mut self.in_rank[rank];
        count.calls = count.calls.saturating_add_signed(growth);
        count.lanes = count.lanes + u32::from(length > 0) - u32::from(before.is_some());
        let head =
            self.entries.range(Position { arrival: 0, group: 0, lender: None, ..lane }..).next();
        if let Some((&head, _)) = head.filter(|_| length > 0) {
            // A newcomer at the back of a lane leaves its turn as it was.
            let kept = before.filter(|_| growth > 0).map(|(_, (_, had, _))| had);
            let turn = (rank, kept.unwrap_or_else(|| self.place(head)), head.group);
            self.lanes.insert((rank, tenant), (length, turn));
            self.heads.insert(turn, head);
        }
    }

    fn reorder(&mut self, tenant: Tenant) {
        if self.entries.is_empty() {
            return;
        }
        for rank in 0..RANKS {
            if let Some(head) = self.lanes.get(&(rank, tenant)).map(|(_, turn)| self.heads[turn]) {
                self.change_lane(head, 0);
            }
        }
    }

    /// A tenant has been given a slot.
    pub(super) fn charge(&mut self, slot: Slot, position: Position, weight: u64) {
        let Position { tenant, class, .. } = position;
        let is_in_turn = class == Class::New && !self.follows_its_group(position);
        self.served = Some(position);
        if self.tenants.is_none() {
            return;
        }
        let count = self.in_rank[position.rank()];
        let charge = Charge {
            joined: self.joined(position),
            weight,
            part: count.part(),
            queued: count.calls,
            is_in_turn,
        };
        if let Some(tenants) = &mut self.tenants {
            tenants.begin(slot, tenant, charge);
            self.reorder(tenant);
        }
    }

    pub(super) fn settle(&mut self, slot: Slot, correction: i128, has_ended: bool) {
        let Some(tenants) = &mut self.tenants else { return };
        let corrected = (correction != 0).then(|| tenants.correct(slot, correction)).flatten();
        if has_ended {
            tenants.end(slot);
        }
        corrected.into_iter().for_each(|tenant| self.reorder(tenant));
    }

    /// Removes those at the front that are long overdue, and gives the wakers to wake. Each gets its position back when
    /// it is polled. `looker` is a waiter that has been away from its task for a moment, if one is looking.
    pub(super) fn pass_over_sleepers(&mut self, looker: Option<Position>, now: Tick) -> Vec<Waker> {
        let mut wakers = Vec::new();
        while let Some((first, due)) = self.first(None).filter(|(first, _)| Some(*first) != looker)
        {
            let is_beside = looker.is_some_and(|looker| self.share_a_task(first, looker));
            if now.since(due) <= if is_beside { PATIENCE_IN_TASK } else { PATIENCE } {
                break;
            }
            wakers.extend(self.remove(first));
            let long_ago = Tick(now.0.saturating_sub(PATIENCE - PATIENCE_AFTER_SLEEPER));
            wakers.extend(self.call_first(None, long_ago));
        }
        wakers
    }

    fn share_a_task(&self, one: Position, other: Position) -> bool {
        let task = |position| self.entries.get(&position).map(|entry| entry.task);
        task(one) == task(other)
    }

    /// When one that is behind others should look again, since only a waiter that looks can pass over
    /// one that is not being polled. The looks grow rarer, so that a long queue costs no quadratic time.
    pub(super) fn next_look(&self, waited: Nanos, now: Tick) -> Tick {
        match self.first(None) {
            Some((_, due)) if due < now => due.after(PATIENCE + 1),
            _ => now.after(if waited < PATIENCE { PATIENCE } else { waited.max(RARELY) }),
        }
    }

    /// When the newest waiter should look, if the first is in its task. A stream's consumer is such a waiter, and the
    /// calls in the stream sleep until it is done.
    pub(super) fn next_look_in_task(&self, newest: Position, now: Tick) -> Tick {
        let first =
            self.first(None).filter(|(it, _)| *it != newest && self.share_a_task(*it, newest));
        first.map_or(Tick::NEVER, |(_, due)| due.max(now).after(PATIENCE_IN_TASK + 1))
    }

    /// The first one's waker, unless it has been woken already.
    pub(super) fn call_first(&mut self, lender: Option<usize>, now: Tick) -> Option<Waker> {
        let entry = self.entries.get_mut(&self.first(lender)?.0)?;
        entry.due = entry.due.min(now);
        entry.waker.take()
    }

    /// In order of arrival within each rank, and not in that of the tenants' hashes.
    pub(super) fn call_all(&mut self) -> Vec<Waker> {
        let mut all = Vec::from_iter(&mut self.entries);
        all.sort_unstable_by_key(|(at, _)| (at.rank(), at.group, at.arrival));
        all.into_iter().filter_map(|(_, entry)| entry.waker.take()).collect()
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
