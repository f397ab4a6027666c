//! A breaker's settings and their ranges.

use std::time::Duration;

use crate::base::counters::STEPS;
use crate::base::time::{Nanos, nanos};
use crate::outcome::config_error::ConfigError;

const DEFAULT_WINDOW: Duration = Duration::from_secs(30);
const DEFAULT_COOLDOWN: Duration = Duration::from_secs(5);
const DEFAULT_MAX_COOLDOWN: Duration = Duration::from_secs(30);
const MAX_WINDOW_CALLS: u32 = 1_000_000;
const MAX_PROBES: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WindowSize {
    Time(Duration),
    Calls(u32),
}

/// When a breaker opens, and how it recovers.
///
/// The values are checked when the settings are given to [`Breaker::configure`] or
/// [`Breaker::new`].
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
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct BreakerConfig {
    pub(crate) failure_rate: f64,
    pub(crate) min_calls: u32,
    pub(crate) window: WindowSize,
    pub(crate) slow_calls: Option<(Duration, f64)>,
    pub(crate) consecutive_failures: Option<u32>,
    cooldown: Option<Duration>,
    max_cooldown: Option<Duration>,
    pub(crate) probes: u32,
    pub(crate) max_concurrent: Option<u32>,
    pub(crate) max_keys: u32,
}

impl Default for BreakerConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl BreakerConfig {
    /// The defaults, which each method states.
    pub const fn new() -> Self {
        Self {
            failure_rate: 0.5,
            min_calls: 20,
            window: WindowSize::Time(DEFAULT_WINDOW),
            slow_calls: None,
            consecutive_failures: None,
            cooldown: None,
            max_cooldown: None,
            probes: 3,
            max_concurrent: None,
            max_keys: 10_000,
        }
    }

    /// Opens when at least this share of the window failed. Above 0 and at most 1; default 0.5.
    pub const fn failure_rate(mut self, rate: f64) -> Self {
        self.failure_rate = rate;
        self
    }

    /// The calls that the window must hold before any rate is judged. At least 1; default 20.
    pub const fn min_calls(mut self, calls: u32) -> Self {
        self.min_calls = calls;
        self
    }

    /// Judges the calls of this long, rolling in ten steps. At least 1 ms; default 30 s.
    pub const fn window(mut self, length: Duration) -> Self {
        self.window = WindowSize::Time(length);
        self
    }

    /// Judges the last `calls` calls, in place of [`window`](Self::window). From `min_calls` to
    /// 1,000,000.
    pub const fn window_calls(mut self, calls: u32) -> Self {
        self.window = WindowSize::Calls(calls);
        self
    }

    /// Also opens when at least `rate` of the window took `over` or longer. Off by default.
    pub const fn slow_calls(mut self, over: Duration, rate: f64) -> Self {
        self.slow_calls = Some((over, rate));
        self
    }

    /// Also opens on this many failures in a row, whatever `min_calls` is. Off by default.
    pub const fn consecutive_failures(mut self, failures: u32) -> Self {
        self.consecutive_failures = Some(failures);
        self
    }

    /// How long it stays open. Fixed, unless you also set [`max_cooldown`](Self::max_cooldown).
    /// With neither it is 5 s, doubling up to 30 s.
    pub const fn cooldown(mut self, length: Duration) -> Self {
        self.cooldown = Some(length);
        self
    }

    /// Lets the cooldown double after each failed probe, up to this.
    pub const fn max_cooldown(mut self, length: Duration) -> Self {
        self.max_cooldown = Some(length);
        self
    }

    /// The calls admitted while half-open, all of which must succeed. 1 to 10,000; default 3.
    pub const fn probes(mut self, probes: u32) -> Self {
        self.probes = probes;
        self
    }

    /// Calls beyond this many at once get [`Busy`](crate::ErrorKind::Busy), with no queue. Off by
    /// default.
    pub const fn max_concurrent(mut self, calls: u32) -> Self {
        self.max_concurrent = Some(calls);
        self
    }

    /// The most [keyed breakers](crate::Breaker::for_key) to keep. At least 1; default 10,000.
    pub const fn max_keys(mut self, keys: u32) -> Self {
        self.max_keys = keys;
        self
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let check_rate = |setting, rate: f64| {
            let range = "above 0 and at most 1 (for 50%, write 0.5)";
            ConfigError::unless(rate > 0.0 && rate <= 1.0, setting, rate, range)
        };
        let check_length = |setting, length: Duration| {
            ConfigError::unless(!length.is_zero(), setting, length, "above zero")
        };
        let check_count = |setting, count: u32, max: u32| {
            let range =
                if max == u32::MAX { "at least 1".into() } else { format!("from 1 to {max}") };
            ConfigError::unless((1..=max).contains(&count), setting, count, range)
        };

        check_rate("failure_rate", self.failure_rate)?;
        check_count("min_calls", self.min_calls, u32::MAX)?;
        match self.window {
            WindowSize::Time(length) => {
                let valid = length >= Duration::from_millis(1);
                ConfigError::unless(valid, "window", length, "at least 1ms")?;
            }
            WindowSize::Calls(calls) => {
                check_count("window_calls", calls, MAX_WINDOW_CALLS)?;
                let range = format!("at most `window_calls`, which is {calls}");
                ConfigError::unless(self.min_calls <= calls, "min_calls", self.min_calls, range)?;
            }
        }
        if let Some((over, rate)) = self.slow_calls {
            check_length("slow_calls.over", over)?;
            check_rate("slow_calls.rate", rate)?;
        }
        let (cooldown, max_cooldown) = self.cooldowns();
        check_length("cooldown", cooldown)?;
        let range = format!("at least `cooldown`, which is {cooldown:?}");
        ConfigError::unless(max_cooldown >= cooldown, "max_cooldown", max_cooldown, range)?;
        check_count("consecutive_failures", self.consecutive_failures.unwrap_or(1), u32::MAX)?;
        check_count("probes", self.probes, MAX_PROBES)?;
        check_count("max_concurrent", self.max_concurrent.unwrap_or(1), u32::MAX)?;
        check_count("max_keys", self.max_keys, u32::MAX)
    }

    fn cooldowns(&self) -> (Duration, Duration) {
        let max = self.max_cooldown.or(self.cooldown).unwrap_or(DEFAULT_MAX_COOLDOWN);
        (self.cooldown.unwrap_or(DEFAULT_COOLDOWN), max)
    }

    pub(crate) fn cooldown_after(&self, failed_probes: u32) -> Nanos {
        let (first, max) = self.cooldowns();
        nanos(first).saturating_mul(2u64.saturating_pow(failed_probes)).min(nanos(max))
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
