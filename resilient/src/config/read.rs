//! The sections and keys of a file.

use std::collections::BTreeMap;

use super::echo::Echo;
use super::value::{Table, Value};
use super::{BreakerEntry, Config, Read};
use crate::breaker::config::BreakerConfig;
use crate::registry::tuning::Tuning;
use crate::retry::budget::BudgetConfig;

const LONGEST_NAME: usize = 256;

pub(super) fn read_config(value: Value) -> Read<Config> {
    let mut table =
        Table::new(value, &["defaults", "breakers", "budgets", "functions", "policies"])?;
    let defaults = table.take("defaults").map(read_breaker).transpose();
    Ok(Config {
        defaults: defaults.map_err(|problem| format!("`defaults`: {problem}"))?,
        breakers: read_named(&mut table, "breakers", "breaker", read_breaker_entry)?,
        budgets: read_named(&mut table, "budgets", "budget", read_budget)?,
        functions: read_named(&mut table, "functions", "function", read_tuning)?,
        policies: read_named(&mut table, "policies", "policy", read_tuning)?,
    })
}

fn read_named<T>(
    file: &mut Table,
    section: &str,
    kind: &str,
    read: fn(Value) -> Read<T>,
) -> Read<BTreeMap<String, T>> {
    let mut named = BTreeMap::new();
    for (name, settings) in file
        .take(section)
        .unwrap_or(Value::Absent)
        .entries()
        .map_err(|problem| format!("`{section}`: {problem}"))?
    {
        if name.len() > LONGEST_NAME {
            return Err(format!(
                "{kind} {}: a name can be at most {LONGEST_NAME} bytes; shorten it",
                Echo(&name)
            ));
        }
        let settings = read(settings).map_err(|problem| format!("{kind} {name:?}: {problem}"))?;
        if name.trim().is_empty() {
            return Err(format!(
                "a {kind}'s name can't be empty; name the dependency, such as \"orders\""
            ));
        }
        if named.insert(name.clone(), settings).is_some() {
            return Err(format!("{kind} {name:?} is given twice; remove one"));
        }
    }
    Ok(named)
}

const BREAKER_KEYS: [&str; 16] = [
    "failure_rate",
    "min_calls",
    "window",
    "window_calls",
    "slow_calls",
    "consecutive_failures",
    "cooldown",
    "max_cooldown",
    "probes",
    "max_concurrent",
    "max_keys",
    "adaptive",
    "max_rate",
    "burst",
    "max_wait",
    "shared",
];

fn read_breaker_entry(value: Value) -> Read<BreakerEntry> {
    let mut table = Table::new(value, &[&BREAKER_KEYS[..], &["mode"]].concat())?;
    let mode = table.read("mode", Value::mode)?;
    // Forcing a breaker open must not wipe the settings that code gave it.
    let settings =
        (mode.is_none() || !table.is_empty()).then(|| read_settings(table)).transpose()?;
    Ok(BreakerEntry { settings, mode: mode.unwrap_or_default() })
}

pub(super) fn read_breaker(value: Value) -> Read<BreakerConfig> {
    read_settings(Table::new(value, &BREAKER_KEYS)?)
}

fn read_settings(mut table: Table) -> Read<BreakerConfig> {
    if table.has("window") && table.has("window_calls") {
        return Err("`window` and `window_calls` are two kinds of window; remove one".into());
    }
    let mut config = BreakerConfig::new();
    table.set("failure_rate", Value::rate, &mut config, BreakerConfig::failure_rate)?;
    table.set("min_calls", Value::count, &mut config, BreakerConfig::min_calls)?;
    table.set("window", Value::duration, &mut config, BreakerConfig::window)?;
    table.set("window_calls", Value::count, &mut config, BreakerConfig::window_calls)?;
    table.set(
        "consecutive_failures",
        Value::count,
        &mut config,
        BreakerConfig::consecutive_failures,
    )?;
    table.set("cooldown", Value::duration, &mut config, BreakerConfig::cooldown)?;
    table.set("max_cooldown", Value::duration, &mut config, BreakerConfig::max_cooldown)?;
    table.set("probes", Value::count, &mut config, BreakerConfig::probes)?;
    table.set("max_concurrent", Value::count, &mut config, BreakerConfig::max_concurrent)?;
    table.set("max_keys", Value::count, &mut config, BreakerConfig::max_keys)?;
    table.set("adaptive", Value::flag, &mut config, BreakerConfig::adaptive)?;
    table.set("max_rate", Value::quota, &mut config, |config, (attempts, per)| {
        config.max_rate(attempts, per)
    })?;
    table.set("shared", Value::flag, &mut config, BreakerConfig::shared)?;
    table.set("burst", Value::count, &mut config, BreakerConfig::burst)?;
    table.set("max_wait", Value::duration, &mut config, BreakerConfig::max_wait)?;
    match table.take("slow_calls") {
        Some(slow) => {
            read_slow_calls(slow, config).map_err(|problem| format!("`slow_calls`: {problem}"))
        }
        None => Ok(config),
    }
}

fn read_slow_calls(value: Value, config: BreakerConfig) -> Read<BreakerConfig> {
    const FIX: &str = "give both `over` and `rate`, as in { over = \"2s\", rate = 0.6 }";
    if !matches!(value, Value::Table(_)) {
        return Err(format!("{FIX}, or remove the key"));
    }
    let mut table = Table::new(value, &["over", "rate"])?;
    match (table.read("over", Value::duration)?, table.read("rate", Value::rate)?) {
        (Some(over), Some(rate)) => Ok(config.slow_calls(over, rate)),
        _ => Err(FIX.into()),
    }
}

pub(super) fn read_budget(value: Value) -> Read<BudgetConfig> {
    let mut table = Table::new(value, &["ratio", "reserve"])?;
    let mut config = BudgetConfig::new();
    table.set("ratio", Value::rate, &mut config, BudgetConfig::ratio)?;
    table.set("reserve", Value::count, &mut config, BudgetConfig::reserve)?;
    Ok(config)
}

fn read_tuning(value: Value) -> Read<Tuning> {
    let keys = [
        "timeout",
        "deadline",
        "retries",
        "backoff",
        "max_backoff",
        "backoff_factor",
        "jitter",
        "hedge",
    ];
    let mut table = Table::new(value, &keys)?;
    Ok(Tuning {
        timeout: table.read("timeout", Value::limit)?,
        deadline: table.read("deadline", Value::limit)?,
        retries: table.read("retries", Value::count)?,
        backoff: table.read("backoff", Value::duration)?,
        max_backoff: table.read("max_backoff", Value::duration)?,
        backoff_factor: table.read("backoff_factor", Value::factor)?,
        jitter: table.read("jitter", Value::flag)?,
        hedge: table.read("hedge", Value::hedge)?,
    })
}
