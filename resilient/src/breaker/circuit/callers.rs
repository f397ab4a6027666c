//! Tells a loop from a crowd, while the breaker is open. Pure.
//!
//! A service's calls come whatever becomes of the others, so they should be refused at once. A batch's worker
//! comes back as soon as its call has ended, and refusals would fail its whole list in a moment. There are two signs of a loop:
//!
//! - While calls wait, new ones come only to take the places of those that end. This sign costs no job.
//! - Refusals make the calls come far faster than they did in health. This one finds a batch that runs beside
//!   a crowd, or that starts when the breaker is open already.

use crate::base::time::{MILLISECOND, Nanos, Tick};

/// A worker is back within a usual call's time, between these bounds. One that takes longer is not
/// made much faster by refusals.
const SHORTEST_RETURN: Nanos = 50 * MILLISECOND;
const LONGEST_RETURN: Nanos = 200 * MILLISECOND;

/// A crowd shows itself within this time, which is half of the default backoffs, or within this many of its usual gaps.
const QUIET: Nanos = 350 * MILLISECOND;
const QUIET_GAPS: u64 = 10;

/// The workers that may be between two jobs as the breaker opens.
const BETWEEN_JOBS: u32 = 8;

/// A rush is this many calls more than so many times the usual rate would bring.
const RUSH: f64 = 20.0;
const FAR_FASTER: f64 = 4.0;

/// What the calls were like in health.
#[derive(Clone, Copy, Debug)]
pub(super) struct Health {
    pub(super) gap: Nanos,
    pub(super) latency: Nanos,
}

impl Health {
    fn longest_return(self) -> Nanos {
        self.latency.clamp(SHORTEST_RETURN, LONGEST_RETURN)
    }
}

#[derive(Debug, Default)]
pub(super) struct Callers {
    last_end: Tick,
    /// The calls that have just ended, and that no new call has followed.
    vacancies: u32,
    /// Those that one has followed.
    filled: u32,
    /// When a call last came that took nobody's place.
    last_stranger: Option<Tick>,
    /// How far the strangers are ahead of `FAR_FASTER` times the usual rate.
    rush: f64,
    /// The most that they have been ahead while calls waited. No refusal caused that: it is how a crowd's calls bunch.
    bunch: f64,
    last_rush: Option<Tick>,
}

impl Callers {
    pub(super) fn start_outage(&mut self, last_success: Tick) {
        let last_end = self.last_end.max(last_success);
        *self = Self { last_end, vacancies: BETWEEN_JOBS, ..Self::default() };
    }

    /// For a call that took some time, unlike one that was refused at once.
    pub(super) fn note_end(&mut self, now: Tick) {
        self.expire_vacancies(now);
        (self.vacancies, self.last_end) =
            (self.vacancies.saturating_add(1), self.last_end.max(now));
    }

    /// For one whose time of arrival is not known, and so can't show a rush.
    pub(super) fn note_stranger(&mut self, now: Tick) {
        self.last_stranger = Some(now);
    }

    pub(super) fn has_rushed(&self) -> bool {
        self.last_rush.is_some()
    }

    fn expire_vacancies(&mut self, now: Tick) {
        if now.since(self.last_end) > LONGEST_RETURN {
            // If most callers have not come back, a rush was only a crowd's burst.
            self.last_rush.take_if(|at| *at < self.last_end && self.vacancies > self.filled);
            (self.vacancies, self.filled) = (0, 0);
        }
    }

    pub(super) fn has_a_loop(&self, health: Option<Health>, now: Tick) -> bool {
        let quiet = health.map_or(0, |it| it.gap.saturating_mul(QUIET_GAPS)).max(QUIET);
        self.has_rushed() || self.last_stranger.is_none_or(|at| now.since(at) > quiet)
    }

    /// Whether a new call takes the place of one that has just ended.
    fn take_vacancy(&mut self, health: Option<Health>, now: Tick) -> bool {
        self.expire_vacancies(now);
        let longest = health.map_or(SHORTEST_RETURN, Health::longest_return);
        let is_taken = now.since(self.last_end) <= longest && self.vacancies > 0;
        self.vacancies -= u32::from(is_taken);
        self.filled = self.filled.saturating_add(is_taken.into());
        is_taken
    }

    /// Takes a new call that has been refused, and gives whether it is a loop's.
    pub(super) fn note_call(
        &mut self,
        waits_anyway: bool,
        health: Option<Health>,
        now: Tick,
    ) -> bool {
        if self.take_vacancy(health, now) && self.has_a_loop(health, now) {
            return true;
        }
        let gap = now.since(self.last_stranger.replace(now).unwrap_or(Tick(0)));
        let Some(health) = health else { return false };
        self.rush = (self.rush - FAR_FASTER * gap as f64 / health.gap.max(1) as f64).max(0.0) + 1.0;
        // The rest of a rushing loop's workers are about to come back.
        let is_in_rush = self.last_rush.is_some_and(|at| now.since(at) <= health.longest_return());
        if waits_anyway || is_in_rush {
            self.bunch = self.bunch.max(self.rush);
            return is_in_rush;
        }
        let is_rush = self.rush > RUSH + 2.0 * self.bunch;
        if is_rush {
            self.last_rush = Some(now);
        }
        is_rush
    }
}
