//! A timer that is set late, and that a busy thread reuses.
//!
//! Registering a `Sleep` and cancelling it each take a lock that all of a runtime's workers share. So
//! a thread keeps a finished timer, still registered, for its next call. That call's limit is usually
//! later, and it leaves the `Sleep` as it is: if it rings early, it is set again.
//!
//! A spare also keeps the waker of its last task, so that task's next call takes no lock at all.
//! That task may be woken once for nothing.
//!
//! The `Sleep` and the waker are dropped when it rings, as it also does when its runtime shuts down. So a
//! thread that outlives its runtime does not keep it open.

use std::cell::RefCell;
use std::mem::{replace, take};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::{Handle, Id};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::time::Tick;

const MAX_SPARES: usize = 256;

/// A thread leaves nothing registered until it has used this many timers. It would gain little, and
/// a test may be about to pause the clock.
const BUSY_AFTER: u32 = 64;

#[derive(Default)]
pub(crate) struct Timer(Option<Box<Alarm>>);

impl Timer {
    #[inline]
    pub(crate) fn poll_until(&mut self, until: Tick, cx: &Context<'_>) -> Poll<()> {
        if until >= Tick::LATEST {
            return Poll::Pending;
        }
        self.0.get_or_insert_with(Alarm::take_spare).poll_until(until, cx)
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if let Some(alarm) = self.0.take() {
            alarm.keep_as_spare();
        }
    }
}

/// The `Sleep` wakes this, and this wakes the task. So changing tasks does not touch the `Sleep`.
#[derive(Default)]
struct Bell {
    held: Mutex<Held>,
    /// Written under the lock, and before the task is woken.
    has_rung: AtomicBool,
}

/// Both are dropped outside the lock.
#[derive(Default)]
struct Held {
    waker: Option<Waker>,
    sleep: Option<Pin<Box<Option<Sleep>>>>,
}

impl Bell {
    fn lock(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn replace(&self, new: Held, has_rung: bool) -> Held {
        let mut held = self.lock();
        self.has_rung.store(has_rung, Relaxed);
        replace(&mut held, new)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.replace(Held::default(), true).waker.into_iter().for_each(Waker::wake);
    }
}

/// Tells a waker from any other that is alive, as `will_wake` does.
#[derive(Clone, Copy, Default, PartialEq)]
struct Listener(usize, usize);

impl Listener {
    fn of(waker: &Waker) -> Self {
        Self(waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
    }
}

struct Alarm {
    /// When the `Sleep` rings. `NEVER` if it won't.
    set_for: Tick,
    /// The runtime of the `Sleep`, if that may stay registered.
    reusable_on: Option<Id>,
    /// It has not been polled since it was a spare.
    is_spare: bool,
    /// Whose waker the bell has, until it rings.
    listener: Listener,
    bell: Arc<Bell>,
}

impl Alarm {
    fn poll_until(&mut self, until: Tick, cx: &Context<'_>) -> Poll<()> {
        // The thread may be running another runtime by now, even for the same task.
        let has_moved =
            take(&mut self.is_spare) && self.reusable_on != Some(Handle::current().id());
        if has_moved || self.set_for > until {
            return self.set(until, cx);
        }
        if Listener::of(cx.waker()) != self.listener {
            let waker = self.waker_of(cx);
            let _replaced = self.bell.lock().waker.replace(waker);
        }
        if self.bell.has_rung.load(Relaxed) { self.set(until, cx) } else { Poll::Pending }
    }

    /// To be given to the bell.
    fn waker_of(&mut self, cx: &Context<'_>) -> Waker {
        let waker = cx.waker().clone();
        self.listener = Listener::of(&waker);
        waker
    }

    /// A new `Sleep` for a time that has rung is ready at once.
    #[cold]
    fn set(&mut self, until: Tick, cx: &Context<'_>) -> Poll<()> {
        let held = Held { waker: Some(self.waker_of(cx)), sleep: None };
        let mut sleep = self.bell.replace(held, false).sleep.unwrap_or_else(|| Box::pin(None));
        let before = Instant::now();
        sleep.set(Some(sleep_until(until.instant())));
        // A paused clock would jump to a `Sleep` that nobody is waiting for.
        self.reusable_on = (Instant::now() != before).then(|| Handle::current().id());
        let bell = Waker::from(self.bell.clone());
        // Outside the cooperative budget, or a body that always spends it would never time out.
        let polled = sleep.as_mut().as_pin_mut().map_or(Poll::Pending, |sleep| {
            Pin::new(&mut unconstrained(sleep)).poll(&mut Context::from_waker(&bell))
        });
        self.set_for = if polled.is_ready() { Tick::NEVER } else { until };
        self.bell.lock().sleep = Some(sleep);
        polled
    }

    fn take_spare() -> Box<Self> {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().alarms.pop());
        spare.ok().flatten().unwrap_or_else(|| {
            let (reusable_on, is_spare, listener, bell) = Default::default();
            Box::new(Self { set_for: Tick::NEVER, reusable_on, is_spare, listener, bell })
        })
    }

    fn keep_as_spare(mut self: Box<Self>) {
        let _ = SPARES.try_with(move |spares| {
            let is_busy = spares.borrow().used >= BUSY_AFTER;
            let is_set = self.set_for != Tick::NEVER && !self.bell.has_rung.load(Relaxed);
            self.is_spare = is_busy && is_set && self.reusable_on.is_some();
            if !self.is_spare {
                self.unset();
            }
            let Spares { alarms, used } = &mut *spares.borrow_mut();
            *used = used.saturating_add(1);
            if alarms.len() < MAX_SPARES {
                alarms.push(self);
            }
        });
    }

    /// Keeps only the memory.
    #[cold]
    fn unset(&mut self) {
        let mut sleep = self.bell.replace(Held::default(), false).sleep;
        sleep.iter_mut().for_each(|sleep| sleep.set(None));
        self.bell.lock().sleep = sleep;
        self.set_for = Tick::NEVER;
    }
}

impl Drop for Alarm {
    /// A `Sleep` and its bell hold each other.
    fn drop(&mut self) {
        self.bell.replace(Held::default(), false);
    }
}

struct Spares {
    #[expect(clippy::vec_box, reason = "a `Timer` is one word, and takes the box as it is")]
    alarms: Vec<Box<Alarm>>,
    used: u32,
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { alarms: Vec::new(), used: 0 }) };
}
