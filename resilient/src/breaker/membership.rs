//! What a fleet reads of a breaker, and does to it.

use std::sync::Arc;

use super::Breaker;
use crate::base::time::Tick;
use crate::breaker::settings::Settings;
use crate::breaker::state::{Mode, Reason, State};
pub(crate) use crate::limit::quota::sharing::{Share, Sharing};
pub(crate) use crate::limit::scheduler::Arrivals;

/// One breaker at one moment. Its keys are no part of it.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub(crate) settings: Arc<Settings>,
    pub(crate) state: State,
    pub(crate) mode: Mode,
    pub(crate) last_change: Option<(Reason, Tick)>,
    /// In its window.
    pub(crate) calls: u64,
    pub(crate) failed: u64,
    pub(crate) failures_in_a_row: u64,
    pub(crate) injected_at: Option<Tick>,
    /// Since the start.
    pub(crate) arrivals: Arrivals,
    pub(crate) waiting: u64,
    /// Its tokens are going unused for want of slots.
    pub(crate) lacks_only_slots: bool,
    pub(crate) has_been_used: bool,
}

impl Breaker {
    pub(crate) fn reading(&self, now: Tick) -> Reading {
        let (arrivals, waiting) = (self.0.limiter.arrivals(), self.0.limiter.load(now).waiting);
        let lacks_only_slots = self.0.limiter.lacks_only_slots(now);
        let injected_at = *self.0.injected_at.read();
        self.look(now, |machine| Reading {
            settings: machine.settings().clone(),
            state: machine.state(),
            mode: machine.mode(),
            last_change: machine.last_change.map(|change| (change.reason, change.at)),
            calls: machine.results().calls,
            failed: machine.results().failed,
            failures_in_a_row: machine.failures_in_a_row(),
            injected_at,
            arrivals,
            waiting,
            lacks_only_slots,
            has_been_used: !self.is_unknown(),
        })
    }

    pub(crate) fn set_share(&self, share: Share, now: Tick) {
        self.0.limiter.set_share(share, now);
    }

    pub(crate) fn set_keys_share(&self, share: Share, now: Tick) {
        let keys = self.0.keys.read().all();
        keys.iter().for_each(|key| key.set_share(share, now));
    }

    /// The likely cost of a call that lacks only a pass.
    pub(crate) fn pass_wish(&self, now: Tick) -> Option<f64> {
        self.0.limiter.pass_wish(now)
    }

    pub(crate) fn give_pass(&self, now: Tick) {
        self.0.limiter.give_pass(now);
    }

    pub(crate) fn adopt_opening(&self, now: Tick) {
        self.0.circuit.with_machine(now, self, |machine| machine.adopt_opening(now));
    }

    #[cfg(feature = "chaos")]
    pub(crate) fn note_injected(&self, now: Tick) {
        *self.0.injected_at.write() = Some(now);
    }
}
