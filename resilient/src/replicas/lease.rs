//! One use of one replica, and what the set and the replica's limits learn from it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pool::{Pool, Use};
use crate::base::sync::Mutex;
use crate::base::time::Tick;
use crate::call::permit::Permit;
use crate::context::picks::{Outlook, Pick, Reply};
use crate::context::usage::Usage;
use crate::outcome::attempt::AttemptOutcome;
use crate::registry::Registry;

pub(super) struct Set {
    pub(super) name: Arc<String>,
    pub(super) pool: Mutex<Pool>,
    pub(super) registry: Arc<Registry>,
}

pub(super) struct Lease {
    set: Arc<Set>,
    used: Use,
    /// A stream replies twice: with its first item, and with its end.
    has_replied: AtomicBool,
    /// If the replica has limits.
    permit: Option<Box<Mutex<Option<Permit>>>>,
}

impl Lease {
    pub(super) fn new(set: Arc<Set>, used: Use, permit: Option<Permit>) -> Self {
        let permit = permit.map(|permit| Box::new(Mutex::new(Some(permit))));
        Self { set, used, has_replied: false.into(), permit }
    }

    /// After a value the slot is held for as long as the replica is, as by a stream or a body.
    fn tell_limits(&self, Reply { outcome, verdict, is_error }: Reply, now: Tick) {
        let Some(held) = &self.permit else { return };
        let Some(mut permit) = held.lock().take() else { return };
        if outcome == AttemptOutcome::Succeeded && !is_error {
            permit.answered();
            *held.lock() = Some(permit);
        } else {
            permit.record_as(outcome, verdict, now);
        }
    }
}

impl Pick for Lease {
    fn set(&self) -> usize {
        Arc::as_ptr(&self.set).addr()
    }

    fn member(&self) -> u64 {
        self.used.id
    }

    fn report(&self, reply: Reply, now: Tick) -> bool {
        let mut pool = self.set.pool.lock();
        let finding = match self.has_replied.swap(true, Relaxed) {
            false => pool.report(self.used, reply, now),
            true => pool.report_end(self.used, reply, now),
        };
        let change = finding.is_aside.and_then(|is_aside| {
            let label = pool.members[pool.find(self.used.id, self.used.index)?].label.clone();
            Some((is_aside, label, pool.available(now)))
        });
        drop(pool);
        // After the pool, so that a waiter whom the slot wakes knows what has happened.
        self.tell_limits(reply, now);
        if let Some((is_aside, label, available)) = change {
            let replicas = self.set.name.as_str();
            let replica = self.set.registry.environment.logs_details().then_some(label);
            if is_aside {
                tracing::warn!(target: "resilient", replicas, replica, available, "a replica is failing or slow");
            } else {
                tracing::info!(target: "resilient", replicas, replica, available, "a replica is back");
            }
        }
        finding.has_failed_the_call
    }

    fn outlook(&self, tried: &[u64], now: Tick) -> Outlook {
        self.set.pool.lock().outlook(self.used, tried, now)
    }

    fn update_usage(&self, update: &mut dyn FnMut(&mut Usage)) {
        if let Some(permit) =
            self.permit.as_ref().map(|it| it.lock()).as_mut().and_then(|it| it.as_mut())
        {
            permit.update_usage(update);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.set.pool.lock().release(self.used, *self.has_replied.get_mut());
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.used.fmt(f)
    }
}
