//! A call that waits for an equal one.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use once_cell::sync::Lazy;
use tokio::time::{Sleep, sleep_until};

use super::Role;
use super::running::Running;
use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::call::Call;
use crate::coalesce::ending::{Fate, Finished};
use crate::coalesce::flight::{Looker, Seat, Turn};
use crate::coalesce::key::Key;
use crate::coalesce::table::Table;
use crate::context::feedback::Effect;
use crate::context::runs::{self, HeldUp, Run};
use crate::context::{self, freshness, parent};
use crate::outcome::call::CallOutcome;
use crate::registry::function::CallEvent;
use crate::retry::retries::Halt;

static FLIGHTS: Lazy<Table> = Lazy::new(Table::new);

/// Nothing tells a waiter that its runner has been held up or parked since it came. It looks after this long, and
/// then each time that its wait has doubled.
const FIRST_LOOK: Nanos = 20 * MILLISECOND;

pub(super) struct Waiting<'k> {
    key: &'k Key,
    seat: Option<Seat<'static>>,
    too_old: u64,
    /// A second run that it can't take is the last that it waits for. A key that always panics would else be
    /// run by each waiter in turn.
    has_had_a_setback: bool,
    next_look: Tick,
    runs_around: Vec<Arc<Run>>,
    _held_up: HeldUp,
}

impl<'k> Waiting<'k> {
    pub(super) fn new(key: &'k Key, call: &Call<'_>) -> Self {
        Self {
            key,
            seat: None,
            too_old: freshness::too_old(),
            has_had_a_setback: false,
            next_look: call.setup.started.after(FIRST_LOOK),
            runs_around: runs::around(),
            _held_up: HeldUp::default(),
        }
    }

    /// A `Timer` in place of `sleep` would allocate for each of a crowd.
    pub(super) fn poll(
        &mut self,
        call: &mut Call<'_>,
        mut sleep: Pin<&mut Option<Sleep>>,
        cx: &mut Context<'_>,
    ) -> Poll<Role> {
        let mut now = call.setup.started;
        if self.seat.is_some() {
            now = context::now();
            call.follow_caller();
        }
        loop {
            // Its first attempt, if it makes one, is timed from here.
            call.attempt.started = now;
            let standing = call.standing(self.too_old);
            let seat = self.seat.take().unwrap_or_else(|| {
                let seat = FLIGHTS.enter(self.key, standing);
                freshness::note_run(seat.flight.number);
                seat
            });
            let is_in_doubt = now >= self.next_look;
            if is_in_doubt {
                self.next_look = now.after(now.since(call.setup.started));
            }
            let is_nested_in = |breaker| parent::on(breaker).is_some_and(|it| !it.has_ended());
            let (waker, runs_around) = (cx.waker(), &self.runs_around);
            match seat.look(&Looker { waker, now, is_in_doubt, runs_around, is_nested_in }) {
                Turn::Run(run) => return Poll::Ready(Role::Runner(Running::new(seat, run, now))),
                Turn::GoAlone => return Poll::Ready(Role::Alone),
                Turn::Ended(ending) => match ending.fate_of(&standing) {
                    Fate::Takes(run) => {
                        runs_around.iter().for_each(|outer| outer.note_source(run.oldest_source));
                        call.end_like(run);
                        return Poll::Ready(Role::Served(ending));
                    }
                    Fate::SharesAgain if !self.has_had_a_setback => self.has_had_a_setback = true,
                    _ => return Poll::Ready(Role::Alone),
                },
                Turn::Wait(obstacles) => {
                    let deadline = if call.can_be_stopped() { call.deadline } else { Tick::NEVER };
                    if now >= deadline {
                        call.run_out_of_time(now);
                        return Poll::Ready(Role::OutOfTime);
                    }
                    (self.seat, self._held_up) = (Some(seat), HeldUp::by(&obstacles));
                    let until = self.next_look.min(deadline);
                    if sleep.as_ref().as_pin_ref().is_none_or(|it| it.deadline() != until.instant())
                    {
                        sleep.set(Some(sleep_until(until.instant())));
                    }
                    ready!(sleep.as_mut().as_pin_mut().map_or(Poll::Pending, |it| it.poll(cx)));
                    now = until.max(Tick::now());
                }
            }
        }
    }
}

impl Call<'_> {
    /// It reports what the runner does, so the calls around it don't retry where the runner's would not.
    fn end_like(&mut self, run: &Finished) {
        (self.outcome, self.feedback, self.cost_so_far) = (run.outcome, run.feedback, run.cost);
        self.count_as_ended();
        self.setup.function.count(CallEvent::Shared);
    }

    fn run_out_of_time(&mut self, now: Tick) {
        self.outcome = CallOutcome::Stopped(self.time_limit(now).stop);
        // The run that it leaves may yet be applied.
        self.feedback.effect = Effect::OfFailure;
        self.end(Some(Halt::Deadline));
    }
}
