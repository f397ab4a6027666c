//! Permission for one attempt, and what the breaker learns when it is given back.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::Waker;

use super::Breaker;
use super::acquire::Applicant;
use super::circuit::machine::{Finished, Pass, Role};
use super::circuit::tally::{Lane, Local};
use crate::base::guard::OnDrop;
use crate::base::time::{Limit, MILLISECOND, Nanos, Tick};
use crate::context::parent::Parent;
use crate::context::usage::Usage;
use crate::limit::adaptive::round::{Reply, Sample};
use crate::limit::adaptive::standstill::Starved;
use crate::limit::latency::Origin;
use crate::limit::request::{Departure, Held, Stage, Throttle};
use crate::limit::slots::Slot;
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::priority::Priority;
use crate::outcome::verdict::Verdict;

/// It owns the circuit's pass and the limiter's slot. Dropping it records the attempt, if nothing else
/// has, and gives them back. It borrows its breaker, since a count that all threads write is slow.
#[derive(Debug)]
pub(crate) struct RawPermit<'a> {
    breaker: Cow<'a, Breaker>,
    pass: Pass,
    /// `None` if there was no limit in force when the attempt began.
    slot: Option<Slot>,
    /// Whether its verdict says that it took nothing from the peer's quota.
    is_unspent: bool,
    /// Whether it ended because a call in a task that it had spawned was refused.
    pub(crate) was_starved: bool,
    stage: Stage,
    started: Tick,
    /// When the attempt has to end. Its call says so as it begins.
    pub(crate) until: Tick,
    limit: Limit,
    priority: Priority,
    origin: Origin,
    /// How long the adaptive limit held it.
    waited_ms: u32,
    /// Whether that took some of its `timeout`.
    is_hurried: bool,
    parent: Option<Arc<Parent>>,
    /// What the calls nested in its attempt have been shown of it.
    pub(crate) shared: Option<Arc<Parent>>,
    pub(crate) if_dropped: AttemptOutcome,
}

impl<'a> RawPermit<'a> {
    /// The caller counts it as begun, in the tally.
    #[inline]
    pub(super) fn new(
        breaker: &'a Breaker,
        pass: Pass,
        slot: Option<Slot>,
        Applicant { request, parent, .. }: Applicant,
        now: Tick,
    ) -> Self {
        Self {
            breaker: Cow::Borrowed(breaker),
            pass,
            slot,
            is_unspent: false,
            was_starved: false,
            stage: Stage::Running,
            started: now,
            until: request.deadline,
            limit: request.limit,
            priority: request.priority,
            origin: request.origin,
            waited_ms: 0,
            is_hurried: false,
            parent,
            shared: None,
            if_dropped: AttemptOutcome::CutShort,
        }
    }

    pub(super) fn unused(
        breaker: &'a Breaker,
        slot: Slot,
        applicant: Applicant,
        now: Tick,
    ) -> Self {
        let pass = Pass { generation: 0, role: Role::Bystander };
        breaker.0.circuit.tally.begin(Lane::Slot);
        Self::new(breaker, pass, Some(slot), applicant, now).into_unused()
    }

    /// Dropping it then records nothing, and gives back the token too.
    pub(crate) fn into_unused(mut self) -> Self {
        self.stage = Stage::Unused;
        self
    }

    pub(super) fn begin(mut self, pass: Pass, held: Held) -> Self {
        self.waited_ms = held.time.div_ceil(MILLISECOND).try_into().unwrap_or(u32::MAX);
        (self.pass, self.stage, self.is_hurried) = (pass, Stage::Running, held.of_timeout > 0);
        self
    }

    /// Its result then tells the limiter, and can't open the circuit.
    pub(crate) fn spare_the_circuit(&mut self) {
        if self.pass.role == Role::Call {
            self.pass.role = Role::Bystander;
        }
    }

    /// Shows that a nested attempt with no time limit is being polled, and so keeps any slot that it has borrowed.
    #[inline]
    pub(crate) fn renew_loan(&self, waker: &Waker) {
        let (Some(slot), Some(parent)) = (self.slot, &self.parent) else { return };
        if self.breaker.0.limiter.renew_loan(slot, Tick::now()) {
            parent.replace_borrower(Some(waker.clone()));
        }
    }

    pub(crate) fn into_owned(mut self) -> RawPermit<'static> {
        RawPermit {
            breaker: Cow::Owned(Breaker::clone(&self.breaker)),
            stage: std::mem::replace(&mut self.stage, Stage::Over),
            parent: self.parent.take(),
            shared: self.shared.take(),
            pass: self.pass,
            is_unspent: self.is_unspent,
            was_starved: self.was_starved,
            slot: self.slot,
            started: self.started,
            until: self.until,
            limit: self.limit,
            priority: self.priority,
            origin: self.origin,
            waited_ms: self.waited_ms,
            is_hurried: self.is_hurried,
            if_dropped: self.if_dropped,
        }
    }

    /// The half-open generation, if it is a probe or is nested in one.
    #[inline]
    pub(crate) fn probe(&self) -> Option<u64> {
        matches!(self.pass.role, Role::Probe(_) | Role::InProbe).then_some(self.pass.generation)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    #[inline]
    pub(crate) fn has_slot(&self) -> bool {
        self.slot.is_some()
    }

    /// Call it before `record`.
    pub(crate) fn note_verdict(&mut self, verdict: Verdict) {
        // A stream that has given items has been served, whatever ends it.
        self.is_unspent = (verdict.not_applied || verdict.is_throttled()) && !self.is_open();
    }

    /// Call it before `record`. Under a quota, a throttle applies to every caller.
    pub(crate) fn note_any_throttle(&self, verdict: Verdict, now: Tick) {
        if let Some(slot) = self.slot.filter(|_| verdict.is_throttled()) {
            self.breaker.0.limiter.note_throttle(slot, Throttle::of(verdict), now);
        }
    }

    /// Time that its attempt spent waiting for another limit is no part of its latency.
    pub(crate) fn skip(&mut self, wait: Nanos) {
        self.started = self.started.after(wait);
    }

    /// `record`, for the usual case. An attempt that never suspended is taken to have lasted no time,
    /// since reading the clock would be a large share of its cost.
    #[inline]
    pub(crate) fn record_success(&mut self, has_suspended: bool) {
        // An open permit has been counted already.
        let is_alone =
            self.stage == Stage::Running && self.parent.is_none() && self.shared.is_none();
        let is_timed = has_suspended || self.breaker.0.circuit.slow_threshold().is_some();
        match self.breaker {
            Cow::Borrowed(breaker) if is_alone && !is_timed => self.tally(breaker, 0, self.started),
            Cow::Borrowed(breaker) if is_alone => {
                let now = Tick::now();
                self.tally(breaker, now.since(self.started), now);
            }
            _ => {
                let now = if is_timed { Tick::now() } else { self.started };
                self.record(AttemptOutcome::Succeeded, now);
            }
        }
    }

    /// Records a success without the circuit's lock, if it can.
    #[inline(always)] // Half of it folds away where `ran` is zero.
    fn tally(&mut self, breaker: &Breaker, ran: Nanos, now: Tick) {
        let tally = &breaker.0.circuit.tally;
        let is_at_once = ran == 0 && self.slot.is_none();
        let local = if is_at_once { tally.end_at_once() } else { tally.end(lane(self.slot)) };
        self.stage = Stage::Over;
        if !breaker.0.circuit.try_tally(local, self.pass.generation, ran, now) {
            self.finish(local, AttemptOutcome::Succeeded, now, Stage::Over);
            return;
        }
        breaker.count_success(ran);
        // Last: new settings close the tally, so by now this thread has seen any that counted it.
        let ended = if ran > 0 { now } else { Tick(0) };
        if self.slot.is_some() || breaker.0.limiter.wants_sample(ended) {
            self.leave(AttemptOutcome::Succeeded, now, Stage::Over);
        }
    }

    /// Ends the attempt. Returns whether its parent was told of a failure.
    #[cold]
    pub(crate) fn record(&mut self, outcome: AttemptOutcome, now: Tick) -> bool {
        self.record_and(outcome, now, Stage::Over)
    }

    /// For a stream or a body, which goes on holding a slot. Afterwards only a failure is recorded.
    pub(crate) fn record_and_stay_open(&mut self, outcome: AttemptOutcome, now: Tick) -> bool {
        self.if_dropped = AttemptOutcome::CutShort;
        self.record_and(outcome, now, Stage::Open)
    }

    fn record_and(&mut self, outcome: AttemptOutcome, now: Tick, next: Stage) -> bool {
        let breaker = self.breaker.clone();
        let circuit = &breaker.0.circuit;
        match std::mem::replace(&mut self.stage, next) {
            Stage::Running => {
                let local = circuit.tally.end(lane(self.slot));
                return self.finish(local, outcome, now, next);
            }
            // It counts in the present, since the stream may be very old.
            Stage::Open if outcome.has_failed() => {
                (self.pass, self.started, self.waited_ms) = (circuit.pass_in_hindsight(), now, 0);
                self.is_hurried = false;
                circuit.tally.begin(Lane::Slot);
                return self.finish(circuit.tally.end(Lane::Slot), outcome, now, next);
            }
            Stage::Open => self.leave(AttemptOutcome::Ignored, now, next),
            Stage::Unused => {
                circuit.tally.end(lane(self.slot));
                self.leave(AttemptOutcome::Ignored, now, Stage::Unused);
            }
            Stage::Over => self.stage = Stage::Over,
        }
        false
    }

    #[cold]
    fn finish(&mut self, local: Local<'_>, own: AttemptOutcome, now: Tick, next: Stage) -> bool {
        let (breaker, pass, started) = (self.breaker.clone(), self.pass, self.started);
        let (limit, parent) = (self.limit.get(), self.parent.clone());
        // Time that was lost in a wait is not held against the dependency.
        let has_nested_wait = self.shared.as_ref().is_some_and(|it| it.has_waited());
        let limit = limit.filter(|_| !has_nested_wait);
        let was_hurried = (has_nested_wait || self.is_hurried) && own == AttemptOutcome::TimedOut;
        let own = if was_hurried { AttemptOutcome::CutShort } else { own };
        let has_nested_failure = self.shared.as_ref().is_some_and(|it| it.has_nested_failure());
        let is_relayed = match own {
            AttemptOutcome::Succeeded => {
                self.shared.as_ref().is_some_and(|it| it.has_nested_result())
            }
            AttemptOutcome::Ignored | AttemptOutcome::Outrun => false,
            _ => has_nested_failure,
        };
        let outcome = if is_relayed { AttemptOutcome::Relayed } else { own };
        // The slot goes back last, so that its waiter sees the breaker open if this opens it.
        let _leave = OnDrop(|| self.leave(outcome, now, next));
        let attempt = Finished { started, ended: now, limit, end: outcome };
        let counted = breaker.0.circuit.record(local, pass, attempt, &*breaker);
        breaker.each_meter(|meter| meter.count_attempt(counted, now.since(started), now));

        let has_failed = counted.failed() || (is_relayed && own != AttemptOutcome::Succeeded);
        let parent = parent.filter(|_| has_failed || own == AttemptOutcome::Succeeded);
        parent.inspect(|parent| parent.note_result(has_failed)).is_some() && has_failed
    }

    #[inline(never)]
    fn leave(&mut self, outcome: AttemptOutcome, now: Tick, next: Stage) {
        let (limiter, circuit) = (&self.breaker.0.limiter, &self.breaker.0.circuit);
        let shared = self.shared.as_deref().filter(|_| next != Stage::Open);
        shared.inspect(|shared| shared.end());
        let is_news = match outcome {
            AttemptOutcome::Succeeded => limiter.wants_sample(now),
            _ => limiter.wants_sample(Tick::LATEST),
        };
        if self.slot.is_none() && !is_news && next != Stage::Open {
            return;
        }
        let sample = self.sample(outcome, now);
        let mut usage = self.shared.as_ref().map_or_else(Usage::default, |shared| {
            shared.update_usage(|usage| match (next, outcome) {
                // A stream's count so far is no correction, since it goes on spending.
                (Stage::Open, AttemptOutcome::Succeeded) => {
                    Usage { remaining: std::mem::take(&mut usage.remaining), ..Usage::default() }
                }
                _ => std::mem::take(usage),
            })
        });
        usage.spent = usage.cost().or(self.is_unspent.then_some(0));
        let departure = Departure {
            usage,
            has_succeeded: outcome == AttemptOutcome::Succeeded,
            starved: match outcome {
                _ if self.was_starved => Starved::Yes,
                AttemptOutcome::Unexplained => Starved::Perhaps,
                _ => Starved::No,
            },
            slot: self.slot,
            priority: self.priority,
            origin: self.origin.with_time_limit(self.limit.get()),
            as_lender: shared.map(Parent::id),
            sample,
            stage: next,
        };
        let left = limiter.leave(departure, || circuit.tally.uncounted(), now);
        self.slot = left.open;
        if !std::thread::panicking() {
            self.breaker.log_shift(left.shift);
        }
    }

    fn sample(&self, outcome: AttemptOutcome, now: Tick) -> Option<Sample> {
        let (ran, waited) = (now.since(self.started), Nanos::from(self.waited_ms) * MILLISECOND);
        let time = self.until.since(self.started);
        let time_limit = time.saturating_add(waited).min(self.limit.get().unwrap_or(Nanos::MAX));
        // Also a peer's own "out of time", which comes a margin before ours.
        let is_late = ran >= time.saturating_sub(time_limit / 10);
        let had_its_timeout = self.limit.get().is_some_and(|limit| ran >= limit / 2);
        let reply = match outcome {
            AttemptOutcome::Succeeded => Reply::Answered,
            AttemptOutcome::Ignored | AttemptOutcome::Outrun | AttemptOutcome::Relayed => {
                return None;
            }
            _ if outcome.is_error() && !is_late => return None,
            _ if is_late && had_its_timeout => Reply::TimedOut,
            _ => Reply::Abandoned,
        };
        // One that took no time never reached the dependency.
        (ran > 0).then_some(Sample { reply, sent: self.started, ran, waited, time_limit })
    }
}

#[inline]
pub(super) fn lane(slot: Option<Slot>) -> Lane {
    if slot.is_some() { Lane::Slot } else { Lane::Uncounted }
}

impl Drop for RawPermit<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.stage != Stage::Over {
            self.record(self.if_dropped, Tick::now());
        }
    }
}
