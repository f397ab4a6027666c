//! Finds how many attempts an overloaded dependency can take at once. Pure. Times are seconds.
//!
//! There is no limit until `onset` sees a queue. Then `control` holds the queueing delay at the aim that
//! `pace` gives, until the limit holds nobody back, or `standstill` finds that it has deadlocked.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - A limit starts when answers come near their timeouts, and many miss them. Otherwise "600 ms on 20 workers"
//!   fails.
//! - A cache's answer is no overtake, nor is a quick one beside a backlog. Otherwise the limit is lifted onto its
//!   whole queue, and seed 6323 with quick calls gets 1%.

mod capacity;
mod control;
mod descent;
mod onset;
mod pace;
mod quick;
pub(crate) mod round;
pub(crate) mod standstill;

use std::num::NonZeroU64;

use self::control::Control;
use self::onset::{BACKLOG, Ramp, Silence};
use self::pace::Pace;
use self::quick::Quick;
use self::round::{Reply, Round, Sample, Summary, seconds};
use self::standstill::{SLOWEST_TRICKLE, Standstill, Starved};
use crate::base::time::{Limit, MILLISECOND, Nanos, SECOND, Tick};

/// The limit is lifted once it has held nobody back for this long, or for this many target latencies.
const IDLE_TO_LIFT: Nanos = 5 * SECOND;
const IDLE_LATENCIES: u64 = 5;

/// An attempt has taken far too long after this many target latencies, and this time at least.
const LONG_LATENCIES: u64 = 4;
const SHORTEST_LONG: Nanos = 250 * MILLISECOND;
/// The same, in mean latencies at the calm pace.
const FAR_ABOVE_CALM: f64 = 10.0;

/// An answer that is this many times as quick as the pace has not come from the dependency's own workers.
const CACHED: f64 = 8.0;

/// A change that is worth a line in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shift {
    Started { limit: u64, sign: Sign },
    Lifted,
}

/// What started the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    Queue,
    Timeouts,
    Silence,
}

#[derive(Clone, Copy, Debug)]
struct InForce {
    control: Control,
    last_full: Tick,
    /// When a call last waited for a whole turn, or attempts last went unanswered.
    last_needed: Tick,
    last_admission: Tick,
    /// Whether the last attempt to end was late.
    is_silent: bool,
    /// The time limit of the last round in which many were late, or what a later answer has taken if that is longer.
    /// Callers who give up from outside show theirs only by doing so.
    callers_limit: Option<f64>,
    standstill: Standstill,
}

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    pace: Option<Pace>,
    /// The rounds that have gone into the pace while there was no limit.
    calm_rounds: u32,
    /// The time limit in the last round.
    time_limit: f64,
    /// The time limit of the call that came last.
    pub(super) newest_limit: Limit,
    /// Boxed, since most breakers never have a limit.
    in_force: Option<Box<InForce>>,
    ramp: Option<Ramp>,
    silence: Silence,
    /// Of those that were not quick. Zero until there has been one.
    last_answer: Tick,
    quick: Quick,
    /// Attempts sent before this ran under another limit, and say nothing of this one.
    counts_from: Tick,
    round: Round,
}

fn in_nanos(seconds: f64) -> Nanos {
    (seconds * 1e9) as Nanos
}

impl Adaptive {
    pub(super) fn limit(&self) -> Option<u64> {
        self.in_force.as_deref().map(|it| it.control.limit.round() as u64)
    }

    pub(super) fn has_seen_timeouts(&self) -> bool {
        self.callers_limit().is_some()
    }

    pub(super) fn callers_limit(&self) -> Option<Nanos> {
        self.in_force.as_deref()?.callers_limit.map(in_nanos)
    }

    fn pace(&self) -> Pace {
        self.pace.unwrap_or_default()
    }

    fn target(&self) -> Nanos {
        in_nanos(self.pace().target(self.time_limit))
    }

    /// The queueing delay that it aims for.
    pub(super) fn aim(&self) -> Nanos {
        in_nanos(self.pace().aim(self.time_limit))
    }

    /// A wait that is just long enough to keep the slots in use.
    pub(super) fn turn(&self) -> Nanos {
        self.aim() / 2
    }

    /// When an attempt may go although the limit is reached. Those that hold the slots may never be answered.
    pub(super) fn next_trickle(&self) -> Tick {
        let at_the_pace = self.within_time_limit(self.long_time());
        let gap = |it: &InForce| it.standstill.trickle_gap(self.long_for_callers(), at_the_pace);
        self.in_force.as_deref().map_or(Tick(0), |it| it.last_admission.after(gap(it)))
    }

    /// Far longer than an attempt should take.
    pub(super) fn long_time(&self) -> Nanos {
        self.target().saturating_mul(LONG_LATENCIES).max(SHORTEST_LONG)
    }

    /// The same, after a slow spell too, whose pace may be far above the calm one and the callers' time limit.
    fn long_for_callers(&self) -> Nanos {
        let when_calm = in_nanos(FAR_ABOVE_CALM * self.pace().calm_mean).max(SECOND);
        self.within_time_limit(self.long_time().min(when_calm))
    }

    fn within_time_limit(&self, long: Nanos) -> Nanos {
        long.min(self.newest_limit.get().unwrap_or(Nanos::MAX)).max(SHORTEST_LONG)
    }

    pub(super) fn is_quick(&self, ran: Nanos) -> bool {
        self.quick.covers(ran)
    }

    pub(super) fn note_admission(&mut self, in_flight: u64, now: Tick) {
        self.round.most_in_flight =
            self.round.most_in_flight.max(NonZeroU64::new(in_flight.max(1)));
        self.in_force.iter_mut().for_each(|it| it.last_admission = now);
    }

    /// A call that has `waited` finds the limit reached.
    pub(super) fn note_full(&mut self, waited: Nanos, now: Tick) {
        // The first waiter looks again at each trickle, so a longer gap means that nobody was waiting.
        let gap = self.long_time().saturating_mul(SLOWEST_TRICKLE + 1);
        // Calls that come in bunches reach a limit for a moment, long after the overload has ended.
        let is_needed = waited >= self.turn();
        let Some(it) = &mut self.in_force else { return };
        if is_needed {
            it.last_needed = now;
        }
        if now.since(std::mem::replace(&mut it.last_full, now)) > gap {
            it.standstill = Standstill::since(now);
        }
    }

    /// Whether a call that has just come, and finds the limit reached, goes to look for a deadlock.
    pub(super) fn lets_by(&mut self, now: Tick) -> bool {
        self.note_full(0, now);
        let (long, is_timed) = (self.long_for_callers(), self.newest_limit.get().is_some());
        self.in_force.as_mut().is_some_and(|it| it.standstill.lets_by(long, is_timed, now))
    }

    fn is_deadlocked(&mut self, ran: Nanos, in_flight: u64, now: Tick) -> bool {
        let Some(limit) = self.limit() else { return false };
        let (long, is_full) = (self.long_for_callers(), in_flight >= limit);
        self.in_force.as_mut().is_some_and(|it| it.standstill.note_answer(ran, is_full, long, now))
    }

    pub(super) fn has_lapsed(&self, in_flight: u64, now: Tick) -> bool {
        self.in_force.as_deref().is_some_and(|it| {
            let latency = self.target().min(self.newest_limit.get().unwrap_or(Nanos::MAX));
            let idle = IDLE_TO_LIFT.max(latency.saturating_mul(IDLE_LATENCIES));
            // Nobody waits while the breaker is open, but the backlog is still there.
            let most_in_flight = if it.is_silent { 0.0 } else { 2.0 * it.control.limit };
            now.since(it.last_needed) > idle && in_flight as f64 <= most_in_flight
        })
    }

    /// Applies the passing of time.
    pub(super) fn advance(&mut self, in_flight: u64, now: Tick) -> Option<Shift> {
        if self.has_lapsed(in_flight, now) {
            return Some(self.lift(now));
        }
        let pace = self.pace.filter(|_| self.in_force.is_none())?;
        let is_a_stall = self.silence.is_a_stall(in_flight, pace.mean, now);
        is_a_stall.then(|| self.start(Control::at(in_flight), Sign::Silence, now))
    }

    /// A runtime's queue is served in batches, and so shows no ramp. The limit starts at the present load, and
    /// falls only if the latency is too high.
    pub(super) fn note_short_of_cpu(&mut self, in_flight: u64, now: Tick) -> Option<Shift> {
        let shift = (self.pace.is_some() && self.in_force.is_none())
            .then(|| self.start(Control::at(in_flight), Sign::Queue, now));
        self.in_force.iter_mut().for_each(|it| it.control.is_shared = false);
        shift
    }

    pub(super) fn excuse_silence(&mut self) {
        self.silence = Silence::default();
    }

    /// Lifts the limit if this attempt's end shows that those in its slots wait for those in its queue.
    pub(super) fn give_way(&mut self, starved: Starved, now: Tick) -> Option<Shift> {
        let is_shown =
            self.in_force.as_deref()?.standstill.is_shown_by(starved, self.long_for_callers(), now);
        is_shown.then(|| self.lift(now))
    }

    fn lift(&mut self, now: Tick) -> Shift {
        // What it learnt of a dependency in trouble may not hold for a well one.
        (self.in_force, self.silence, self.counts_from) = (None, Silence::default(), now);
        self.round.restart(now);
        Shift::Lifted
    }

    fn start(&mut self, control: Control, sign: Sign, now: Tick) -> Shift {
        self.in_force = Some(Box::new(InForce {
            control,
            last_full: now,
            last_needed: now,
            last_admission: now,
            is_silent: false,
            callers_limit: None,
            standstill: Standstill::since(now),
        }));
        (self.ramp, self.counts_from) = (None, now);
        self.round.restart(now);
        Shift::Started { limit: control.limit.round() as u64, sign }
    }

    /// Whether less load could not have saved a late attempt, because its caller gave it too little time.
    fn was_in_a_hurry(&self, sample: Sample, in_flight: u64) -> bool {
        // No caller is patient enough, so the target may be past their limit, as it is if the pace was learnt in a queue.
        let is_in_a_backlog =
            in_flight >= BACKLOG && (Tick(1)..sample.sent).contains(&self.last_answer);
        match sample.reply {
            Reply::Answered => false,
            Reply::Abandoned if is_in_a_backlog => seconds(sample.ran) <= self.pace().mean,
            Reply::TimedOut => seconds(sample.time_limit) < self.pace().low,
            Reply::Abandoned => self.pace.is_none() || sample.ran <= self.target(),
        }
    }

    /// An attempt has ended, and `in_flight` others are still running. `batch` more have succeeded unheard since the last.
    pub(super) fn learn(
        &mut self,
        sample: Sample,
        batch: u64,
        in_flight: u64,
        now: Tick,
    ) -> Option<Shift> {
        self.round.add_batch(batch);
        if self.was_in_a_hurry(sample, in_flight) {
            return None;
        }
        self.quick.add(sample, self.in_force.is_some().then_some(in_flight), now);
        let is_late = sample.reply != Reply::Answered;
        if !is_late {
            let is_quick = self.is_quick(sample.ran);
            // A quick answer overtakes a backlog too, which shows itself by its late attempts. A cache's overtakes anything.
            let is_cached = CACHED * seconds(sample.ran) < self.pace().low;
            let is_beside_backlog = self.in_force.as_deref().is_some_and(|it| it.is_silent);
            let may_show_a_deadlock = !(is_quick && (is_cached || is_beside_backlog));
            if may_show_a_deadlock && self.is_deadlocked(sample.ran, in_flight, now) {
                return Some(self.lift(now));
            }
            if is_quick {
                self.round.has_quick = true;
                return None;
            }
            self.round.all_answers = self.round.all_answers.saturating_add(1);
            (self.silence, self.last_answer) = (Silence::default(), now);
        }
        if let Some(it) = &mut self.in_force {
            if let Some(limit) = it.callers_limit.as_mut().filter(|_| !is_late) {
                *limit = limit.max(seconds(sample.waited + sample.ran));
            }
            if std::mem::replace(&mut it.is_silent, is_late) && is_late {
                it.last_needed = now;
            }
        }
        if sample.sent < self.counts_from {
            return None;
        }
        if self.round.is_empty() && self.in_force.is_none() {
            self.round.began = now;
        }
        self.round.add(sample);
        self.round
            .is_over(self.limit(), in_flight, self.pace().mean, now)
            .then(|| self.end_round(in_flight, now))?
    }

    fn end_round(&mut self, in_flight: u64, now: Tick) -> Option<Shift> {
        let (before, began, mut round) = (self.limit(), self.round.began, self.round.summary(now));
        if let Some(it) = &mut self.in_force {
            let shown = it.callers_limit.filter(|_| !round.has_many_late());
            round.time_limit = round.time_limit.min(shown.unwrap_or(f64::MAX));
        }
        self.time_limit = round.time_limit;
        self.round.restart(now);
        let shift = match &mut self.in_force {
            None => self.watch(&round, in_flight, now),
            Some(it) => {
                // Where the very first attempts timed out, the first answers are all that there is to go by.
                let first = Pace { calm_mean: 0.0, ..Pace::of(&round) };
                self.pace = self.pace.or((round.answered > 0).then_some(first));
                let mut unknown = Pace::default();
                let pace = self.pace.as_mut().unwrap_or(&mut unknown);
                it.control.adjust(pace, &round, it.last_full >= began);
                None
            }
        };
        if let Some(it) = self.in_force.as_mut().filter(|_| round.has_many_late()) {
            it.callers_limit = Some(round.time_limit);
        }
        // A descent compares each round with the last, so no attempt may run in both.
        if self.limit() != before
            || self.in_force.as_deref().is_some_and(|it| it.control.descent.is_some())
        {
            self.counts_from = now;
        }
        shift
    }

    /// While there is no limit.
    fn watch(&mut self, round: &Summary, in_flight: u64, now: Tick) -> Option<Shift> {
        let pace = self.pace.or((!round.has_many_late()).then(|| Pace::of(round)));
        let is_slow = pace.unwrap_or_default().is_exceeded_in(round);
        self.ramp = is_slow.then(|| Ramp::after(self.ramp, round, in_flight));
        let ramp = self.ramp;
        if let Some(ramp) = ramp.filter(|ramp| {
            ramp.is_a_queue(round) || round.is_near_the_limit() && round.has_many_late()
        }) {
            let sign = if round.answered == 0 { Sign::Timeouts } else { Sign::Queue };
            let capacity = ramp.capacity(round);
            let limit = capacity.least * seconds(self.target());
            return Some(self.start(Control::new(limit, capacity), sign, now));
        }
        let mut pace = pace?;
        if round.shows_a_pace() && ramp.is_none_or(|ramp| !ramp.is_rising(in_flight)) {
            self.calm_rounds = self.calm_rounds.saturating_add(1);
            let weight = onset::weight_in(pace, round, self.calm_rounds);
            self.quick.note_calm(weight);
            pace = pace.toward(Pace::of(round), weight);
        }
        self.pace = Some(pace);
        None
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
