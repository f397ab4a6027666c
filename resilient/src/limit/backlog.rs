//! What the queue at the adaptive limit has shown, and for whom. Pure.
//!
//! Until it has shown something, calls go in order of arrival, as they would at the dependency, and none is refused
//! while it has time left. So a burst or a surge is served whole.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - New calls keep going first if all would wait in vain in order of arrival. Otherwise with callers who leave, seed
//!   6371 falls from 93% to 72%.
//! - A better standing is spared refusals again if its own calls would not fill the limit. Otherwise in seed 6161 a
//!   quiet tenant gets half of its calls.

use crate::base::time::{Nanos, SECOND, Tick};
use crate::outcome::priority::Priority;

/// Waiting is futile once this share of so many long waits has ended with no answer. Fewer are callers in a hurry.
const IN_VAIN: f64 = 0.1;
const RECENT_WAITS: f64 = 32.0;

/// The overload is over once the calls that come would fill less than this share of the limit, for this long.
const NEARLY_FULL: f64 = 0.9;
const SHORTEST_CALM: Nanos = 2 * SECOND;
const CALM_LATENCIES: f64 = 4.0;

/// What happens to some waiters says nothing of those with a better standing, which are spared it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    pub(super) priority: Priority,
    pub(super) has_no_time_limit: bool,
    pub(super) is_quiet_tenant: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Backlog {
    /// The best standing that has waited too long, and the best that has waited in vain.
    late: Option<Standing>,
    futile: Option<Standing>,
    /// The first to have waited in vain, and the arrivals with a better standing than that.
    first_futile: Option<Standing>,
    better_arrivals: u64,
    /// The late calls that have been served, and whose places no others have taken.
    vacancies: u64,
    in_vain: f64,
    /// The longest that a first attempt has waited before it left the queue unsent.
    longest_in_vain: Option<Nanos>,
    /// The worst standing among those that `in_vain` counts.
    lowest: Option<Standing>,
    /// When new calls last stopped going first. A wait from before then was drawn out by that order.
    in_order_since: Tick,
    counted_since: Tick,
    arrivals: u64,
    answers: u64,
    ran: u128,
}

impl Backlog {
    /// Whether new calls go ahead of those that have waited.
    pub(super) fn is_late_for(&self, standing: Standing) -> bool {
        self.late >= Some(standing)
    }

    pub(super) fn is_futile_for(&self, standing: Standing) -> bool {
        self.futile >= Some(standing)
    }

    /// Whom a new call's wait will speak for. Until others make way for it, it waits behind the same backlog as they do.
    pub(super) fn speaks_for(&self, standing: Standing) -> Standing {
        let priority = standing.priority.min(Priority::Normal);
        let ordinary = Standing { priority, is_quiet_tenant: false, ..standing };
        if self.is_late_for(ordinary) { standing } else { ordinary }
    }

    pub(super) fn note_late(&mut self, standing: Standing, now: Tick) {
        if self.late.is_none() {
            self.count_from(now);
        }
        self.late = self.late.max(Some(standing));
    }

    /// A late call has been given a slot, so there is room for more than the new ones.
    pub(super) fn note_vacancy(&mut self, limit: u64) {
        self.vacancies = limit.min(self.vacancies + 1);
    }

    pub(super) fn take_vacancy(&mut self) -> bool {
        self.vacancies.checked_sub(1).map(|left| self.vacancies = left).is_some()
    }

    /// A long wait has ended, with an answer or without.
    pub(super) fn note_long_wait(
        &mut self,
        standing: Standing,
        waited: Nanos,
        is_in_vain: bool,
        now: Tick,
    ) {
        let is_drawn_out = waited > now.since(self.in_order_since);
        if is_drawn_out || (is_in_vain && self.is_futile_for(standing)) {
            return;
        }
        self.in_vain += (f64::from(is_in_vain) - self.in_vain) / RECENT_WAITS;
        if !is_in_vain {
            return;
        }
        let lowest = self.lowest.map_or(standing, |lowest| lowest.min(standing));
        self.lowest = Some(lowest);
        if self.in_vain >= IN_VAIN {
            self.note_late(lowest, now);
            self.first_futile.get_or_insert(lowest);
            (self.futile, self.in_vain, self.lowest) = (Some(lowest), 0.0, None);
        }
    }

    pub(super) fn note_unsent(&mut self, waited: Nanos) {
        self.longest_in_vain = self.longest_in_vain.max(Some(waited));
    }

    pub(super) fn note_answer(&mut self, ran: Nanos) {
        (self.answers, self.ran) = (self.answers + 1, self.ran + u128::from(ran));
    }

    /// `here` are the calls that are waiting or running.
    pub(super) fn note_arrival(
        &mut self,
        standing: Standing,
        limit: u64,
        here: u64,
        is_a_crowd: bool,
        now: Tick,
    ) {
        let lasted = now.since(self.counted_since);
        let latency = self.ran as f64 / self.answers as f64;
        if lasted >= SHORTEST_CALM && lasted as f64 >= CALM_LATENCIES * latency {
            // By Little's law, from the slots that so many calls would have filled.
            let leave_room =
                |calls: u64| calls as f64 * latency / (lasted as f64) < NEARLY_FULL * limit as f64;
            let is_over = leave_room(self.arrivals);
            // A better standing may have waited in vain only in the backlog at the start.
            if self.futile > self.first_futile && leave_room(self.better_arrivals) {
                (self.late, self.futile) = (self.first_futile, self.first_futile);
            }
            // A batch always fills the limit, and its late calls would never go. Callers who leave keep a queue from
            // growing too, but in order of arrival they would all wait in vain.
            let wait_in_order = here as f64 * latency / limit as f64;
            let longest = self.futile.and(self.longest_in_vain);
            let would_fit = longest.is_none_or(|longest| wait_in_order < longest as f64);
            if is_over || (self.late.is_some() && !is_a_crowd && would_fit) {
                let in_order_since = if self.late.is_some() { now } else { self.in_order_since };
                *self = Self { in_order_since, ..Self::default() };
            }
            self.count_from(now);
        }
        self.arrivals += 1;
        self.better_arrivals += u64::from(Some(standing) > self.first_futile);
    }

    fn count_from(&mut self, now: Tick) {
        (self.counted_since, self.arrivals, self.better_arrivals) = (now, 0, 0);
        (self.answers, self.ran) = (0, 0);
    }
}
