//! A call whose attempts others wait for.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use crate::base::guard::OnDrop;
use crate::base::time::Tick;
use crate::call::Call;
use crate::coalesce::ending::{Ending, Finished, Stored};
use crate::coalesce::flight::Seat;
use crate::context::Context;
use crate::context::feedback::{Source, When};
use crate::context::runs::Run;
use crate::outcome::call::OutcomeKind;

pub(super) struct Running {
    seat: Seat<'static>,
    run: Arc<Run>,
    /// It is outside the attempts, so it sees none of the writes that `idempotent = true` hides.
    context: Context,
    began: Tick,
}

impl Running {
    pub(super) fn new(seat: Seat<'static>, run: Arc<Run>, began: Tick) -> Self {
        Self { seat, context: Context::of_run(run.clone()), run, began }
    }

    pub(super) fn poll<F: Future>(
        &mut self,
        attempts: Pin<&mut F>,
        cx: &mut task::Context<'_>,
    ) -> Poll<F::Output> {
        let Self { seat, context, .. } = self;
        let _in_a_panic = OnDrop(|| {
            if std::thread::panicking() {
                seat.end(|| Ending::Panicked);
            }
        });
        let polled = context.observe(|| attempts.poll(cx));
        // A task that outlasts the run could still write.
        if context.log().bars_hedges
            || context.has_written()
            || (polled.is_ready() && context.may_write())
        {
            seat.end(|| Ending::Wrote);
        } else if polled.is_pending() {
            seat.note_poll(cx.waker());
        }
        polled
    }

    pub(super) fn end(self, call: &Call<'_>, store: &dyn Fn() -> Option<Result<Stored, Stored>>) {
        // Its own time has run out, which says nothing to the waiters. One of them takes over.
        if call.outcome.kind() == OutcomeKind::Deadline {
            return;
        }
        let number = self.seat.flight.number;
        self.seat.end(|| {
            Ending::Finished(Finished {
                outcome: call.outcome,
                result: (call.feedback.source == Source::Dependency).then(store).flatten(),
                feedback: call.feedback,
                cost: call.cost_so_far,
                runner: call.standing(0),
                fair_until: self.fair_until(call),
                oldest_source: self.run.oldest_source().map_or(number, |it| it.min(number)),
            })
        });
    }

    /// If its deadline may have shaped the result, that is fair only to callers with at most a quarter more time.
    fn fair_until(&self, call: &Call<'_>) -> Tick {
        let (now, nested) = (Tick::now(), call.attempt.context.feedback());
        let has_nested_run_short = nested.out_of_time.max(nested.ran_short) != When::Never;
        // A wait for a retry ends at half the time, and a peer that is told the time left gives up before it is over.
        let has_failed_late =
            !call.outcome.is_healthy() && call.deadline.since(now) <= now.since(self.began);
        let was_hurried = now >= call.deadline
            || has_nested_run_short
            || has_failed_late
            || call.had_no_time_to_retry;
        if was_hurried && call.deadline != Tick::NEVER {
            call.deadline.after(call.deadline.since(self.began) / 4)
        } else {
            Tick::NEVER
        }
    }
}
