//! Settings from a file or the environment.

mod check;
mod echo;
mod load;
mod read;
mod reload;
mod value;

use std::collections::BTreeMap;

use serde::de::{Deserialize, Deserializer, Error as _};

use self::load::load;
use self::read::{read_breaker, read_budget, read_config};
use self::reload::Sections;
use crate::breaker::settings::BreakerConfig;
use crate::breaker::state::Mode;
use crate::registry::tuning::Tuning;
use crate::retry::settings::BudgetConfig;

/// The settings of any number of breakers, budgets and functions, in whatever format your loader reads.
/// Feature `serde`.
///
/// ```toml
/// log_details = true          # before any section
///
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
///
/// [defaults]                  # under every named breaker's own settings
/// adaptive = true
///
/// [breakers.search]
/// max_concurrent = "off"     # turns off what code or `[defaults]` has set
/// mode = "forced-open"        # or "observe"
///
/// [functions."Carts::load"]   # any end of the name that only one function has
/// timeout = "2s"
///
/// [policies.search]
/// deadline = "5s"
/// ```
///
/// The keys are the methods of [`BreakerConfig`] and [`BudgetConfig`], in any usual spelling. Each key of a
/// breaker's entry wins over `configure`, which wins over `[defaults]`.
/// A function or a policy takes `timeout`, `deadline`, `retries`, `hedge` and the keys of the backoff.
/// Numbers may be text, as they are in environment variables. A duration needs a unit, and is at
/// most 24 h. An unknown key or an unreadable value fails to deserialize, and a value out of range
/// fails to [`reload`](Self::reload).
///
/// A name is at most 256 bytes, a section has at most 10,000 entries, and tables and lists nest at
/// most 16 deep. Anything larger fails to deserialize. An error quotes only the start of a long key
/// or value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    sections: Sections,
    log_details: Option<bool>,
    defaults: BreakerConfig,
    breakers: BTreeMap<String, BreakerEntry>,
    budgets: BTreeMap<String, BudgetConfig>,
    functions: BTreeMap<String, Tuning>,
    policies: BTreeMap<String, Tuning>,
}

#[derive(Clone, Debug, PartialEq)]
struct BreakerEntry {
    settings: BreakerConfig,
    mode: Mode,
}

/// The error is a message for whoever wrote the file.
type Read<T> = Result<T, String>;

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
