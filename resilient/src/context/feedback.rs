//! What a call reports, as it ends, to the attempt that it is nested in.

use crate::base::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum When {
    #[default]
    Never,
    /// Before the body last waited on something.
    Earlier,
    JustNow,
}

impl When {
    fn aged(self) -> Self {
        self.min(Self::Earlier)
    }
}

/// Where an answer came from, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    #[default]
    Dependency,
    Fallback,
    #[cfg_attr(not(feature = "stale"), allow(dead_code))]
    Stale,
}

/// What a call's attempts may have done to a dependency, from least to most.
///
/// A caller is sent at most `OfFailure`, since it has heard of each write already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    #[default]
    None,
    /// A failed attempt may have been applied, though it made no write that stops a retry.
    OfFailure,
    OfKeyedWrite,
    OfWrite,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Feedback {
    pub(crate) gave_up: When,
    /// A call had retries left, and gave up only because its caller's time was running out.
    pub(crate) ran_short: When,
    /// A call failed because its deadline had passed.
    pub(crate) out_of_time: When,
    pub(crate) source: Source,
    /// The age of the oldest value, if `source` is `Stale`.
    pub(crate) stale_age: Nanos,
    pub(crate) effect: Effect,
    /// A nested call has ended in an error or a refusal, which may now be the attempt's own.
    pub(crate) has_failed_call: bool,
}

impl Feedback {
    /// For a refusal that is no call's result.
    pub(crate) fn of_refusal() -> Self {
        Self { has_failed_call: true, ..Self::default() }
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self {
            gave_up: self.gave_up.max(other.gave_up),
            ran_short: self.ran_short.max(other.ran_short),
            out_of_time: self.out_of_time.max(other.out_of_time),
            source: self.source.max(other.source),
            stale_age: self.stale_age.max(other.stale_age),
            effect: self.effect.max(other.effect),
            has_failed_call: self.has_failed_call || other.has_failed_call,
        }
    }

    /// What is left of it after a wait.
    pub(crate) fn aged(self) -> Self {
        Self {
            gave_up: self.gave_up.aged(),
            ran_short: self.ran_short.aged(),
            out_of_time: self.out_of_time.aged(),
            ..self
        }
    }

    /// When a call last gave up, for any reason.
    pub(crate) fn last_gave_up(self) -> When {
        self.gave_up.max(self.ran_short)
    }

    /// For where the caller must not retry after a call that ran short.
    pub(crate) fn as_final(self) -> Self {
        Self { gave_up: self.last_gave_up(), ..self }
    }

    /// What is left of it once the failures have been handled.
    pub(crate) fn handled(self) -> Self {
        Self { source: self.source, stale_age: self.stale_age, ..Self::default() }
    }

    /// What is left of it when another attempt takes over.
    pub(crate) fn only_effect(self) -> Self {
        Self { effect: self.effect, ..Self::default() }
    }
}
