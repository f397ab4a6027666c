//! What nested calls report to whatever is polling them.

use std::cell::Cell;

use crate::base::time::Nanos;

thread_local! {
    static INBOX: Cell<Inbox> = const { Cell::new(Inbox::NobodyListens) };
    /// Apart from the inbox, so that a healthy call never copies it.
    static SENT: Cell<Option<Findings>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, PartialEq)]
enum Inbox {
    NobodyListens,
    Empty,
    Full,
}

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

/// What attempts may have done to a dependency, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    #[default]
    None,
    /// A failed attempt may have been applied.
    OfFailure,
    /// An attempt with `idempotent = false` was applied, or may have been.
    OfWrite,
}

/// A healthy call has none to report, so they are kept as an `Option`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub(crate) gave_up: When,
    /// A call failed because its deadline had passed.
    pub(crate) out_of_time: When,
    pub(crate) source: Source,
    pub(crate) effect: Effect,
    /// Sent at once, unlike the rest, so that a hedge is not started beside a write in flight.
    pub(crate) began_a_write: bool,
}

impl Findings {
    pub(crate) fn with(self, other: Self) -> Self {
        Self {
            gave_up: self.gave_up.max(other.gave_up),
            out_of_time: self.out_of_time.max(other.out_of_time),
            source: self.source.max(other.source),
            effect: self.effect.max(other.effect),
            began_a_write: self.began_a_write || other.began_a_write,
        }
    }

    /// What is left of them after a wait.
    pub(crate) fn aged(self) -> Self {
        Self { gave_up: self.gave_up.aged(), out_of_time: self.out_of_time.aged(), ..self }
    }

    /// What is left of them once the failures have been handled.
    pub(crate) fn handled(self) -> Self {
        let effect = if self.effect == Effect::OfWrite { Effect::OfWrite } else { Effect::None };
        Self { source: self.source, effect, ..Self::default() }
    }

    /// What is left of them when another attempt takes over.
    pub(crate) fn only_effect(self) -> Self {
        Self { effect: self.effect, ..Self::default() }
    }

    #[cold]
    pub(crate) fn send(self) {
        if INBOX.get() != Inbox::NobodyListens {
            INBOX.set(Inbox::Full);
            SENT.set(Some(self.with(SENT.get().unwrap_or_default())));
        }
    }
}

/// Until the guard is dropped, what is sent joins `kept`, which is aged first: its owner has waited
/// since it last listened.
#[inline]
pub(crate) fn listen(kept: &mut Option<Findings>) -> Listening<'_> {
    let outer = INBOX.replace(Inbox::Empty);
    if outer == Inbox::Full || kept.is_some() {
        swap_in(kept);
    }
    Listening { outer, kept }
}

/// Meanwhile `kept` has the outer listener's findings.
pub(crate) struct Listening<'a> {
    outer: Inbox,
    kept: &'a mut Option<Findings>,
}

#[cold]
fn swap_in(kept: &mut Option<Findings>) {
    INBOX.set(Inbox::Full);
    *kept = SENT.replace(kept.map(Findings::aged));
}

impl Drop for Listening<'_> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn swap_out(kept: &mut Option<Findings>) {
            *kept = SENT.replace(*kept);
        }
        if INBOX.replace(self.outer) == Inbox::Full {
            swap_out(self.kept);
            if self.kept.is_some_and(|kept| kept.began_a_write) {
                Findings { began_a_write: true, ..Findings::default() }.send();
            }
        }
    }
}
