//! What is stored, in format 1. A later release may add fields, and this one ignores them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::breaker::state::{Mode, State};

pub(super) const ROUND_MS: u64 = 500;
pub(super) const LONGEST_NAME: usize = 256;
pub(super) const LONGEST_OVERRIDE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(super) fn prefix(fleet: &str) -> String {
    format!("resilient:1:{{{fleet}}}:")
}

/// A field of a round's `sums`, for one breaker.
#[derive(Clone, Copy)]
pub(super) enum Sum {
    Demand,
    Askers,
    /// The askers that have never made a call.
    Idle,
    Voters,
    Open,
    /// Not sums, but the greatest of the members' seconds for one call, and for one unit of cost.
    CallTime,
    CostTime,
}

impl Sum {
    pub(super) fn field(self, breaker: &str) -> String {
        let sum = match self {
            Self::Demand => "demand",
            Self::Askers => "askers",
            Self::Idle => "idle",
            Self::CallTime => "most-call-time",
            Self::CostTime => "most-cost-time",
            Self::Voters => "voters",
            Self::Open => "open",
        };
        format!("{sum}:{breaker}")
    }
}

/// A value in a round's `members`.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Report {
    pub(super) breakers: BTreeMap<String, Reported>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Reported {
    pub(super) state: String,
    pub(super) mode: String,
    pub(super) calls: u64,
    pub(super) failed: u64,
    /// Its name may have come from a mode alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) unused: bool,
}

/// A value in `modes`.
#[derive(Debug, Deserialize)]
pub(super) struct Override {
    mode: String,
    /// On the server's clock.
    until_ms: u64,
}

impl Override {
    /// The mode and the time that it has left, which is zero once it has ended. `None` for rubbish.
    pub(super) fn at(&self, now_ms: u64) -> Option<(Mode, Duration)> {
        let left = Duration::from_millis(self.until_ms.saturating_sub(now_ms));
        mode(&self.mode).zip(Some(left).filter(|left| *left <= LONGEST_OVERRIDE))
    }
}

fn mode(word: &str) -> Option<Mode> {
    [Mode::Automatic, Mode::ForcedOpen, Mode::Observe]
        .into_iter()
        .find(|mode| mode.to_string() == word)
}

pub(super) fn state(word: &str) -> Option<State> {
    [State::Closed, State::Open, State::HalfOpen]
        .into_iter()
        .find(|state| state.to_string() == word)
}
