//! Tokens under `max_rate`. Pure: the time is an argument.
//!
//! Tokens lie on a grid, one interval apart, and a burst may take some early. The whole state is
//! little more than the next point of that grid.

use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};

/// Timers fire late. A waiter that is this late still takes its point of the grid, or a rate above one
/// token in each millisecond could never be reached.
pub(super) const CATCH_UP: Nanos = 10 * MILLISECOND;

pub(super) const LONGEST_PAUSE: Nanos = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quota {
    pub(crate) tokens: u32,
    pub(crate) per: Nanos,
    pub(crate) burst: u32,
}

impl Quota {
    /// A share of it, from 0 to 1.
    pub(super) fn share(self, share: f64) -> Self {
        const LONGEST: f64 = (Nanos::MAX / 8) as f64;
        let burst = ((f64::from(self.burst) * share) as u32).max(1);
        Self { per: (self.per as f64 / share).min(LONGEST) as Nanos, burst, ..self }
    }

    pub(super) fn interval(self) -> Nanos {
        self.per.div_ceil(self.tokens.into())
    }

    /// How long before its point of the grid a token may be taken.
    fn lead(self) -> Nanos {
        self.interval() * u64::from(self.burst - 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rate {
    quota: Quota,
    next_point: Tick,
    paused_until: Tick,
    /// Tokens are counted in blocks of `quota.tokens`. After each, the grid moves on by the most that
    /// any of them was late. So a late token is still a whole `per` before its twin in the next block.
    taken_in_block: u32,
    latest_in_block: Nanos,
}

impl Rate {
    pub(super) fn new(quota: Quota) -> Self {
        Self {
            quota,
            next_point: Tick(0),
            paused_until: Tick(0),
            taken_in_block: 0,
            latest_in_block: 0,
        }
    }

    pub(super) fn per_second(&self) -> f64 {
        f64::from(self.quota.tokens) * SECOND as f64 / self.quota.per as f64
    }

    /// When a call has its token, if this many take theirs first.
    pub(super) fn token_after(&self, ahead: usize, now: Tick) -> Tick {
        let point =
            self.next_point.max(now).after(self.quota.interval().saturating_mul(ahead as u64));
        Tick(point.0.saturating_sub(self.quota.lead()))
    }

    /// Takes the next token, for a call that has wanted it since `wanted`.
    pub(super) fn take(&mut self, wanted: Tick, now: Tick) {
        let point = self.next_point.max(wanted).max(Tick(now.0.saturating_sub(CATCH_UP)));
        self.next_point = point.after(self.quota.interval());
        self.latest_in_block = self.latest_in_block.max(now.since(point));
        self.taken_in_block += 1;
        if self.taken_in_block >= self.quota.tokens {
            self.next_point = self.next_point.after(self.latest_in_block);
            (self.taken_in_block, self.latest_in_block) = (0, 0);
        }
    }

    /// Afterwards the tokens resume one by one, with no burst.
    pub(super) fn pause(&mut self, length: Nanos, now: Tick) {
        self.paused_until = self.paused_until.max(now.after(length.min(LONGEST_PAUSE)));
        self.next_point = self.next_point.max(self.paused_until.after(self.quota.lead()));
    }

    /// Keeps the tokens that have been saved up, and grants no more.
    pub(super) fn change(&mut self, quota: Quota, now: Tick) {
        if quota == self.quota {
            return;
        }
        if self.next_point == Tick(0) {
            // No token has ever been taken, so there is nothing to carry over.
            self.quota = quota;
            return;
        }
        let used = self.next_point.since(now) as f64 / self.quota.interval() as f64;
        let saved = (f64::from(self.quota.burst) - used).clamp(0.0, quota.burst.into());
        let owed = (f64::from(quota.burst) - saved) * quota.interval() as f64;
        *self = Self {
            next_point: now.after(owed as Nanos),
            paused_until: self.paused_until,
            ..Self::new(quota)
        };
        if self.paused_until > now {
            self.pause(0, now);
        }
    }

    /// Whether a new `Rate` would allow no more than this one.
    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.next_point <= now
    }
}

#[cfg(test)]
mod tests;
