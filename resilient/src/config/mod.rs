//! Settings from a file or the environment.

mod echo;
mod load;
mod value;

use std::collections::BTreeMap;

use serde::de::{Deserialize, Deserializer, Error as _};

use crate::breaker::config::BreakerConfig;
use crate::outcome::config_error::ConfigError;
use crate::registry::by_name::{breaker, budget};
use crate::retry::budget::BudgetConfig;
use echo::Echo;
use load::load;
use value::{Table, Value};

const LONGEST_NAME: usize = 256;

/// The settings of any number of breakers and budgets, in whatever format your loader reads.
/// Feature `serde`.
///
/// ```toml
/// [breakers.orders]
/// failure_rate = 0.5          # or "50%"
/// min_calls = 20
/// window = "30s"
/// slow_calls = { over = "2s", rate = 0.6 }
/// cooldown = "10s"
/// probes = 3
///
/// [budgets.orders]
/// ratio = 0.1
/// ```
///
/// The keys are the methods of [`BreakerConfig`] and [`BudgetConfig`], in snake case or kebab case.
/// Numbers may be text, as they are in environment variables. A duration needs a unit, and is at
/// most 24 h. An unknown key or an unreadable value fails to deserialize, and a value out of range
/// fails to [`apply`](Self::apply).
///
/// A name is at most 256 bytes, a section has at most 10,000 entries, and tables and lists nest at
/// most 16 deep. Anything larger fails to deserialize. An error quotes only the start of a long key
/// or value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    breakers: BTreeMap<String, BreakerConfig>,
    budgets: BTreeMap<String, BudgetConfig>,
}

impl Config {
    /// Configures every breaker and budget that it names, or, if any setting is out of range, none.
    ///
    /// A setting that is left out goes back to its default. A name that is left out is not touched.
    pub fn apply(&self) -> Result<(), ConfigError> {
        for (name, config) in &self.breakers {
            config.validate().map_err(|error| error.of("breaker", name))?;
        }
        for (name, config) in &self.budgets {
            config.validate().map_err(|error| error.of("budget", name))?;
        }
        self.breakers
            .iter()
            .try_for_each(|(name, config)| breaker(name).configure(config.clone()))?;
        self.budgets.iter().try_for_each(|(name, config)| budget(name).configure(config.clone()))
    }
}

/// The error is a message for whoever wrote the file.
type Read<T> = Result<T, String>;

fn read_config(value: Value) -> Read<Config> {
    let mut table = Table::new(value, &["breakers", "budgets"])?;
    Ok(Config {
        breakers: read_named(table.take("breakers"), "breaker", read_breaker)?,
        budgets: read_named(table.take("budgets"), "budget", read_budget)?,
    })
}

fn read_named<T>(
    section: Option<Value>,
    kind: &str,
    read: fn(Value) -> Read<T>,
) -> Read<BTreeMap<String, T>> {
    let mut named = BTreeMap::new();
    for (name, settings) in section
        .unwrap_or(Value::Absent)
        .entries()
        .map_err(|problem| format!("`{kind}s`: {problem}"))?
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

fn read_breaker(value: Value) -> Read<BreakerConfig> {
    let mut table = Table::new(
        value,
        &[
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
        ],
    )?;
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

fn read_budget(value: Value) -> Read<BudgetConfig> {
    let mut table = Table::new(value, &["ratio", "reserve"])?;
    let mut config = BudgetConfig::new();
    table.set("ratio", Value::rate, &mut config, BudgetConfig::ratio)?;
    table.set("reserve", Value::count, &mut config, BudgetConfig::reserve)?;
    Ok(config)
}

macro_rules! deserialize_with {
    ($($type:ty: $read:ident),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $read(load(deserializer)?).map_err(D::Error::custom)
            }
        }
    )*};
}

deserialize_with!(Config: read_config, BreakerConfig: read_breaker, BudgetConfig: read_budget);
