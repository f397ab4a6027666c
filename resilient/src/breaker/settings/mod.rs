//! A breaker's settings: one layer of them, and what several layers come to.

mod table;

use std::fmt;
use std::time::Duration;

#[cfg(feature = "serde")]
pub(crate) use self::table::METHODS;
pub(crate) use self::table::{Layer, Settings};
use crate::base::counters::STEPS;
use crate::base::time::{Nanos, nanos};
use crate::limit::limits::Limits;

const DEFAULT_WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WindowSize {
    Time(Duration),
    Calls(u32),
}

/// When a breaker opens, and how it recovers.
///
/// The values are checked when the settings are given to [`Breaker::configure`] or
/// [`Breaker::new`]. A setting that is left out comes from a file's `[defaults]`, or else is the default that its method states.
///
/// ```
/// # use resilient::BreakerConfig;
/// # use std::time::Duration;
/// let config = BreakerConfig::new()
///     .failure_rate(0.5)
///     .slow_calls(Duration::from_secs(2), 0.6)
///     .max_concurrent(20);
/// resilient::breaker("orders").configure(config)?;
/// # Ok::<(), resilient::ConfigError>(())
/// ```
///
/// [`Breaker::configure`]: crate::Breaker::configure
/// [`Breaker::new`]: crate::Breaker::new
#[derive(Clone)]
#[must_use]
pub struct BreakerConfig {
    /// What was set through its methods.
    pub(crate) given: Layer,
    /// That, and in one from `Breaker::config` also what the file says. They are apart so that
    /// configuring a breaker from its own settings does not make the file's permanent.
    pub(crate) shown: Layer,
}

impl BreakerConfig {
    /// The defaults, which each method states.
    pub const fn new() -> Self {
        Self { given: Layer::EMPTY, shown: Layer::EMPTY }
    }

    /// The textbook breaker, with no adaptive limit. It opens when half of at least 20 calls fail, stays
    /// open for 5 s doubling to 30 s, and closes after three probes. A setting that you give wins.
    pub const fn classic() -> Self {
        Self::new().classic_defaults(true)
    }
}

impl Default for BreakerConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl PartialEq for BreakerConfig {
    /// A default that is spelt out equals one that is left out, if the breaker then behaves the same.
    fn eq(&self, other: &Self) -> bool {
        self.shown.settings() == other.shown.settings()
    }
}

impl fmt::Debug for BreakerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.settings().fmt(f)
    }
}

/// A method of `BreakerConfig`, by what a file gives it.
#[cfg(feature = "serde")]
#[derive(Clone, Copy)]
pub(crate) enum Method {
    Count(fn(BreakerConfig, u32) -> BreakerConfig),
    Share(fn(BreakerConfig, f64) -> BreakerConfig),
    Time(fn(BreakerConfig, Duration) -> BreakerConfig),
    Flag(fn(BreakerConfig, bool) -> BreakerConfig),
    Rate(fn(BreakerConfig, u32, Duration) -> BreakerConfig),
    Cost(fn(BreakerConfig, u64, Duration) -> BreakerConfig),
    Slow(fn(BreakerConfig, Duration, f64) -> BreakerConfig),
    /// `no_key()`, which a file writes as `key = "off"`.
    Off(fn(BreakerConfig) -> BreakerConfig),
}

/// A value as the log shows it.
#[cfg(feature = "serde")]
fn describe(value: impl fmt::Debug) -> String {
    let text = format!("{value:?}");
    let inside = text.strip_prefix("Some(").and_then(|text| text.strip_suffix(')'));
    inside.unwrap_or(if text == "None" { "off" } else { &text }).into()
}

impl Settings {
    /// Whether it has the rules for few calls, which the textbook breaker lacks: probes that keep pace with the
    /// traffic, closing when idle, and opening on a few long timeouts.
    pub(crate) fn follows_traffic(&self) -> bool {
        !self.classic_defaults
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            adaptive: self.adaptive,
            max_concurrent: self.max_concurrent,
            max_wait: self.max_wait,
            max_rate: self.max_rate,
            burst: self.burst,
            max_cost: self.max_cost,
            learn_quota: self.learn_quota,
            window: self.step().saturating_mul(10),
            only_observes: false,
        }
    }

    pub(crate) fn cooldown_after(&self, failed_probes: u32) -> Nanos {
        let doubled = nanos(self.cooldown).saturating_mul(2u64.saturating_pow(failed_probes));
        doubled.min(nanos(self.max_cooldown))
    }

    /// A tenth of the time window. A count window borrows the default one's.
    pub(crate) fn step(&self) -> Nanos {
        match self.window {
            WindowSize::Time(length) => nanos(length) / STEPS,
            WindowSize::Calls(_) => nanos(DEFAULT_WINDOW) / STEPS,
        }
    }

    pub(crate) fn slow_threshold(&self) -> Nanos {
        self.slow_calls.map_or(Nanos::MAX, |(over, _)| nanos(over))
    }
}
