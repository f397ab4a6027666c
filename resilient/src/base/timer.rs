//! A timer that is set late, and that a runtime's workers reuse.
//!
//! Registering a `Sleep` and cancelling it each take a lock that all of a runtime's workers share. So
//! a worker keeps a finished timer, still registered, for its next call. That call's limit is usually
//! later, and it leaves the `Sleep` as it is: if it rings early, it is set again.
//!
//! Any other thread keeps only the memory. It may outlive its runtime, which a `Sleep` would keep
//! open, and its clock may be paused, and would jump to a `Sleep` that nobody is waiting for.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use pin_project_lite::pin_project;
use tokio::runtime::{Handle, Id, RuntimeFlavor};
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep_until};

use super::time::Tick;

const MAX_SPARES: usize = 256;

/// A thread that is not known to be a worker asks again after this many timers.
const ASK_EVERY: u32 = 1_024;

#[derive(Default)]
pub(crate) struct Timer(Option<Pin<Box<Alarm>>>);

impl Timer {
    #[inline]
    pub(crate) fn poll_until(&mut self, until: Tick, cx: &Context<'_>) -> Poll<()> {
        if until >= Tick::LATEST {
            return Poll::Pending;
        }
        self.0.get_or_insert_with(Alarm::take_spare).as_mut().poll_until(until, cx)
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if let Some(alarm) = self.0.take() {
            Alarm::keep_as_spare(alarm);
        }
    }
}

/// The `Sleep` wakes this, and this wakes the task. So changing tasks does not touch the `Sleep`.
#[derive(Default)]
struct Bell(Mutex<Ringing>);

#[derive(Default)]
enum Ringing {
    #[default]
    ForNobody,
    For(Waker),
    Rang,
}

impl Bell {
    fn lock(&self) -> MutexGuard<'_, Ringing> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives what it was before, so that the old waker is dropped outside the lock.
    #[inline(always)]
    fn replace(&self, new: Ringing) -> Ringing {
        std::mem::replace(&mut self.lock(), new)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if let Ringing::For(task) = self.replace(Ringing::Rang) {
            task.wake();
        }
    }
}

pin_project! {
    struct Alarm {
        #[pin]
        sleep: Option<Sleep>,
        // When `sleep` will ring the bell. `NEVER` if it won't.
        set_for: Tick,
        runtime: Id,
        bell: Arc<Bell>,
    }
}

impl Alarm {
    fn poll_until(self: Pin<&mut Self>, until: Tick, cx: &Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let before = this.bell.replace(Ringing::For(cx.waker().clone()));
        if *this.set_for <= until && !matches!(before, Ringing::Rang) {
            return Poll::Pending;
        }
        // A new `Sleep`, unless this is the one that was waited for. The task may be on another runtime.
        if *this.set_for != until {
            *this.runtime = Handle::current().id();
            this.sleep.set(Some(sleep_until(until.instant())));
        }
        let bell = Waker::from(this.bell.clone());
        // Outside the cooperative budget, or a body that always spends it would never time out.
        let polled = this.sleep.as_pin_mut().map_or(Poll::Pending, |sleep| {
            Pin::new(&mut unconstrained(sleep)).poll(&mut Context::from_waker(&bell))
        });
        *this.set_for = if polled.is_ready() { Tick::NEVER } else { until };
        polled
    }

    fn unset(self: Pin<&mut Self>) {
        let mut this = self.project();
        this.sleep.set(None);
        *this.set_for = Tick::NEVER;
    }

    fn take_spare() -> Pin<Box<Self>> {
        let runtime = Handle::current();
        let taken = THREAD.try_with(|thread| thread.borrow_mut().take(&runtime));
        let (spare, inquiry) = taken.unwrap_or((None, Inquiry::NotNow));
        if inquiry == Inquiry::Due {
            // tokio doesn't say which threads are its workers, but only a worker runs a spawned task.
            runtime.spawn(async { THREAD.with_borrow_mut(Thread::become_worker) });
        }
        let runtime = runtime.id();
        let mut alarm = spare.unwrap_or_else(|| {
            Box::pin(Self { sleep: None, set_for: Tick::NEVER, runtime, bell: Arc::default() })
        });
        // A worker may run another runtime, inside `block_in_place`.
        if alarm.runtime != runtime {
            alarm.as_mut().unset();
        }
        alarm
    }

    fn keep_as_spare(mut alarm: Pin<Box<Self>>) {
        let _ = THREAD.try_with(move |thread| {
            let before = alarm.bell.replace(Ringing::ForNobody);
            if matches!(before, Ringing::Rang) || thread.borrow().worker_of != Some(alarm.runtime) {
                alarm.as_mut().unset();
            }
            let spares = &mut thread.borrow_mut().spares;
            if spares.len() < MAX_SPARES {
                spares.push(alarm);
            }
        });
    }
}

thread_local! {
    static THREAD: RefCell<Thread> =
        const { RefCell::new(Thread { spares: Vec::new(), worker_of: None, timers_taken: 0 }) };
}

struct Thread {
    spares: Vec<Pin<Box<Alarm>>>,
    /// The multi-thread runtime that this thread ends with.
    worker_of: Option<Id>,
    timers_taken: u32,
}

/// Whether to find out if this thread is a worker.
#[derive(PartialEq)]
enum Inquiry {
    Due,
    NotNow,
}

impl Thread {
    fn take(&mut self, runtime: &Handle) -> (Option<Pin<Box<Alarm>>>, Inquiry) {
        self.timers_taken = self.timers_taken.wrapping_add(1);
        // Not at the first timer: a program that makes few calls has nothing to gain.
        let is_due = self.worker_of.is_none()
            && self.timers_taken % ASK_EVERY == ASK_EVERY / 16
            && runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        (self.spares.pop(), if is_due { Inquiry::Due } else { Inquiry::NotNow })
    }

    fn become_worker(&mut self) {
        self.worker_of = Some(Handle::current().id());
    }
}
