//! An attempt that its user runs, and reports on by hand.

use std::fmt::Display;
use std::future::poll_fn;
use std::panic::Location;

use super::Call;
use super::judge::{Seen, TimeLimit, judge};
use crate::base::time::{Limit, Tick};
use crate::breaker::Breaker;
use crate::breaker::acquire::{Acquire, Purpose, Request};
use crate::breaker::circuit::probes::Ask;
use crate::breaker::permit::RawPermit;
use crate::context;
use crate::context::feedback::{Feedback, When};
use crate::context::usage::Usage;
use crate::limit::latency::Origin;
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::caller::Tenant;
use crate::outcome::error::{Error, Refusal, Stop};
use crate::outcome::priority::Priority;
use crate::outcome::verdict::Verdict;

/// What an attempt asks of a breaker's limits. See [`Breaker::acquire`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Demand {
    priority: Option<Priority>,
    tenant: Tenant,
    cost: u64,
}

impl Default for Demand {
    fn default() -> Self {
        Self::new()
    }
}

impl Demand {
    /// It costs 1, and has its caller's priority and tenant.
    pub const fn new() -> Self {
        Self { priority: None, tenant: Tenant::NONE, cost: 1 }
    }

    /// Who goes first under the limits.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Who the attempt is for. Under a limit, tenants take turns.
    pub fn tenant(self, tenant: impl Display) -> Self {
        Self { tenant: Tenant::of(&tenant), ..self }
    }

    /// What it takes of the breaker's [`max_cost`](crate::BreakerConfig::max_cost).
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    fn request(self, purpose: Purpose, origin: Origin) -> Request {
        let (deadline, caller) = context::inherited();
        Request {
            purpose,
            priority: self.priority.unwrap_or(caller.priority),
            tenant: self.tenant.or(caller.tenant),
            cost: self.cost,
            origin,
            deadline,
            limit: Limit::NONE,
            ask: Ask::First,
        }
    }
}

/// Permission for one attempt, from [`Breaker::acquire`] or [`Breaker::try_acquire`].
///
/// Dropped before it has an answer or a verdict, it is an attempt cut short. Dropped then by a panic, it is a failure.
#[derive(Debug)]
#[must_use = "record the attempt's verdict on it"]
pub struct Permit {
    /// `None` if it comes from a call that has no breaker.
    raw: Option<RawPermit<'static>>,
    started: Tick,
    limit: TimeLimit,
}

impl Permit {
    pub(crate) fn new(raw: RawPermit<'_>, started: Tick) -> Self {
        let limit =
            TimeLimit { until: raw.until, stop: Stop::CallersDeadline, drops_the_body: false };
        Self { raw: Some(raw.into_owned()), started, limit }
    }

    /// The answer has begun, and is still open, as a stream or a body is after its first item.
    ///
    /// The attempt is a success, and its latency ends here. It counts toward `max_concurrent` until the permit is
    /// dropped or recorded, and no longer toward the adaptive limit. A second call does nothing.
    pub fn answered(&mut self) {
        if let Some(raw) = self.raw.as_mut().filter(|raw| !raw.is_open()) {
            raw.record_and_stay_open(AttemptOutcome::Succeeded, Tick::now());
        }
    }

    /// Says what the attempt has really cost, in place of its [`Demand::cost`]. The last word stands.
    pub fn spent(&mut self, cost: u64) {
        self.update_usage(|usage| usage.spent = Some(cost));
    }

    pub(crate) fn update_usage(&mut self, update: impl FnOnce(&mut Usage)) {
        if let Some(raw) = &mut self.raw {
            raw.shared.get_or_insert_default().update_usage(update);
        }
    }

    /// Ends the attempt. Its latency is the time since the permit was acquired.
    ///
    /// After [`answered`](Self::answered), only a failure is counted.
    pub fn record(self, verdict: Verdict) {
        let now = Tick::now();
        let outcome = judge(Seen::Error(verdict), self.limit, self.started, now).attempt;
        self.record_as(outcome, verdict, now);
    }

    pub(crate) fn record_as(mut self, outcome: AttemptOutcome, verdict: Verdict, now: Tick) {
        if let Some(raw) = &mut self.raw {
            raw.note_verdict(verdict);
            raw.note_any_throttle(verdict, now);
            raw.record(outcome, now);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // A panic in the code that reads an open answer says nothing of the dependency.
        if let Some(raw) = self.raw.as_mut().filter(|it| std::thread::panicking() && !it.is_open())
        {
            raw.if_dropped = AttemptOutcome::Failed;
        }
    }
}

impl Breaker {
    /// Asks to make one attempt, where neither the attribute nor a [`Policy`](crate::Policy) fits.
    ///
    /// It waits for a slot and a turn as a call does: for at most [`max_wait`](crate::BreakerConfig::max_wait), and
    /// within the caller's deadline. An open breaker refuses at once. Dropping the future gives up its place.
    ///
    /// ```
    /// # use resilient::{Demand, Priority, Verdict};
    /// # async fn ask_the_model() -> bool { true }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), resilient::Error> {
    /// let demand = Demand::new().priority(Priority::Low).tenant("acme").cost(800);
    /// let permit = resilient::breaker("model").acquire(demand).await?;
    /// permit.record(if ask_the_model().await { Verdict::healthy() } else { Verdict::failure() });
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn acquire(&self, demand: Demand) -> impl Future<Output = Result<Permit, Error>> + Send {
        let location = Location::caller();
        self.note_use(location);
        async move {
            let request = demand.request(Purpose::Attempt, Origin::of(location));
            if Tick::now() >= request.deadline {
                Feedback { out_of_time: When::JustNow, ..Feedback::default() }.send();
                return Err(Error::new(Stop::CallersDeadline, Some(self.shared_name())));
            }
            let permit = self.wait_for_permit(request).await.map_err(|it| self.refuse(it))?;
            Ok(Permit::new(permit, Tick::now()))
        }
    }

    /// Like [`acquire`](Self::acquire), but it never waits for a slot or a turn.
    ///
    /// ```
    /// # use resilient::Verdict;
    /// # fn ping() -> bool { true }
    /// let permit = resilient::breaker("ledger").try_acquire()?;
    /// permit.record(if ping() { Verdict::healthy() } else { Verdict::failure() });
    /// # Ok::<(), resilient::Error>(())
    /// ```
    #[track_caller]
    pub fn try_acquire(&self) -> Result<Permit, Error> {
        self.note_use(Location::caller());
        let request = Demand::new().request(Purpose::Immediate, Origin::default());
        let (request, now) = (Request { deadline: Tick::NEVER, ..request }, Tick::now());
        let mut permit = None;
        let refusal = match (self.apply(request, || 0, now, &mut permit), permit) {
            (_, Some(permit)) => return Ok(Permit::new(permit, now)),
            (Acquire::Refused(refusal), None) => refusal,
            (_, None) => Refusal::StoppedWaiting,
        };
        Err(self.refuse(refusal))
    }

    /// For a server's own request. Its result tells the limiter, and can't open the circuit.
    pub(crate) async fn acquire_to_serve(&self) -> Result<Permit, Error> {
        let request = Demand::new().request(Purpose::Serving, Origin::default());
        self.limits_alone(request).await.map_err(|refusal| self.refuse(refusal))
    }

    /// For a replica, whose health is its set's to judge. With no `deadline` it is ready at its first poll. It does
    /// not count a refusal, since another replica may have room.
    pub(crate) async fn acquire_for_replica(
        self,
        cost: u64,
        deadline: Option<Tick>,
        location: &'static Location<'static>,
    ) -> Result<Permit, Refusal> {
        self.note_use(location);
        let purpose = if deadline.is_some() { Purpose::Replica } else { Purpose::Immediate };
        let request = Demand::new().cost(cost).request(purpose, Origin::of(location));
        self.limits_alone(Request { deadline: deadline.unwrap_or(Tick::NEVER), ..request }).await
    }

    async fn limits_alone(&self, request: Request) -> Result<Permit, Refusal> {
        let mut permit = self.wait_for_permit(request).await?;
        permit.spare_the_circuit();
        Ok(Permit::new(permit, Tick::now()))
    }

    async fn wait_for_permit(&self, request: Request) -> Result<RawPermit<'_>, Refusal> {
        let mut granted = None;
        match self.apply(request, || 0, Tick::now(), &mut granted) {
            Acquire::Granted => granted.ok_or(Refusal::StoppedWaiting),
            Acquire::Refused(refusal) => Err(refusal),
            Acquire::Queued(mut queued) => poll_fn(|cx| queued.poll(cx)).await,
        }
    }

    pub(crate) fn refuse(&self, refusal: Refusal) -> Error {
        self.count_refusal(refusal, Tick::now());
        // This error is `not_applied`, and must not be taken for an earlier write's.
        Feedback::of_refusal().send();
        Error::new(Stop::Refused(refusal), Some(self.shared_name()))
    }
}

impl Call<'_> {
    /// For an attempt that goes on after its call has returned. Settling it then tells the breaker nothing.
    pub(crate) fn pass_permit_on(&mut self) -> Permit {
        self.attempt.suspend();
        self.attempt.link_nested();
        Permit {
            raw: self.attempt.permit.take().map(RawPermit::into_owned),
            started: self.attempt.started,
            limit: self.time_limit(self.attempt.started),
        }
    }
}
