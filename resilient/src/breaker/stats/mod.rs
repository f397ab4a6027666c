//! What a breaker has seen, for people and for metrics.

mod collect;
mod latency;
pub(crate) mod meter;
mod warnings;

use std::time::Duration;

use self::latency::Percentiles;
use self::meter::{Event, Events};
use super::circuit::window::Results;
use super::state::{Mode, Reason, State};

/// The fewest calls that make a p99 worth acting on.
const CALLS_FOR_ADVICE: u64 = 100;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident = $event:ident,)*) => {
        /// How many times each thing happened.
        ///
        /// Every admitted attempt ends as exactly one of `succeeded`, `failed`, `ignored` and
        /// `cut_short`.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        pub struct Counts {
            $($name: u64,)*
        }

        impl Counts {
            $(
                $(#[$doc])*
                pub fn $name(&self) -> u64 {
                    self.$name
                }
            )*

            pub(crate) fn of(events: Events) -> Self {
                Self { $($name: events[Event::$event],)* }
            }

            /// Each count with its name, as for an exporter.
            pub fn named(self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }
        }
    };
}

counts! {
    /// Attempts with a healthy verdict.
    succeeded = Succeeded,
    /// Attempts that failed, timed out or panicked.
    failed = Failed,
    /// Attempts with an ignored verdict, or that passed on the result of one nested in them.
    ignored = Ignored,
    /// Attempts that lost to a hedge, or that their caller ended early with no sign that the peer had hung.
    cut_short = CutShort,
    /// Attempts that took the slow threshold or longer. These are also counted by how they ended.
    slow = Slow,
    /// The failed attempts that got no answer in time.
    timed_out = TimedOut,
    /// Calls refused as open or busy. One that waits counts only if it gives up.
    refused = Refused,
    /// Retries granted.
    retried = Retried,
    /// Retries that the budget denied, including those that went after a wait.
    denied = Denied,
    /// Calls that a fallback answered.
    fell_back = FellBack,
    /// Hedges sent.
    hedged = Hedged,
}

impl Counts {
    /// Takes the counts that the breaker judges from its own window, so that the two agree.
    pub(crate) fn judged(self, results: Results) -> Self {
        let Results { succeeded, failed, slow, timed_out, .. } = results;
        Self { succeeded, failed, slow, timed_out, ..self }
    }
}

/// A breaker at one moment, from [`Breaker::stats`](crate::Breaker::stats).
///
/// The figures of a named breaker include those of its keys.
#[derive(Clone, Debug)]
pub struct Stats {
    pub(crate) state: State,
    pub(crate) mode: Mode,
    pub(crate) last_transition: Option<(Reason, Duration)>,
    pub(crate) window: Counts,
    pub(crate) total: Counts,
    pub(crate) in_flight: u64,
    pub(crate) waiting: u64,
    pub(crate) limit: Option<u64>,
    pub(crate) limited_keys: u64,
    pub(crate) cost_left: Option<u64>,
    pub(crate) learnt_rate: Option<f64>,
    pub(crate) latency: Option<Percentiles>,
    pub(crate) keys: u64,
    pub(crate) open_keys: u64,
}

impl Stats {
    /// Its state.
    pub fn state(&self) -> State {
        self.state
    }

    /// Its mode.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Why it last changed state, and how long ago.
    pub fn last_transition(&self) -> Option<(Reason, Duration)> {
        self.last_transition
    }

    /// The counts in the window.
    ///
    /// `succeeded`, `failed`, `slow` and `timed_out` are what the breaker judges, so closing
    /// empties them. The others cover the time window, or 30 s with `window_calls`.
    pub fn window(&self) -> Counts {
        self.window
    }

    /// The counts since the breaker was created. Nothing resets them.
    pub fn total(&self) -> Counts {
        self.total
    }

    /// Attempts running now. Under a limit, one that borrows its caller's slot is not counted again.
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Calls waiting now for a slot or a turn.
    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// The [adaptive](crate::BreakerConfig::adaptive) limit on attempts in flight, while there is one.
    /// Each key has its own.
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// How many of its keyed breakers have an adaptive limit now.
    pub fn limited_keys(&self) -> u64 {
        self.limited_keys
    }

    /// What is left of [`max_cost`](crate::BreakerConfig::max_cost) in this process. Each key has its own.
    pub fn cost_left(&self) -> Option<u64> {
        self.cost_left
    }

    /// The cost in a second that [`learn_quota`](crate::BreakerConfig::learn_quota) keeps to, while it has
    /// learnt one. Each key has its own.
    pub fn learnt_rate(&self) -> Option<f64> {
        self.learnt_rate
    }

    /// The median latency of recent healthy attempts, within 7%. A single key has none.
    ///
    /// Unless `slow_calls` is set, an attempt that never suspends is not timed, and counts as zero.
    pub fn p50(&self) -> Option<Duration> {
        self.latency.map(|latency| latency.p50)
    }

    /// The 99th percentile, measured as [`p50`](Self::p50) is.
    pub fn p99(&self) -> Option<Duration> {
        self.latency.map(|latency| latency.p99)
    }

    /// Twice the p99, rounded up to a millisecond. `None` before 100 healthy attempts.
    pub fn suggested_slow_threshold(&self) -> Option<Duration> {
        let p99 = self.latency.filter(|latency| latency.calls >= CALLS_FOR_ADVICE)?.p99;
        Some(Duration::from_millis((2 * p99.as_micros() as u64).div_ceil(1_000).max(1)))
    }

    /// Twice the suggested slow threshold, so that calls turn slow before they time out.
    pub fn suggested_timeout(&self) -> Option<Duration> {
        self.suggested_slow_threshold().map(|slow| slow * 2)
    }

    /// How many keyed breakers it holds.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// How many of its keyed breakers are open or half-open.
    pub fn open_keys(&self) -> u64 {
        self.open_keys
    }

    /// Whether more than half of its keyed breakers are open or half-open. Its own [`state`](Self::state) stays
    /// `Closed` then, since calls with other keys may still go through.
    pub fn are_most_keys_open(&self) -> bool {
        self.open_keys > self.keys / 2
    }
}
