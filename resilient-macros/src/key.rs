//! The table of the keys that `#[resilient(..)]` takes.

use crate::value::Kind;

pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// A value to show in a message.
    pub(crate) example: &'static str,
    pub(crate) needs: Prerequisite,
    pub(crate) route: Route,
}

/// What a key does nothing without.
#[derive(Clone, Copy)]
pub(crate) enum Prerequisite {
    Nothing,
    Retries,
    /// A retry or a hedge.
    SecondAttempt,
    Breaker,
}

/// How a key's value reaches the runtime.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    /// Through the method of `Plan` that has the key's name.
    Plan,
    /// Through code in `expand` that asks for this key.
    Own,
}

macro_rules! keys {
    ($($key:ident: $name:literal, $kind:ident, $example:literal, $needs:ident, $route:ident;)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub(crate) enum Key {
            $($key),*
        }

        impl Key {
            pub(crate) const ALL: &[Self] = &[$(Self::$key),*];

            pub(crate) fn spec(self) -> Spec {
                match self {
                    $(Self::$key => Spec {
                        name: $name,
                        kind: Kind::$kind,
                        example: $example,
                        needs: Prerequisite::$needs,
                        route: Route::$route,
                    }),*
                }
            }
        }
    };
}

keys! {
    Timeout:     "timeout",      Duration, "\"1s\"",              Nothing, Plan;
    Deadline:    "deadline",     Duration, "\"5s\"",              Nothing, Plan;
    Retries:     "retries",      Count,    "3",                   Nothing, Plan;
    Backoff:     "backoff",      Duration, "\"100ms\"",           Retries, Plan;
    MaxBackoff:  "max_backoff",  Duration, "\"10s\"",             Retries, Plan;
    MaxRetryAfter: "max_retry_after", Duration, "\"1m\"",       Retries, Plan;
    BackoffFactor: "backoff_factor", Factor, "1.5",               Retries, Plan;
    Jitter:      "jitter",       Flag,     "false",               Retries, Plan;
    Idempotent:  "idempotent",   Flag,     "false",               Nothing, Plan;
    RetryNested: "retry_nested", Flag,     "true",                Retries, Plan;
    Persist:     "persist",      Switch,   "true",                Nothing, Plan;
    RetryUntil:  "retry_until",  Code,     "shutdown.cancelled()", Retries, Own;
    OnRetry:     "on_retry",     Code,     "|cause, wait| ..",    Retries, Own;
    Hedge:       "hedge",        Hedge,    "\"50ms\"",            Nothing, Own;
    Coalesce:    "coalesce",     Code,     "",                    Nothing, Own;
    Priority:    "priority",     Priority, "Priority::Low",       Nothing, Plan;
    Cost:        "cost",         Count,    "tokens",              Breaker, Plan;
    Tenant:      "tenant",       Anything, "team",                Nothing, Plan;
    Breaker:     "breaker",      Name,     "\"orders\"",          Nothing, Own;
    KeyedBy:     "key",          Anything, "host",                Breaker, Own;
    Budget:      "budget",       Budget,   "\"orders\"",          SecondAttempt, Own;
    RetryIf:     "retry_if",     Code,     "|error| ..",          Retries, Own;
    RecordIf:    "record_if",    Code,     "|error| ..",          Breaker, Own;
    Classify:    "classify",     Code,     "|result| ..",         Nothing, Own;
    MapErr:      "map_err",      Code,     "|error| ..",          Nothing, Own;
    Fallback:    "fallback",     Anything, "cached",              Nothing, Own;
    Borrow:      "borrow",       Code,     "",                    Nothing, Own;
    Reuse:       "reuse",        Code,     "",                    Retries, Own;
    Name:        "name",         Title,    "\"load_cart\"",       Nothing, Own;
    Crate:       "crate",        Code,     "path::to::resilient", Nothing, Own;
}

impl Key {
    pub(crate) fn named(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|key| key.name() == word)
    }

    pub(crate) fn name(self) -> &'static str {
        self.spec().name
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
