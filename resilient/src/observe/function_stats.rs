//! What one function's calls came to.

use crate::registry::function::{CALL_EVENTS, CallEvent};

/// The counts of one annotated function or named [`Policy`](crate::Policy), since the start.
///
/// Each call has one ending, which is what it came to before any fallback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FunctionStats([u64; CALL_EVENTS]);

macro_rules! counts {
    ($($(#[$list_doc:meta])* $list:ident { $($(#[$doc:meta])* $name:ident: $event:ident,)* })*) => {
        impl FunctionStats {$(
            $($(#[$doc])*
            pub fn $name(&self) -> u64 {
                self.0[CallEvent::$event as usize]
            })*

            $(#[$list_doc])*
            pub fn $list(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name())),*].into_iter()
            }
        )*}
    };
}

counts! {
    /// The calls of each ending, with its name, as for an exporter.
    endings {
        /// Calls that gave a healthy value.
        succeeded: Succeeded,
        /// Calls that gave a healthy error, such as "not found".
        healthy_error: HealthyError,
        /// Calls whose last result was a failure, or was ignored.
        failed: Failed,
        /// Calls whose last attempt ran past its `timeout`.
        timed_out: TimedOut,
        /// Calls that ran past their own deadline, or their caller's.
        deadline_exceeded: DeadlineExceeded,
        /// Calls that an open breaker refused.
        open: Open,
        /// Calls that a limit refused.
        busy: Busy,
        /// Calls that their caller dropped, or that panicked.
        dropped: Dropped,
    }
    /// The other counts, with their names.
    events {
        /// Attempts that ran past the function's own `timeout` or `deadline`, retried or not.
        attempt_timeouts: AttemptTimedOut,
        /// Retries.
        retries: Retried,
        /// Hedges.
        hedges: Hedged,
        /// Calls that took an equal call's result under `coalesce`, and so made no attempt.
        shared: Shared,
        /// Calls that went to a fallback.
        fallbacks: FellBack,
    }
}

impl FunctionStats {
    /// Calls that have ended, in any way.
    pub fn calls(&self) -> u64 {
        self.endings().map(|(_, count)| count).sum()
    }

    pub(super) fn add(&mut self, counts: [u64; CALL_EVENTS]) {
        self.0.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        self.endings().chain(self.events())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for FunctionStats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.named().collect::<Vec<_>>())
    }
}
