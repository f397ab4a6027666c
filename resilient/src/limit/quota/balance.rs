//! What a peer's headers say is left of its quota, and how much has come back since. Pure: the time is an argument.
//!
//! An attempt goes on what was said to be left, or else on what should have come back, or else as a scout once
//! the reset has passed. Headers don't say how a quota comes back, so that is told from how their reset moves.

use super::super::slots::Slot;
use super::window::Window;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::context::usage::{Refill, Remaining};

/// However far off the reset is, a scout goes after this long.
const LONGEST_BLOCK: Nanos = 3_600 * SECOND;
/// Until a reply comes.
const BETWEEN_SCOUTS: Nanos = SECOND;
/// A reset is rounded to a second, and so is the date beside it. One that should move this far shows whether it does.
const CLEAR_SHIFT: f64 = 4.0 * SECOND as f64;
/// A refill that a throttle has disproved is tried again after so many windows.
const WINDOWS_OF_DOUBT: u64 = 20;

/// What an attempt took.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Draw {
    /// Its entry in `spent`, and the total there with it.
    entry: Tick,
    spent: u64,
    /// The refill that it counted on, if it needed one.
    on: Option<Refill>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reply {
    pub(super) said: Remaining,
    pub(super) slot: Slot,
    pub(super) sent: Tick,
    pub(super) cost: u64,
    pub(super) draw: Draw,
    /// By the attempts after it.
    pub(super) taken_since: u64,
}

/// The reply that it goes by.
#[derive(Clone, Copy, Debug)]
struct Word {
    /// Less what the attempts after `as_of` have taken.
    left: i128,
    as_of: Slot,
    heard: Tick,
    resets: Tick,
    scout_at: Tick,
    /// The peer has given a delay, so nothing comes back before that ends.
    is_blocked: bool,
    /// As a bucket: what is in it, when that was, and what it gains in a nanosecond.
    level: f64,
    level_at: Tick,
    rate: f64,
}

#[derive(Debug, Default)]
pub(super) struct Balance {
    word: Option<Word>,
    /// As stated, or else the most that there has been.
    limit: u64,
    /// The longest time to a reset, which is taken for the window.
    longest: Nanos,
    /// This process's attempts, under the part of the limit that other clients leave it.
    spent: Window,
    /// What was left, the reset and the time, in the reply that later ones are compared with.
    anchor: Option<(u64, Tick, Tick)>,
    usual: Option<Refill>,
    has_reset_moved: Option<bool>,
    /// The quickest refill that it may count on, and until when.
    doubt: Option<(Refill, Tick)>,
}

impl Balance {
    fn refill(&self, now: Tick) -> Refill {
        let usual = self.usual.unwrap_or(Refill::AsSpent);
        let seen = match self.has_reset_moved {
            Some(true) => Refill::Evenly,
            Some(false) => usual.min(Refill::AsSpent),
            None => usual,
        };
        self.doubt.filter(|(_, until)| now < *until).map_or(seen, |(most, _)| seen.min(most))
    }

    /// When all of it is back, for certain.
    fn whole_at(&self, word: &Word) -> Tick {
        word.resets.max(word.scout_at).after(self.longest)
    }

    fn level(&self, word: &Word, now: Tick) -> f64 {
        (word.level + word.rate * now.since(word.level_at) as f64).min(self.limit as f64)
    }

    /// When `cost` should have come back.
    fn refilled_at(&self, word: &Word, cost: u64, now: Tick) -> Tick {
        match self.refill(now) {
            _ if word.is_blocked => Tick::NEVER,
            Refill::Evenly => {
                word.level_at.after(((cost as f64 - word.level) / word.rate) as Nanos)
            }
            Refill::AsSpent if cost <= self.spent.max_cost => self.spent.room_at(cost, 0, now),
            Refill::AsSpent | Refill::AtReset => Tick::NEVER,
        }
    }

    pub(super) fn room_at(&self, cost: u64, now: Tick) -> Tick {
        let cost = cost.min(self.limit);
        let Some(word) = self.word.as_ref().filter(|it| it.left < cost.into()) else { return now };
        self.refilled_at(word, cost, now).min(word.scout_at).max(now)
    }

    pub(super) fn take(&mut self, slot: Slot, cost: u64, now: Tick) -> Draw {
        let Some(mut word) = self.word else { return Draw::default() };
        if now >= self.whole_at(&word) {
            let (left, resets) = (self.limit.into(), now.after(self.longest));
            let scout_at = resets.min(now.after(LONGEST_BLOCK));
            word =
                Word { left, as_of: slot, heard: now, resets, scout_at, is_blocked: false, ..word };
        }
        let (needed, mut on) = (cost.min(self.limit), None);
        if word.left < needed.into() {
            on = (self.refilled_at(&word, needed, now) <= now).then(|| self.refill(now));
            word.scout_at = word.scout_at.max(now.after(BETWEEN_SCOUTS));
        }
        (word.level, word.level_at) = (self.level(&word, now) - cost as f64, now);
        word.left -= i128::from(cost);
        self.word = Some(word);
        Draw { entry: self.spent.add(cost, now), spent: self.spent.total(), on }
    }

    pub(super) fn correct(&mut self, slot: Slot, draw: Draw, change: i128, now: Tick) {
        let Some(word) = &mut self.word else { return };
        match u64::try_from(change) {
            Ok(0) => {}
            Ok(excess) => _ = self.spent.add(excess, now),
            Err(_) => self.spent.refund(draw.entry, change.unsigned_abs() as u64),
        }
        if slot > word.as_of {
            (word.left, word.level) = (word.left - change, word.level - change as f64);
        }
    }

    pub(super) fn note_reply(&mut self, reply: Reply, now: Tick) {
        let Reply { said, slot, sent, cost, draw, taken_since } = reply;
        if self.word.is_some_and(|word| slot < word.as_of && sent.after(said.lasts) <= now) {
            return;
        }
        let limit = said.limit.filter(|limit| *limit >= said.left.max(1));
        if limit.is_some_and(|limit| limit != self.limit) {
            (self.longest, self.anchor) = (0, None);
        }
        self.limit = limit.unwrap_or(self.limit.max(said.left.saturating_add(cost))).max(1);
        (self.longest, self.usual) = (self.longest.max(said.lasts), Some(said.refill));
        let used = (self.limit - said.left).max(1);
        // A sliding window's reset may be when its oldest request lapses, and not when all do.
        let rate = (used as f64 / said.lasts as f64).min(self.limit as f64 / self.longest as f64);
        self.follow_reset(said, rate, now);

        let left = i128::from(said.left) - i128::from(taken_since);
        let new = Word {
            left,
            as_of: self.word.map_or(slot, |word| word.as_of.max(slot)),
            heard: now,
            resets: now.after(said.lasts),
            // An attempt that is on its way will bring news as a scout would.
            scout_at: now
                .after(said.lasts.clamp(taken_since.min(1) * BETWEEN_SCOUTS, LONGEST_BLOCK)),
            is_blocked: false,
            level: left as f64,
            level_at: sent,
            rate,
        };
        let stands = |word: &Word| {
            let is_higher = match self.refill(now) {
                Refill::Evenly => self.level(&new, now) > self.level(word, now),
                Refill::AsSpent | Refill::AtReset => new.left > word.left,
            };
            // Requests that were on their way together may have been counted in any order.
            let is_later = slot >= word.as_of && (sent >= word.heard || now >= word.resets);
            !is_later && (is_higher || word.is_blocked)
        };
        if !self.word.as_ref().is_some_and(stands) {
            self.word = Some(new);
            let of_others = used.saturating_sub(draw.spent);
            self.spent.configure(self.limit.saturating_sub(of_others), self.longest, now);
        } else if let Some(word) = self.word.as_mut().filter(|it| !it.is_blocked && slot > it.as_of)
        {
            // Its reset is news, even if its count is not.
            word.scout_at = word.scout_at.max(new.scout_at);
        }
    }

    /// A bucket's reset moves on with what is spent, and a window's stands still.
    fn follow_reset(&mut self, said: Remaining, rate: f64, now: Tick) {
        let resets = now.after(said.lasts);
        let is_comparable =
            |(left, resets, _): &(u64, Tick, Tick)| said.left <= *left && now < *resets;
        if let Some((left, earlier, at)) = self.anchor.filter(is_comparable) {
            let as_a_bucket = now.since(at) as f64 + (left - said.left) as f64 / rate;
            if as_a_bucket < CLEAR_SHIFT {
                return;
            }
            self.has_reset_moved = Some(resets.since(earlier) as f64 >= as_a_bucket / 2.0);
        }
        self.anchor = Some((said.left, resets, now));
    }

    /// The quota had no room for an attempt. `delay` is zero if the peer gave none.
    pub(super) fn note_throttle(&mut self, draw: Draw, delay: Nanos, now: Tick) {
        if draw.on == Some(self.refill(now)) {
            let slower =
                if draw.on == Some(Refill::Evenly) { Refill::AsSpent } else { Refill::AtReset };
            self.doubt = Some((slower, now.after(self.longest.saturating_mul(WINDOWS_OF_DOUBT))));
        }
        if let Some(word) = self.word.as_mut().filter(|_| delay > 0) {
            (word.scout_at, word.is_blocked) = (now.after(delay.min(LONGEST_BLOCK)), true);
        }
    }

    /// A success came with no headers. If what they last said has run out, the peer has stopped saying.
    pub(super) fn note_silence(&mut self, slot: Slot, now: Tick) {
        if self.word.is_some_and(|it| slot > it.as_of && (now >= it.resets || it.is_blocked)) {
            *self = Self::default();
        }
    }

    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.word.is_none_or(|word| word.resets.max(word.scout_at) <= now)
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
