//! A timer that is set late, and that a busy thread reuses.
//!
//! Registering a `Sleep` and cancelling it each take a lock that all of a runtime's workers share. So
//! a thread keeps a finished timer, still registered, for its next call. That call's limit is usually
//! later, and it leaves the `Sleep` as it is: if it rings early, it is set again.
//!
//! A spare `Sleep` is dropped when it rings, as it also does when its runtime shuts down. So a thread
//! that outlives its runtime does not keep it open.

use std::cell::RefCell;
use std::mem::replace;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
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

type BoxedSleep = Pin<Box<Option<Sleep>>>;

/// The `Sleep` wakes this, and this wakes the task. So changing tasks does not touch the `Sleep`.
struct Bell(Mutex<Listener>);

enum Listener {
    Task(Waker),
    /// Nobody is waiting, so the bell holds the `Sleep`, to drop it when it rings.
    Spare(BoxedSleep),
    /// It has rung, or was never set.
    Gone,
}

impl Bell {
    /// Gives the old listener, so that it is dropped outside the lock.
    #[inline]
    fn replace(&self, new: Listener) -> Listener {
        replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), new)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if let Listener::Task(task) = self.replace(Listener::Gone) {
            task.wake();
        }
    }
}

struct Alarm {
    /// `None` while the bell has it.
    sleep: Option<BoxedSleep>,
    /// When the `Sleep` rings. `NEVER` if it won't.
    set_for: Tick,
    /// The runtime of the `Sleep`, if that may stay registered.
    reusable_on: Option<Id>,
    bell: Arc<Bell>,
}

impl Alarm {
    fn poll_until(&mut self, until: Tick, cx: &Context<'_>) -> Poll<()> {
        match self.bell.replace(Listener::Task(cx.waker().clone())) {
            Listener::Task(_) if self.set_for <= until => return Poll::Pending,
            Listener::Spare(sleep) => {
                self.sleep = Some(sleep);
                // The thread may be running another runtime by now.
                if self.reusable_on != Some(Handle::current().id()) {
                    self.set_for = Tick::NEVER;
                } else if self.set_for <= until {
                    return Poll::Pending;
                }
            }
            Listener::Gone if self.sleep.is_none() => self.set_for = Tick::NEVER,
            Listener::Task(_) | Listener::Gone => {}
        }
        self.set(until)
    }

    #[cold]
    fn set(&mut self, until: Tick) -> Poll<()> {
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(None));
        // A new `Sleep`, unless this is the one that was waited for. The task may be on another runtime.
        if self.set_for != until {
            let before = Instant::now();
            sleep.set(Some(sleep_until(until.instant())));
            // A paused clock would jump to a `Sleep` that nobody is waiting for.
            self.reusable_on = (Instant::now() != before).then(|| Handle::current().id());
        }
        let bell = Waker::from(self.bell.clone());
        // Outside the cooperative budget, or a body that always spends it would never time out.
        let polled = sleep.as_mut().as_pin_mut().map_or(Poll::Pending, |sleep| {
            Pin::new(&mut unconstrained(sleep)).poll(&mut Context::from_waker(&bell))
        });
        self.set_for = if polled.is_ready() { Tick::NEVER } else { until };
        polled
    }

    fn take_spare() -> Box<Self> {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().alarms.pop());
        spare.ok().flatten().unwrap_or_else(|| {
            let bell = Arc::new(Bell(Mutex::new(Listener::Gone)));
            Box::new(Self { sleep: None, set_for: Tick::NEVER, reusable_on: None, bell })
        })
    }

    fn keep_as_spare(mut self: Box<Self>) {
        let _ = SPARES.try_with(move |spares| {
            let is_busy = spares.borrow().used >= BUSY_AFTER;
            let stays_set = is_busy && self.reusable_on.is_some() && self.set_for != Tick::NEVER;
            let spare = self.sleep.take_if(|_| stays_set).map_or(Listener::Gone, Listener::Spare);
            let has_rung = matches!(self.bell.replace(spare), Listener::Gone);
            if has_rung || !stays_set {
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
        if let Listener::Spare(sleep) = self.bell.replace(Listener::Gone) {
            self.sleep = Some(sleep);
        }
        self.sleep.iter_mut().for_each(|sleep| sleep.set(None));
        self.set_for = Tick::NEVER;
    }
}

impl Drop for Alarm {
    /// A spare `Sleep` and its bell hold each other.
    fn drop(&mut self) {
        self.bell.replace(Listener::Gone);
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
