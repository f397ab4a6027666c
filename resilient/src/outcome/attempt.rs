//! How an attempt ended.

use super::verdict::Health;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AttemptOutcome {
    Succeeded,
    Failed,
    TimedOut,
    Ignored,
    /// Its caller dropped it, or a deadline ended it.
    CutShort,
    /// The other attempt of a hedged call won.
    Outrun,
    /// Its result is that of an attempt nested in it, which the breaker has counted.
    Relayed,
}

impl From<Health> for AttemptOutcome {
    #[inline]
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Succeeded,
            Health::Failure | Health::RecordedFailure => Self::Failed,
            Health::Ignored => Self::Ignored,
        }
    }
}
