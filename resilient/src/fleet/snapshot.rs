//! Every member's breakers at one moment.

use std::collections::BTreeMap;
use std::fmt;

use super::format::{self, Report};
use crate::breaker::state::State;
use crate::observe::tables::table;

/// What [`Fleet::snapshot`](super::Fleet::snapshot) returns. Print it for a table.
#[derive(Debug)]
pub struct FleetSnapshot(pub(super) BTreeMap<String, Report>);

impl FleetSnapshot {
    /// The name of each member that has reported in the last second: its process id, and a random part.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Each member that has this breaker, and the state that it is in there.
    pub fn states(&self, breaker: &str) -> impl Iterator<Item = (&str, State)> {
        self.0.iter().filter_map(move |(member, report)| {
            Some((member.as_str(), format::state(&report.breakers.get(breaker)?.state)?))
        })
    }
}

impl fmt::Display for FleetSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.iter().flat_map(|(member, report)| {
            report.breakers.iter().map(|(name, breaker)| {
                let words = [name, &breaker.state, &breaker.mode]
                    .map(|word| word.escape_debug().to_string());
                let counts = [breaker.calls, breaker.failed].map(|count| count.to_string());
                (member.as_str(), [&words[..], &counts].concat())
            })
        });
        table(f, "member", ["breaker", "state", "mode", "calls", "failed"], rows)
    }
}
