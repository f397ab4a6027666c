//! A quota of unknown size, under `learn_quota`: what its headers say, and what its throttles teach. Pure.

use std::collections::BTreeMap;

use super::balance::{Balance, Draw, Reply};
use super::learner::Learner;
use super::pacer::Pacer;
use crate::base::time::{Nanos, Tick};
use crate::limit::request::{Departure, Stage, Throttle};
use crate::limit::slots::Slot;

/// Pairs are in attempts, and in cost.
#[derive(Debug, Default)]
pub(super) struct Unknown {
    learner: Learner,
    balances: [Balance; 2],
    running: BTreeMap<Slot, Running>,
    /// By those that are running, and by all so far.
    reserved: [u128; 2],
    taken: [u128; 2],
}

#[derive(Clone, Copy, Debug)]
struct Running {
    cost: u64,
    sent: Tick,
    has_waited: bool,
    /// What had been taken by then, itself included.
    taken: [u128; 2],
    draws: [Draw; 2],
    throttle: Option<Throttle>,
}

impl Unknown {
    pub(super) fn turn(&self, cost: u64, cost_ahead: f64, now: Tick) -> Tick {
        let learnt = self.learner.pacer(now).map_or(now, |it| it.turn(cost_ahead, now));
        learnt.max(self.room_at(cost, now))
    }

    /// By the headers alone.
    pub(super) fn room_at(&self, cost: u64, now: Tick) -> Tick {
        let each = self.balances.iter().zip([1, cost]).map(|(it, cost)| it.room_at(cost, now));
        each.fold(now, Tick::max)
    }

    pub(super) fn take(&mut self, slot: Slot, cost: u64, wanted: Tick, now: Tick) {
        self.learner.take(slot, cost, wanted, now);
        let draws = [(0, 1), (1, cost)].map(|(unit, amount)| {
            self.taken[unit] += u128::from(amount);
            self.reserved[unit] += u128::from(amount);
            self.balances[unit].take(slot, amount, now)
        });
        let (has_waited, taken) = (wanted < now, self.taken);
        self.running
            .insert(slot, Running { cost, sent: now, has_waited, taken, draws, throttle: None });
    }

    /// What it means depends on the headers, which come as the attempt leaves. Returns `false` for an attempt that
    /// it does not know.
    pub(super) fn note_throttle(&mut self, slot: Slot, throttle: Throttle) -> bool {
        self.running.get_mut(&slot).map(|running| running.throttle = Some(throttle)).is_some()
    }

    /// The attempt has turned out to cost `cost`. Gives how long every caller should pause.
    pub(super) fn settle(
        &mut self,
        slot: Slot,
        cost: u64,
        departure: &Departure,
        usual_cost: f64,
        now: Tick,
    ) -> Nanos {
        let Some(running) = self.running.remove(&slot) else { return 0 };
        let Running { sent, has_waited, taken, draws, throttle, .. } = running;
        let is_counted = throttle.is_none() && departure.stage != Stage::Unused;
        let (estimates, costs) = ([1, running.cost], [is_counted.into(), cost]);
        self.learner.correct(i128::from(cost) - i128::from(running.cost), now);
        if departure.has_succeeded {
            self.learner.note_success(slot, cost, has_waited, now);
        }
        let told = throttle.filter(|it| !it.is_until_reset).map_or(0, |it| it.delay);
        let mut is_explained = false;
        for (unit, balance) in self.balances.iter_mut().enumerate() {
            let (estimate, draw) = (estimates[unit], draws[unit]);
            self.reserved[unit] -= u128::from(estimate);
            balance.correct(slot, draw, i128::from(costs[unit]) - i128::from(estimate), now);
            let Some(said) = departure.usage.remaining[unit] else {
                if departure.has_succeeded {
                    balance.note_silence(slot, now);
                }
                continue;
            };
            // Those that have ended since will have had replies of their own.
            let since = (self.taken[unit] - taken[unit]).min(self.reserved[unit]);
            let (taken_since, cost) = (since.try_into().unwrap_or(u64::MAX), estimate);
            balance.note_reply(Reply { said, slot, sent, cost, draw, taken_since }, now);
            if throttle.is_some() && said.left < estimate {
                balance.note_throttle(draw, told, now);
                is_explained = true;
            }
        }
        if departure.stage == Stage::Open {
            self.reserved = [self.reserved[0] + 1, self.reserved[1] + u128::from(cost)];
            self.running.insert(slot, Running { cost, throttle: None, ..running });
        }
        let Some(throttle) = throttle.filter(|_| !is_explained) else { return told };
        let guess = self.learner.note_throttle(slot, usual_cost, now);
        let has_balance = departure.usage.remaining != [None; 2];
        let delay = if has_balance { told } else { throttle.delay };
        if delay > 0 { delay } else { guess }
    }

    pub(super) fn rate(&self, now: Tick) -> Option<f64> {
        self.learner.pacer(now).map(Pacer::per_second)
    }

    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.rate(now).is_none() && self.balances.iter().all(|balance| balance.is_at_rest(now))
    }
}
