//! The end of a body's time.
//!
//! Nested calls have timers for the same instant, which may not have fired when ours has. So the body
//! is polled once more, knowing that the time has passed, and their fallbacks get to answer.

use std::task::{Context, Poll, ready};

use super::with_thread;
use crate::base::time::Tick;
use crate::base::timer::Timer;

/// It lasts for one poll.
pub(crate) struct Expiry {
    until: Tick,
    /// What the thread had seen pass, before it was told of `until`. `NEVER` if it has not been told.
    passed_before: Tick,
}

impl Expiry {
    #[inline]
    pub(crate) fn at(until: Tick) -> Self {
        Self { until, passed_before: Tick::NEVER }
    }

    /// For a body that is pending. Gives whether its time is up. If not, it is to be polled once more.
    #[inline]
    pub(crate) fn poll(&mut self, timer: &mut Timer, cx: &Context<'_>) -> Poll<bool> {
        let passed = with_thread(|thread| thread.passed);
        if self.until <= passed {
            return Poll::Ready(true);
        }
        ready!(timer.poll_until(self.until, cx));
        with_thread(|thread| thread.passed = self.until);
        self.passed_before = passed;
        Poll::Ready(false)
    }
}

impl Drop for Expiry {
    #[inline]
    fn drop(&mut self) {
        if self.passed_before != Tick::NEVER {
            with_thread(|thread| thread.passed = self.passed_before);
        }
    }
}
