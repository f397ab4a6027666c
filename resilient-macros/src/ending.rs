//! The ways in which a call can end badly, and the words of `on = ..` that name them.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident};

use crate::attr::Keys;
use crate::key::Key;

/// Each has the name of a variant of the runtime's `EndingKind`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Timeout,
    Deadline,
    Open,
    Busy,
    Failure,
    HealthyError,
    /// Any unhealthy one, if no attempt can have been applied.
    NotApplied,
}

use Ending::{Busy, Deadline, Failure, HealthyError, NotApplied, Open, Timeout};

impl Ending {
    /// Those that reach the caller as a `resilient::Error`.
    pub(crate) const STOPS: &[Self] = &[Timeout, Deadline, Open, Busy];

    /// What a fallback without `on` answers.
    pub(crate) const UNHEALTHY: &[Self] = &[Timeout, Deadline, Open, Busy, Failure, NotApplied];

    /// The keys that make it possible, the most direct one first. Empty if it needs none.
    pub(crate) fn enabled_by(self) -> &'static [Key] {
        match self {
            Timeout => &[Key::Timeout],
            Deadline => &[Key::Deadline, Key::Timeout, Key::Breaker],
            Open | Busy => &[Key::Breaker],
            Failure | HealthyError | NotApplied => &[],
        }
    }

    pub(crate) fn can_occur(self, keys: &Keys) -> bool {
        self.enabled_by().is_empty() || keys.has_any(self.enabled_by())
    }
}

impl ToTokens for Ending {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        format_ident!("{}", format!("{self:?}")).to_tokens(tokens);
    }
}

/// What each word of `on` stands for.
pub(crate) const CAUSES: &[(&str, &[Ending])] = &[
    ("timeout", &[Timeout]),
    ("deadline", &[Deadline]),
    ("open", &[Open]),
    ("busy", &[Busy]),
    ("failure", &[Failure]),
    ("not_applied", &[NotApplied]),
    ("any", &[Timeout, Deadline, Open, Busy, Failure, HealthyError, NotApplied]),
];

/// One word of `on`.
pub(crate) struct Cause {
    pub(crate) word: Ident,
    pub(crate) endings: &'static [Ending],
}

impl Cause {
    /// The key to add, if a function with these keys can never meet this cause.
    pub(crate) fn missing_key(&self, keys: &Keys) -> Option<Key> {
        if self.endings.iter().any(|ending| ending.can_occur(keys)) {
            return None;
        }
        self.endings.iter().flat_map(|ending| ending.enabled_by()).next().copied()
    }
}
