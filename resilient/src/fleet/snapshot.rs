//! Every member's breakers at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::format::{self, Report};
use crate::breaker::state::{Mode, State};
use crate::observe::tables::{table, table_if_any, unknown_names_table};

/// What [`Fleet::snapshot`](super::Fleet::snapshot) returns. Print it for a table.
#[derive(Debug)]
pub struct FleetSnapshot {
    reports: BTreeMap<String, Report>,
    overrides: Vec<(String, Mode, Duration)>,
}

impl FleetSnapshot {
    pub(super) fn new(
        reports: BTreeMap<String, Report>,
        mut overrides: Vec<(String, Mode, Duration)>,
    ) -> Self {
        overrides.retain(|(_, mode, left)| *mode != Mode::Automatic && !left.is_zero());
        overrides.sort_by(|a, b| a.0.cmp(&b.0));
        Self { reports, overrides }
    }

    /// The name of each member that has reported in the last second: its process id, and a random part.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.reports.keys().map(String::as_str)
    }

    /// Each member that has this breaker, and the state that it is in there.
    pub fn states(&self, breaker: &str) -> impl Iterator<Item = (&str, State)> {
        self.reports.iter().filter_map(move |(member, report)| {
            Some((member.as_str(), format::state(&report.breakers.get(breaker)?.state)?))
        })
    }

    /// The modes that are set through the fleet: the breaker, its mode, and the time that is left.
    pub fn overrides(&self) -> impl Iterator<Item = (&str, Mode, Duration)> {
        self.overrides.iter().map(|(name, mode, left)| (name.as_str(), *mode, *left))
    }

    /// The breakers that have such a mode, and that no member has used. They may be misspelt.
    pub fn unknown_names(&self) -> impl Iterator<Item = &str> {
        let used = self.used_names();
        self.overrides().map(|(name, ..)| name).filter(move |name| !used.contains(name))
    }

    pub(super) fn used_names(&self) -> BTreeSet<&str> {
        let breakers = self.reports.values().flat_map(|report| &report.breakers);
        breakers.filter(|(_, breaker)| !breaker.unused).map(|(name, _)| name.as_str()).collect()
    }
}

impl fmt::Display for FleetSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.reports.iter().flat_map(|(member, report)| {
            report.breakers.iter().map(|(name, breaker)| {
                let words = [name, &breaker.state, &breaker.mode]
                    .map(|word| word.escape_debug().to_string());
                let counts = [breaker.calls, breaker.failed].map(|count| count.to_string());
                (member.as_str(), [&words[..], &counts].concat())
            })
        });
        table(f, "member", ["breaker", "state", "mode", "calls", "failed"], rows)?;
        let overrides = self.overrides().map(|(name, mode, left)| {
            (name, vec![mode.to_string(), format!("{}s", left.as_secs())])
        });
        table_if_any(f, "override of", ["mode", "left"], overrides)?;
        unknown_names_table(f, self.unknown_names())
    }
}
