//! How long to wait. Pure: the random number is an argument.

use crate::time::{MILLISECOND, Nanos, SECOND};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Nanos,
    pub(crate) max: Option<Nanos>,
    pub(crate) jitter: bool,
}

impl Backoff {
    pub(crate) const DEFAULT: Self = Self { first: 100 * MILLISECOND, max: None, jitter: true };

    pub(crate) fn cap(&self) -> Nanos {
        self.max.unwrap_or(self.first.max(10 * SECOND))
    }

    /// Jitter applies after the cap, so that callers at the cap do not come back in waves.
    pub(crate) fn wait(&self, retried: u32, random: u64) -> Nanos {
        let full = self.first.saturating_mul(2u64.saturating_pow(retried)).min(self.cap());
        if self.jitter { ((u128::from(full) * u128::from(random)) >> 64) as Nanos } else { full }
    }
}
