//! How long to wait. Pure: the random number is an argument.

use crate::base::time::{Limit, MILLISECOND, Nanos, SECOND};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Nanos,
    pub(crate) max: Limit,
    pub(crate) jitter: bool,
    /// In thousandths, which take no room beside `jitter`.
    pub(crate) factor: u16,
}

impl Backoff {
    pub(crate) const DEFAULT: Self =
        Self { first: 100 * MILLISECOND, max: Limit::NONE, jitter: true, factor: 2_000 };

    #[inline]
    pub(crate) fn set_factor(&mut self, factor: f64) {
        if !factor.is_nan() {
            self.factor = (factor.clamp(1.0, 10.0) * 1_000.0).round() as u16;
        }
    }

    pub(crate) fn cap(&self) -> Nanos {
        self.max.get().unwrap_or(self.first.max(10 * SECOND))
    }

    /// Jitter applies after the cap, so that callers at the cap do not come back in waves.
    pub(crate) fn wait(&self, earlier_waits: u16, random: u64) -> Nanos {
        let growth = (f64::from(self.factor) / 1_000.0).powi(earlier_waits.into());
        // The cast saturates, and gives zero for zero times infinity.
        let full = ((self.first as f64 * growth).round() as Nanos).min(self.cap());
        self.jittered(full, random)
    }

    pub(super) fn jittered(&self, full: Nanos, random: u64) -> Nanos {
        if self.jitter { share_of(full, random) } else { full }
    }

    /// What the next `count` waits add up to, without jitter.
    pub(crate) fn total(&self, earlier_waits: u16, count: u32) -> Nanos {
        const EXACT: u32 = 64;
        let (cap, mut total): (_, Nanos) = (self.cap(), 0);
        let mut wait = match earlier_waits {
            0 => self.first.min(cap),
            _ => Self { jitter: false, ..*self }.wait(earlier_waits, 0),
        };
        for _ in 0..count.min(EXACT) {
            total = total.saturating_add(wait);
            wait = wait.checked_mul(self.factor.into()).map_or(cap, |it| cap.min(it / 1_000));
        }
        total.saturating_add(wait.saturating_mul(count.saturating_sub(EXACT).into()))
    }

    /// No less than `total(0, count)`, and with no loop, which was measured to add a sixth to a refusal's time.
    #[inline]
    pub(crate) fn total_at_most(&self, count: u32) -> Nanos {
        let doublings = if self.factor <= 2_000 { count } else { count.saturating_mul(4) };
        self.first.saturating_mul(1u64.checked_shl(doublings).unwrap_or(Nanos::MAX))
    }

    /// A peer tells all its callers the same delay. Jitter adds up to a quarter, out of the `spare`
    /// time that the call has, so that they don't all return in one instant.
    pub(crate) fn after_delay(&self, delay: Nanos, spare: Nanos, random: u64) -> Nanos {
        if self.jitter { delay + share_of((delay / 4).min(spare), random) } else { delay }
    }
}

fn share_of(whole: Nanos, random: u64) -> Nanos {
    ((u128::from(whole) * u128::from(random)) >> 64) as Nanos
}
