//! How an attempt ended.

use super::verdict::Health;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AttemptOutcome {
    Succeeded,
    Failed,
    /// It failed with an error that has no verdict, and so may be a "not found".
    Unexplained,
    TimedOut,
    Ignored,
    /// Its caller dropped it, or a deadline ended it.
    CutShort,
    /// The other attempt of a hedged call won.
    Outrun,
    /// Its result is that of an attempt nested in it, which the breaker has counted.
    Relayed,
}

impl AttemptOutcome {
    pub(crate) fn is_error(self) -> bool {
        matches!(self, Self::Failed | Self::Unexplained)
    }

    pub(crate) fn has_failed(self) -> bool {
        self.is_error() || self == Self::TimedOut
    }
}

impl From<Health> for AttemptOutcome {
    #[inline]
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Succeeded,
            Health::Failure | Health::RecordedFailure => Self::Failed,
            Health::Unexplained => Self::Unexplained,
            Health::Ignored => Self::Ignored,
        }
    }
}
