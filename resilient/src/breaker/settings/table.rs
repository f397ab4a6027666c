//! Every setting of a breaker. Its entry gives the builder, the file, the layers and the log all
//! that they need.

use std::time::Duration;

use super::{BreakerConfig, DEFAULT_WINDOW, WindowSize};
use crate::outcome::config_error::ConfigError;

const MIN_CALLS: u32 = 20;
const COOLDOWN: Duration = Duration::from_millis(100);
const MAX_COOLDOWN: Duration = Duration::from_millis(800);
const MILLISECOND: Duration = Duration::from_millis(1);
const YEAR: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// An entry is the setting's name and type, its default, its check, and the methods that set it. Each
/// method is also a key of the file, and says which kind of [`super::Method`] it is.
macro_rules! settings {
    ($(
        $name:ident: $type:ty {
            default: $default:expr,
            check: $check:expr,
            $($(#[$doc:meta])* $kind:ident $method:ident($($argument:ident: $of:ty),*) => $value:expr,)+
        }
    )*) => {
        /// What one source has set.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub(crate) struct Layer {
            $($name: Option<$type>,)*
        }

        /// The values in force.
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) struct Settings {
            $(pub(crate) $name: $type,)*
            /// Whether an error with no verdict is a failure like any other.
            pub(crate) trusts_every_error: bool,
        }

        #[cfg(feature = "serde")]
        pub(crate) const METHODS: &[(&str, super::Method)] =
            &[$($((stringify!($method), super::Method::$kind(BreakerConfig::$method)),)+)*];

        impl BreakerConfig {$($(
            $(#[$doc])*
            pub const fn $method(mut self, $($argument: $of),*) -> Self {
                self.given.$name = Some($value);
                self.shown.$name = self.given.$name;
                self
            }
        )+)*}

        impl Layer {
            pub(crate) const EMPTY: Self = Self { $($name: None,)* };

            pub(crate) fn over(&self, lower: &Self) -> Self {
                Self { $($name: self.$name.or(lower.$name),)* }
            }

            /// The library's defaults fill in the rest.
            pub(crate) fn settings(&self) -> Settings {
                Settings { $($name: self.$name.unwrap_or_else(|| {
                    let default: fn(&Self) -> $type = $default;
                    default(self)
                }),)* trusts_every_error: self.says_how_many_failures() }
            }

            pub(crate) fn check(&self) -> Checked {
                let settings = self.settings();
                $(
                    let check: fn(&str, $type, &Settings, &Self) -> Checked = $check;
                    check(stringify!($name), settings.$name, &settings, self)?;
                )*
                Ok(())
            }

            /// Each setting that it has, for the log.
            #[cfg(feature = "serde")]
            pub(crate) fn described(&self) -> Vec<(&'static str, String)> {
                let all = [$(self.$name.map(|value| (stringify!($name), super::describe(value)))),*];
                all.into_iter().flatten().collect()
            }
        }
    };
}

settings! {
    failure_rate: f64 {
        default: |layer| layer.if_classic(0.5, 0.95),
        check: |name, rate, _, _| share(name, rate),
        /// Opens when at least this share of the window failed. Above 0 and at most 1; default 0.95.
        ///
        /// Unless this or [`consecutive_failures`](Self::consecutive_failures) is given, errors that have no
        /// [verdict](crate::Verdict) open it only once a success is long overdue, since each may be a "not found".
        Share failure_rate(rate: f64) => rate,
    }
    min_calls: u32 {
        default: |_| MIN_CALLS,
        check: |name, calls, _, _| count(name, calls, u32::MAX),
        /// The calls that the window must hold before any rate is judged. At least 1; default 20.
        Count min_calls(calls: u32) => calls,
    }
    window: WindowSize {
        default: |_| WindowSize::Time(DEFAULT_WINDOW),
        check: |name, size, settings, _| match size {
            WindowSize::Time(length) => {
                ConfigError::unless(length >= MILLISECOND, name, length, "at least 1ms")
            }
            WindowSize::Calls(calls) => {
                count("window_calls", calls, 1_000_000)?;
                let range = format!("at most `window_calls`, which is {calls}");
                ConfigError::unless(settings.min_calls <= calls, "min_calls", settings.min_calls, range)
            }
        },
        /// Judges the calls of this long, rolling in ten steps. At least 1 ms; default 30 s.
        Time window(length: Duration) => WindowSize::Time(length),
        /// Judges the last `calls` calls, in place of [`window`](Self::window). From `min_calls` to
        /// 1,000,000.
        Count window_calls(calls: u32) => WindowSize::Calls(calls),
    }
    slow_calls: Option<(Duration, f64)> {
        default: |_| None,
        check: |_, slow, _, _| slow.map_or(Ok(()), |(over, rate)| {
            above_zero("slow_calls.over", over).and(share("slow_calls.rate", rate))
        }),
        /// Also opens when at least `rate` of the window took `over` or longer. Off by default.
        Slow slow_calls(over: Duration, rate: f64) => Some((over, rate)),
        /// Turns off a [`slow_calls`](Self::slow_calls) that `[defaults]` has.
        Off no_slow_calls() => None,
    }
    consecutive_failures: Option<u32> {
        default: |layer| layer.if_classic(None, Some(layer.min_calls.unwrap_or(0).max(MIN_CALLS).saturating_mul(2))),
        check: |name, failures, _, _| count(name, failures.unwrap_or(1), u32::MAX),
        /// Also opens on this many failures in a row, whatever `min_calls` is. By default it is 40, or twice
        /// `min_calls` if that is more.
        ///
        /// Errors must also be `failure_rate`, or 0.9 if that is less, of the errors and the running attempts together.
        Count consecutive_failures(failures: u32) => Some(failures),
        /// Turns off [`consecutive_failures`](Self::consecutive_failures), wherever that came from.
        Off no_consecutive_failures() => None,
    }
    cooldown: Duration {
        default: |layer| layer.if_classic(Duration::from_secs(5), COOLDOWN),
        check: |name, length, _, _| above_zero(name, length),
        /// How long it stays open. Fixed, unless you also set [`max_cooldown`](Self::max_cooldown).
        /// With neither it is 100 ms, doubling up to 800 ms. A quiet service probes less often.
        Time cooldown(length: Duration) => length,
    }
    max_cooldown: Duration {
        default: |layer| {
            let by_default = layer.if_classic(Duration::from_secs(30), MAX_COOLDOWN);
            layer.cooldown.unwrap_or(by_default)
        },
        check: |name, length, Settings { cooldown, .. }, _| {
            let range = format!("at least `cooldown`, which is {cooldown:?}");
            ConfigError::unless(length >= *cooldown, name, length, range)
        },
        /// Lets the cooldown double after each failed probe, up to this.
        Time max_cooldown(length: Duration) => length,
    }
    probes: u32 {
        default: |layer| layer.if_classic(3, 1),
        check: |name, probes, _, _| count(name, probes, 10_000),
        /// The calls admitted while half-open, all of which must succeed. 1 to 10,000; default 1.
        Count probes(probes: u32) => probes,
    }
    max_concurrent: Option<u32> {
        default: |_| None,
        check: |name, calls, _, _| count(name, calls.unwrap_or(1), u32::MAX),
        /// Calls beyond this many at once get [`Busy`](crate::ErrorKind::Busy), unless a slot comes free
        /// within [`max_wait`](Self::max_wait). Off by default.
        Count max_concurrent(calls: u32) => Some(calls),
        /// Turns off a [`max_concurrent`](Self::max_concurrent) that `[defaults]` has.
        Off no_max_concurrent() => None,
    }
    max_keys: u32 {
        default: |_| 10_000,
        check: |name, keys, _, _| count(name, keys, u32::MAX),
        /// The most [keyed breakers](crate::Breaker::for_key) to keep. At least 1; default 10,000.
        Count max_keys(keys: u32) => keys,
    }
    adaptive: bool {
        default: |layer| layer.if_classic(false, true),
        check: |_, _, _, _| Ok(()),
        /// Finds out how much an overloaded dependency can take, and sends that much. On by default.
        ///
        /// While a queue is growing at the dependency, it limits how many attempts run at once. The rest wait,
        /// for as long as their timeouts and retries would have taken. Once waiting has proved futile, they get [`Busy`](crate::ErrorKind::Busy)
        /// quickly. At other times there is no limit. `false` turns off only this limit.
        Flag adaptive(adaptive: bool) => adaptive,
    }
    classic_defaults: bool {
        default: |_| false,
        check: |_, _, _, _| Ok(()),
        /// Takes what is left out from [`classic`](Self::classic). Default `false`.
        Flag classic_defaults(classic: bool) => classic,
    }
    max_rate: Option<(u32, Duration)> {
        default: |_| None,
        check: |name, rate, _, _| rate.map_or(Ok(()), |(attempts, per)| {
            let is_valid = attempts > 0 && (MILLISECOND..=YEAR).contains(&per);
            let range = "at least one attempt, in a time from 1ms to a year";
            ConfigError::unless(is_valid, name, format_args!("{attempts}/{per:?}"), range)
        }),
        /// At most this many attempts in each `per`, evenly spaced, retries included. Off by default.
        ///
        /// A call waits for its turn, for up to [`max_wait`](Self::max_wait). An ignored verdict with a
        /// `retry_after`, such as a 429's, pauses every caller for that long, up to a minute.
        Rate max_rate(attempts: u32, per: Duration) => Some((attempts, per)),
        /// Turns off a [`max_rate`](Self::max_rate) that `[defaults]` has.
        Off no_max_rate() => None,
    }
    burst: u32 {
        default: |_| 1,
        check: |name, burst, _, layer| match layer.max_rate {
            None => ConfigError::unless(burst == 1, name, burst, "left out, or given with a `max_rate`"),
            // A higher layer has turned the rate off, and its burst with it.
            Some(None) => Ok(()),
            Some(Some((attempts, per))) => {
                let is_valid = burst > 0 && (per / attempts).saturating_mul(burst) <= YEAR;
                ConfigError::unless(is_valid, name, burst, "at least 1, and at most a year's attempts")
            }
        },
        /// Under `max_rate`, this many attempts may go at once after a quiet spell. Default 1, or all of them under `shed`.
        Count burst(attempts: u32) => attempts,
    }
    max_cost: Option<(u64, Duration)> {
        default: |_| None,
        check: |name, quota, _, _| quota.map_or(Ok(()), |(cost, per)| {
            let is_valid = cost > 0 && (MILLISECOND..=YEAR).contains(&per);
            let range = "at least 1, in a time from 1ms to a year";
            ConfigError::unless(is_valid, name, format_args!("{cost}/{per:?}"), range)
        }),
        /// The attempts of any span of `per` cost at most this much together. Off by default.
        ///
        /// Each reserves its [`cost`](macro@crate::resilient#cost-tenant), and [`spent`](crate::spent) corrects that.
        /// What was spent comes back after `per`, and 0.4% more.
        Cost max_cost(cost: u64, per: Duration) => Some((cost, per)),
        /// Turns off a [`max_cost`](Self::max_cost) that `[defaults]` has.
        Off no_max_cost() => None,
    }
    learn_quota: bool {
        default: |_| false,
        check: |_, _, _, _| Ok(()),
        /// Says that this breaker, or each of its keys, stands for one quota of unknown size. Default `false`.
        ///
        /// Throttles then teach it a rate that all callers keep to, and it obeys what headers say is remaining:
        ///
        /// | Peer | Headers |
        /// |---|---|
        /// | the IETF's drafts, GitLab | `RateLimit`; `RateLimit-Remaining` and `RateLimit-Reset` |
        /// | GitHub, Discord, OpenRouter | `x-ratelimit-remaining` and `x-ratelimit-reset` |
        /// | OpenAI, Azure OpenAI | the same two, ending in `-requests` and in `-tokens` |
        /// | Anthropic | `anthropic-ratelimit-requests-remaining` and `-reset`, and the same for `tokens`, `input-tokens` and `output-tokens` |
        Flag learn_quota(learn: bool) => learn,
    }
    max_wait: Option<Duration> {
        default: |_| None,
        check: |_, _, _, _| Ok(()),
        /// The longest that a call waits before it gets [`Busy`](crate::ErrorKind::Busy). By default a batch
        /// waits while its quota keeps serving, a queue that goes on growing waits 5 s, and nobody waits under `max_concurrent`. Under the adaptive limit, or
        /// nested in another call on the same breaker, it waits while it has time left for its attempt.
        Time max_wait(wait: Duration) => Some(wait),
    }
    shared: bool {
        default: |_| false,
        check: |_, _, _, _| Ok(()),
        /// Makes `max_rate` and `max_cost` the whole fleet's, and opens it when most of the fleet has. Default `false`.
        ///
        /// It is for a named breaker, in a process that has joined a fleet (feature `fleet`). Of members' quotas that
        /// differ, the lowest holds. A member spends its part of `max_cost` evenly, with no burst.
        Flag shared(shared: bool) => shared,
    }
}

impl Layer {
    fn says_how_many_failures(&self) -> bool {
        let is_given = self.failure_rate.is_some() || self.consecutive_failures.flatten().is_some();
        self.if_classic(true, is_given)
    }

    fn if_classic<T>(&self, classic: T, otherwise: T) -> T {
        if self.classic_defaults == Some(true) { classic } else { otherwise }
    }
}

type Checked = Result<(), ConfigError>;

fn share(name: &str, share: f64) -> Checked {
    let range = "above 0 and at most 1 (for 50%, write 0.5)";
    ConfigError::unless(share > 0.0 && share <= 1.0, name, share, range)
}

fn above_zero(name: &str, length: Duration) -> Checked {
    ConfigError::unless(!length.is_zero(), name, length, "above zero")
}

fn count(name: &str, count: u32, max: u32) -> Checked {
    let range = if max == u32::MAX { "at least 1".into() } else { format!("from 1 to {max}") };
    ConfigError::unless((1..=max).contains(&count), name, count, range)
}

impl Layer {
    /// A server's requests come in bunches, as when a page loads its images.
    pub(crate) fn for_a_server(self) -> Self {
        Self { burst: self.burst.or(self.max_rate.flatten().map(|(attempts, _)| attempts)), ..self }
    }
}
