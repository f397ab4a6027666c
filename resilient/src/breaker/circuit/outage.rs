//! What a call that has found the breaker open learns of the outage, to decide whether it waits. Pure.

use super::callers::{Callers, Health};
use super::usual::Usual;
use crate::base::time::{Nanos, SECOND, Tick};

/// A dependency that has never answered may be a wrong address, and then a loop should fail at once. But the probe
/// that ends a blip can come just after the blip's waiters have left, so a loop is held until the outage is this old.
const YOUNG: Nanos = SECOND;

#[derive(Debug, Default)]
pub(super) struct Outage {
    /// When the first of the attempts that opened the breaker began.
    began: Tick,
    /// The mean time between attempts just before it opened.
    gap_before: Nanos,
    pub(super) last_failure_took: Nanos,
    pub(super) callers: Callers,
}

/// A call whose first attempt has found the breaker open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refused {
    /// What its backoffs add up to.
    pub(crate) backoffs: Nanos,
    /// It came earlier, and a limit's queue has let it go with many others. That says nothing of its caller.
    pub(crate) was_queued: bool,
    /// Its request came while its server was full, so it took nobody's place, however soon after another it gets here.
    pub(crate) has_waited_at_gate: bool,
}

impl Outage {
    pub(super) fn start(&mut self, began: Tick, gap_before: Nanos, usual: &Usual) {
        (self.began, self.gap_before) = (began, gap_before);
        self.callers.start_outage(usual.last_success());
    }

    /// In an overload, calls come far faster than successes do, and no refusal has made them.
    fn health(&self, usual: &Usual) -> Option<Health> {
        usual.health().map(|health| Health { gap: health.gap.min(self.gap_before), ..health })
    }

    pub(super) fn has_a_loop(&self, usual: &Usual, now: Tick) -> bool {
        self.callers.has_a_loop(self.health(usual), now)
    }

    /// Gives how long an attempt now takes to fail, if the call is to wait.
    pub(super) fn meet(
        &mut self,
        call: Refused,
        follows_a_probe: bool,
        usual: &Usual,
        now: Tick,
    ) -> Option<Nanos> {
        let age = now.since(self.began);
        let (is_blip, health) = (age < call.backoffs, self.health(usual));
        if call.has_waited_at_gate {
            self.callers.note_stranger(now);
            return is_blip.then_some(self.last_failure_took);
        }
        if call.was_queued && !is_blip {
            self.callers.note_end(now);
        }
        // A call that a probe has spawned takes nobody's place, and is no sign of a crowd either.
        let is_loop = !call.was_queued
            && ((follows_a_probe && self.callers.has_a_loop(health, now))
                || self.callers.note_call(is_blip, health, now));
        let is_loop = is_loop && (health.is_some() || age < YOUNG);
        (is_blip || is_loop).then_some(self.last_failure_took)
    }
}
