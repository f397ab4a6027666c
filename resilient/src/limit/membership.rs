//! What a fleet reads of a limiter, and does to it.

use super::Limiter;
use super::quota::Quotas;
use super::quota::sharing::Share;
use super::scheduler::{Arrivals, Scheduler};
use crate::base::time::Tick;

impl Limiter {
    fn read_scheduler<R: Default>(&self, read: impl FnOnce(&Scheduler) -> R) -> R {
        self.scheduler.lock().as_deref().map(read).unwrap_or_default()
    }

    fn change_quotas(&self, now: Tick, act: impl FnOnce(&mut Quotas)) {
        if self.has_quota() {
            self.change(now, |scheduler| (scheduler.quotas.as_deref_mut().map(act), None));
        }
    }

    pub(crate) fn arrivals(&self) -> Arrivals {
        self.read_scheduler(|scheduler| scheduler.arrivals)
    }

    pub(crate) fn lacks_only_slots(&self, now: Tick) -> bool {
        self.read_scheduler(|scheduler| scheduler.lacks_only_slots(now))
    }

    pub(crate) fn set_share(&self, share: Share, now: Tick) {
        self.change_quotas(now, |quotas| quotas.set_share(share, now));
    }

    pub(crate) fn pass_wish(&self, now: Tick) -> Option<f64> {
        self.read_quotas(|quotas| quotas.pass_wish(now))?
    }

    pub(crate) fn give_pass(&self, now: Tick) {
        self.change_quotas(now, |quotas| quotas.give_pass(now));
    }
}
