//! Finds how many attempts an overloaded dependency can take at once. Pure. Times are seconds.
//!
//! There is no limit until `onset` sees a queue. Then the limit holds the queueing delay at the aim that
//! `pace` gives. By Little's law, the latency of a saturated dependency is proportional to the attempts
//! in flight, so once a round the limit moves toward limit × target ÷ latency.

use super::descent::Descent;
use super::onset::{Ramp, Silence, is_near_the_limit};
use super::pace::Pace;
use super::round::{Reply, Round, Sample, Summary, seconds};
use super::standstill::{SLOWEST_TRICKLE, Standstill, Starved};
use crate::base::time::{Nanos, SECOND, Tick};

const ROUND_RESULTS: u64 = 8;
const SHORTEST_ROUND: f64 = 0.02;

/// What a calm round counts for in the pace, and the time in which the pace follows a higher latency.
const CALM_WEIGHT: f64 = 0.03;
const DRIFT: f64 = 30.0;

/// Added in each round, and more while latency is far from the time limit. Of several clients, those with
/// small limits then grow while the others shrink, toward fair shares.
const FAIRNESS: f64 = 0.35;
/// With no answer at all, the queue is longer than the time limit, and must drain first.
const DRAIN: f64 = 0.2;
/// While the pace is slower than it was in calm times, it is checked again after this many rounds.
const ROUNDS_TO_RECHECK: u32 = 25;

/// The limit is lifted once it has held nobody back for this long, or for five target latencies, if callers wait
/// for one.
const IDLE_TO_LIFT: f64 = 5.0;
/// However full it is, an attempt goes this often, or once in four target latencies. Those that hold the
/// slots may never be answered.
const TRICKLE: f64 = 0.25;
/// Four target latencies, in mean ones, at a calm pace.
const FAR_ABOVE_CALM: f64 = 10.0;

/// A change that is worth a line in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shift {
    Started { limit: u64 },
    Lifted,
}

#[derive(Clone, Copy, Debug)]
struct InForce {
    limit: f64,
    last_full: Tick,
    last_admission: Tick,
    rounds: u32,
    has_seen_timeouts: bool,
    /// The answers in a second while the queue grew. It skips the climb to a new pace's limit, until the
    /// dependency shows that it can no longer do so many.
    throughput: f64,
    has_new_pace: bool,
    /// Zero where the queue is this process's own, which no other client shares.
    fairness: f64,
    descent: Option<Descent>,
    standstill: Standstill,
}

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    pace: Option<Pace>,
    /// That of the last round.
    time_limit: f64,
    /// That of the call that came last.
    pub(super) newest_limit: Option<Nanos>,
    in_force: Option<InForce>,
    ramp: Option<Ramp>,
    silence: Silence,
    /// Attempts sent before this ran under another limit, and say nothing of this one.
    counts_from: Tick,
    pub(super) round: Round,
}

fn in_nanos(seconds: f64) -> Nanos {
    (seconds * 1e9) as Nanos
}

impl Adaptive {
    pub(super) fn limit(&self) -> Option<u64> {
        self.in_force.map(|it| it.limit.round() as u64)
    }

    pub(super) fn has_seen_timeouts(&self) -> bool {
        self.in_force.is_some_and(|it| it.has_seen_timeouts)
    }

    fn pace(&self) -> Pace {
        self.pace.unwrap_or_default()
    }

    fn target(&self) -> f64 {
        self.pace().target(self.time_limit)
    }

    /// The queueing delay that it aims for.
    pub(super) fn aim(&self) -> Nanos {
        in_nanos(self.pace().aim(self.time_limit))
    }

    /// When an attempt may go although the limit is reached.
    pub(super) fn next_trickle(&self) -> Tick {
        let gap = |it: InForce| it.standstill.trickle_gap(self.long_time());
        self.in_force.map_or(Tick(0), |it| it.last_admission.after(gap(it)))
    }

    /// Far longer than an attempt should take.
    pub(super) fn long_time(&self) -> Nanos {
        in_nanos(TRICKLE.max(4.0 * self.target()))
    }

    /// The same, after a slow spell too, whose pace may be far above the calm one and the callers' time limit.
    fn long_for_callers(&self) -> Nanos {
        let when_calm = in_nanos(FAR_ABOVE_CALM * self.pace().calm_mean).max(SECOND);
        let longest = when_calm.min(self.newest_limit.unwrap_or(Nanos::MAX));
        self.long_time().min(longest.max(in_nanos(TRICKLE)))
    }

    pub(super) fn note_admission(&mut self, in_flight: u64, now: Tick) {
        self.round.most_in_flight = self.round.most_in_flight.max(in_flight);
        self.in_force.iter_mut().for_each(|it| it.last_admission = now);
    }

    pub(super) fn note_full(&mut self, now: Tick) {
        // The first waiter looks again at each trickle, so a longer gap means that nobody was waiting.
        let gap = self.long_time().saturating_mul(SLOWEST_TRICKLE + 1);
        let Some(it) = &mut self.in_force else { return };
        if now.since(std::mem::replace(&mut it.last_full, now)) > gap {
            it.standstill = Standstill::since(now);
        }
    }

    /// Whether a call that has just come, and finds the limit reached, goes to look for a deadlock.
    pub(super) fn lets_by(&mut self, now: Tick) -> bool {
        self.note_full(now);
        let long = self.long_for_callers();
        self.in_force.as_mut().is_some_and(|it| it.standstill.lets_by(long, now))
    }

    fn is_deadlocked(&mut self, ran: Nanos, in_flight: u64, now: Tick) -> bool {
        let (long, is_full) = (self.long_for_callers(), Some(in_flight) >= self.limit());
        self.in_force.as_mut().is_some_and(|it| it.standstill.note_answer(ran, is_full, long, now))
    }

    pub(super) fn has_lapsed(&self, now: Tick) -> bool {
        let latency = in_nanos(self.target()).min(self.newest_limit.unwrap_or(Nanos::MAX));
        let idle = in_nanos(IDLE_TO_LIFT).max(latency.saturating_mul(5));
        self.in_force.is_some_and(|it| now.since(it.last_full) > idle)
    }

    /// Applies the passing of time.
    pub(super) fn advance(&mut self, in_flight: u64, now: Tick) -> Option<Shift> {
        if self.has_lapsed(now) {
            return Some(self.lift(in_flight, now));
        }
        let pace = self.pace.filter(|_| self.in_force.is_none())?;
        if !self.silence.is_a_stall(in_flight, pace.mean, now) {
            return None;
        }
        self.restart(in_flight, now);
        Some(self.start(in_flight as f64 + 1.0, 0.0, now))
    }

    /// A runtime's queue is served in batches, and so shows no ramp. The limit starts at the present load, and
    /// falls only if the latency is too high.
    #[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
    pub(super) fn note_short_of_cpu(&mut self, in_flight: u64, now: Tick) -> Option<Shift> {
        let shift = (self.pace.is_some() && self.in_force.is_none()).then(|| {
            self.restart(in_flight, now);
            self.start(in_flight as f64 + 1.0, 0.0, now)
        });
        self.in_force.iter_mut().for_each(|it| it.fairness = 0.0);
        shift
    }

    pub(super) fn excuse_silence(&mut self) {
        self.silence = Silence::default();
    }

    fn restart(&mut self, in_flight: u64, now: Tick) {
        self.counts_from = now;
        self.round.restart(in_flight, now);
    }

    /// Lifts the limit if this attempt's end shows that those in its slots wait for those in its queue.
    pub(super) fn give_way(
        &mut self,
        starved: Starved,
        in_flight: u64,
        now: Tick,
    ) -> Option<Shift> {
        let is_shown = self.in_force?.standstill.is_shown_by(starved, self.long_for_callers(), now);
        is_shown.then(|| self.lift(in_flight, now))
    }

    fn lift(&mut self, in_flight: u64, now: Tick) -> Shift {
        // What it learnt of a dependency in trouble may not hold for a well one.
        (self.in_force, self.silence) = (None, Silence::default());
        self.restart(in_flight, now);
        Shift::Lifted
    }

    fn start(&mut self, limit: f64, throughput: f64, now: Tick) -> Shift {
        let limit = limit.max(1.0);
        self.in_force = Some(InForce {
            limit,
            last_full: now,
            last_admission: now,
            rounds: 0,
            has_seen_timeouts: false,
            throughput,
            has_new_pace: false,
            fairness: FAIRNESS,
            descent: None,
            standstill: Standstill::since(now),
        });
        self.ramp = None;
        Shift::Started { limit: limit.round() as u64 }
    }

    /// An attempt has ended, and `in_flight` others are still running.
    pub(super) fn learn(&mut self, sample: Sample, in_flight: u64, now: Tick) -> Option<Shift> {
        let is_prompt = seconds(sample.ran) <= self.target();
        match sample.reply {
            Reply::Answered if self.is_deadlocked(sample.ran, in_flight, now) => {
                return Some(self.lift(in_flight, now));
            }
            Reply::Answered => self.silence = Silence::default(),
            Reply::Abandoned if is_prompt || self.pace.is_none() => return None,
            Reply::Abandoned | Reply::TimedOut => {}
        }
        if sample.sent < self.counts_from {
            return None;
        }
        if self.round.answered + self.round.late == 0 && self.in_force.is_none() {
            self.round.began = now;
        }
        self.round.add(sample);
        if !self.is_round_over(now) {
            return None;
        }

        let (before, round) = (self.limit(), self.round.summary(now));
        self.time_limit = self.round.time_limit;
        let shift = match self.in_force {
            None => self.watch(&round, in_flight, now),
            Some(in_force) => {
                self.in_force = Some(self.adjust(in_force, &round));
                None
            }
        };
        self.in_force.iter_mut().for_each(|it| it.has_seen_timeouts |= round.late_share >= 0.2);
        self.round.restart(in_flight, now);
        if self.limit() != before {
            self.counts_from = now;
        }
        shift
    }

    fn is_round_over(&self, now: Tick) -> bool {
        let Round { answered, late, began, time_limit, most_in_flight, .. } = self.round;
        let (results, lasted) = (answered + late, seconds(now.since(began)));
        let has_enough = match self.limit() {
            // A few timeouts in a row may be chance.
            None if answered < 4 => results >= ROUND_RESULTS && lasted >= time_limit / 4.0,
            // The quickest of a few widely spread answers would wander as a ramp does.
            None => results >= ROUND_RESULTS && lasted >= 0.4 * self.round.quickest(),
            // The first answers under a new limit are its quickest, and would hide a queue.
            Some(limit) => {
                let load = limit.min(most_in_flight);
                results >= load.clamp(2, 200).max(ROUND_RESULTS.min(2 * load))
            }
        };
        has_enough && lasted >= SHORTEST_ROUND.max(self.pace().mean)
    }

    /// While there is no limit.
    fn watch(&mut self, round: &Summary, in_flight: u64, now: Tick) -> Option<Shift> {
        if self.pace.is_none() && round.late_share < 0.2 {
            self.pace = Some(Pace::of(round));
        }
        let pace = self.pace();
        let (queue, aim) = (pace.queue(round), pace.aim(self.time_limit));
        let is_slow = queue > aim && round.quickest > pace.low + aim / 2.0;
        self.ramp = is_slow.then(|| Ramp::after(self.ramp, round, in_flight));
        let is_growing =
            self.ramp.is_some_and(|ramp| ramp.is_a_queue(self.time_limit)) && queue > 2.0 * aim;
        let is_timing_out = round.late_share >= 0.5
            || (is_near_the_limit(round, self.time_limit)
                && round.quickest >= 0.55 * self.time_limit);
        if is_growing || (queue > aim && is_timing_out) {
            let throughput = self.ramp.map_or(0.0, Ramp::throughput);
            return Some(self.start(throughput * self.target(), throughput, now));
        }
        // A queue that builds up over some seconds must not be taken for the new normal.
        if round.answered >= 4 && self.ramp.is_none_or(|ramp| !ramp.is_rising(in_flight)) {
            let weight = if queue <= aim / 3.0 {
                CALM_WEIGHT
            } else {
                CALM_WEIGHT.min(round.lasted / DRIFT)
            };
            self.pace = self.pace.map(|pace| pace.toward(Pace::of(round), weight));
        }
        None
    }

    fn adjust(&mut self, mut it: InForce, round: &Summary) -> InForce {
        let load = it.limit.min(self.round.most_in_flight.max(1) as f64);
        let (is_full, mut pace) = (it.last_full >= self.round.began, self.pace());
        if round.low < 0.85 * pace.low && round.answered >= 2 {
            let quicker = Pace {
                low: round.low,
                mean: round.mean.max(pace.mean * round.low / pace.low),
                ..pace
            };
            pace = pace.toward(quicker, if round.answered >= ROUND_RESULTS { 0.5 } else { 0.25 });
            self.pace = Some(pace);
        }
        let (queue, aim) = (pace.queue(round), pace.aim(self.time_limit));
        let scale = (pace.mean + aim) / (pace.mean + queue);
        let room = (1.0 - round.mean / (0.6 * self.time_limit)).max(0.0);
        let fairness = it.fairness * (1.0 + load.sqrt() * room);
        let mut limit = match scale {
            _ if round.answered == 0 => load * DRAIN,
            _ if is_near_the_limit(round, self.time_limit) => load * scale.clamp(0.5, 0.85),
            ..1.0 => load * scale.sqrt().max(0.5) + fairness,
            _ if !is_full => it.limit,
            // A few quick answers may be chance, and a short time limit forgives no overshoot.
            _ if round.answered <= ROUND_RESULTS && 12.0 * pace.mean > self.time_limit => {
                (it.limit * scale.sqrt() + fairness).min(it.limit + 1.0)
            }
            _ if queue < 0.3 * aim => it.limit * scale.min(2.0) + fairness,
            _ => it.limit * scale.sqrt() + fairness,
        };

        let seen = Pace { calm_mean: pace.calm_mean, ..Pace::of(round) };
        if it.has_new_pace
            && (round.late_share > 0.0 || it.descent.is_some_and(|it| it.is_cured(seen)))
        {
            it.throughput = 0.0;
        }
        it.descent = (scale < 0.97 && round.late_share <= 0.5)
            .then(|| Descent::after(it.descent, seen, load, scale));
        if let Some((descent, new)) =
            it.descent.and_then(|descent| Some((descent, descent.new_pace(load)?)))
        {
            let as_at_onset = it.throughput * new.target(self.time_limit);
            it.has_new_pace = true;
            (limit, self.pace, it.descent) =
                (as_at_onset.max(descent.load).max(2.0 * load), Some(new), None);
        }

        it.rounds = it.rounds.wrapping_add(1);
        if it.rounds % ROUNDS_TO_RECHECK == 0 && pace.mean > 1.25 * pace.calm_mean {
            // Less than it needs: only that shows a pace that was learnt too high.
            limit = load * 0.7 * pace.mean / (pace.mean + queue);
        }
        InForce { limit: limit.max(1.0), ..it }
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
