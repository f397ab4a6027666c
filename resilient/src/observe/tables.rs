//! The snapshot as text.

use std::fmt;
use std::time::Duration;

use super::function_stats::FunctionStats;
use super::snapshot::Snapshot;
use crate::breaker::state::Mode;
use crate::breaker::stats::{Counts, Stats};
use crate::replicas::stats::ReplicaStats;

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

        let heads = FunctionStats::default().named().map(|(name, _)| name);
        let cells = |stats: &FunctionStats| stats.named().map(|(_, n)| n.to_string()).collect();
        table_if_any(
            f,
            "function",
            heads,
            self.functions().map(|(name, stats)| (name, cells(stats))),
        )?;

        let overrides = self.overrides().map(|it| {
            let on = it.keys().map_or("all".into(), |keys| format!("{keys} of its keys"));
            (it.breaker(), vec![it.mode().to_string(), it.set_by().into(), on])
        });
        table_if_any(f, "override of", ["mode", "set by", "on"], overrides)?;

        #[cfg(feature = "serde")]
        {
            let tunings = self
                .tunings
                .iter()
                .map(|(name, key, value)| (*name, vec![(*key).into(), value.clone()]));
            table_if_any(f, "set by the file", ["key", "value"], tunings)?;
        }

        let quotas = self.quotas().map(|it| {
            let here = it.per_second_here().map_or("-".into(), rate);
            (it.breaker(), vec![it.setting().into(), it.whole.clone(), here, it.sharing()])
        });
        table_if_any(f, "quota of", ["setting", "whole", "here", "shared"], quotas)?;

        let replicas = self.replicas().map(|it| (it.set(), replica(it)));
        table_if_any(
            f,
            "replicas",
            ["replica", "role", "health", "in flight", "latency"],
            replicas,
        )?;

        #[cfg(feature = "chaos")]
        table_if_any(
            f,
            "injected into",
            ["fault"],
            self.faults().map(|(name, fault)| (name, vec![fault.into()])),
        )?;
        unknown_names_table(f, self.unknown_names())
    }
}

fn time(time: Option<Duration>) -> String {
    time.map_or("-".into(), |time| format!("{time:.1?}"))
}

fn rate(per_second: f64) -> String {
    if per_second < 0.1 {
        format!("{:.2}/h", per_second * 3_600.0)
    } else {
        format!("{per_second:.2}/s")
    }
}

fn replica(stats: &ReplicaStats) -> Vec<String> {
    let health = match stats {
        _ if stats.is_rejecting() => "rejecting",
        _ if stats.is_failing() => "failing",
        _ if stats.is_resting() => "resting",
        _ if stats.is_slow() => "slow",
        _ => "ok",
    };
    vec![
        stats.name().escape_debug().to_string(),
        if stats.is_standby() { "standby" } else { "member" }.into(),
        health.into(),
        stats.in_flight().to_string(),
        time(stats.latency()),
    ]
}

fn condition(stats: &Stats) -> Vec<String> {
    vec![
        match stats.mode() {
            Mode::Automatic if stats.are_most_keys_open() => "most keys open".into(),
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

pub(crate) fn unknown_names_table<'a>(
    f: &mut fmt::Formatter<'_>,
    names: impl Iterator<Item = &'a str>,
) -> fmt::Result {
    table_if_any(f, "never used, so perhaps misspelt", [], names.map(|name| (name, Vec::new())))
}

pub(crate) fn table_if_any<'a>(
    f: &mut fmt::Formatter<'_>,
    corner: &'static str,
    heads: impl IntoIterator<Item = &'static str>,
    rows: impl Iterator<Item = (&'a str, Vec<String>)>,
) -> fmt::Result {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    writeln!(f)?;
    table(f, corner, heads, rows)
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
