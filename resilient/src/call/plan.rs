//! The settings of one call, as the attribute and `Policy` both build them.

use std::fmt::Display;
use std::time::Duration;

use crate::base::time::{Limit, nanos};
use crate::context::writes::Visibility;
use crate::outcome::caller::{Caller, Tenant};
use crate::outcome::priority::Priority;
use crate::registry::tuning::Tuning;
use crate::retry::retries::Retries;

#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(crate) timeout: Limit,
    pub(crate) deadline: Limit,
    pub(crate) retries: Retries,
    pub(crate) cost: u64,
    pub(crate) has_cost: bool,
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

#[inline]
fn limit_of(limit: impl AsLimit) -> Limit {
    limit.into().map_or(Limit::NONE, |limit| Limit::of(nanos(limit)))
}

impl Plan {
    pub const NOTHING: Self = Self {
        timeout: Limit::NONE,
        deadline: Limit::NONE,
        retries: Retries::NONE,
        cost: 1,
        has_cost: false,
        priority: None,
        tenant: Tenant::NONE,
        is_hedged: false,
        falls_back_on_deadline: false,
    };

    #[inline]
    pub fn timeout(mut self, limit: impl AsLimit) -> Self {
        self.timeout = limit_of(limit);
        self
    }

    #[inline]
    pub fn deadline(mut self, limit: impl AsLimit) -> Self {
        self.deadline = limit_of(limit);
        self
    }

    #[inline]
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries.max = retries;
        self
    }

    #[inline]
    pub fn backoff(mut self, first: Duration) -> Self {
        self.retries.backoff.first = nanos(first);
        self
    }

    #[inline]
    pub fn max_backoff(mut self, max: Duration) -> Self {
        self.retries.backoff.max = limit_of(max);
        self
    }

    #[inline]
    pub fn max_retry_after(mut self, max: Duration) -> Self {
        self.retries.max_delay = limit_of(max);
        self
    }

    #[inline]
    pub fn jitter(mut self, jitter: bool) -> Self {
        self.retries.backoff.jitter = jitter;
        self
    }

    #[inline]
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.retries.idempotent = Some(idempotent);
        self
    }

    #[inline]
    pub fn retry_nested(mut self, retry: bool) -> Self {
        self.retries.despite_nested = retry;
        self
    }

    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        (self.cost, self.has_cost) = (cost, true);
        self
    }

    #[inline]
    pub fn tenant(mut self, name: &(impl Display + ?Sized)) -> Self {
        self.tenant = Tenant::of(name);
        self
    }

    #[inline]
    pub fn backoff_factor(mut self, factor: f64) -> Self {
        if !factor.is_nan() {
            self.retries.backoff.factor = (factor.clamp(1.0, 10.0) * 1_000.0).round() as u16;
        }
        self
    }

    #[inline]
    pub fn no_budget(mut self) -> Self {
        self.retries.has_budget = false;
        self
    }

    /// It leaves the count as it is.
    #[inline]
    pub fn persist(mut self, persist: bool) -> Self {
        self.retries.persist = persist;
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

    pub(crate) fn tuned(mut self, tuning: Tuning) -> Self {
        macro_rules! set {
            ($($key:ident),*) => { $(self = tuning.$key.map_or(self, |value| self.$key(value));)* };
        }
        set!(
            timeout,
            deadline,
            retries,
            backoff,
            max_backoff,
            max_retry_after,
            backoff_factor,
            jitter
        );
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
