//! A timer that is registered late and reused.
//!
//! Registering a `Sleep` and cancelling it each take a runtime-wide lock. So a finished call parks
//! its `Sleep`, still registered, for the thread's next call. That call's limit is usually later,
//! and it leaves the `Sleep` as it is: if it fires early, it is set again.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::runtime::{Handle, Id};
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep_until};

use crate::time::Tick;

const MAX_PARKED: usize = 256;

thread_local!(static PARKED: RefCell<Vec<Armed>> = const { RefCell::new(Vec::new()) });

struct Armed {
    sleep: Pin<Box<Sleep>>,
    at: Tick,
    /// A `Sleep` fires only on the runtime that made it.
    runtime: Id,
}

impl Armed {
    #[inline]
    fn reuse_or_new(at: Tick) -> Self {
        let runtime = Handle::current().id();
        let parked = PARKED.try_with(|parked| {
            let mut parked = parked.borrow_mut();
            std::iter::from_fn(|| parked.pop()).find(|armed| armed.runtime == runtime)
        });
        parked.ok().flatten().unwrap_or_else(|| Self {
            sleep: Box::pin(sleep_until(at.instant())),
            at,
            runtime,
        })
    }

    fn reset(&mut self, at: Tick) {
        self.at = at;
        self.sleep.as_mut().reset(at.instant());
    }

    /// Outside the cooperative budget, or a body that always spends it would never time out.
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut unconstrained(self.sleep.as_mut())).poll(cx)
    }
}

#[derive(Default)]
pub(crate) struct Timer(Option<Armed>);

impl Timer {
    #[inline]
    pub(crate) fn poll_until(&mut self, until: Tick, cx: &mut Context<'_>) -> Poll<()> {
        if until >= Tick::LATEST {
            return Poll::Pending;
        }
        let armed = self.0.get_or_insert_with(|| Armed::reuse_or_new(until));
        if armed.at > until {
            armed.reset(until);
        }
        ready!(armed.poll(cx));
        if armed.at < until {
            armed.reset(until);
            ready!(armed.poll(cx));
        }
        Poll::Ready(())
    }

    /// Call this from a poll. A cancelled call drops its timer instead: its runtime may be gone.
    #[inline]
    pub(crate) fn park(&mut self) {
        let Some(mut armed) = self.0.take() else { return };
        // Replace the waker, which would keep the finished task's memory alive. A runtime that has
        // shut down has fired all its timers, and polling one of them would panic.
        if !armed.sleep.is_elapsed() {
            let _ = armed.poll(&mut Context::from_waker(Waker::noop()));
        }
        let _ = PARKED.try_with(|parked| {
            let mut parked = parked.borrow_mut();
            if parked.len() < MAX_PARKED {
                parked.push(armed);
            }
        });
    }
}
