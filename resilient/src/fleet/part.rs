//! This member's part in one shared breaker.

use super::format::Sum;
use super::opening::{Opening, Vote};
use super::share::{Census, Demands, demand, share};
use super::store::{Answer, PassWish};
use crate::base::time::{Nanos, Tick};
use crate::breaker::Breaker;
use crate::breaker::membership::{Arrivals, Reading, Share};

/// A member whose share has been quick for so many rounds saves up next to nothing, and needs no passes.
const ROUNDS_TO_BE_BUSY: u32 = 4;

pub(super) struct Part {
    pub(super) breaker: Breaker,
    opening: Opening,
    /// Of the members that have called through it. So a tool that comes and goes leaves no gap.
    callers: Census,
    /// In the last round that this member was counted in.
    askers: u32,
    arrivals: Arrivals,
    /// Of the calls in the last round that had any.
    usual_cost: u64,
    /// In the report that is on its way, and in the last one that was counted.
    asking: Option<u64>,
    asked: Option<u64>,
    /// The lowest `max_rate` in the fleet as a share of this member's, and the same of `max_cost`.
    lowest: [f64; 2],
    busy_rounds: u32,
}

impl Part {
    pub(super) fn new(breaker: Breaker, reading: &Reading, expected: u32) -> Self {
        Self {
            breaker,
            opening: Opening::default(),
            callers: Census::expecting(expected),
            askers: 0,
            arrivals: reading.arrivals,
            usual_cost: 1,
            asking: None,
            asked: None,
            lowest: [1.0; 2],
            busy_rounds: 0,
        }
    }

    /// The seconds that its own settings give to one call, and to one unit of cost.
    fn times(&self) -> [Option<f64>; 2] {
        let settings = self.breaker.settings();
        let rate = settings.max_rate.map(|(calls, per)| (calls.into(), per));
        [rate, settings.max_cost]
            .map(|quota| quota.map(|(most, per): (u64, _)| per.as_secs_f64() / most as f64))
    }

    /// What to add to the round's sums.
    pub(super) fn report(
        &mut self,
        reading: &Reading,
        elapsed: Nanos,
        now: Tick,
    ) -> Vec<(Sum, String)> {
        self.asking = self.demand(reading, elapsed);
        let (vote, [call_time, cost_time]) = (self.opening.vote(reading, now), self.times());
        let counts = [
            (Sum::Demand, self.asking),
            (Sum::Askers, self.asking.and(Some(1))),
            (Sum::Idle, self.asking.and((!reading.has_been_used).then_some(1))),
            (Sum::Voters, (vote != Vote::Abstains).then_some(1)),
            (Sum::Open, (vote == Vote::Open).then_some(1)),
        ];
        let counts = counts.map(|(sum, count)| Some((sum, count?.to_string())));
        let times = [(Sum::CallTime, call_time), (Sum::CostTime, cost_time)]
            .map(|(sum, time)| Some((sum, time?.to_string())));
        counts.into_iter().chain(times).flatten().collect()
    }

    /// `None` if it has no quota. One share serves both quotas, which is all that the format has room for.
    fn demand(&mut self, reading: &Reading, elapsed: Nanos) -> Option<u64> {
        let (before, now) =
            (std::mem::replace(&mut self.arrivals, reading.arrivals), reading.arrivals);
        let (mut calls, mut cost) = (now.calls - before.calls, now.cost.wrapping_sub(before.cost));
        let mut waiting = reading.waiting;
        self.usual_cost = cost.checked_div(calls).unwrap_or(self.usual_cost);
        if reading.lacks_only_slots {
            // It could not use more, but must be able to grow when slots come free.
            calls = (2 * (now.granted - before.granted) + 1).min(calls + waiting);
            (cost, waiting) = (calls.saturating_mul(self.usual_cost), 0);
        }
        let wants = [(calls, waiting), (cost, waiting.saturating_mul(self.usual_cost))];
        let quotas = self.times().into_iter().zip(self.lowest).zip(wants);
        quotas
            .filter_map(|((time, lowest), (arrived, waiting))| {
                Some(demand(arrived, elapsed, waiting, lowest / time?))
            })
            .max()
    }

    pub(super) fn note_counted(&mut self) {
        self.asked = self.asking;
    }

    pub(super) fn follow_last_round(&mut self, answer: &Answer, now: Tick) {
        let breaker = self.breaker.clone();
        let count = |sum| answer.sum::<u32>(sum, breaker.name()).unwrap_or(0);
        self.askers = count(Sum::Askers);
        self.callers.note(self.askers.saturating_sub(count(Sum::Idle)));
        self.follow_lowest(
            [Sum::CallTime, Sum::CostTime].map(|sum| answer.sum(sum, breaker.name())),
        );

        let demands = self.asked.zip(answer.sum(Sum::Demand, breaker.name()));
        let part = demands.map_or(self.even(), |(own, sum)| {
            share(Demands { own, sum, askers: self.askers }, self.callers.members())
        });
        self.busy_rounds =
            if self.is_slow_at(part) { 0 } else { self.busy_rounds.saturating_add(1) };
        self.take(part, true, now);

        let [open, voters] = [Sum::Open, Sum::Voters].map(count);
        if open <= answer.present
            && self.opening.adopts(&breaker.reading(now), open.into(), voters.into(), now)
        {
            breaker.adopt_opening(now);
        }
    }

    fn follow_lowest(&mut self, longest_times: [Option<f64>; 2]) {
        let own = self.times();
        for (at, quota) in ["max_rate", "max_cost"].into_iter().enumerate() {
            let share = own[at].zip(longest_times[at]).map(|(own, longest)| own / longest);
            // Two spellings of one rate may differ in the last digit.
            let lowest =
                share.filter(|share| (f64::MIN_POSITIVE..0.999_999).contains(share)).unwrap_or(1.0);
            if std::mem::replace(&mut self.lowest[at], lowest) != lowest && lowest < 1.0 {
                let (breaker, per_second) =
                    (self.breaker.name(), own[at].map(|time| lowest / time));
                tracing::warn!(target: "resilient", breaker, quota, per_second, "another member has a lower quota, which holds for the fleet");
            }
        }
    }

    /// For a round in which it was not counted.
    pub(super) fn take_even_part(&mut self, is_in_contact: bool, now: Tick) {
        (self.asked, self.busy_rounds) = (None, 0);
        self.take(self.even(), is_in_contact, now);
    }

    fn even(&self) -> f64 {
        1.0 / f64::from(self.callers.members().max(self.askers))
    }

    fn is_slow_at(&self, part: f64) -> bool {
        self.breaker.settings().is_slow_at(part * self.lowest[0])
    }

    fn take(&self, part: f64, is_in_contact: bool, now: Tick) {
        let share = |part: f64, needs_passes| Share {
            of_rate: part * self.lowest[0],
            of_cost: part * self.lowest[1],
            needs_passes,
        };
        let is_slow = self.is_slow_at(self.even()) && self.busy_rounds < ROUNDS_TO_BE_BUSY;
        self.breaker.set_share(share(part, is_in_contact && is_slow), now);
        self.breaker.set_keys_share(share(self.even(), false), now);
    }

    pub(super) fn pass_wish(&self, now: Tick) -> Option<PassWish> {
        let call_time = self.breaker.wants_pass(now).then(|| self.times()[0])?? / self.lowest[0];
        Some(PassWish { call_time, burst: self.breaker.settings().burst })
    }

    /// Whether it may come to want a pass before the next round.
    pub(super) fn is_slow(&self) -> bool {
        self.is_slow_at(self.even())
    }
}
