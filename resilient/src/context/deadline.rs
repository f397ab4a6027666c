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
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::findings::{Findings, When};
use super::time_left;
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
    let deadline = time_left::deadline();
    (deadline != Tick::NEVER).then(|| Duration::from_nanos(deadline.since(Tick::now())))
}

/// Carries the current deadline into a future that will run elsewhere, as with `tokio::spawn`.
///
/// The future is not dropped at the deadline, but the calls in it obey it.
pub fn inherit<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Carry { future: Some(future), deadline: Some(time_left::deadline()) }
}

/// Runs a future free of the current deadline, as clean-up work needs.
///
/// Work that callers share, through a `OnceCell` or a single flight, needs it too. Otherwise it gets
/// its first caller's deadline, and a fallback's answer to that may be cached for good.
///
/// It is still dropped along with whatever awaits it. Spawn work that must outlive its caller.
pub fn detach<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Carry { future: Some(future), deadline: None }
}

pin_project! {
    /// Shows a future a deadline, while it is polled and while it is dropped.
    struct Carry<F> {
        #[pin]
        future: Option<F>,
        // `None` hides the caller's.
        deadline: Option<Tick>,
    }

    impl<F> PinnedDrop for Carry<F> {
        fn drop(this: Pin<&mut Self>) {
            this.drop_future();
        }
    }
}

impl<F> Carry<F> {
    fn shown(&self) -> Tick {
        self.deadline.map_or(Tick::NEVER, |at| at.min(time_left::deadline()))
    }

    fn drop_future(self: Pin<&mut Self>) {
        let _shown = time_left::show(self.shown());
        self.project().future.set(None);
    }
}

impl<F: Future> Future for Carry<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let _shown = time_left::show(self.shown());
        self.project().future.as_pin_mut().expect("polled after its deadline").poll(cx)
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
        let inner = Carry { future: Some(future), deadline: Some(Tick::NEVER) };
        Self { inner, limit, grace, own_deadline: None, timer: Timer::default() }
    }
}

impl<F: Future> Future for Within<F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let started = this.own_deadline.is_none().then(Tick::now);
        let own = *this.own_deadline.get_or_insert(started.unwrap_or_default().after(*this.limit));
        *this.inner.as_mut().project().deadline = Some(own);
        let deadline = this.inner.shown();

        let mut poll = |cx: &mut Context<'_>| this.inner.as_mut().poll(cx);
        let output = if started.is_some_and(|now| now >= deadline) {
            None
        } else if let Poll::Ready(output) = poll(cx) {
            Some(output)
        } else {
            ready!(time_left::poll_expiry(this.timer, deadline.after(*this.grace), cx, poll))
        };
        *this.timer = Timer::default();
        Poll::Ready(output.ok_or_else(|| {
            this.inner.drop_future();
            Findings { out_of_time: When::JustNow, ..Findings::default() }.send();
            let is_own = own < time_left::deadline();
            Error::new(
                if is_own { Stop::OwnDeadline(*this.limit) } else { Stop::CallersDeadline },
                None,
            )
        }))
    }
}
