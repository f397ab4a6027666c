//! The sections and keys of a file.

use std::collections::BTreeMap;
use std::time::Duration;

use super::echo::Echo;
use super::reload::Sections;
use super::value::{Table, Value, letters};
use super::{BreakerEntry, Config, Read};
use crate::breaker::settings::{BreakerConfig, METHODS, Method};
use crate::registry::keys::plan_keys;
use crate::registry::tuning::Tuning;
use crate::retry::settings::BudgetConfig;

const LONGEST_NAME: usize = 256;

pub(super) fn read_config(value: Value) -> Read<Config> {
    let is_section = |key: &str| letters(key) != letters("log_details");
    let has_sections =
        matches!(&value, Value::Table(all) if all.iter().any(|(key, _)| is_section(key)));
    let keys = ["defaults", "breakers", "budgets", "functions", "policies", "log_details"];
    let mut table = Table::new(value, &keys)?;
    let defaults = table.take("defaults").map_or(Ok(BreakerConfig::new()), read_breaker);
    Ok(Config {
        sections: if has_sections { Sections::Some } else { Sections::NoneInFile },
        log_details: table.read("log_details", Value::flag)?,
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

fn breaker_keys() -> Vec<&'static str> {
    let keys = METHODS.iter().filter(|(_, method)| !matches!(method, Method::Off(_)));
    keys.map(|(key, _)| *key).collect()
}

fn read_breaker_entry(value: Value) -> Read<BreakerEntry> {
    let mut table = Table::new(value, &[breaker_keys(), vec!["mode"]].concat())?;
    let mode = table.read("mode", Value::mode)?.unwrap_or_default();
    Ok(BreakerEntry { settings: read_settings(table)?, mode })
}

pub(super) fn read_breaker(value: Value) -> Read<BreakerConfig> {
    read_settings(Table::new(value, &breaker_keys())?)
}

fn read_settings(mut table: Table) -> Read<BreakerConfig> {
    if table.has("window") && table.has("window_calls") {
        return Err("`window` and `window_calls` are two kinds of window; remove one".into());
    }
    let mut config = BreakerConfig::new();
    // Backwards, so that `no_key` sees an "off" before `key` can refuse it.
    for (key, method) in METHODS.iter().rev() {
        let config = &mut config;
        match *method {
            Method::Count(set) => table.set(key, Value::count, config, set)?,
            Method::Share(set) => table.set(key, Value::rate, config, set)?,
            Method::Time(set) => table.set(key, Value::duration, config, set)?,
            Method::Flag(set) => table.set(key, Value::flag, config, set)?,
            Method::Rate(set) => {
                table.set(key, Value::quota, config, |it, (n, per)| set(it, n, per))?
            }
            Method::Cost(set) => {
                table.set(key, Value::quota, config, |it, (n, per)| set(it, n, per))?
            }
            Method::Slow(set) => {
                let slow = table.take(key).map(read_slow_calls).transpose();
                if let Some((over, rate)) = slow.map_err(|problem| format!("`{key}`: {problem}"))? {
                    *config = set(config.clone(), over, rate);
                }
            }
            Method::Off(set) if table.take_off(key.trim_start_matches("no_")) => {
                *config = set(config.clone())
            }
            Method::Off(_) => {}
        }
    }
    Ok(config)
}

fn read_slow_calls(value: Value) -> Read<(Duration, f64)> {
    const FIX: &str = "give both `over` and `rate`, as in { over = \"2s\", rate = 0.6 }";
    if !matches!(value, Value::Table(_)) {
        return Err(format!("{FIX}, or remove the key"));
    }
    let mut table = Table::new(value, &["over", "rate"])?;
    table.read("over", Value::duration)?.zip(table.read("rate", Value::rate)?).ok_or(FIX.into())
}

pub(super) fn read_budget(value: Value) -> Read<BudgetConfig> {
    let mut table = Table::new(value, &["ratio", "reserve"])?;
    let mut config = BudgetConfig::new();
    table.set("ratio", Value::rate, &mut config, BudgetConfig::ratio)?;
    table.set("reserve", Value::count, &mut config, BudgetConfig::reserve)?;
    Ok(config)
}

macro_rules! read_tuning {
    ($($(#[$doc:meta])* $key:ident($value:ident: $type:ty) $(file($tuned:ty, $read:ident, $needs:ident))? => |$plan:ident| $set:expr;)*) => {
        fn read_tuning(value: Value) -> Read<Tuning> {
            let keys = [$($((stringify!($key), Value::$read).0,)?)* "hedge"];
            let mut table = Table::new(value, &keys)?;
            Ok(Tuning {
                $($($key: table.read(stringify!($key), Value::$read)?,)?)*
                hedge: table.read("hedge", Value::hedge)?,
            })
        }
    };
}

plan_keys!(read_tuning);
