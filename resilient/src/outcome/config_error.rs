//! Why a setting was refused.

use std::fmt;

/// A setting is out of range, or does not fit what it names. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    message: String,
}

impl ConfigError {
    pub(crate) fn unless(
        valid: bool,
        setting: &str,
        value: impl fmt::Debug,
        range: impl fmt::Display,
    ) -> Result<(), Self> {
        if valid {
            return Ok(());
        }
        Err(Self { message: format!("`{setting}` is {value:?}, but must be {range}") })
    }

    pub(crate) fn new(message: String) -> Self {
        Self { message }
    }

    /// Says whose setting it is, as in `breaker "orders"`.
    pub(crate) fn of(self, kind: &str, name: &str) -> Self {
        Self { message: format!("{kind} {name:?}: {}", self.message) }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}
