//! Every breaker, budget and function at one moment.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::function_stats::FunctionStats;
use crate::breaker::state::Mode;
use crate::breaker::stats::{Counts, Stats};
use crate::registry;
use crate::retry::ledger::BudgetStats;

/// Reads every named breaker and budget, and every function that has been called.
///
/// Print it for a table. With the feature `serde` it is also `Serialize`.
pub fn snapshot() -> Snapshot {
    let registry = registry::current();
    let (breakers, budgets) = (registry.all_breakers(), registry.all_budgets());
    let mut functions = BTreeMap::<_, FunctionStats>::new();
    for (_, function) in registry.functions.all() {
        let counts = function.counts.all();
        // A file's entry may be all that has named it.
        if counts.iter().any(|count| *count > 0) {
            functions.entry(function.name()).or_default().add(counts);
        }
    }
    Snapshot {
        functions,
        #[cfg(feature = "chaos")]
        faults: (registry.faults.active().iter())
            .map(|each| (each.target.clone(), each.fault.to_string()))
            .collect(),
        breakers: breakers.iter().map(|each| (each.name().to_owned(), each.stats())).collect(),
        budgets: budgets.iter().map(|each| (each.name().to_owned(), each.stats())).collect(),
    }
}

/// What [`snapshot`] returns.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Snapshot {
    breakers: BTreeMap<String, Stats>,
    budgets: BTreeMap<String, BudgetStats>,
    functions: BTreeMap<&'static str, FunctionStats>,
    #[cfg(feature = "chaos")]
    faults: Vec<(String, String)>,
}

impl Snapshot {
    /// The breakers, in order of name.
    pub fn breakers(&self) -> impl Iterator<Item = (&str, &Stats)> {
        self.breakers.iter().map(|(name, stats)| (name.as_str(), stats))
    }

    /// The annotated functions and named policies, in order of name. Those with one name count as one.
    pub fn functions(&self) -> impl Iterator<Item = (&str, &FunctionStats)> {
        self.functions.iter().map(|(name, stats)| (*name, stats))
    }

    /// The injected faults that may still strike: the name that each was given, and what it does.
    #[cfg(feature = "chaos")]
    pub fn faults(&self) -> impl Iterator<Item = (&str, &str)> {
        self.faults.iter().map(|(name, fault)| (name.as_str(), fault.as_str()))
    }

    /// The budgets, in order of name.
    pub fn budgets(&self) -> impl Iterator<Item = (&str, &BudgetStats)> {
        self.budgets.iter().map(|(name, stats)| (name.as_str(), stats))
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heads = [
            "state",
            "why",
            "in flight",
            "open keys",
            "p50",
            "p99",
            "suggested slow",
            "suggested timeout",
            "limit",
            "waiting",
            "quota",
        ];
        table(f, "breaker", heads, self.breakers().map(|(name, stats)| (name, condition(stats))))?;

        writeln!(f)?;
        let heads = Counts::default().named().map(|(name, _)| name);
        let counts = self.breakers().map(|(name, stats)| {
            let pairs = stats.window().named().zip(stats.total().named());
            (name, pairs.map(|((_, window), (_, total))| format!("{window}/{total}")).collect())
        });
        table(f, "window/total", heads, counts)?;

        writeln!(f)?;
        let heads = ["available", "first attempts (10s)", "retries (10s)", "retries", "denied"];
        let budgets = self.budgets().map(|(name, stats)| {
            let figures = [
                stats.available(),
                stats.first_attempts(),
                stats.retries(),
                stats.total_retries(),
                stats.total_denied(),
            ];
            (name, figures.map(|figure| figure.to_string()).into())
        });
        table(f, "budget", heads, budgets)?;

        if !self.functions.is_empty() {
            writeln!(f)?;
            let heads = FunctionStats::default().named().map(|(name, _)| name);
            let cells = |stats: &FunctionStats| stats.named().map(|(_, n)| n.to_string()).collect();
            table(
                f,
                "function",
                heads,
                self.functions().map(|(name, stats)| (name, cells(stats))),
            )?;
        }
        #[cfg(feature = "chaos")]
        if !self.faults.is_empty() {
            writeln!(f)?;
            let faults = self.faults().map(|(name, fault)| (name, vec![fault.into()]));
            table(f, "injected into", ["fault"], faults)?;
        }
        Ok(())
    }
}

fn condition(stats: &Stats) -> Vec<String> {
    let time = |time: Option<Duration>| time.map_or("-".into(), |time| format!("{time:.1?}"));
    vec![
        match stats.mode() {
            Mode::Automatic => stats.state().to_string(),
            mode => format!("{} ({mode})", stats.state()),
        },
        stats
            .last_transition()
            .map_or("-".into(), |(why, ago)| format!("{why}, {}s ago", ago.as_secs())),
        stats.in_flight().to_string(),
        format!("{}/{}", stats.open_keys(), stats.keys()),
        time(stats.p50()),
        time(stats.p99()),
        time(stats.suggested_slow_threshold()),
        time(stats.suggested_timeout()),
        match (stats.limit(), stats.limited_keys()) {
            (Some(limit), _) => limit.to_string(),
            (None, 0) => "-".into(),
            (None, keys) => format!("on {keys} keys"),
        },
        stats.waiting().to_string(),
        match (stats.cost_left(), stats.learnt_rate()) {
            (Some(left), Some(rate)) => format!("{left} left, {rate:.1}/s"),
            (Some(left), None) => format!("{left} left"),
            (None, Some(rate)) => format!("{rate:.1}/s"),
            (None, None) => "-".into(),
        },
    ]
}

pub(crate) fn table<'a>(
    f: &mut fmt::Formatter<'_>,
    corner: &'static str,
    heads: impl IntoIterator<Item = &'static str>,
    rows: impl Iterator<Item = (&'a str, Vec<String>)>,
) -> fmt::Result {
    let mut lines: Vec<Vec<String>> =
        vec![[corner].into_iter().chain(heads).map(Into::into).collect()];
    // Escaped, so that a line break in a name cannot forge a row.
    lines.extend(rows.map(|(name, cells)| [vec![name.escape_debug().to_string()], cells].concat()));
    let width_of = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..lines[0].len()).filter_map(width_of).collect();
    for line in &lines {
        let padded = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}  ", " ".repeat(width - cell.chars().count())));
        writeln!(f, "{}", padded.collect::<String>().trim_end())?;
    }
    Ok(())
}

#[cfg(feature = "serde")]
impl serde::Serialize for Stats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let transition = self.last_transition();
        let times = [
            ("seconds_since_transition", transition.map(|(_, ago)| ago)),
            ("p50_seconds", self.p50()),
            ("p99_seconds", self.p99()),
            ("suggested_slow_threshold_seconds", self.suggested_slow_threshold()),
            ("suggested_timeout_seconds", self.suggested_timeout()),
        ];
        let mut fields = serializer.serialize_struct("Stats", 13 + times.len())?;
        fields.serialize_field("state", &self.state())?;
        fields.serialize_field("mode", &self.mode())?;
        fields.serialize_field("reason", &transition.map(|(reason, _)| reason))?;
        fields.serialize_field("in_flight", &self.in_flight())?;
        fields.serialize_field("waiting", &self.waiting())?;
        fields.serialize_field("limit", &self.limit())?;
        fields.serialize_field("limited_keys", &self.limited_keys())?;
        fields.serialize_field("cost_left", &self.cost_left())?;
        fields.serialize_field("learnt_rate", &self.learnt_rate())?;
        fields.serialize_field("keys", &self.keys())?;
        fields.serialize_field("open_keys", &self.open_keys())?;
        for (name, time) in times {
            fields.serialize_field(name, &time.map(|time| time.as_secs_f64()))?;
        }
        fields.serialize_field("window", &self.window())?;
        fields.serialize_field("total", &self.total())?;
        fields.end()
    }
}
