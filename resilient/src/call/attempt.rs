//! One run of the body, and all that it holds.

use std::mem::ManuallyDrop;
use std::task::{self, Poll};

use super::Call;
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::acquire::Purpose;
use crate::breaker::permit::RawPermit;
use crate::context::Context;
use crate::context::expiry::Expiry;
use crate::context::picks::Reply;
use crate::outcome::attempt::AttemptOutcome;

pub(super) struct Attempt<'a> {
    /// `None` if the call has no breaker.
    pub(super) permit: Option<RawPermit<'a>>,
    pub(super) context: Context,
    /// Before it has a permit, when it is due to start.
    pub(super) started: Tick,
    pub(super) has_suspended: bool,
    /// A stream's permit stays open through a backoff, or another call could take its slot and so end the stream.
    pub(super) purpose: Purpose,
    /// It is a stream's connection, and has lasted longer than `max_backoff`.
    pub(super) has_lasted: bool,
    #[cfg(feature = "chaos")]
    pub(super) injection: super::injection::Injection,
}

impl<'a> Attempt<'a> {
    #[inline]
    pub(super) fn new(context: Context, started: Tick) -> Self {
        Self {
            permit: None,
            context,
            started,
            has_suspended: false,
            purpose: Purpose::Attempt,
            has_lasted: false,
            #[cfg(feature = "chaos")]
            injection: Default::default(),
        }
    }

    pub(super) fn move_limit(&mut self, until: Tick) {
        self.context.deadline = until;
        self.permit.iter_mut().for_each(|permit| permit.until = until);
    }

    /// Until the guard suspends, a drop is taken for a panic.
    #[inline]
    pub(super) fn enter(&mut self, until: Tick) -> Inside<'_, 'a> {
        self.permit.iter_mut().for_each(|permit| permit.if_dropped = AttemptOutcome::Failed);
        self.context.push();
        Inside { attempt: self, expiry: ManuallyDrop::new(Expiry::at(until)) }
    }

    /// To drop a body that has not finished.
    #[cold]
    pub(super) fn enter_to_abandon(&mut self) -> Inside<'_, 'a> {
        self.context.push();
        Inside { attempt: self, expiry: ManuallyDrop::new(Expiry::at(Tick::NEVER)) }
    }

    pub(super) fn run_user_code<R>(&mut self, code: impl FnOnce() -> R) -> R {
        let _inside = self.enter(Tick::NEVER);
        code()
    }

    #[inline]
    pub(super) fn suspend(&mut self) {
        self.has_suspended = true;
        self.permit.iter_mut().for_each(|permit| permit.if_dropped = AttemptOutcome::CutShort);
    }

    /// Tells the permit of the calls that were nested in it. Call it before the permit is recorded.
    #[cold]
    pub(super) fn link_nested(&mut self) {
        let shared = self.context.shared_permit();
        self.permit.iter_mut().for_each(|permit| permit.shared.clone_from(&shared));
    }

    /// Returns whether the attempt that it is nested in was told of a failure.
    pub(super) fn record(&mut self, outcome: AttemptOutcome, now: Tick) -> bool {
        self.link_nested();
        self.context.end_picks(Reply::of(outcome));
        self.context.end_span();
        match &mut self.permit {
            Some(it) if self.purpose == Purpose::Stream && it.has_slot() => {
                it.record_and_stay_open(outcome, now)
            }
            Some(permit) => permit.record(outcome, now),
            None => false,
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.context.has_details() {
            self.link_nested();
            self.context.end_picks(Reply::of(AttemptOutcome::CutShort));
            self.context.hand_up_picks();
            self.context.hand_up_spent();
        }
    }
}

/// An attempt's context is in place for as long as this lasts.
pub(super) struct Inside<'i, 'a> {
    attempt: &'i mut Attempt<'a>,
    /// `drop` ends it, so that a function needs only that one call.
    expiry: ManuallyDrop<Expiry>,
}

impl Inside<'_, '_> {
    /// For a body that is pending. Gives whether its time is up. If not, it is to be polled once more.
    pub(super) fn poll_expiry(&mut self, timer: &mut Timer, cx: &task::Context<'_>) -> Poll<bool> {
        let polled = self.expiry.poll(timer, cx);
        if polled.is_pending() {
            self.attempt.suspend();
        }
        polled
    }

    #[cfg(feature = "chaos")]
    pub(super) fn injection(&mut self) -> &mut super::injection::Injection {
        &mut self.attempt.injection
    }
}

impl Drop for Inside<'_, '_> {
    fn drop(&mut self) {
        *self.expiry = Expiry::at(Tick::NEVER);
        self.attempt.context.pop();
    }
}

impl<'a> Call<'a> {
    /// For one poll of the attempt that `next_attempt` has begun.
    pub(super) fn resume(&mut self, cx: &task::Context<'_>) -> Inside<'_, 'a> {
        if self.attempt.has_suspended && self.follow_caller() {
            self.attempt.move_limit(self.until(self.attempt.started));
        }
        self.skip_any_wait();
        let until = if self.setup.plan.has_own_limit() {
            self.attempt.context.deadline
        } else {
            self.attempt.permit.iter().for_each(|permit| permit.renew_loan(cx.waker()));
            Tick::NEVER
        };
        self.attempt.enter(until)
    }

    /// When to drop the body of an attempt that started then. Only a call with a limit of its own does.
    pub(super) fn expiry(&self, started: Tick) -> Tick {
        if self.setup.plan.has_own_limit() { self.until(started) } else { Tick::NEVER }
    }
}
