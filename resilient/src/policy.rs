//! The attribute's keys as a value, for call sites that are not functions.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::call::Call;
use crate::call::choice::AsBreaker;
use crate::call::choice::Choice;
use crate::call::drive::{Extras, Hooks, Signal};
use crate::call::keep::{KeepErrors, KeepNothing};
use crate::call::name::Naming;
use crate::call::plan::Plan;
use crate::call::setup::Setup;
use crate::call::site::Site;
use crate::outcome::call::CallOutcome;
use crate::outcome::cause::Cause;
use crate::outcome::config_error::ConfigError;
use crate::outcome::error::Error;
use crate::outcome::has_verdict::HasVerdict;
use crate::outcome::priority::Priority;
use crate::outcome::verdict::Verdict;
use crate::registry::keys::plan_keys;
use crate::registry::tuning::{Declared, Given};
use crate::retry::hedge::Hedge;

/// Timeouts, retries and a breaker for any async block.
///
/// Each method means what the [attribute's key](macro@crate::resilient) of that name does, and both
/// run on the same code. Build one and keep it: without a breaker or a `budget`, a policy and its
/// clones have a retry budget of their own, which a new policy would start afresh. A clone is cheap,
/// and keeps what the policy has looked up.
///
/// ```
/// use resilient::Policy;
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
/// let policy = Policy::new().timeout(Duration::from_secs(1)).retries(3).breaker("orders");
/// let total = policy.call(|| async { std::io::Result::Ok(42) }).await?;
/// # assert_eq!(total, 42);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    site: Arc<Site>,
    plan: Plan,
    is_valid: bool,
    hedge: Option<Hedge>,
    hooks: Hooks,
    #[cfg(feature = "stream")]
    pub(crate) idle_timeout: Option<Duration>,
    breaker: Option<Choice>,
    key: Option<Arc<str>>,
    budget: Option<&'static str>,
}

impl Default for Policy {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $key:ident($value:ident: $type:ty) $(file($tuned:ty, $read:ident, $needs:ident))? => |$plan:ident| $set:expr;)*) => {$(
        $(#[$doc])*
        pub fn $key(self, $value: $type) -> Self {
            Self { plan: self.plan.$key($value), ..self }.declare()
        }
    )*};
}

impl Policy {
    /// A policy that only runs the call, once.
    #[track_caller]
    pub fn new() -> Self {
        let site = Site::new(Naming::Policy(None), Declared::NOTHING);
        // Made now, so that a clone that is given another breaker still shares it.
        site.unnamed_budget();
        Self {
            site: Arc::new(site),
            plan: Plan::NOTHING,
            is_valid: true,
            hedge: None,
            hooks: Hooks::default(),
            #[cfg(feature = "stream")]
            idle_timeout: None,
            breaker: None,
            key: None,
            budget: None,
        }
    }

    plan_keys!(methods);

    /// Is called before each retry, with the wait. A policy serves results of any type, so it is shown
    /// the result's verdict.
    pub fn on_retry(
        mut self,
        on_retry: impl Fn(Cause<Verdict, Verdict>, Duration) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_retry = Some(Arc::new(on_retry));
        self
    }

    /// Once a future from `signal` completes, a call waits no longer, and returns its last result. Each call
    /// makes a future of its own. An attempt that is running is not interrupted.
    ///
    /// [`call_with`](Self::call_with) keeps no result, so there the call ends as [`Busy`](crate::ErrorKind::Busy).
    pub fn retry_until<F: Future + Send + 'static>(
        mut self,
        signal: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        self.hooks.retry_until = Some(Arc::new(move || {
            let signal = signal();
            Signal(Mutex::new(Box::pin(async move { drop(signal.await) })))
        }));
        self
    }

    /// Who the call is for. Under a limit, tenants take turns. By default it is the caller's.
    pub fn tenant(self, tenant: impl std::fmt::Display) -> Self {
        Self { plan: self.plan.tenant(&tenant), ..self }
    }

    /// Its name in logs, errors, the snapshot and the metrics, and under `[policies]` in a file.
    pub fn name(mut self, name: &'static str) -> Self {
        Arc::make_mut(&mut self.site).rename_policy(name);
        self.declare()
    }

    /// Checks its times by the rules that make the attribute's compile errors, such as a `timeout` of zero.
    ///
    /// Call it at start-up if they come from outside. A policy that fails still runs, and logs why.
    ///
    /// ```
    /// # use {resilient::Policy, std::time::Duration};
    /// let policy = Policy::new().timeout(Duration::from_secs(5)).deadline(Duration::from_secs(1));
    /// assert!(policy.check().is_err());
    /// ```
    pub fn check(&self) -> Result<(), ConfigError> {
        let name = || self.site.function().name();
        let checked = self.site.declared.check();
        #[cfg(feature = "stream")]
        let checked = checked.and(match self.idle_timeout {
            Some(Duration::ZERO) => {
                Err("an `idle_timeout` of zero would end every stream; lengthen it".into())
            }
            _ => Ok(()),
        });
        checked.map_err(|problem| ConfigError::new(problem).of("policy", name()))
    }

    /// Notes which keys a file may change.
    fn declare(mut self) -> Self {
        let given = |is_given| if is_given { Given::Yes } else { Given::No };
        let declared = Declared {
            timeout: self.plan.timeout.get().map_or(Given::No, Given::As),
            deadline: self.plan.deadline.get().map_or(Given::No, Given::As),
            retries: given(self.plan.has_retries),
            persist: given(self.plan.retries.persist),
            backoff: if self.plan.has_backoff {
                Given::As(self.plan.retries.backoff.first)
            } else {
                Given::No
            },
            max_backoff: self.plan.retries.backoff.max.get().map_or(Given::No, Given::As),
            hedge: self.hedge.map_or(Given::No, Given::from),
            breaker: given(self.breaker.is_some()),
        };
        if declared != self.site.declared {
            Arc::make_mut(&mut self.site).declared = declared;
            self.is_valid = declared.check().is_ok();
        }
        if self.site.name().is_some() {
            *self.site.function().declared.write() = Some(declared);
        }
        self
    }

    /// Starts a second attempt if the first has run this long: a `Duration`, or a [`Hedge`] percentile.
    ///
    /// Hedges are for reads: none starts beside a write, unless the policy has `idempotent(true)`.
    pub fn hedge(self, after: impl Into<Hedge>) -> Self {
        Self { hedge: Some(after.into()), plan: self.plan.hedged(), ..self }.declare()
    }

    /// Retries without a budget, so that only `retries` and the breaker bound the attempts.
    pub fn no_budget(self) -> Self {
        Self { plan: self.plan.no_budget(), ..self }
    }

    /// The breaker: a name, or a `&Breaker`.
    pub fn breaker(mut self, breaker: impl AsBreaker) -> Self {
        Arc::make_mut(&mut self.site).forget_names();
        Self { breaker: Some(breaker.choice()), ..self }.declare()
    }

    /// Uses the breaker's [keyed breaker](crate::Breaker::for_key) for this value, if there is a breaker.
    pub fn key(self, key: impl std::fmt::Display) -> Self {
        Self { key: Some(key.to_string().into()), ..self }
    }

    /// The name of the retry budget. By default it is the breaker's name.
    pub fn budget(mut self, name: &'static str) -> Self {
        Arc::make_mut(&mut self.site).forget_names();
        self.plan.retries.has_budget = true;
        Self { budget: Some(name), ..self }
    }

    /// Runs the future that `attempt` makes, and a new one for each retry.
    ///
    /// That future can't borrow mutably from `attempt`. For a `&mut`, use the attribute. The error
    /// is [`Classify`](crate::Classify), or anyhow's or eyre's. For any other, use [`call_with`](Self::call_with).
    pub async fn call<T, E, F, How>(&self, attempt: impl FnMut() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: HasVerdict<How> + From<Error>,
    {
        let classify =
            |result: &Result<T, E>| result.as_ref().err().map_or(Verdict::healthy(), E::__verdict);
        let describe = |result: &Result<T, E>| result.as_ref().err()?.__log_text();
        let setup = self.setup();
        let mut call = Call::new(&setup);
        let output = call
            .drive(
                self.extras(),
                KeepErrors::default(),
                attempt,
                classify,
                describe,
                Call::settle_as,
            )
            .await;
        call.finish(output, Into::into)
    }

    /// Like [`call`](Self::call), but `classify` judges each result, so `E` can be any type. A retry that
    /// is denied does not wait, since a result of any type can't be kept meanwhile. Nor can
    /// [`log_details`](crate::log_details) show its text.
    ///
    /// ```
    /// use resilient::{Cause, Policy, Verdict};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let classify = |result: &Result<u16, ()>| match result {
    ///     Ok(200) => Verdict::healthy(),
    ///     _ => Verdict::failure().retry(),
    /// };
    /// let answer = Policy::new().retries(2).call_with(classify, || async { Ok(503) }).await;
    /// assert!(matches!(answer, Err(Cause::BadValue(503))));
    /// # }
    /// ```
    pub async fn call_with<T, E, F>(
        &self,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        attempt: impl FnMut() -> F,
    ) -> Result<T, Cause<T, E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        let setup = self.setup();
        let mut call = Call::new(&setup);
        match call
            .drive(self.extras(), KeepNothing, attempt, classify, |_| None, Call::settle_as)
            .await
        {
            Some(Ok(value)) if call.outcome() == CallOutcome::Answered => Ok(value),
            output => Err(call.cause(output)),
        }
    }

    pub(crate) fn extras(&self) -> Extras<'_> {
        Extras::new(self.hedge, &self.hooks)
    }

    pub(crate) fn setup(&self) -> Setup<'_> {
        let mut setup = Setup::new(&self.site, self.plan, self.breaker.clone(), self.budget);
        if !self.is_valid && setup.function.plan_warnings.allows(setup.started) {
            let error = self.check().err().map(|error| error.to_string());
            tracing::warn!(target: "resilient", error, call_site = %self.site.location, "this policy is wrong");
        }
        if let Some(key) = &self.key {
            setup.use_key(key);
        }
        setup
    }
}
