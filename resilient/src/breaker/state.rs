//! The plain values that describe a breaker.

use std::fmt;
use std::ops::{Index, IndexMut};

/// Whether a breaker lets calls through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
pub enum State {
    /// Calls run, and their results are judged.
    Closed,
    /// Calls are refused.
    Open,
    /// The cooldown is over, and a few probes may run.
    HalfOpen,
}

/// An operator's override. See [`Breaker::set_mode`](crate::Breaker::set_mode).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Mode {
    /// The breaker decides.
    #[default]
    Automatic,
    /// Open until the mode is changed, which closes it.
    ForcedOpen,
    /// Counts, changes state and reports as usual, but refuses nothing.
    Observe,
}

/// Code, the file and the fleet each hold a mode of their own, and undo only their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Holder {
    Code,
    File,
    Fleet,
}

impl Holder {
    pub(crate) const NAMED: [(Self, &str); 3] =
        [(Self::Code, "code"), (Self::File, "file"), (Self::Fleet, "fleet")];
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Modes([Mode; 3]);

impl Modes {
    pub(crate) fn in_force(self) -> Mode {
        [Mode::ForcedOpen, Mode::Observe]
            .into_iter()
            .find(|mode| self.0.contains(mode))
            .unwrap_or_default()
    }
}

impl Index<Holder> for Modes {
    type Output = Mode;

    fn index(&self, holder: Holder) -> &Mode {
        &self.0[holder as usize]
    }
}

impl IndexMut<Holder> for Modes {
    fn index_mut(&mut self, holder: Holder) -> &mut Mode {
        &mut self.0[holder as usize]
    }
}

/// Why a breaker changed state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Reason {
    /// The window reached `failure_rate`.
    FailureRate,
    /// The window reached the rate of `slow_calls`.
    SlowCallRate,
    /// It saw `consecutive_failures`.
    ConsecutiveFailures,
    /// At least `min_calls` calls in a row failed or were slow, for a tenth of the window. Or five in a
    /// row timed out, over a whole window.
    Outage,
    /// The cooldown ended.
    CooldownOver,
    /// A probe failed or was slow.
    ProbeFailed,
    /// Every probe succeeded.
    ProbesSucceeded,
    /// [`Mode::ForcedOpen`] was set or lifted.
    ModeChanged,
    /// [`Breaker::reset`](crate::Breaker::reset) was called.
    Reset,
    /// Most of the [fleet](crate::fleet) has opened it.
    #[cfg(feature = "fleet")]
    Fleet,
    /// Nothing was called for a while after the cooldown, so what it knew was out of date.
    Idle,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Automatic => "automatic",
            Self::ForcedOpen => "forced-open",
            Self::Observe => "observe",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::FailureRate => "failure-rate",
            Self::SlowCallRate => "slow-call-rate",
            Self::ConsecutiveFailures => "consecutive-failures",
            Self::Outage => "outage",
            Self::CooldownOver => "cooldown-over",
            Self::ProbeFailed => "probe-failed",
            Self::ProbesSucceeded => "probes-succeeded",
            Self::Idle => "idle",
            Self::ModeChanged => "mode-changed",
            Self::Reset => "reset",
            #[cfg(feature = "fleet")]
            Self::Fleet => "fleet",
        })
    }
}
