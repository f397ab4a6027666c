//! The settings of one call, as the attribute and `Policy` both build them.

use std::fmt::Display;
use std::time::Duration;

use crate::base::time::{Limit, nanos};
use crate::context::writes::Visibility;
use crate::outcome::caller::{Caller, Tenant};
use crate::outcome::priority::Priority;
use crate::registry::keys::plan_keys;
use crate::registry::tuning::Tuning;
use crate::retry::retries::Retries;

#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(crate) timeout: Limit,
    pub(crate) deadline: Limit,
    pub(crate) retries: Retries,
    pub(crate) cost: u64,
    /// Whether each of these was given, and is not its default.
    pub(crate) has_cost: bool,
    pub(crate) has_retries: bool,
    pub(crate) has_backoff: bool,
    priority: Option<Priority>,
    tenant: Tenant,
    is_hedged: bool,
    pub(crate) falls_back_on_deadline: bool,
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "a time limit is a `Duration` or an `Option<Duration>`, not `{Self}`",
    label = "give a `Duration`, or write a time such as \"1s\""
)]
pub trait AsLimit: Into<Option<Duration>> {}

#[diagnostic::do_not_recommend]
impl AsLimit for Duration {}
#[diagnostic::do_not_recommend]
impl AsLimit for Option<Duration> {}

/// For its error, if the value is of another type.
#[doc(hidden)]
#[inline]
pub fn limit(limit: impl AsLimit) -> Option<Duration> {
    limit.into()
}

#[inline]
fn limit_of(limit: Option<Duration>) -> Limit {
    limit.map_or(Limit::NONE, |limit| Limit::of(nanos(limit)))
}

macro_rules! methods {
    ($($(#[$doc:meta])* $key:ident($value:ident: $type:ty) $(file($tuned:ty, $read:ident, $needs:ident))? => |$plan:ident| $set:expr;)*) => {
        impl Plan {
            $(
                #[inline]
                pub fn $key(self, $value: $type) -> Self {
                    let mut $plan = self;
                    $set;
                    $plan
                }
            )*

            pub(crate) fn tuned(mut self, tuning: Tuning) -> Self {
                $($(self = tuning.$key.map_or(self, |value: $tuned| self.$key(value));)?)*
                self
            }
        }
    };
}

plan_keys!(methods);

impl Plan {
    pub const NOTHING: Self = Self {
        timeout: Limit::NONE,
        deadline: Limit::NONE,
        retries: Retries::NONE,
        cost: 1,
        has_cost: false,
        has_retries: false,
        has_backoff: false,
        priority: None,
        tenant: Tenant::NONE,
        is_hedged: false,
        falls_back_on_deadline: false,
    };

    /// Unless `retries` is given, a call that persists has no end of them.
    #[inline]
    fn set_persist(&mut self, persist: bool) {
        self.retries.persist = persist;
        if !self.has_retries {
            self.retries.max = if persist { u32::MAX } else { 0 };
        }
    }

    #[inline]
    pub fn tenant(mut self, name: &(impl Display + ?Sized)) -> Self {
        self.tenant = Tenant::of(name);
        self
    }

    #[inline]
    pub fn no_budget(mut self) -> Self {
        self.retries.has_budget = false;
        self
    }

    #[inline]
    pub fn hedged(mut self) -> Self {
        self.is_hedged = true;
        self
    }

    #[inline]
    pub fn falls_back_on_deadline(mut self) -> Self {
        self.falls_back_on_deadline = true;
        self
    }

    #[inline]
    pub(crate) fn caller(&self, inherited: Caller) -> Caller {
        Caller {
            priority: self.priority.unwrap_or(inherited.priority),
            tenant: self.tenant.or(inherited.tenant),
        }
    }

    #[inline]
    pub(crate) fn needs_a_budget(&self) -> bool {
        (self.retries.max > 0 || self.is_hedged) && self.retries.has_budget && !self.retries.persist
    }

    /// Whether the whole body is a write.
    #[inline]
    pub(crate) fn is_one_write(&self) -> bool {
        self.retries.idempotent == Some(false)
    }

    #[inline]
    pub(crate) fn visibility_of_writes(&self) -> Visibility {
        match self.retries.idempotent {
            Some(true) => Visibility::Hidden,
            _ if self.retries.max > 0 => Visibility::KeyedAsPlain,
            _ => Visibility::Unchanged,
        }
    }

    /// The limit that the breaker measures a cut-short attempt against. Only a call that has one
    /// ever drops its body.
    #[inline]
    pub(crate) fn own_limit(&self) -> Limit {
        if self.timeout == Limit::NONE { self.deadline } else { self.timeout }
    }

    #[inline]
    pub(crate) fn has_own_limit(&self) -> bool {
        self.timeout.min(self.deadline) != Limit::NONE
    }
}
