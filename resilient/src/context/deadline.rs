//! Deadlines that flow into nested calls.
//!
//! Inside an attempt, the deadline is the earliest of its `timeout`, the call's `deadline` and the
//! caller's. It belongs to the future, not to the thread or the task: `join!` siblings each keep
//! their own, and a spawned task has none unless you [`inherit`] it.
//!
//! ```
//! use resilient::deadline;
//! use std::time::Duration;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let left = deadline::within(Duration::from_secs(2), async {
//!     tokio::time::sleep(Duration::from_millis(500)).await;
//!     deadline::remaining()
//! });
//! assert_eq!(left.await.unwrap(), Some(Duration::from_millis(1500)));
//! # }
//! ```

use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::expiry::Expiry;
use super::feedback::{Feedback, When};
use super::freshness::Task;
use super::history::History;
use super::picks::SharedPicks;
use super::spawned::Listeners;
use super::{Context, Scope, asker, parent, runs};
use crate::base::time::{Nanos, Tick, nanos};
use crate::base::timer::Timer;
use crate::outcome::error::{Error, Stop};

/// Runs `future` under a deadline `duration` after its first poll, or the caller's if that is
/// earlier.
///
/// When the deadline passes, the future is dropped and the error is
/// [`DeadlineExceeded`](crate::ErrorKind::DeadlineExceeded). If it has passed already, the future
/// is never polled.
pub fn within<F: Future>(
    duration: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output, Error>> {
    Within::new(nanos(duration), 0, future)
}

/// The time left, to hand to a client or a database. `None` if there is no deadline, and zero if it
/// has passed.
pub fn remaining() -> Option<Duration> {
    let deadline = super::deadline();
    (deadline != Tick::NEVER).then(|| Duration::from_nanos(deadline.since(Tick::now())))
}

/// Carries the current call's context into a future that will run elsewhere, as with `tokio::spawn`.
///
/// The deadline, the priority, the tenant and the breaker's slot go down to the calls in it, and their
/// [writes](macro@crate::resilient#idempotent) and [picks](crate::Replicas::pick) come back up. The future is not dropped at the deadline,
/// but the calls in it obey it.
///
/// While the future is running it could still write. So until it has ended, the attempt that made it is not
/// run again, hedged or replaced by a fallback's code, unless the function has `idempotent = true`.
///
/// Call it outside the spawned block, where the context is:
///
/// ```
/// # async fn charge() -> std::io::Result<()> { Ok(()) }
/// #[resilient::resilient(timeout = "1s", retries = 3)]
/// async fn pay() -> std::io::Result<()> {
///     tokio::spawn(resilient::deadline::inherit(resilient::write(charge()))).await?
/// }
/// ```
pub fn inherit<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let (deadline, caller) = super::inherited();
    let mut context = Context::observer().with_cost(asker::given_cost());
    let details = context.details();
    (details.parents, details.listeners) = (parent::all(), Listeners::here());
    (details.history, details.picks) = (History::inherited(), SharedPicks::here());
    (details.runs, details.tasks) = (runs::around(), Task::all_here());
    context.can_retry = asker::can_retry();
    context.set_caller(caller);
    Carry { future: Some(future), deadline: Some(deadline), context }
}

/// Runs a future free of the current deadline, as clean-up work needs.
///
/// Work that fills a cache, such as a `OnceCell`, needs it too. Otherwise it gets its first caller's
/// deadline, and a fallback's answer to that may be cached for good.
///
/// It is still dropped along with whatever awaits it. Spawn work that must outlive its caller.
pub fn detach<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Carry::new(future, None)
}

pin_project! {
    /// Shows a future a deadline, while it is polled and while it is dropped.
    struct Carry<F> {
        #[pin]
        future: Option<F>,
        // `None` hides the caller's.
        deadline: Option<Tick>,
        context: Context,
    }

    impl<F> PinnedDrop for Carry<F> {
        fn drop(this: Pin<&mut Self>) {
            this.drop_future();
        }
    }
}

impl<F> Carry<F> {
    fn new(future: F, deadline: Option<Tick>) -> Self {
        let context = Context { scope: Scope::Transparent, ..Context::observer() };
        Self { future: Some(future), deadline, context }
    }

    fn shown(&self) -> Tick {
        self.deadline.map_or(Tick::NEVER, |at| at.min(super::deadline()))
    }

    fn enter<R>(self: Pin<&mut Self>, code: impl FnOnce(Pin<&mut Option<F>>) -> R) -> R {
        let (shown, this) = (self.shown(), self.project());
        this.context.deadline = shown;
        if this.context.scope == Scope::Transparent {
            this.context.set_caller(super::inherited().1);
        }
        this.context.enter(|| code(this.future))
    }

    fn drop_future(self: Pin<&mut Self>) {
        self.enter(|mut future| future.set(None));
    }
}

impl<F: Future> Future for Carry<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let output = ready!(self.as_mut().enter(|mut future| {
            let polled = future.as_mut().as_pin_mut().expect("polled after its end").poll(cx);
            if polled.is_ready() {
                future.set(None);
            }
            polled
        }));
        // Now, and not when this is dropped, so that its callers know before they see its output.
        if let Some(details) = &std::mem::take(&mut self.project().context.details).0 {
            // The retries that it has used up don't come back with it, so a caller's would multiply them.
            let feedback = details.report.feedback.as_final();
            details.listeners.tell(|it| it.unheard = it.unheard.with(feedback));
        }
        Poll::Ready(output)
    }
}

pin_project! {
    pub(crate) struct Within<F> {
        #[pin]
        inner: Carry<F>,
        limit: Nanos,
        // How long the future may go on after the deadline that it was shown.
        grace: Nanos,
        // Set at the first poll.
        own_deadline: Option<Tick>,
        timer: Timer,
    }
}

impl<F> Within<F> {
    pub(crate) fn new(limit: Nanos, grace: Nanos, future: F) -> Self {
        let inner = Carry::new(future, Some(Tick::NEVER));
        Self { inner, limit, grace, own_deadline: None, timer: Timer::default() }
    }
}

impl<F: Future> Future for Within<F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let started = this.own_deadline.is_none().then(Tick::now);
        let own = *this.own_deadline.get_or_insert(started.unwrap_or_default().after(*this.limit));
        *this.inner.as_mut().project().deadline = Some(own);
        let deadline = this.inner.shown();

        let mut output = None;
        if started.is_none_or(|now| now < deadline) {
            let mut expiry = Expiry::at(deadline.after(*this.grace));
            output = loop {
                if let Poll::Ready(output) = this.inner.as_mut().poll(cx) {
                    break Some(output);
                }
                if ready!(expiry.poll(this.timer, cx)) {
                    break None;
                }
            };
        }
        *this.timer = Timer::default();
        Poll::Ready(output.ok_or_else(|| {
            this.inner.drop_future();
            Feedback { out_of_time: When::JustNow, ..Feedback::default() }.send();
            let is_own = own < super::deadline();
            Error::new(
                if is_own { Stop::OwnDeadline(*this.limit) } else { Stop::CallersDeadline },
                None,
            )
        }))
    }
}
