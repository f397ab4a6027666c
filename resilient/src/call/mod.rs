//! The one executor. Only it knows the order of the parts, and only it sleeps.
//!
//! It is stepped from outside, so that the body can stay inline in the user's function and borrow
//! whatever it likes:
//!
//! ```text
//! let output = loop {
//!     let mut attempt = call.attempt();
//!     if !call.admits_at_once(&mut attempt) && call.admit(&mut attempt).await == Admitted::No {
//!         break None;
//!     }
//!     let output = attempt.run(&mut call, pin!(Some(body))).await;
//!     if let Step::Done(output) = call.settle(&mut attempt, output, classify) { break output }
//! };
//! if call.falls_back(on) { call.answered(fallback) } else { call.finish(output, map_err) }
//! ```

pub(crate) mod admit;
pub(crate) mod attempt;
mod conclude;
pub(crate) mod drive;
mod hedge;
#[cfg(feature = "chaos")]
mod injection;
mod judge;
mod next;
mod overtime;
#[cfg(feature = "tonic-0_14")]
pub(crate) mod remainder;
mod retry;
pub(crate) mod settle;
#[cfg(feature = "stream")]
pub(crate) mod stream;
pub(crate) mod until;
mod writes;

use crate::base::time::Tick;
use crate::breaker::meter::Event;
use crate::context::findings::Findings;
use crate::context::notes::{Notes, Retrier};
use crate::context::time_left;
use crate::outcome::ending::Ending;
use crate::registry::breaker::Breaker;
use crate::retry::decision::Cost;
use crate::site::setup::Setup;

/// An attempt's result. `None` if the library ended the attempt, or never began it.
pub type Output<T, E> = Option<Result<T, E>>;

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Call,
    Caller,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// It has been counted already, and has nothing to report.
    Succeeded,
    /// It has been counted already.
    SucceededWithFindings,
    Ended,
}

/// Dropping it counts it, and reports to the attempt that it is nested in.
#[doc(hidden)]
pub struct Call<'a> {
    setup: &'a Setup<'a>,
    breaker: Option<&'a Breaker>,
    /// The earlier of its own and its caller's.
    deadline: Tick,
    deadline_owner: Owner,
    /// When the next attempt is to start.
    due: Tick,
    retried: u32,
    /// `Paid` once any retry has been.
    cost_so_far: Cost,
    /// Since the backoff last started over.
    earlier_waits: u16,
    /// How the call ends if no further attempt starts.
    ending: Ending,
    stage: Stage,
    /// Whether its result is from an attempt that a hedge had started after.
    pub(crate) has_outrun_its_hedge: bool,
    /// What it will report.
    findings: Option<Findings>,
    /// Each attempt has them while it runs.
    notes: Notes,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(setup: &'a Setup<'a>) -> Self {
        let (deadline, deadline_owner) = Self::earliest_deadline(setup);
        Self {
            setup,
            breaker: setup.breaker.as_deref(),
            deadline,
            deadline_owner,
            due: setup.started,
            retried: 0,
            cost_so_far: Cost::Free,
            earlier_waits: 0,
            ending: Ending::Answered,
            stage: Stage::Running,
            has_outrun_its_hedge: false,
            findings: None,
            notes: Notes::new(setup.plan.priority),
        }
    }

    #[inline(always)]
    fn earliest_deadline(setup: &Setup<'_>) -> (Tick, Owner) {
        let own = setup.plan.deadline.map_or(Tick::NEVER, |limit| setup.started.after(limit));
        let callers = time_left::deadline();
        if own < callers { (own, Owner::Call) } else { (callers, Owner::Caller) }
    }

    fn retrier(&self) -> Option<Retrier> {
        let key = self.breaker.and_then(Breaker::key_id);
        self.setup.budget.as_ref().map(|budget| Retrier { budget: budget.id(), key })
    }

    fn findings(&mut self) -> &mut Findings {
        self.findings.get_or_insert_default()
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
            breaker = $call.breaker.map($crate::registry::breaker::Breaker::name),
            $($rest)*
        )
    };
}

use log;
