//! When the quotas let an attempt go: `max_rate`, `max_cost` and what it has learnt. Pure.
//!
//! An attempt reserves its cost as it gets its slot, and the reservation is corrected as it leaves.

mod balance;
mod learner;
mod pacer;
mod rate;
pub(crate) mod sharing;
mod unknown;
mod window;

use std::collections::BTreeMap;

use self::pacer::Pacer;
use self::rate::{LONGEST_PAUSE, Quota, Rate};
use self::sharing::{PASS_TIME, Passes, Sharing};
use self::unknown::Unknown;
use self::window::Window;
use super::limits::Limits;
use super::request::{Departure, Stage, Throttle};
use super::slots::Slot;
use crate::base::time::{Nanos, SECOND, Tick, nanos};
use crate::outcome::error::Refusal;

/// A quota that lets no call go for longer than this has stopped serving. It covers a pause, and a minute's window.
pub(super) const LONGEST_GAP: Nanos = LONGEST_PAUSE + SECOND;

/// When an attempt may go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub(super) at: Tick,
    /// If the reservations in flight come back, and the fleet gives this process all of its quota.
    pub(super) at_best: Tick,
    pub(super) refusal: Refusal,
}

impl Turn {
    pub(super) fn now(now: Tick) -> Self {
        Self { at: now, at_best: now, refusal: Refusal::NoToken { wait: 0 } }
    }

    fn put_off(&mut self, at: Tick, at_best: Tick, refusal: Refusal) {
        if at > self.at {
            (self.at, self.refusal) = (at, refusal);
        }
        self.at_best = self.at_best.max(at_best);
    }
}

#[derive(Clone, Copy, Debug)]
struct Reservation {
    cost: u64,
    /// Its entry in the window.
    entry: Tick,
}

#[derive(Debug, Default)]
pub(super) struct Quotas {
    rate: Option<Rate>,
    /// The whole fleet's, of which `rate` has a share that can grow at any moment.
    shared_rate: Option<Quota>,
    passes: Passes,
    /// The rate as it was before the newest slot took its token.
    rate_before: Option<(Slot, Rate)>,
    window: Option<Window>,
    /// The whole fleet's cost in a second, and this process's share of it. No member sees another's
    /// window, so each spends its share evenly.
    shared_cost: Option<(f64, Pacer)>,
    unknown: Option<Box<Unknown>>,
    paused_until: Tick,
    reservations: BTreeMap<Slot, Reservation>,
    reserved: u128,
    attempts: u64,
    usual_cost: f64,
    /// The arrival and the cost of the last call to wait at the front of the queue.
    first: (u64, u64),
}

impl Quotas {
    pub(super) fn configure(&mut self, limits: &Limits, fleet: Option<Sharing>, now: Tick) {
        let (burst, even) = (limits.burst, fleet.map(|it| 1.0 / f64::from(it.members)));
        let whole = limits.max_rate.map(|(tokens, per)| Quota { tokens, per: nanos(per), burst });
        let before = std::mem::replace(&mut self.shared_rate, fleet.and(whole));
        // The share that the fleet has given this process stands while the quota does.
        if before.is_none() || before != self.shared_rate {
            self.set_rate(whole.map(|whole| even.map_or(whole, |even| whole.share(even))), now);
        }

        let wholes = (before, self.shared_cost.map(|(whole, _)| whole));
        self.window = limits.max_cost.map(|(max_cost, per)| {
            let mut window = self.window.take().unwrap_or_default();
            window.configure(max_cost, nanos(per), now);
            window
        });
        self.shared_cost = limits.max_cost.zip(even).map(|((max_cost, per), even)| {
            let whole = max_cost as f64 / per.as_secs_f64();
            let (before, mut pacer) = self.shared_cost.unwrap_or((0.0, Pacer::new(whole, now)));
            if before != whole {
                pacer.change(whole * even, now);
            }
            (whole, pacer)
        });

        let has_changed = wholes != (self.shared_rate, self.shared_cost.map(|(whole, _)| whole));
        self.passes.needed_from = match even.filter(|_| fleet.is_some_and(|it| it.gets_passes)) {
            Some(even) if has_changed => limits.passes_from([even; 2]),
            Some(_) => self.passes.needed_from,
            None => None,
        };

        self.unknown = limits.learn_quota.then(|| self.unknown.take().unwrap_or_default());
    }

    #[cfg(feature = "fleet")]
    pub(super) fn set_share(&mut self, share: sharing::Share, now: Tick) {
        if let Some(whole) = self.shared_rate {
            self.set_rate(Some(whole.share(share.of_rate)), now);
        }
        self.shared_cost
            .iter_mut()
            .for_each(|(whole, pacer)| pacer.change(*whole * share.of_cost, now));
        self.passes.needed_from = share.passes_from;
        if share.pause > 0 {
            self.paused_until = self.paused_until.max(now.after(share.pause));
        }
    }

    /// For the first call in line, which has a slot to go to and has not been let in.
    pub(super) fn note_held_back(&mut self, cost: u64, now: Tick) {
        if self.passes.hold_back(cost, now) && self.own_turn(cost, 0, now).at <= now {
            self.passes.note_wish(cost, now);
        }
    }

    #[cfg(feature = "fleet")]
    pub(super) fn pass_wish(&self, now: Tick) -> Option<f64> {
        self.passes.wish(now)
    }

    #[cfg(feature = "fleet")]
    pub(super) fn give_pass(&mut self, now: Tick) {
        self.passes.receive(now);
    }

    fn set_rate(&mut self, quota: Option<Quota>, now: Tick) {
        self.rate_before = None;
        self.rate = quota.map(|quota| {
            let mut rate = self.rate.unwrap_or(Rate::new(quota));
            rate.change(quota, now);
            rate
        });
    }

    pub(super) fn forget_what_was_learnt(&mut self) {
        self.unknown.iter_mut().for_each(|unknown| **unknown = Unknown::default());
    }

    /// For an attempt that has `ahead` others before it.
    pub(super) fn turn(&self, cost: u64, ahead: usize, now: Tick) -> Turn {
        let mut turn = self.own_turn(cost, ahead, now);
        if turn.at <= now && self.passes.hold_back(cost, now) {
            turn.put_off(now.after(PASS_TIME), now, Refusal::NoQuota { wait: PASS_TIME });
        }
        turn
    }

    /// Whatever the fleet's passes say. Only the first is asked whether its cost fits, so that a large call is as
    /// likely to get there as a small one.
    #[inline]
    pub(super) fn own_turn(&self, cost: u64, ahead: usize, now: Tick) -> Turn {
        let no_quota = |at: Tick| Refusal::NoQuota { wait: at.since(now) };
        let mut turn = Turn::now(now);
        if let Some(rate) = self.rate {
            let at = rate.token_after(ahead, now);
            let at_best = |whole: Quota| now.after(whole.interval().saturating_mul(ahead as u64));
            turn.put_off(
                at,
                self.shared_rate.map_or(at, at_best),
                Refusal::NoToken { wait: at.since(now) },
            );
        } else {
            turn.refusal = no_quota(now);
        }
        match &self.window {
            Some(Window { max_cost, .. }) if cost > *max_cost => {
                turn.put_off(Tick::NEVER, Tick::NEVER, Refusal::TooCostly { max_cost: *max_cost });
                return turn;
            }
            Some(window) if ahead == 0 => {
                let at = window.room_at(cost, 0, now);
                if at > now {
                    turn.put_off(at, window.room_at(cost, self.reserved, now), no_quota(at));
                }
            }
            _ => {}
        }
        let cost_ahead = ahead as f64 * self.usual_cost;
        if let Some((_, pacer)) = self.shared_cost {
            let at = pacer.turn(cost_ahead, now);
            turn.put_off(at, now, no_quota(at));
        }
        let learnt = self.unknown.as_ref().map_or(now, |it| it.turn(cost, cost_ahead, now));
        let at = learnt.max(self.paused_until);
        turn.put_off(at, at, no_quota(at));
        // One that is refused behind the first is told when there will be room for both.
        let room = |window: &Window| {
            window.room_at(self.first.1.saturating_add(cost).min(window.max_cost), 0, now)
        };
        let later = self.window.as_ref().filter(|_| ahead > 0).map(room).filter(|at| *at > turn.at);
        if let Some(at) = later {
            turn.refusal = no_quota(at);
        }
        turn
    }

    /// How long a peer has said that an attempt must wait, under `learn_quota`.
    pub(super) fn closed_for(&self, cost: u64, now: Tick) -> Nanos {
        self.unknown
            .as_ref()
            .map_or(0, |it| it.room_at(cost, now).max(self.paused_until).since(now))
    }

    /// Notes what the first in the queue is waiting to fit in.
    pub(super) fn note_first(&mut self, arrival: u64, cost: u64) {
        self.first = (arrival, cost);
    }

    /// The soonest that its cost could fit.
    pub(super) fn first_fits_at(&self, now: Tick) -> Tick {
        let fits_at = |it: &Window| it.room_at(self.first.1.min(it.max_cost), self.reserved, now);
        self.window.as_ref().map_or(now, fits_at)
    }

    /// Whether an attempt can go now, and leave the first in the queue its turn as it was.
    pub(super) fn can_pass(&self, first: u64, cost: u64, now: Tick) -> bool {
        let (arrival, first_cost) = self.first;
        let window =
            self.window.as_ref().filter(|_| arrival == first && self.turn(cost, 0, now).at <= now);
        window.zip(first_cost.checked_add(cost)).is_some_and(|(window, both)| {
            let at = window.room_at(first_cost, 0, now);
            at > now && both <= window.max_cost && window.room_at(both, 0, now) <= at
        })
    }

    /// How long a call may have to wait until its cost fits, up to a minute or so.
    pub(super) fn longest_wait(&self) -> Nanos {
        self.window.as_ref().map_or(0, |window| window.longest().min(LONGEST_GAP))
    }

    /// What an attempt of this cost counts for, when tenants take turns.
    pub(super) fn weight(&self, cost: u64) -> u64 {
        match &self.window {
            Some(window) => cost.clamp(1, window.max_cost),
            None if self.unknown.is_some() => cost.clamp(1, u32::MAX.into()),
            None => 1,
        }
    }

    /// For an attempt that has wanted its turn since `wanted`.
    pub(super) fn take(&mut self, slot: Slot, cost: u64, wanted: Tick, now: Tick) {
        if let Some(rate) = &mut self.rate {
            self.rate_before = Some((slot, *rate));
            rate.take(wanted, now);
        }
        self.passes.spend(cost);
        if self.window.is_none() && self.unknown.is_none() {
            return;
        }
        let entry = self.window.as_mut().map_or(Tick(0), |window| window.add(cost, now));
        self.shared_cost.iter_mut().for_each(|(_, pacer)| pacer.take(cost, now));
        self.unknown.iter_mut().for_each(|unknown| unknown.take(slot, cost, wanted, now));
        self.attempts += 1;
        self.usual_cost +=
            (self.weight(cost) as f64 - self.usual_cost) / self.attempts.min(16) as f64;
        self.reserved += u128::from(cost);
        self.reservations.insert(slot, Reservation { cost, entry });
    }

    /// Gives the change in the attempt's weight.
    pub(super) fn settle(&mut self, slot: Slot, departure: &Departure, now: Tick) -> i128 {
        let is_unused = departure.stage == Stage::Unused;
        // Once a later token is taken, this one is gone: two attempts would share a point of the grid.
        if let Some((_, before)) =
            self.rate_before.take_if(|(taker, _)| is_unused && *taker == slot)
        {
            self.rate = Some(before);
        }
        let Some(reservation) = self.reservations.remove(&slot) else { return 0 };
        let estimate = reservation.cost;
        let cost = if is_unused { 0 } else { departure.usage.spent.unwrap_or(estimate) };
        if cost != estimate {
            self.correct(reservation, cost, now);
        }
        self.reserved -= u128::from(estimate);
        self.passes.note_spent(cost, estimate);
        if let Some(unknown) = &mut self.unknown {
            let pause = unknown.settle(slot, cost, departure, self.usual_cost, now);
            self.pause(pause, now);
        }
        if departure.stage == Stage::Open {
            self.reserved += u128::from(cost);
            self.reservations.insert(slot, Reservation { cost, ..reservation });
        }
        i128::from(self.weight(cost)) - i128::from(self.weight(estimate))
    }

    /// An excess counts from now, since the peer may have counted it as it was made.
    fn correct(&mut self, reservation: Reservation, cost: u64, now: Tick) {
        let (excess, refund) =
            (cost.saturating_sub(reservation.cost), reservation.cost.saturating_sub(cost));
        if let Some(window) = &mut self.window {
            window.refund(reservation.entry, refund);
            if excess > 0 {
                window.add(excess, now);
            }
            if let Some((_, pacer)) = &mut self.shared_cost {
                pacer.take(excess.min(window.max_cost), now);
                pacer.refund(refund);
            }
        }
    }

    pub(super) fn note_throttle(&mut self, slot: Slot, throttle: Throttle, now: Tick) {
        if !self.unknown.as_mut().is_some_and(|it| it.note_throttle(slot, throttle)) {
            self.pause(throttle.delay, now);
        }
    }

    fn pause(&mut self, length: Nanos, now: Tick) {
        let length = length.min(LONGEST_PAUSE);
        if length > 0 {
            (self.paused_until, self.rate_before) =
                (self.paused_until.max(now.after(length)), None);
            self.rate.iter_mut().for_each(|rate| rate.pause(length, now));
        }
    }

    /// The calls, and the cost, that this process is allowed.
    pub(super) fn per_second(&self) -> [Option<f64>; 2] {
        let shared = self.shared_cost.map(|(_, pacer)| pacer.per_second());
        [
            self.rate.map(|rate| rate.per_second()),
            shared.or(self.window.as_ref().map(Window::per_second)),
        ]
    }

    pub(super) fn cost_left(&self, now: Tick) -> Option<u64> {
        self.window.as_ref().map(|window| window.left(now))
    }

    pub(super) fn learnt_rate(&self, now: Tick) -> Option<f64> {
        self.unknown.as_ref()?.rate(now)
    }

    /// Whether new quotas would allow no more than these.
    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.rate.is_none_or(|rate| rate.is_at_rest(now))
            && self.window.as_ref().is_none_or(|window| window.left(now) == window.max_cost)
            && self.shared_cost.is_none_or(|(_, pacer)| pacer.turn(0.0, now) <= now)
            && self.unknown.as_ref().is_none_or(|unknown| unknown.is_at_rest(now))
            && self.paused_until <= now
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
