//! The one executor. Only it knows the order of the parts.
//!
//! It is stepped from outside, so that the body can stay inline in the user's function and borrow
//! whatever it likes:
//!
//! ```text
//! let output = loop {
//!     if !call.next_attempt().await { break None }
//!     let mut output = call.run(pin!(Some(body))).await;
//!     if !call.settle(&mut output, classify, describe) { break output }
//! };
//! if call.falls_back(on) { call.answered(fallback) } else { call.finish(output, map_err) }
//! ```

mod attempt;
pub(crate) mod choice;
mod conclude;
pub(crate) mod drive;
mod hedge;
#[cfg(feature = "chaos")]
mod injection;
mod judge;
pub(crate) mod keep;
pub(crate) mod name;
pub(crate) mod permit;
pub(crate) mod plan;
mod replicas;
mod retry;
mod run;
pub(crate) mod settle;
pub(crate) mod setup;
pub(crate) mod share;
pub(crate) mod site;
#[cfg(feature = "stream")]
pub(crate) mod stream;
mod trace;
pub(crate) mod until;
mod wait;
mod writes;

use self::attempt::Attempt;
use self::judge::TimeLimit;
use self::retry::Pending;
use self::setup::Setup;
use crate::base::time::Tick;
use crate::breaker::Breaker;
use crate::breaker::stats::meter::Event;
use crate::context::feedback::{Effect, Feedback};
use crate::context::history::Retrier;
use crate::context::{self, Context, Scope};
use crate::outcome::call::CallOutcome;
use crate::outcome::error::Stop;
use crate::retry::retries::Cost;

/// An attempt's result. `None` if the library ended the attempt, or never began it.
pub type Output<T, E> = Option<Result<T, E>>;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// It has nothing to report.
    Succeeded,
    Ended,
}

/// Dropping it reports to the attempt that it is nested in.
#[doc(hidden)]
pub struct Call<'a> {
    setup: &'a Setup<'a>,
    breaker: Option<&'a Breaker>,
    /// The one that is running, or the last one. Its context lasts from one to the next.
    attempt: Attempt<'a>,
    /// The earlier of its own and its caller's.
    deadline: Tick,
    is_own_deadline: bool,
    retried: u32,
    /// `Paid` once any retry has been.
    cost_so_far: Cost,
    /// Since the backoff last started over.
    earlier_waits: u16,
    /// The attempt that it has had to wait for. Boxed, because most calls never wait.
    pending: Option<Box<Pending>>,
    /// It has retries, and no fallback that could answer at once.
    may_wait: bool,
    /// It can keep its last result while a retry that was denied waits.
    can_keep: bool,
    /// How the call ends if no further attempt starts.
    outcome: CallOutcome,
    stage: Stage,
    /// Whether its result is from an attempt that a hedge had started after.
    pub(crate) has_outrun_its_hedge: bool,
    /// Whether the attempt that it is nested in, on the same breaker, was told of its last failure.
    has_failed_its_parent: bool,
    /// What the peer told an attempt that failed beside the present one: when to come back, and not to.
    come_back_at: Tick,
    has_peer_given_up: bool,
    /// Whether its last failure was a throttle, or came with a delay.
    was_told_to_wait: bool,
    had_no_time_to_retry: bool,
    /// What it will report.
    feedback: Feedback,
}

impl<'a> Call<'a> {
    pub fn new(setup: &'a Setup<'a>) -> Self {
        let (callers, inherited) = context::inherited();
        let (own, scope) =
            (setup.own_deadline(), Scope::Attempt(setup.plan.visibility_of_writes()));
        let context = Context::new(scope, Tick::NEVER, setup.plan.caller(inherited))
            .with_cost(setup.plan.has_cost.then_some(setup.plan.cost));
        Self {
            setup,
            breaker: setup.breaker.as_deref(),
            attempt: Attempt::new(context, setup.started),
            deadline: own.min(callers),
            is_own_deadline: own < callers,
            retried: 0,
            cost_so_far: Cost::Free,
            earlier_waits: 0,
            pending: None,
            may_wait: false,
            can_keep: false,
            outcome: CallOutcome::Answered,
            stage: Stage::Running,
            has_outrun_its_hedge: false,
            has_failed_its_parent: false,
            come_back_at: Tick(0),
            has_peer_given_up: false,
            was_told_to_wait: false,
            had_no_time_to_retry: false,
            feedback: Feedback::default(),
        }
    }

    /// Whether no attempt has been made yet.
    #[inline]
    fn is_first(&self) -> bool {
        self.retried == 0 && !self.is_held()
    }

    /// With retries alone, the function has no way to return an error of ours.
    #[inline]
    fn can_be_stopped(&self) -> bool {
        self.setup.plan.has_own_limit() || self.breaker.is_some()
    }

    /// When an attempt that starts then must end.
    #[inline]
    fn until(&self, started: Tick) -> Tick {
        self.setup.plan.timeout.from(started).min(self.deadline)
    }

    /// A tie goes to the outer limit.
    fn time_limit(&self, started: Tick) -> TimeLimit {
        let (plan, until) = (&self.setup.plan, self.until(started));
        let stop = match (plan.timeout.get(), plan.deadline.get()) {
            (Some(timeout), _) if until < self.deadline => Stop::Timeout(timeout),
            (_, Some(own)) if self.is_own_deadline => Stop::OwnDeadline(own),
            _ => Stop::CallersDeadline,
        };
        TimeLimit { until, stop, drops_the_body: plan.has_own_limit() }
    }

    /// A running call follows its caller's deadline when that moves later, as it does when a server
    /// gives a handler that has written more time. Returns whether it has moved.
    #[inline]
    fn follow_caller(&mut self) -> bool {
        context::deadline() > self.deadline && !self.is_own_deadline && self.extend_deadline()
    }

    #[cold]
    fn extend_deadline(&mut self) -> bool {
        let has_written =
            self.attempt.has_written() || self.feedback.effect >= Effect::OfKeyedWrite;
        // Its fallback can answer now, while the server's caller is still listening.
        let can_answer = self.setup.plan.falls_back_on_deadline && !has_written;
        let (own, callers) = (self.setup.own_deadline(), context::deadline());
        // With no deadline at all, the call has only been moved out of its caller.
        let follows = callers != Tick::NEVER && !can_answer;
        if follows {
            (self.deadline, self.is_own_deadline) = (own.min(callers), own < callers);
        }
        follows
    }

    fn retrier(&self) -> Option<Retrier> {
        let key = self.breaker.and_then(Breaker::key_id);
        self.setup.budget().map(|budget| Retrier { budget: budget.id(), key })
    }

    fn count(&self, event: Event, now: Tick) {
        if let Some(breaker) = self.breaker {
            breaker.count(event, now);
        }
    }
}

/// An event that names the call's function and breaker.
macro_rules! log {
    ($level:ident, $call:expr, $($rest:tt)*) => {
        tracing::event!(
            target: "resilient",
            tracing::Level::$level,
            function = $call.setup.function.name(),
            breaker = $call.breaker.map($crate::breaker::Breaker::name),
            key = $call.breaker.and_then($crate::breaker::Breaker::logged_key),
            $($rest)*
        )
    };
}

use log;
