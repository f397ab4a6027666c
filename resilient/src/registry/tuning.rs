//! What a file changes of a function's keys, and the keys that the function has.

use std::time::Duration;

use super::keys::plan_keys;
use crate::base::time::{Nanos, nanos};
use crate::retry::hedge::Hedge;

macro_rules! tuning {
    ($($(#[$doc:meta])* $key:ident($value:ident: $type:ty) $(file($tuned:ty, $read:ident, $needs:ident))? => |$plan:ident| $set:expr;)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub(crate) struct Tuning {
            $($(pub(crate) $key: Option<$tuned>,)?)*
            /// It is in no plan, which it would make larger for every call.
            pub(crate) hedge: Option<Hedge>,
        }

        impl Tuning {
            /// Without the keys that the code lacks.
            pub(crate) fn within(self, code: &Declared) -> Self {
                Self {
                    $($($key: self.$key.filter(|_| code.has(Needed::$needs)),)?)*
                    hedge: self.hedge.filter(|_| code.has(Needed::Hedge)),
                }
            }

            /// Each key that it sets, for the log and for messages.
            #[cfg(feature = "serde")]
            pub(crate) fn described(&self) -> Vec<(&'static str, String)> {
                let all = [
                    $($(self.$key.map(|it: $tuned| (stringify!($key), format!("{it:?}"))),)?)*
                    self.hedge.map(|hedge| ("hedge", hedge.described())),
                ];
                all.into_iter().flatten().collect()
            }

            /// The first key that it sets and can't, and what the code lacks for that.
            #[cfg(feature = "serde")]
            pub(crate) fn beyond(&self, code: &Declared) -> Option<(&'static str, Needed)> {
                let all = [
                    $($(self.$key.map(|_| (stringify!($key), Needed::$needs)),)?)*
                    self.hedge.map(|_| ("hedge", Needed::Hedge)),
                ];
                all.into_iter().flatten().find(|(_, needed)| !code.has(*needed))
            }
        }
    };
}

plan_keys!(tuning);

/// What the code must have, for a file to set a key.
#[derive(Clone, Copy)]
pub(crate) enum Needed {
    Timeout,
    Deadline,
    Retries,
    /// `retries` or `persist`.
    Waits,
    Hedge,
}

impl Needed {
    #[cfg(feature = "serde")]
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Deadline => "deadline",
            Self::Retries | Self::Waits => "retries",
            Self::Hedge => "hedge",
        }
    }
}

/// What the code says of one key.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Given {
    No,
    /// As something other than a duration that is known beforehand.
    Yes,
    As(Nanos),
    Percentile,
}

impl From<Hedge> for Given {
    fn from(hedge: Hedge) -> Self {
        if let Hedge::After(delay) = hedge { Self::As(nanos(delay)) } else { Self::Percentile }
    }
}

/// The keys that decide what a file may change. It can't add a key: the code may have no way to
/// return a timeout, or to run its body twice.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Declared {
    pub timeout: Given,
    pub deadline: Given,
    pub retries: Given,
    pub persist: Given,
    pub backoff: Given,
    pub max_backoff: Given,
    pub hedge: Given,
    pub breaker: Given,
}

impl Declared {
    pub const NOTHING: Self = Self {
        timeout: Given::No,
        deadline: Given::No,
        retries: Given::No,
        persist: Given::No,
        backoff: Given::No,
        max_backoff: Given::No,
        hedge: Given::No,
        breaker: Given::No,
    };

    pub(crate) fn has(&self, needed: Needed) -> bool {
        match needed {
            Needed::Timeout => self.timeout != Given::No,
            Needed::Deadline => self.deadline != Given::No,
            Needed::Retries => self.retries != Given::No,
            Needed::Waits => self.retries != Given::No || self.persist != Given::No,
            Needed::Hedge => self.hedge != Given::No,
        }
    }

    /// The rules that the macro applies to literals, for a `Policy` and for a file.
    pub(crate) fn check(&self) -> Result<(), String> {
        let known = |key, given| match given {
            Given::As(length) => Some((key, Duration::from_nanos(length))),
            Given::No | Given::Yes | Given::Percentile => None,
        };
        let (timeout, deadline) =
            (known("timeout", self.timeout), known("deadline", self.deadline));
        let limits = || timeout.into_iter().chain(deadline);
        if let Some((key, _)) = limits().find(|(_, limit)| limit.is_zero()) {
            return Err(format!("a `{key}` of zero would fail every call; lengthen it"));
        }
        let backoffs = known("backoff", self.backoff).zip(known("max_backoff", self.max_backoff));
        for ((short, length), (long, limit)) in timeout.zip(deadline).into_iter().chain(backoffs) {
            if length > limit {
                return Err(format!(
                    "`{short}` would be {length:?}, which is longer than `{long}` at {limit:?}; set both"
                ));
            }
        }
        match known("hedge", self.hedge) {
            Some((_, delay)) => limits().find(|(_, limit)| delay >= *limit).map_or(Ok(()), |(key, limit)| {
                Err(format!("a `hedge` of {delay:?} would never start before the `{key}` of {limit:?}; shorten it"))
            }),
            None if self.hedge == Given::Percentile && self.breaker == Given::No => {
                Err("a percentile for `hedge` needs a `breaker`; write a time, such as \"50ms\"".into())
            }
            None => Ok(()),
        }
    }
}

#[cfg(feature = "serde")]
impl Tuning {
    /// The code's keys, with the values that it gives them.
    pub(crate) fn over(self, code: &Declared) -> Declared {
        let or = |tuned: Option<Duration>, given| tuned.map_or(given, |it| Given::As(nanos(it)));
        Declared {
            timeout: or(self.timeout, code.timeout),
            deadline: or(self.deadline, code.deadline),
            backoff: or(self.backoff, code.backoff),
            max_backoff: or(self.max_backoff, code.max_backoff),
            hedge: self.hedge.map_or(code.hedge, Given::from),
            ..*code
        }
    }
}
