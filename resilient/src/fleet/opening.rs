//! When a member tells the fleet that a breaker is open, and when it follows the fleet. Pure.

use crate::base::counters::STEPS;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::breaker::membership::Reading;
use crate::breaker::settings::WindowSize;
use crate::breaker::state::{Mode, Reason, State};

/// A member that has had a success this lately, and no failure since, trusts its own route.
const RECENT: Nanos = 5 * SECOND;
/// A breaker that stays half-open longer has no calls, and so no evidence.
const PROBING: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Evidence {
    #[default]
    Own,
    /// It was opened by the fleet or by an injected fault. That lasts until it closes.
    NotOwn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum FleetOpening {
    #[default]
    Unfollowed,
    /// This member has been open during it, and now probes for itself.
    Followed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Vote {
    /// It makes no calls through this breaker.
    Abstains,
    NotOpen,
    Open,
}

#[derive(Debug, Default)]
pub(super) struct Opening {
    evidence: Evidence,
    fleet_opening: FleetOpening,
    successes: u64,
    succeeded_at: Option<Tick>,
}

impl Opening {
    pub(super) fn vote(&mut self, reading: &Reading, now: Tick) -> Vote {
        let successes = reading.calls - reading.failed;
        let counts_calls = matches!(reading.settings.window, WindowSize::Calls(_));
        // In a full window of calls the count stands still, and then any success in it may be new.
        if successes > self.successes || (successes > 0 && counts_calls) {
            self.succeeded_at = Some(now);
        }
        self.successes = successes;

        let window = reading.settings.step().saturating_mul(STEPS);
        let is_adopted = matches!(reading.last_change, Some((Reason::Fleet, _)));
        if reading.state == State::Closed {
            self.evidence = Evidence::Own;
            return if reading.calls == 0 { Vote::Abstains } else { Vote::NotOpen };
        }
        if is_adopted || reading.injected_at.is_some_and(|at| now.since(at) < window) {
            self.evidence = Evidence::NotOwn;
        }
        let is_current = reading.state == State::Open
            || reading.last_change.is_some_and(|(_, at)| now.since(at) < PROBING);
        match self.evidence {
            _ if reading.mode == Mode::ForcedOpen || !is_current => Vote::Abstains,
            Evidence::Own => Vote::Open,
            Evidence::NotOwn => Vote::NotOpen,
        }
    }

    /// Whether to open now, given the last round's votes.
    pub(super) fn adopts(&mut self, reading: &Reading, open: u64, voters: u64, now: Tick) -> bool {
        if open < 2 || open <= voters / 2 {
            self.fleet_opening = FleetOpening::Unfollowed;
            return false;
        }
        let succeeds = reading.failures_in_a_row == 0
            && self.succeeded_at.is_some_and(|at| now.since(at) < RECENT);
        let adopts = reading.state == State::Closed
            && self.fleet_opening == FleetOpening::Unfollowed
            && !succeeds;
        if adopts {
            self.evidence = Evidence::NotOwn;
        }
        if adopts || reading.state != State::Closed {
            self.fleet_opening = FleetOpening::Followed;
        }
        adopts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::breaker::settings::BreakerConfig;

    const NOW: Tick = Tick(100 * SECOND);

    fn reading(state: State, reason: Reason, seconds_ago: u64) -> Reading {
        Reading {
            settings: BreakerConfig::classic().given.settings().into(),
            state,
            mode: Mode::Automatic,
            last_change: Some((reason, Tick(NOW.0 - seconds_ago * SECOND))),
            calls: 0,
            failed: 0,
            failures_in_a_row: 0,
            injected_at: None,
            arrivals: Default::default(),
            waiting: 0,
            lacks_only_slots: false,
            has_been_used: true,
        }
    }

    #[test]
    fn only_current_evidence_of_its_own_is_a_vote_to_open() {
        let (open, idle) =
            (reading(State::Open, Reason::Outage, 9), reading(State::Closed, Reason::Reset, 9));
        for (reading, vote) in [
            (open.clone(), Vote::Open),
            (reading(State::HalfOpen, Reason::CooldownOver, 1), Vote::Open),
            (reading(State::HalfOpen, Reason::CooldownOver, 2), Vote::Abstains),
            (reading(State::Open, Reason::Fleet, 1), Vote::NotOpen),
            (Reading { mode: Mode::ForcedOpen, ..open.clone() }, Vote::Abstains),
            (Reading { injected_at: Some(Tick(71 * SECOND)), ..open.clone() }, Vote::NotOpen),
            (Reading { injected_at: Some(Tick(70 * SECOND)), ..open }, Vote::Open),
            (idle.clone(), Vote::Abstains),
            (Reading { calls: 1, ..idle }, Vote::NotOpen),
        ] {
            assert_eq!(Opening::default().vote(&reading, NOW), vote, "{reading:?}");
        }
    }

    #[test]
    fn a_half_open_breaker_votes_for_two_seconds() {
        let probing = reading(State::HalfOpen, Reason::CooldownOver, 0);
        assert_eq!(Opening::default().vote(&probing, NOW.after(2 * SECOND - 1)), Vote::Open);
    }

    #[test]
    fn it_follows_a_majority_of_at_least_two_once_for_each_opening() {
        let (mut opening, idle) = (Opening::default(), reading(State::Closed, Reason::Reset, 9));
        let votes = [(1, 1), (2, 4), (2, 3), (2, 3), (0, 3), (3, 5)];
        let adopted = votes.map(|(open, voters)| opening.adopts(&idle, open, voters, NOW));
        assert_eq!(adopted, [false, false, true, false, false, true]);
        assert_eq!(opening.vote(&reading(State::Open, Reason::ProbeFailed, 0), NOW), Vote::NotOpen);
    }

    #[test]
    fn it_does_not_follow_while_its_own_calls_succeed() {
        for (failures_in_a_row, later, adopts) in
            [(0, 5 * SECOND - 1, false), (0, 5 * SECOND, true), (1, 0, true)]
        {
            let own = Reading {
                calls: 5,
                failed: 1,
                failures_in_a_row,
                ..reading(State::Closed, Reason::Reset, 9)
            };
            let mut opening = Opening::default();
            for now in [NOW, NOW.after(later)] {
                assert_eq!(opening.vote(&own, now), Vote::NotOpen);
            }
            assert_eq!(opening.adopts(&own, 2, 3, NOW.after(later)), adopts);
        }
    }

    #[test]
    fn a_count_that_stands_still_shows_new_successes_only_in_a_window_of_calls() {
        let (by_time, by_calls) =
            (BreakerConfig::classic(), BreakerConfig::classic().window_calls(20));
        for (config, failed, adopts) in
            [(by_time, 1, true), (by_calls.clone(), 1, false), (by_calls, 20, true)]
        {
            let settings = config.shown.settings().into();
            let own =
                Reading { settings, calls: 20, failed, ..reading(State::Closed, Reason::Reset, 9) };
            let mut opening = Opening::default();
            for now in [NOW, NOW.after(RECENT)] {
                opening.vote(&own, now);
            }
            assert_eq!(opening.adopts(&own, 2, 3, NOW.after(RECENT)), adopts, "{own:?}");
        }
    }

    #[test]
    fn a_member_that_opened_by_itself_does_not_follow_once_it_has_closed() {
        let mut opening = Opening::default();
        for state in [State::Open, State::Closed] {
            assert!(!opening.adopts(&reading(state, Reason::Outage, 0), 2, 3, NOW));
        }
    }
}
