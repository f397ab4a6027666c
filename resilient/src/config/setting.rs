//! The things that a file sets, each of which can be read, written and put back.

use crate::breaker::config::BreakerConfig;
use crate::breaker::state::Mode;
use crate::outcome::config_error::ConfigError;
use crate::registry::by_name::{breaker, budget};
use crate::registry::current;
use crate::registry::function::Origin;
use crate::registry::tuning::Tuning;
use crate::retry::budget::BudgetConfig;

#[derive(Clone, Debug)]
pub(super) enum Setting {
    Defaults(BreakerConfig),
    Breaker(String, BreakerConfig),
    Mode(String, Mode),
    Budget(String, BudgetConfig),
    Tuning(Origin, String, Tuning),
}

/// Where a setting goes: its section, its name, and whether it is a breaker's mode.
pub(super) type Slot = (&'static str, String, Part);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Settings,
    Mode,
}

/// The order in which a file is written. A breaker is forced open first and let go last, so that no
/// call gets through with half of the change. Defaults come before the breakers that read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    ForceOpen,
    Defaults,
    Entries,
    Release,
}

impl Setting {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::Defaults(_) => ("defaults", String::new(), Part::Settings),
            Self::Breaker(name, _) => ("breakers", name.clone(), Part::Settings),
            Self::Mode(name, _) => ("breakers", name.clone(), Part::Mode),
            Self::Budget(name, _) => ("budgets", name.clone(), Part::Settings),
            Self::Tuning(Origin::Attribute, name, _) => ("functions", name.clone(), Part::Settings),
            Self::Tuning(Origin::Policy, name, _) => ("policies", name.clone(), Part::Settings),
        }
    }

    /// What its slot holds now.
    pub(super) fn current(&self) -> Self {
        match self {
            Self::Defaults(_) => Self::Defaults(current().defaults.read().clone()),
            Self::Breaker(name, _) => Self::Breaker(name.clone(), breaker(name).config()),
            Self::Mode(name, _) => Self::Mode(name.clone(), breaker(name).modes().from_file),
            Self::Budget(name, _) => Self::Budget(name.clone(), budget(name).config()),
            Self::Tuning(origin, name, _) => {
                let tuning = current().functions.get_or_create(*origin, name).tuning();
                Self::Tuning(*origin, name.clone(), tuning)
            }
        }
    }

    pub(super) fn write(&self) -> Result<(), ConfigError> {
        match self {
            Self::Defaults(defaults) => *current().defaults.write() = defaults.clone(),
            Self::Breaker(name, config) => breaker(name).configure(config.clone())?,
            Self::Mode(name, mode) if breaker(name).modes().from_file == *mode => {}
            Self::Mode(name, mode) => breaker(name).change_modes(|modes| modes.from_file = *mode),
            Self::Budget(name, config) => budget(name).configure(config.clone())?,
            Self::Tuning(origin, name, tuning) => {
                current().functions.get_or_create(*origin, name).tune(*tuning);
            }
        }
        Ok(())
    }

    pub(super) fn phase(&self) -> Phase {
        match self {
            Self::Mode(_, Mode::ForcedOpen) => Phase::ForceOpen,
            Self::Defaults(_) => Phase::Defaults,
            Self::Breaker(..) | Self::Budget(..) | Self::Tuning(..) => Phase::Entries,
            Self::Mode(..) => Phase::Release,
        }
    }

    /// Each key that it sets, with its value.
    pub(super) fn described(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::Defaults(config) | Self::Breaker(_, config) => config.described(),
            Self::Mode(_, mode) => vec![("mode", mode.to_string())],
            Self::Budget(_, config) => config.described(),
            Self::Tuning(.., tuning) => tuning.described(),
        }
    }
}
