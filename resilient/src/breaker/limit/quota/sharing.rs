//! What a fleet decides of a shared quota. Pure.
//!
//! Each member keeps to its share, and may save up one token however small that is. Under a slow rate, all
//! those tokens together are far more than `burst`. So there a call also needs a *pass*, which the fleet gives
//! out at the whole rate.

use crate::base::time::{Nanos, SECOND, Tick};

/// When a call that lacks a pass is told to come back, and for how long its refusal counts as a wish for one.
pub(super) const PASS_TIME: Nanos = SECOND;

/// The fleet that a breaker is in, as far as is known before any round.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sharing {
    pub(crate) members: u32,
    /// Nobody fetches passes for a key, or once the process has left.
    pub(crate) gets_passes: bool,
}

/// This member's part of `max_rate` and of `max_cost`, each from 0 to 1.
#[cfg(feature = "fleet")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) of_rate: f64,
    pub(crate) of_cost: f64,
    pub(crate) needs_passes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Pass {
    #[default]
    NotNeeded,
    Lacking {
        wanted_until: Tick,
    },
    #[cfg(feature = "fleet")]
    Held,
}

impl Pass {
    const UNWANTED: Self = Self::Lacking { wanted_until: Tick(0) };

    pub(super) fn is_lacking(self) -> bool {
        matches!(self, Self::Lacking { .. })
    }

    pub(super) fn require(&mut self, is_needed: bool) {
        if is_needed == (*self == Self::NotNeeded) {
            *self = if is_needed { Self::UNWANTED } else { Self::NotNeeded };
        }
    }

    pub(super) fn spend(&mut self) {
        if *self != Self::NotNeeded {
            *self = Self::UNWANTED;
        }
    }

    pub(super) fn note_refusal(&mut self, now: Tick) {
        if let Self::Lacking { wanted_until } = self {
            *wanted_until = now.after(PASS_TIME);
        }
    }
}
