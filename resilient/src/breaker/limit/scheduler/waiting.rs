//! How long a call waits for a slot or a token.

use super::{Scheduler, Ticket};
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::breaker::acquire::{Purpose, Request};

const DEFAULT_WAIT: Nanos = 5 * SECOND;

const DEFAULT_WAIT_TO_BE_SERVED: Nanos = 200 * MILLISECOND;

impl Scheduler {
    /// Without `max_wait`.
    pub(super) fn default_wait(
        &self,
        ticket: &Ticket,
        ahead: usize,
        lacks_token: bool,
        now: Tick,
    ) -> Nanos {
        // One that has waited for a token may also wait for a slot, or a full moment would empty the queue.
        let paced_by =
            self.quotas.as_ref().filter(|_| lacks_token || ahead > 0 || now > ticket.arrived);
        match paced_by {
            Some(_) if ticket.request.purpose == Purpose::Serving => DEFAULT_WAIT_TO_BE_SERVED,
            Some(quotas) if ticket.is_light || ticket.note_place(ahead) => {
                DEFAULT_WAIT + quotas.longest_wait()
            }
            Some(_) => DEFAULT_WAIT,
            // So that refusals at `max_concurrent` fall on the tenant that has the slots.
            None if ticket.is_light => DEFAULT_WAIT,
            None => 0,
        }
    }

    pub(super) fn waits_until(&self, ticket: &Ticket, by_default: Nanos) -> Tick {
        let Request { purpose, priority, deadline, limit, .. } = ticket.request;
        let end = if ticket.is_held { limit.from(ticket.arrived).min(deadline) } else { deadline };
        let max_wait = self.max_wait.unwrap_or(Nanos::MAX);
        let wait = match purpose {
            Purpose::Immediate | Purpose::Hedge => 0,
            _ if ticket.position.lender.is_some() => max_wait,
            _ if !ticket.is_held => self.max_wait.unwrap_or(by_default),
            // Just long enough to keep the slots in use.
            _ if end != Tick::NEVER && self.futility.holds_for(priority) && !ticket.is_light => {
                max_wait.min(self.adaptive.as_ref().map_or(0, |adaptive| adaptive.aim() / 2))
            }
            _ => max_wait,
        };
        let time = end.since(ticket.arrived);
        // A latency from a slow spell can leave no time to wait. `try_join!` then drops the attempt that
        // has the slot as its sibling is refused, and no answer ever corrects that latency.
        let is_stale = ticket.is_held && !self.recent.is_current(ticket.arrived);
        let needed = self.recent.needed_of(time).min(if is_stale { time / 2 } else { time });
        ticket.arrived.after(wait.min(time.saturating_sub(needed.max(1))))
    }

    /// A waiter has been refused, or dropped.
    pub(in crate::breaker::limit) fn give_up(&mut self, ticket: &Ticket, now: Tick) {
        if ticket.is_held && self.is_long(now.since(ticket.arrived)) {
            self.futility.note_in_vain(ticket.request.priority);
        }
    }

    /// Whether a wait says anything of waiting, and not just of a caller's haste.
    pub(super) fn is_long(&self, wait: Nanos) -> bool {
        self.adaptive.as_ref().is_some_and(|adaptive| wait > adaptive.aim())
    }
}
