//! What a peer's headers say is left of its quota. Pure: the time is an argument.

use super::super::slots::Slot;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::context::usage::Remaining;

const LONGEST_RESET: Nanos = 3_600 * SECOND;

/// After a reset, nothing is known until a reply says. Meanwhile this part of the largest balance so far
/// may go, in the same part of the longest time to a reset.
const GUESS: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Balance {
    left: u64,
    resets: Tick,
    /// The attempts after this one have been taken from `left`.
    as_of: Slot,
    /// It is a guess, which the reply to one of those attempts replaces.
    is_guess: bool,
    most: u64,
    longest: Nanos,
}

impl Balance {
    /// `said` came in the reply to `slot`. The attempts after it have taken `taken_since`.
    pub(super) fn after_reply(
        so_far: Option<Self>,
        slot: Slot,
        said: Remaining,
        taken_since: u64,
        now: Tick,
    ) -> Option<Self> {
        let lasts = said.resets.since(now).min(LONGEST_RESET);
        let (most, longest) =
            so_far.map_or((said.left, lasts), |it| (it.most.max(said.left), it.longest.max(lasts)));
        let left = said.left.saturating_sub(taken_since);
        // A reply may be out of order, or from a cache, so it never raises a balance.
        let stands = |it: &Self| {
            now < it.resets && if it.is_guess { slot < it.as_of } else { it.left < left }
        };
        match so_far.filter(|it| lasts == 0 || stands(it)) {
            Some(it) => Some(Self { most, longest, ..it }),
            None => (lasts > 0).then(|| Self {
                left,
                resets: now.after(lasts),
                as_of: slot,
                is_guess: false,
                most,
                longest,
            }),
        }
    }

    pub(super) fn room_at(&self, cost: u64, now: Tick) -> Tick {
        if cost <= self.left { now } else { self.resets.max(now) }
    }

    /// Gives `None` if the peer has stopped saying.
    pub(super) fn take(mut self, slot: Slot, cost: u64, now: Tick) -> Option<Self> {
        if now >= self.resets {
            // A guess that no reply has replaced is not made again.
            if self.is_guess {
                return None;
            }
            let resets = now.after((self.longest / GUESS).max(SECOND));
            self = Self {
                left: self.most.div_ceil(GUESS),
                resets,
                as_of: slot,
                is_guess: true,
                ..self
            };
        }
        Some(Self { left: self.left.saturating_sub(cost), ..self })
    }

    pub(super) fn correct(&mut self, slot: Slot, change: i128) {
        if slot > self.as_of {
            self.left = (i128::from(self.left) - change).clamp(0, self.most.into()) as u64;
        }
    }

    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.resets <= now
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
