//! Lets a future that has written finish although it is dropped, and waits for such futures at shutdown.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{self, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::{spawn, spawn_local};
use tracing::Instrument;

use crate::base::time::{MILLISECOND, Nanos, Tick, nanos};
use crate::context::deadline::Within;
use crate::context::writes::{Kind, Write};
use crate::context::{self, Context};
use crate::outcome::caller::Caller;
use crate::registry;
use crate::registry::unfinished::Ticket;

/// The deadline moves this much early, so that it does not pass in the middle of a poll.
const LEAD: Nanos = 5 * MILLISECOND;

/// Keeps a future that has made a [write](macro@crate::resilient#idempotent) from being cut in half.
///
/// A server drops a handler whose client has hung up, and a `select!` drops the job that it was running. That may be
/// between a charge and its record. If `future` has written by then, it goes on in a task for at most `limit`, and its
/// output is discarded. So it does while a task that [inherits](crate::deadline::inherit) from it is running, which
/// could still write. Otherwise it is dropped as usual. `ServerLayer` does this for axum, tonic and actix-web.
///
/// ```
/// # use std::{io, time::Duration};
/// # async fn charge() -> io::Result<()> { Ok(()) }
/// # async fn add_order() -> io::Result<()> { Ok(()) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let told_to_stop = std::future::pending::<()>();
/// let job = resilient::finishing(Duration::from_secs(10), async {
///     resilient::write(charge()).await?;
///     add_order().await
/// });
/// tokio::select! {
///     result = job => println!("{result:?}"),
///     () = told_to_stop => {}
/// }
/// resilient::drain().await;
/// # }
/// ```
///
/// The task keeps the priority, the tenant and the `tracing` span. It does not keep a task-local that was set around
/// `finishing`, so set those inside it.
pub fn finishing<F: Future + Send + 'static>(
    limit: Duration,
    future: F,
) -> impl Future<Output = F::Output> + Send {
    Finishing::new(nanos(limit), future)
}

/// Waits for every future that [`finishing()`] or a `ServerLayer` has moved to a task.
///
/// Await it last in `main`, once the server has stopped, since the runtime drops its tasks as it ends. It also
/// waits, for at most its limit, for a future that has written and has not been dropped yet.
pub async fn drain() {
    registry::current().unfinished.wait().await;
}

pub(crate) struct Finishing<F> {
    /// `None` once it has returned or panicked.
    future: Option<Pin<Box<F>>>,
    context: Context,
    limit: Nanos,
    /// While it would be moved if it were dropped.
    ticket: Option<Ticket>,
    spawn: fn(Moved, Pin<Box<F>>),
}

impl<F: Future + 'static> Finishing<F> {
    pub(crate) fn new(limit: Nanos, future: F) -> Self
    where
        F: Send,
    {
        Self::with(limit, future, |moved, rest| drop(spawn(moved.finish(rest).in_current_span())))
    }

    /// It stays on its thread, so it must be dropped inside a `LocalSet`.
    pub(crate) fn local(limit: Nanos, future: F) -> Self {
        Self::with(limit, future, |moved, rest| {
            drop(spawn_local(moved.finish(rest).in_current_span()))
        })
    }

    fn with(limit: Nanos, future: F, spawn: fn(Moved, Pin<Box<F>>)) -> Self {
        Self {
            future: Some(Box::pin(future)),
            context: Context::observer(),
            limit,
            ticket: None,
            spawn,
        }
    }
}

impl<F: Future> Future for Finishing<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        // Its calls share its deadline, and would otherwise end there before it is moved.
        let deadline = context::deadline();
        let is_overdue = self.context.may_write() && Tick::now().after(LEAD) >= deadline;
        let shown = if is_overdue { deadline.after(self.limit) } else { deadline };

        let mut future = self.future.take().expect("polled after its end");
        let ticket = self.ticket.take();
        let polled =
            context::with_deadline(shown, || self.context.observe(|| future.as_mut().poll(cx)));
        if polled.is_pending() {
            self.future = Some(future);
            let new = || registry::current().unfinished.in_place(self.limit);
            self.ticket = self.context.may_write().then(|| ticket.unwrap_or_else(new));
        }
        polled
    }
}

impl<F> Drop for Finishing<F> {
    fn drop(&mut self) {
        let unfinished = self.future.take().filter(|_| self.context.may_write());
        let Some(future) = unfinished.filter(|_| Handle::try_current().is_ok()) else { return };
        // It may go on to any write, so no call around it may run it again, even after a PUT.
        Write::begin(Kind::Plain);
        let moved = Moved {
            limit: self.limit,
            caller: self.context.caller(),
            fate: Fate::RuntimeEnded,
            _ticket: registry::current().unfinished.moved(),
        };
        (self.spawn)(moved, future);
    }
}

enum Fate {
    Finished,
    OutOfTime,
    Panicked,
    RuntimeEnded,
}

/// Dropping it logs why the future did not finish.
struct Moved {
    limit: Nanos,
    caller: Caller,
    fate: Fate,
    _ticket: Ticket,
}

impl Moved {
    async fn finish(mut self, future: impl Future) {
        let mut rest = pin!(Within::new(self.limit, 0, future));
        let fate = poll_fn(|cx| {
            let poll = || context::with_caller(self.caller, || rest.as_mut().poll(cx));
            match catch_unwind(AssertUnwindSafe(poll)) {
                Ok(polled) => {
                    polled.map(|it| if it.is_ok() { Fate::Finished } else { Fate::OutOfTime })
                }
                Err(_) => Poll::Ready(Fate::Panicked),
            }
        });
        self.fate = fate.await;
    }
}

impl Drop for Moved {
    fn drop(&mut self) {
        let why = match self.fate {
            Fate::Finished => return,
            Fate::OutOfTime => "did not finish in its extra time",
            Fate::Panicked => {
                "panicked after it was moved to a task. It has no task-locals there from outside `ServerLayer` or \
                 `finishing`: if it reads one, put the layer that sets it inside"
            }
            Fate::RuntimeEnded => {
                "was still running when the runtime ended: await `resilient::drain()` first"
            }
        };
        let limit_ms = self.limit / MILLISECOND;
        tracing::warn!(target: "resilient", limit_ms, "dropped a handler that had written, and {why}");
    }
}
