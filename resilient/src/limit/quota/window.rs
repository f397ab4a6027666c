//! The cost of the attempts in the last `per`, under `max_cost`. Pure: the time is an argument.

use std::collections::VecDeque;

use crate::base::time::{Nanos, SECOND, Tick};

/// Attempts that start close together share an entry, so memory does not grow with the traffic.
const ENTRIES: u64 = 512;

#[derive(Debug, Default)]
pub(super) struct Window {
    pub(super) max_cost: u64,
    per: Nanos,
    /// Oldest first. An entry has the cost of the attempts that started by its time, and after the last one's.
    entries: VecDeque<(Tick, u128)>,
    total: u128,
}

impl Window {
    pub(super) fn configure(&mut self, max_cost: u64, per: Nanos, now: Tick) {
        (self.max_cost, self.per) = (max_cost, per);
        // Under a longer `per`, the newest entry may have been open for longer than a step now is.
        let latest = now.after(self.step());
        self.entries.back_mut().into_iter().for_each(|(at, _)| *at = latest.min(*at));
    }

    pub(super) fn per_second(&self) -> f64 {
        self.max_cost as f64 * SECOND as f64 / self.per as f64
    }

    fn step(&self) -> Nanos {
        self.per / ENTRIES
    }

    /// How long an attempt counts after its entry's time. The extra step allows for its way to the peer.
    fn span(&self) -> Nanos {
        self.per + self.step()
    }

    /// The longest that anything counts.
    pub(super) fn longest(&self) -> Nanos {
        self.span() + 2 * self.step()
    }

    fn advance(&mut self, now: Tick) {
        while let Some((_, cost)) =
            self.entries.front().filter(|(at, _)| at.after(self.span()) <= now)
        {
            self.total -= cost;
            self.entries.pop_front();
        }
    }

    pub(super) fn left(&self, now: Tick) -> u64 {
        let live = self.entries.iter().filter(|(at, _)| at.after(self.span()) > now);
        u128::from(self.max_cost).saturating_sub(live.map(|(_, cost)| cost).sum()) as u64
    }

    /// As of the last `add`.
    pub(super) fn total(&self) -> u64 {
        self.total.try_into().unwrap_or(u64::MAX)
    }

    /// When `cost` will fit, if `refunds` come back meanwhile. It must be at most `max_cost`.
    pub(super) fn room_at(&self, cost: u64, refunds: u128, now: Tick) -> Tick {
        let room = u128::from(self.max_cost) + refunds;
        let (mut excess, mut at) = ((self.total + u128::from(cost)).saturating_sub(room), now);
        for (started, cost) in &self.entries {
            if excess == 0 {
                break;
            }
            (excess, at) = (excess.saturating_sub(*cost), at.max(started.after(self.span())));
        }
        at
    }

    /// Gives the time of the entry that it went into.
    pub(super) fn add(&mut self, cost: u64, now: Tick) -> Tick {
        self.advance(now);
        self.total += u128::from(cost);
        if let Some((at, sum)) = self.entries.back_mut().filter(|(at, _)| now <= *at) {
            *sum += u128::from(cost);
            return *at;
        }
        let at = now.after(self.step());
        self.entries.push_back((at, cost.into()));
        at
    }

    pub(super) fn refund(&mut self, entry: Tick, cost: u64) {
        if let Ok(index) = self.entries.binary_search_by_key(&entry, |(at, _)| *at) {
            let refund = self.entries[index].1.min(cost.into());
            self.entries[index].1 -= refund;
            self.total -= refund;
        }
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
