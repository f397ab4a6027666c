//! Warnings for orders and settings that look right, and do nothing.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;

use super::Breaker;
use super::state::{Holder, Mode};

impl Breaker {
    #[inline]
    pub(crate) fn note_use(&self, at: &Location<'_>) {
        if self.is_unknown() {
            self.note_first_use(at);
        }
    }

    #[cold]
    fn note_first_use(&self, at: &Location<'_>) {
        if self.0.awaits_first_use.swap(false, Relaxed) {
            self.0.environment.known.insert(self.name());
            self.0.environment.configured.warn_if_misspelt("breaker", self.name(), at);
            self.warn_if_shared_with_nobody();
        }
    }

    /// Whether no call has gone through it, so that its name may be misspelt.
    pub(crate) fn is_unknown(&self) -> bool {
        self.0.awaits_first_use.load(Relaxed)
    }

    /// Forcing a misspelt breaker open looks like success, while the real one goes on. Other modes are
    /// often set at start-up, before any call, and a fleet's may be meant for other members.
    pub(super) fn warn_if_unknown(&self, holder: Holder, mode: Mode) {
        if mode == Mode::Automatic || !self.is_unknown() {
            return;
        }
        let (name, similar) = (self.name(), self.0.environment.known.likely_meant(self.name()));
        if (mode == Mode::ForcedOpen && holder != Holder::Fleet) || similar.is_some() {
            tracing::warn!(target: "resilient", name, similar, "nothing has used this breaker yet, so its mode stops no call: is it misspelt?");
        }
    }

    /// It waits for the first call, since a process may join after it has configured its breakers.
    pub(super) fn warn_if_shared_with_nobody(&self) {
        let is_alone = self.settings().shared && self.fleet().is_none();
        let is_in_use = self.0.keyed.is_none() && !self.is_unknown();
        if is_alone && is_in_use {
            tracing::warn!(target: "resilient", breaker = self.name(), "this breaker is `shared`, but is in no fleet, so each process takes the whole quota: call `Fleet::join`, and get the breaker by its name");
        }
    }
}
