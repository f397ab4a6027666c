//! Reports that come back from a future that runs elsewhere, through `deadline::inherit`.

use std::sync::{Arc, Weak};

use super::feedback::Feedback;
use super::writes::{Kind, Visibility, Writes};
use super::{Scope, Thread, with_thread};
use crate::base::sync::Mutex;

/// What one attempt or observer has heard from the futures that inherited its context.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spawned {
    /// Those that have not finished, and so may still write.
    pub(crate) running: u64,
    pub(crate) writes: Writes,
    pub(crate) feedback: Feedback,
    /// How the last of them ended, until the next poll of its caller, which is when that learns of it.
    pub(super) unheard: Feedback,
}

impl Spawned {
    /// Whether they have made a write that no retry may repeat. Their keys don't come back up, to hold a retry to.
    pub(crate) fn has_unrepeatable_write(self) -> bool {
        self.writes.has(Kind::Plain) || self.writes.has(Kind::Keyed)
    }

    /// Whether they have made such a write, or still could.
    pub(crate) fn forbids_a_repeat(self) -> bool {
        self.running > 0 || self.has_unrepeatable_write()
    }

    pub(super) fn age(&mut self) {
        self.feedback = self.feedback.aged().with(std::mem::take(&mut self.unheard));
    }
}

/// The callers of one inherited future. Until this is dropped, they count it as running.
#[derive(Debug, Default)]
pub(super) struct Listeners(Vec<Weak<Mutex<Spawned>>>);

impl Listeners {
    /// Every caller that would see a write made here.
    pub(super) fn here() -> Self {
        let mut all = Vec::new();
        with_thread(|Thread { stack, spares, .. }| {
            for context in stack.iter_mut().rev().filter(|it| it.scope != Scope::Transparent) {
                let hides_writes = context.scope == Scope::Attempt(Visibility::Hidden);
                let details = context.details_from(spares);
                all.push(Arc::downgrade(details.report.spawned.get_or_insert_default()));
                if hides_writes {
                    break;
                }
                all.extend(details.listeners.0.iter().filter(|it| it.strong_count() > 0).cloned());
            }
        });
        // An inherited future that is awaited in place lists the callers around it once more.
        all.sort_unstable_by_key(Weak::as_ptr);
        all.dedup_by(|one, other| one.ptr_eq(other));
        let listeners = Self(all);
        listeners.tell(|spawned| spawned.running += 1);
        listeners
    }

    pub(super) fn tell(&self, news: impl Fn(&mut Spawned)) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|spawned| news(&mut spawned.lock()));
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.tell(|spawned| spawned.running -= 1);
    }
}
