//! The modes that operators have set.

use crate::breaker::Breaker;
use crate::breaker::state::{Holder, Mode};

/// A mode that is set on a breaker, from [`Snapshot::overrides`](crate::Snapshot::overrides).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Override {
    breaker: String,
    mode: Mode,
    set_by: &'static str,
    keys: Option<usize>,
}

impl Override {
    /// The breaker's name.
    pub fn breaker(&self) -> &str {
        &self.breaker
    }

    /// The mode, which is never `Automatic`.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// `"code"`, `"file"` or `"fleet"`. Only that one can lift it.
    pub fn set_by(&self) -> &'static str {
        self.set_by
    }

    /// How many keys have it, if it is set on single keys and not on the whole breaker.
    pub fn keys(&self) -> Option<usize> {
        self.keys
    }

    pub(super) fn all_of(breaker: &Breaker) -> impl Iterator<Item = Self> {
        let whole = Holder::NAMED.map(|(holder, set_by)| (breaker.modes()[holder], set_by, None));
        let keys = breaker.modes_of_keys().map(|(mode, keys)| (mode, "code", Some(keys)));
        (whole.into_iter().chain(keys))
            .filter(|(mode, _, keys)| *mode != Mode::Automatic && *keys != Some(0))
            .map(|(mode, set_by, keys)| Self { breaker: breaker.name().into(), mode, set_by, keys })
    }
}
