//! An attempt's permit, as the calls nested in it on the same breaker see it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use super::usage::Usage;
use super::{Context, Spares, Thread, with_thread};

#[derive(Debug, Default)]
pub(crate) struct Parent {
    breaker: u64,
    /// The half-open generation, if the attempt is a probe.
    pub(crate) probe: Option<u64>,
    /// Whether its attempt was given a `cost`.
    pub(super) has_cost: bool,
    has_ended: AtomicBool,
    /// Whether a nested call has had to wait for a slot or a token.
    has_waited: AtomicBool,
    /// Whether the breaker has counted a nested attempt.
    has_nested_result: AtomicBool,
    /// The nested attempts that were counted as failures, and not retried.
    nested_failures: AtomicU32,
    /// The nested calls that have come to a limit.
    nested_calls: AtomicU32,
    usage: Mutex<Usage>,
    /// The nested attempt that has its slot, if that has no time limit.
    borrower: Mutex<Option<Waker>>,
}

impl Parent {
    /// Tells it from every other parent that is alive.
    pub(crate) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The limiter's lock orders this against `end`, which comes before the slot is given back.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub(crate) fn end(&self) {
        self.has_ended.store(true, Relaxed);
        self.replace_borrower(None);
    }

    /// Gives the old one, so that it is woken or dropped outside the lock.
    pub(crate) fn replace_borrower(&self, new: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut self.borrower.lock().unwrap_or_else(PoisonError::into_inner), new)
    }

    pub(crate) fn update_usage<R>(&self, update: impl FnOnce(&mut Usage) -> R) -> R {
        update(&mut self.usage.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Gives how many came before.
    pub(crate) fn count_nested_call(&self) -> u32 {
        self.nested_calls.fetch_add(1, Relaxed)
    }

    pub(crate) fn note_wait(&self) {
        self.has_waited.store(true, Relaxed);
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.has_waited.load(Relaxed)
    }

    pub(crate) fn note_result(&self, has_failed: bool) {
        self.has_nested_result.store(true, Relaxed);
        if has_failed {
            self.nested_failures.fetch_add(1, Relaxed);
        }
    }

    /// Another attempt has taken over from one that failed, so that failure is not passed up.
    pub(crate) fn note_retry(&self) {
        _ = self.nested_failures.fetch_update(Relaxed, Relaxed, |failures| failures.checked_sub(1));
    }

    pub(crate) fn has_nested_result(&self) -> bool {
        self.has_nested_result.load(Relaxed)
    }

    pub(crate) fn has_nested_failure(&self) -> bool {
        self.nested_failures.load(Relaxed) > 0
    }
}

/// The permit of the nearest enclosing attempt on this breaker.
#[inline]
pub(crate) fn on(breaker: u64) -> Option<Arc<Parent>> {
    with_thread(|thread| if thread.stack.is_empty() { None } else { find(thread, breaker) })
}

#[inline(never)]
fn find(Thread { stack, spares, .. }: &mut Thread, breaker: u64) -> Option<Arc<Parent>> {
    stack.iter_mut().rev().find_map(|context| {
        if context.breaker == breaker {
            context.share_permit(None, spares);
        }
        context.parents().iter().find(|parent| parent.breaker == breaker).cloned()
    })
}

/// The permit of the nearest enclosing attempt that has one.
pub(super) fn nearest() -> Option<Arc<Parent>> {
    with_thread(|Thread { stack, spares, .. }| {
        stack.iter_mut().rev().find_map(|context| {
            context.share_permit(None, spares);
            context.shared_permit()
        })
    })
}

/// The permit of every enclosing attempt, the nearest first.
pub(super) fn all() -> Vec<Arc<Parent>> {
    with_thread(|Thread { stack, spares, .. }| {
        stack.iter_mut().for_each(|context| context.share_permit(None, spares));
        let all = stack.iter().rev().flat_map(Context::parents);
        // An inherited future that is awaited in place lists the attempts around it once more.
        let mut seen = BTreeSet::new();
        all.filter(|parent| !parent.has_ended() && seen.insert(parent.id())).cloned().collect()
    })
}

impl Context {
    fn parents(&self) -> &[Arc<Parent>] {
        self.details.0.as_ref().map_or(&[], |details| &details.parents)
    }

    fn share_permit(&mut self, probe: Option<u64>, spares: &mut Spares) {
        if self.breaker != 0 && self.parents().is_empty() {
            let (breaker, has_cost) = (self.breaker, self.has_cost);
            let new = Parent { breaker, probe, has_cost, ..Parent::default() };
            let mut parent = spares.parents.pop().unwrap_or_default();
            match Arc::get_mut(&mut parent) {
                Some(unshared) => *unshared = new,
                None => parent = Arc::new(new),
            }
            self.details_from(spares).parents.push(parent);
        }
    }

    /// Lets nested calls in, although the breaker is half-open.
    #[cold]
    pub(crate) fn share_probe(&mut self, generation: u64) {
        with_thread(|thread| self.share_permit(Some(generation), &mut thread.spares));
    }

    /// What nested calls have been shown of the attempt's permit, if any has asked.
    #[inline]
    pub(crate) fn shared_permit(&self) -> Option<Arc<Parent>> {
        self.parents().first().cloned()
    }
}
