//! This member's part in one shared breaker.

use super::format::Sum;
use super::opening::{Opening, Vote};
use super::share::{Census, Demands, WHOLE, demand, share};
use super::store::{Answer, PassWish};
use crate::base::time::{Nanos, SECOND, Tick};
use crate::breaker::Breaker;
use crate::breaker::membership::{Arrivals, Reading, Share};

/// A member that has had a large part for so many rounds is busy, and saves up next to nothing.
const ROUNDS_TO_BE_BUSY: usize = 4;

pub(super) struct Part {
    breaker: Breaker,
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
    /// Its last few parts, the newest last.
    parts: [f64; ROUNDS_TO_BE_BUSY],
    /// What the others left in the last round, and how much of that it has asked for to grow into.
    spare: u64,
    headroom: u64,
    /// The time of the last pass that it asked for, if that was not given.
    denied_time: Option<f64>,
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
            parts: [0.0; ROUNDS_TO_BE_BUSY],
            spare: 0,
            headroom: 0,
            denied_time: None,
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
        let demand = self.demand(reading, elapsed);
        // Workers that each wait for their turn arrive only as fast as the share lets them.
        let is_held_back = reading.waiting > 0 && !reading.lacks_only_slots;
        self.headroom =
            demand.filter(|_| is_held_back).map_or(0, |it| it.min(self.spare).min(WHOLE - it));
        self.asking = demand.map(|it| it + self.headroom);
        let vote = self.opening.vote(reading, now);
        // A tool's settings may be out of date.
        let [call_time, cost_time] =
            self.times().map(|time| time.filter(|_| reading.has_been_used));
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
        let others = demands.map_or(WHOLE, |(_, sum): (_, u64)| sum.saturating_sub(self.headroom));
        self.spare = WHOLE.saturating_sub(others);
        self.parts.rotate_left(1);
        self.parts[ROUNDS_TO_BE_BUSY - 1] = part;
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
        (self.asked, self.spare, self.parts) = Default::default();
        self.take(self.even(), is_in_contact, now);
    }

    fn even(&self) -> f64 {
        1.0 / f64::from(self.callers.members().max(self.askers))
    }

    fn share(&self, part: f64) -> Share {
        let [of_rate, of_cost] = self.lowest.map(|lowest| part * lowest);
        Share { of_rate, of_cost, ..Share::default() }
    }

    pub(super) fn passes_from(&self) -> Option<u64> {
        let steady = self.parts.into_iter().fold(1.0, f64::min).max(self.even());
        self.breaker.settings().limits().passes_from(self.lowest.map(|lowest| steady * lowest))
    }

    fn take(&mut self, part: f64, is_in_contact: bool, now: Tick) {
        let mut share =
            Share { passes_from: self.passes_from().filter(|_| is_in_contact), ..self.share(part) };
        // All that were in line for a pass would go at once. Each picks a moment in its even part's interval.
        if let Some(time) = self.denied_time.take_if(|_| !is_in_contact) {
            share.pause = (fastrand::f64() * time / part * SECOND as f64) as Nanos;
        }
        self.breaker.set_share(share, now);
        self.breaker.set_keys_share(self.share(self.even()), now);
    }

    pub(super) fn pass_wish(&self, now: Tick) -> Option<PassWish> {
        let (cost, settings) = (self.breaker.pass_wish(now)?, self.breaker.settings());
        let [call_time, cost_time] =
            [0, 1].map(|at| self.times()[at].unwrap_or(0.0) / self.lowest[at]);
        let most_cost = settings.max_cost.map_or(0.0, |(most, _)| most as f64);
        Some(PassWish {
            time: call_time.max(cost * cost_time),
            lead: call_time * f64::from(settings.burst - 1),
            longest: call_time.max(most_cost * cost_time),
        })
    }

    pub(super) fn hear_of_pass(&mut self, wish: PassWish, is_given: bool, now: Tick) {
        self.denied_time = (!is_given).then_some(wish.time);
        if is_given {
            self.breaker.give_pass(now);
        }
    }
}
