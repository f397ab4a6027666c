//! When a member tells the fleet that a breaker is open, and when it follows the fleet. Pure.

use crate::base::counters::STEPS;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::breaker::state::{Mode, Reason, State};
use crate::registry::membership::Reading;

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
    Unheeded,
    /// This member has been open during it, and now probes for itself.
    Heeded,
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
    fleet_s: FleetOpening,
    successes: u64,
    succeeded_at: Option<Tick>,
}

impl Opening {
    pub(super) fn vote(&mut self, reading: &Reading, now: Tick) -> Vote {
        let successes = reading.calls - reading.failed;
        // In a full window of calls the count stands still, and then any success in it may be new.
        if successes > self.successes || (successes > 0 && reading.config.is_counted_in_calls()) {
            self.succeeded_at = Some(now);
        }
        self.successes = successes;

        let window = reading.config.step().saturating_mul(STEPS);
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
            self.fleet_s = FleetOpening::Unheeded;
            return false;
        }
        let succeeds = reading.failures_in_a_row == 0
            && self.succeeded_at.is_some_and(|at| now.since(at) < RECENT);
        let adopts =
            reading.state == State::Closed && self.fleet_s == FleetOpening::Unheeded && !succeeds;
        if adopts {
            self.evidence = Evidence::NotOwn;
        }
        if adopts || reading.state != State::Closed {
            self.fleet_s = FleetOpening::Heeded;
        }
        adopts
    }
}
