//! The calls that are waiting, in the order in which they are served. Pure.
//!
//! Within a rank, each tenant has a lane, in order of arrival. The lane of the tenant that has had least
//! goes first. Calls with no tenant share one lane.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use super::slots::Slot;
use super::tenants::Tenants;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::outcome::caller::Tenant;

/// A future that is woken but never polled must not hold up those behind it for longer than this.
pub(super) const PATIENCE: Nanos = SECOND;

/// Each priority has two: its nested calls, and then its new ones.
const RANKS: usize = 6;

/// Within a lane, lower goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) rank: usize,
    pub(super) tenant: Tenant,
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

/// A lane's rank, what its tenant has had, and the arrival of its first call. Lower goes first.
type Turn = (usize, u128, u64);

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    calls: u32,
    lanes: u32,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: BTreeMap<Position, Waiting>,
    /// Each lane's length and turn, and the first call of each.
    lanes: BTreeMap<(usize, Tenant), (u32, Turn)>,
    heads: BTreeMap<Turn, Position>,
    in_rank: [Count; RANKS],
    by_lender: BTreeSet<(usize, Position)>,
    /// Boxed when a call first has a tenant.
    tenants: Option<Box<Tenants>>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Notes a newcomer's tenant, and says whether another has far more calls here.
    pub(super) fn greet(&mut self, tenant: Tenant) -> bool {
        if tenant != Tenant::NONE && self.tenants.is_none() {
            let tenants = self.tenants.insert(Box::default());
            self.entries.keys().for_each(|position| tenants.add_call(position.tenant));
        }
        self.tenants.as_ref().is_some_and(|tenants| tenants.is_light(tenant))
    }

    fn had(&self, tenant: Tenant) -> u128 {
        self.tenants.as_ref().map_or(0, |tenants| tenants.had(tenant))
    }

    /// How many a newcomer would wait behind. With several lanes it is an estimate, but zero is exact.
    pub(super) fn ahead_of_new(&self, Position { rank, tenant, .. }: Position) -> usize {
        let above: usize = self.in_rank[..rank].iter().map(|count| count.calls as usize).sum();
        let own = self.lanes.get(&(rank, tenant)).map_or(0, |(length, _)| *length as usize);
        let is_behind =
            self.heads.range((rank, 0, 0)..=(rank, self.had(tenant), u64::MAX)).next().is_some();
        let Count { calls, lanes } = self.in_rank[rank];
        above + own.saturating_mul(lanes as usize).max(is_behind.into()).min(calls as usize)
    }

    /// Whether every waiter has this rank and tenant.
    pub(super) fn is_one_lane(&self, Position { rank, tenant, .. }: Position) -> bool {
        self.lanes.keys().eq([&(rank, tenant)])
    }

    pub(super) fn is_first(&self, position: Position) -> bool {
        self.first(None).is_none_or(|(first, _)| position == first)
    }

    /// The first of all, or of those nested in `lender`, and when it should next be polled.
    pub(super) fn first(&self, lender: Option<usize>) -> Option<(Position, Tick)> {
        let position = match lender {
            None => self.heads.first_key_value()?.1,
            Some(lender) => {
                let lowest = (lender, Position::default());
                &self.by_lender.range(lowest..).next().filter(|it| it.0 == lender)?.1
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
        if replaced.is_none() {
            self.by_lender.extend(position.lender.map(|lender| (lender, position)));
            self.tenants.iter_mut().for_each(|tenants| tenants.add_call(position.tenant));
            self.change_lane(position.rank, position.tenant, 1);
        }
        replaced?.waker
    }

    pub(super) fn contains(&self, position: Position) -> bool {
        self.entries.contains_key(&position)
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<Waker> {
        let removed = self.entries.remove(&position)?;
        position.lender.map(|lender| self.by_lender.remove(&(lender, position)));
        self.tenants.iter_mut().for_each(|tenants| tenants.remove_call(position.tenant));
        self.change_lane(position.rank, position.tenant, -1);
        removed.waker
    }

    /// Gives a lane its turn anew, after it has grown by `growth` or its tenant has been charged.
    fn change_lane(&mut self, rank: usize, tenant: Tenant, growth: i32) {
        let before = self.lanes.remove(&(rank, tenant));
        before.and_then(|(_, turn)| self.heads.remove(&turn));
        let length = before.map_or(0, |(length, _)| length).saturating_add_signed(growth);
        let count = &mut self.in_rank[rank];
        count.calls = count.calls.saturating_add_signed(growth);
        count.lanes = count.lanes + u32::from(length > 0) - u32::from(before.is_some());
        let head = self.entries.range(Position { rank, tenant, ..Position::default() }..).next();
        if let Some((&head, _)) = head.filter(|_| length > 0) {
            // A newcomer at the back of a lane leaves its turn as it was.
            let kept = before.filter(|_| growth > 0).map(|(_, (_, had, _))| had);
            let turn = (rank, kept.unwrap_or_else(|| self.had(tenant)), head.arrival);
            self.lanes.insert((rank, tenant), (length, turn));
            self.heads.insert(turn, head);
        }
    }

    fn reorder(&mut self, tenant: Tenant) {
        (0..RANKS).for_each(|rank| self.change_lane(rank, tenant, 0));
    }

    /// A tenant has been given a slot.
    pub(super) fn charge(&mut self, slot: Slot, tenant: Tenant, weight: u64) {
        if let Some(tenants) = &mut self.tenants {
            tenants.begin(slot, tenant, weight);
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

    /// Removes the first if it is long overdue. It gets its position back when it is polled.
    pub(super) fn pass_over_sleeper(&mut self, now: Tick) -> Option<Option<Waker>> {
        let (first, due) = self.first(None)?;
        (now.since(due) > PATIENCE).then(|| self.remove(first))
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

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
