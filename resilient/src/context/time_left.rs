//! The deadline that goes down to nested calls.

use std::cell::Cell;
use std::task::{Context, Poll, ready};

use crate::base::guard::OnDrop;
use crate::base::time::Tick;
use crate::base::timer::Timer;

thread_local! {
    static DEADLINE: Cell<Tick> = const { Cell::new(Tick::NEVER) };
    /// A time that an enclosing timer has seen pass.
    static PASSED: Cell<Tick> = const { Cell::new(Tick(0)) };
}

#[inline]
pub(crate) fn deadline() -> Tick {
    DEADLINE.get()
}

/// Nested calls see this deadline until the guard is dropped.
#[inline]
pub(crate) fn show(deadline: Tick) -> impl Sized {
    let outer = DEADLINE.replace(deadline);
    OnDrop(move || DEADLINE.set(outer))
}

/// For a body that is pending: gives `None` once `until` has come.
///
/// Nested calls have timers for the same instant, which may not have fired when ours has. So the body
/// is polled once more, knowing that the time has passed, and their fallbacks get to answer.
#[inline]
pub(crate) fn poll_expiry<T>(
    timer: &mut Timer,
    until: Tick,
    cx: &mut Context<'_>,
    poll_again: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<Option<T>> {
    if until <= PASSED.get() {
        return Poll::Ready(None);
    }
    ready!(timer.poll_until(until, cx));
    let outer = PASSED.replace(until);
    let _restore = OnDrop(|| PASSED.set(outer));
    Poll::Ready(match poll_again(cx) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    })
}
