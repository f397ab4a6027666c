//! What nested calls report to whatever is polling them.

use std::cell::Cell;

use crate::base::guard::OnDrop;
use crate::base::time::Nanos;

thread_local!(static SENT: Cell<Option<Findings>> = const { Cell::new(None) });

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
    Stale {
        age: Nanos,
    },
}

/// A healthy call has none to report, so they are kept as an `Option`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub(crate) gave_up: When,
    /// A call failed because its deadline had passed.
    pub(crate) out_of_time: When,
    pub(crate) source: Source,
}

impl Findings {
    pub(crate) fn with(self, other: Self) -> Self {
        Self {
            gave_up: self.gave_up.max(other.gave_up),
            out_of_time: self.out_of_time.max(other.out_of_time),
            source: self.source.max(other.source),
        }
    }

    /// What is left of them after a wait.
    pub(crate) fn aged(self) -> Self {
        Self { gave_up: self.gave_up.aged(), out_of_time: self.out_of_time.aged(), ..self }
    }

    /// What is left of them once the failures have been handled.
    pub(crate) fn handled(self) -> Self {
        Self { source: self.source, ..Self::default() }
    }

    #[cold]
    pub(crate) fn send(self) {
        SENT.set(Some(self.with(SENT.get().unwrap_or_default())));
    }
}

/// Keeps what `poll` sends, for the caller to read and pass on as it sees fit.
#[inline]
pub(crate) fn intercept<R>(poll: impl FnOnce() -> R) -> (R, Option<Findings>) {
    let outer = SENT.take();
    let _restore = OnDrop(|| SENT.set(outer));
    (poll(), SENT.get())
}
