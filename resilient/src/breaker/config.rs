//! A breaker's settings and their ranges.

use std::time::Duration;

use crate::base::counters::STEPS;
use crate::base::time::{Nanos, nanos};
use crate::outcome::config_error::ConfigError;

const DEFAULT_WINDOW: Duration = Duration::from_secs(30);
const YEAR: Duration = Duration::from_secs(366 * 24 * 60 * 60);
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
#[derive(Clone, Debug)]
#[must_use]
pub struct BreakerConfig {
    /// `None`, here and below, leaves it to the defaults, which depend on `adaptive`.
    failure_rate: Option<f64>,
    pub(crate) min_calls: u32,
    pub(crate) window: WindowSize,
    pub(crate) slow_calls: Option<(Duration, f64)>,
    consecutive_failures: Option<u32>,
    cooldown: Option<Duration>,
    max_cooldown: Option<Duration>,
    probes: Option<u32>,
    pub(crate) max_concurrent: Option<u32>,
    pub(crate) max_keys: u32,
    pub(crate) adaptive: bool,
    pub(crate) max_rate: Option<(u32, Duration)>,
    pub(crate) burst: Option<u32>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) shared: bool,
    given: Given,
}

macro_rules! settings {
    ($($setting:ident),*) => {
        /// Which settings its owner chose. A file's `[defaults]` fill in the rest.
        #[derive(Clone, Copy, PartialEq)]
        struct Given {
            $($setting: bool),*
        }

        impl Given {
            const NONE: Self = Self { $($setting: false),* };
        }

        impl BreakerConfig {
            /// What it chose itself, and for the rest what `defaults` has.
            pub(crate) fn over(&self, defaults: &Self) -> Self {
                let from = |is_given| if is_given { self } else { defaults };
                Self { $($setting: from(self.given.$setting).$setting,)* given: self.given }
            }

            /// Each setting that it chose itself, for the log.
            #[cfg(feature = "serde")]
            pub(crate) fn described(&self) -> Vec<(&'static str, String)> {
                let all = [$((self.given.$setting, stringify!($setting), plain(self.$setting))),*];
                all.into_iter().filter_map(|(is_given, name, value)| is_given.then_some((name, value))).collect()
            }
        }
    };
}

settings!(
    failure_rate,
    min_calls,
    window,
    slow_calls,
    consecutive_failures,
    cooldown,
    max_cooldown,
    probes,
    max_concurrent,
    max_keys,
    adaptive,
    max_rate,
    burst,
    max_wait,
    shared
);

/// `Debug`, without the `Some(..)`.
#[cfg(feature = "serde")]
fn plain(value: impl std::fmt::Debug) -> String {
    let text = format!("{value:?}");
    text.strip_prefix("Some(").and_then(|text| text.strip_suffix(')')).unwrap_or(&text).into()
}

impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

struct Defaults {
    failure_rate: f64,
    consecutive_failures: Option<u32>,
    cooldown: Duration,
    max_cooldown: Duration,
    probes: u32,
}

const DEFAULTS: Defaults = Defaults {
    failure_rate: 0.5,
    consecutive_failures: None,
    cooldown: Duration::from_secs(5),
    max_cooldown: Duration::from_secs(30),
    probes: 3,
};

/// The limit deals with overload, which leaves the breaker only a dependency that gives nothing.
const ADAPTIVE_DEFAULTS: Defaults = Defaults {
    failure_rate: 0.95,
    consecutive_failures: Some(40),
    cooldown: Duration::from_millis(100),
    max_cooldown: Duration::from_millis(800),
    probes: 1,
};

impl PartialEq for BreakerConfig {
    /// A default that is spelt out equals one that is left out.
    fn eq(&self, other: &Self) -> bool {
        let opening =
            |c: &Self| (c.rate_to_open(), c.min_calls, c.window, c.slow_calls, c.run_to_open());
        let recovery = |c: &Self| (c.cooldown, c.max_cooldown, c.probes_to_close());
        let limits = |c: &Self| {
            (c.max_concurrent, c.max_keys, c.adaptive, c.max_rate, c.burst.unwrap_or(1), c.max_wait)
        };
        (opening(self), recovery(self), limits(self), self.shared)
            == (opening(other), recovery(other), limits(other), other.shared)
    }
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
            failure_rate: None,
            min_calls: 20,
            window: WindowSize::Time(DEFAULT_WINDOW),
            slow_calls: None,
            consecutive_failures: None,
            cooldown: None,
            max_cooldown: None,
            probes: None,
            max_concurrent: None,
            max_keys: 10_000,
            adaptive: false,
            max_rate: None,
            burst: None,
            max_wait: None,
            shared: false,
            given: Given::NONE,
        }
    }

    /// Opens when at least this share of the window failed. Above 0 and at most 1; default 0.5.
    pub const fn failure_rate(mut self, rate: f64) -> Self {
        self.failure_rate = Some(rate);
        self.given.failure_rate = true;
        self
    }

    /// The calls that the window must hold before any rate is judged. At least 1; default 20.
    pub const fn min_calls(mut self, calls: u32) -> Self {
        self.min_calls = calls;
        self.given.min_calls = true;
        self
    }

    /// Judges the calls of this long, rolling in ten steps. At least 1 ms; default 30 s.
    pub const fn window(mut self, length: Duration) -> Self {
        self.window = WindowSize::Time(length);
        self.given.window = true;
        self
    }

    /// Judges the last `calls` calls, in place of [`window`](Self::window). From `min_calls` to
    /// 1,000,000.
    pub const fn window_calls(mut self, calls: u32) -> Self {
        self.window = WindowSize::Calls(calls);
        self.given.window = true;
        self
    }

    /// Also opens when at least `rate` of the window took `over` or longer. Off by default.
    pub const fn slow_calls(mut self, over: Duration, rate: f64) -> Self {
        self.slow_calls = Some((over, rate));
        self.given.slow_calls = true;
        self
    }

    /// Also opens on this many failures in a row, whatever `min_calls` is. Off by default.
    pub const fn consecutive_failures(mut self, failures: u32) -> Self {
        self.consecutive_failures = Some(failures);
        self.given.consecutive_failures = true;
        self
    }

    /// How long it stays open. Fixed, unless you also set [`max_cooldown`](Self::max_cooldown).
    /// With neither it is 5 s, doubling up to 30 s.
    pub const fn cooldown(mut self, length: Duration) -> Self {
        self.cooldown = Some(length);
        self.given.cooldown = true;
        self
    }

    /// Lets the cooldown double after each failed probe, up to this.
    pub const fn max_cooldown(mut self, length: Duration) -> Self {
        self.max_cooldown = Some(length);
        self.given.max_cooldown = true;
        self
    }

    /// The calls admitted while half-open, all of which must succeed. 1 to 10,000; default 3.
    pub const fn probes(mut self, probes: u32) -> Self {
        self.probes = Some(probes);
        self.given.probes = true;
        self
    }

    /// Calls beyond this many at once get [`Busy`](crate::ErrorKind::Busy), unless a place comes free
    /// within [`max_wait`](Self::max_wait). Off by default.
    pub const fn max_concurrent(mut self, calls: u32) -> Self {
        self.max_concurrent = Some(calls);
        self.given.max_concurrent = true;
        self
    }

    /// The most [keyed breakers](crate::Breaker::for_key) to keep. At least 1; default 10,000.
    pub const fn max_keys(mut self, keys: u32) -> Self {
        self.max_keys = keys;
        self.given.max_keys = true;
        self
    }

    /// Finds out how much the dependency can take, and sends that much. Off by default.
    ///
    /// While attempts are queueing at the dependency until they time out, it limits how many run at
    /// once, and the rest get [`Busy`](crate::ErrorKind::Busy). At other times there is no limit. It
    /// needs the function to have a `timeout` or a deadline, or the breaker to have `slow_calls`.
    ///
    /// It also changes the defaults, so that the breaker opens only when next to nothing succeeds:
    /// a `failure_rate` of 0.95 or 40 `consecutive_failures`, one probe, and a cooldown of 100 ms that
    /// doubles up to 800 ms. A setting that you give wins.
    pub const fn adaptive(mut self, adaptive: bool) -> Self {
        self.adaptive = adaptive;
        self.given.adaptive = true;
        self
    }

    /// At most this many attempts in each `per`, evenly spaced, retries included. Off by default.
    ///
    /// A call waits for its turn, for up to [`max_wait`](Self::max_wait). An ignored verdict with a
    /// `retry_after`, such as a 429's, pauses every caller for that long, up to a minute.
    pub const fn max_rate(mut self, attempts: u32, per: Duration) -> Self {
        self.max_rate = Some((attempts, per));
        self.given.max_rate = true;
        self
    }

    /// Under `max_rate`, this many attempts may go at once after a quiet spell. Default 1.
    pub const fn burst(mut self, attempts: u32) -> Self {
        self.burst = Some(attempts);
        self.given.burst = true;
        self
    }

    /// The longest that a call waits before it gets [`Busy`](crate::ErrorKind::Busy). By default it
    /// waits up to 5 s for a turn under `max_rate`, and not at all for a place.
    pub const fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = Some(wait);
        self.given.max_wait = true;
        self
    }

    /// Makes `max_rate` the whole fleet's, and opens it when most of the fleet has. Default `false`.
    ///
    /// It is for a named breaker, and does nothing until the process joins a fleet (feature `fleet`).
    pub const fn shared(mut self, shared: bool) -> Self {
        self.shared = shared;
        self.given.shared = true;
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

        check_rate("failure_rate", self.rate_to_open())?;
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
        check_count("probes", self.probes_to_close(), MAX_PROBES)?;
        check_count("max_concurrent", self.max_concurrent.unwrap_or(1), u32::MAX)?;
        check_count("max_keys", self.max_keys, u32::MAX)?;
        self.validate_rate()
    }

    fn validate_rate(&self) -> Result<(), ConfigError> {
        let burst = self.burst.unwrap_or(1);
        let Some((attempts, per)) = self.max_rate else {
            return ConfigError::unless(
                burst == 1,
                "burst",
                burst,
                "left out, or given with a `max_rate`",
            );
        };
        let is_valid = attempts > 0 && (Duration::from_millis(1)..=YEAR).contains(&per);
        let range = "at least one attempt, in a time from 1ms to a year";
        ConfigError::unless(is_valid, "max_rate", format_args!("{attempts}/{per:?}"), range)?;
        let is_valid = burst > 0 && (per / attempts).saturating_mul(burst) <= YEAR;
        ConfigError::unless(is_valid, "burst", burst, "at least 1, and at most a year's attempts")
    }

    fn defaults(&self) -> &Defaults {
        if self.adaptive { &ADAPTIVE_DEFAULTS } else { &DEFAULTS }
    }

    pub(crate) fn rate_to_open(&self) -> f64 {
        self.failure_rate.unwrap_or(self.defaults().failure_rate)
    }

    pub(crate) fn run_to_open(&self) -> Option<u32> {
        self.consecutive_failures.or(self.defaults().consecutive_failures)
    }

    pub(crate) fn probes_to_close(&self) -> u32 {
        self.probes.unwrap_or(self.defaults().probes)
    }

    fn cooldowns(&self) -> (Duration, Duration) {
        let max = self.max_cooldown.or(self.cooldown).unwrap_or(self.defaults().max_cooldown);
        (self.cooldown.unwrap_or(self.defaults().cooldown), max)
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

    #[cfg(feature = "fleet")]
    pub(crate) fn is_counted_in_calls(&self) -> bool {
        matches!(self.window, WindowSize::Calls(_))
    }

    pub(crate) fn slow_threshold(&self) -> Nanos {
        self.slow_calls.map_or(Nanos::MAX, |(over, _)| nanos(over))
    }
}
