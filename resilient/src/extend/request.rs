//! One call through a policy, as a client's layer makes it.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::base::time::{Limit, Tick, nanos};
use crate::call::Call;
use crate::call::drive::Extras;
use crate::call::keep::KeepAll;
use crate::call::permit::Permit;
use crate::call::setup::Setup;
use crate::outcome::error::Error;
use crate::outcome::verdict::Verdict;
use crate::policy::Policy;

/// What a layer knows of its client's results. See [`Request::send`].
pub trait Protocol<T, E> {
    /// The verdict on an attempt's result.
    fn verdict(&self, result: &Result<T, E>) -> Verdict;

    /// What [`log_details`](crate::log_details) logs of a result that is not healthy.
    fn log_text(&self, _result: &Result<T, E>) -> Option<String> {
        None
    }

    /// Is called after each attempt, and says whether the request could be sent again. One whose body has been
    /// streamed past its buffer can't.
    fn rewind(&self) -> bool {
        true
    }

    /// Is shown each healthy response. If its real verdict is still to come, as in trailers, take the attempt's
    /// `permit` and give it to the body.
    fn hold(&self, _response: &mut T, _permit: impl FnOnce() -> Permit) {}
}

/// One request of a client's layer, which may change what its [`Policy`] says. Its time runs from [`new`](Self::new).
///
/// ```
/// use resilient::extend::{Protocol, Request, exchange};
/// use resilient::{Policy, Verdict};
/// use std::io;
///
/// struct Statuses;
///
/// impl Protocol<u16, io::Error> for Statuses {
///     fn verdict(&self, result: &io::Result<u16>) -> Verdict {
///         result.as_ref().map_or_else(resilient::extend::verdict_on, |it| Verdict::from_status(*it))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let policy = Policy::new().retries(2).breaker("hosts");
/// let mut request = Request::new(&policy);
/// request.key("example.com");
/// let last = request.send(&Statuses, || exchange(true, || async { Ok(503) })).await;
/// assert_eq!(last.unwrap(), 503);
/// # }
/// ```
#[must_use]
pub struct Request<'a> {
    setup: Setup<'a>,
    extras: Extras<'a>,
}

impl<'a> Request<'a> {
    /// It has all of the policy's keys.
    pub fn new(policy: &'a Policy) -> Self {
        Self { setup: policy.setup(), extras: policy.extras() }
    }

    /// As [`Policy::key`].
    pub fn key(&mut self, key: impl Display) {
        self.setup.use_key(&key);
    }

    /// As [`Policy::cost`].
    pub fn cost(&mut self, cost: u64) {
        self.setup.plan = self.setup.plan.cost(cost);
    }

    /// As [`Policy::tenant`].
    pub fn tenant(&mut self, tenant: impl Display) {
        self.setup.plan = self.setup.plan.tenant(&tenant);
    }

    /// Shortens its `deadline` to this, if that is shorter.
    pub fn within(&mut self, limit: Duration) {
        self.setup.plan.deadline = self.setup.plan.deadline.min(Limit::of(nanos(limit)));
    }

    /// For a request that can't be sent twice.
    pub fn no_retries(&mut self) {
        self.setup.plan.retries.max = 0;
        self.no_hedge();
    }

    /// For a request that can't be sent twice at once.
    pub fn no_hedge(&mut self) {
        self.extras.hedge = None;
    }

    /// When its own `deadline` passes. That leaves out its caller's, since a response may outlive its caller.
    pub fn deadline(&self) -> Option<tokio::time::Instant> {
        Some(self.setup.own_deadline()).filter(|at| *at < Tick::LATEST).map(Tick::instant)
    }

    /// Runs the future that `attempt` makes, and a new one for each retry. It returns the last result, even one that
    /// is `Ok` and unhealthy.
    ///
    /// If the policy has retries and the request fails, the functions around it don't retry. They could not see
    /// that the peer has asked for a long wait, or that a body can't be sent again.
    pub async fn send<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        self,
        protocol: &impl Protocol<T, E>,
        attempt: impl FnMut() -> F,
    ) -> Result<T, E> {
        let mut call = Call::new(&self.setup);
        let driving = call.drive(
            self.extras,
            KeepAll::default(),
            attempt,
            |result| protocol.verdict(result),
            |result| protocol.log_text(result),
            |call, output, seen| {
                let mut is_open = false;
                if let (Some(Ok(response)), true) = (output.as_mut(), seen.is_healthy()) {
                    protocol.hold(response, || {
                        is_open = true;
                        call.pass_permit_on()
                    });
                }
                if is_open || protocol.rewind() {
                    call.settle_as(output, seen)
                } else {
                    call.settle_as_last(output, seen);
                    false
                }
            },
        );
        let output = driving.await;
        call.give_up_if_failed();
        call.finish(output, Into::into)
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("plan", &self.setup.plan).finish_non_exhaustive()
    }
}
