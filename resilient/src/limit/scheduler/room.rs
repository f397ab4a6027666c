//! Whether there is a slot for a call.

use super::Scheduler;
use super::ticket::Ticket;
use crate::base::time::Tick;
use crate::limit::adaptive::Adaptive;
use crate::limit::queue::PATIENCE;
use crate::limit::request::{Need, Wait};
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

/// The percent of a limit that `Low` calls may use, and that `Normal` ones may while there are `High` ones.
const LOW_SHARE: u64 = 80;
const NORMAL_SHARE: u64 = 90;

impl Scheduler {
    /// Whether the adaptive limit lets it by. A probe is the breaker's one way to learn that the dependency
    /// is back. `try_acquire` can't wait, so a limit that may be only a precaution does not refuse it.
    pub(super) fn is_exempt(&self, ticket: &Ticket) -> bool {
        let is_precaution = self.adaptive.as_ref().is_some_and(|it| !it.has_seen_timeouts())
            && !self.backlog.is_futile_for(ticket.standing);
        ticket.request.is_probe || (ticket.request.wait == Wait::Never && is_precaution)
    }

    /// When it may borrow its parent's slot, unless it is woken sooner.
    pub(super) fn lent_at(&self, ticket: &Ticket) -> Tick {
        let lender = ticket.lender().filter(|_| ticket.request.need != Need::TokenOnly);
        let Some(lender) = lender else { return Tick::NEVER };
        let elder = self.queue.first(Some(lender)).filter(|(first, _)| *first < ticket.position);
        let passed_over = elder.map_or(Tick(0), |(_, due)| due.after(PATIENCE));
        self.slots
            .free_to_lend_at(lender, ticket.request.need == Need::SlotToStayOpen)
            .max(passed_over)
    }

    /// Whether a call would have its token now, and no slot.
    #[cfg(feature = "fleet")]
    pub(in crate::limit) fn lacks_only_slots(&self, now: Tick) -> bool {
        self.room_for(Priority::Normal, false, now).is_err()
            && self.quotas.as_ref().is_some_and(|quotas| quotas.own_turn(1, 0, now).at <= now)
    }

    pub(super) fn is_first_stuck(&self, now: Tick) -> bool {
        self.queue
            .first(None)
            .is_some_and(|(first, _)| self.room_for(first.priority.0, false, now).is_err())
    }

    pub(super) fn room_for(
        &self,
        priority: Priority,
        is_exempt: bool,
        now: Tick,
    ) -> Result<(), Refusal> {
        let is_full = |max: &u64| self.slots.running() >= self.share_of(*max, priority, now);
        if let Some(max_concurrent) = self.max_concurrent.filter(is_full) {
            return Err(Refusal::Full { max_concurrent });
        }
        let is_reached =
            !is_exempt && self.is_overloaded(priority, now) && now < self.next_trickle();
        self.limit()
            .filter(|_| is_reached)
            .map_or(Ok(()), |limit| Err(Refusal::Overloaded { limit }))
    }

    pub(super) fn is_overloaded(&self, priority: Priority, now: Tick) -> bool {
        self.limit().is_some_and(|limit| self.slots.load() >= self.share_of(limit, priority, now))
    }

    /// How much of a limit calls of this priority may use.
    pub(super) fn share_of(&self, limit: u64, priority: Priority, now: Tick) -> u64 {
        let is_high_about = now < self.reserved_until;
        let percent = match priority {
            Priority::Low => LOW_SHARE,
            Priority::Normal if is_high_about => NORMAL_SHARE,
            Priority::Normal | Priority::High => 100,
        };
        (limit.saturating_mul(percent) / 100).max(1)
    }

    pub(super) fn next_trickle(&self) -> Tick {
        self.adaptive.as_ref().map_or(Tick(0), Adaptive::next_trickle)
    }

    /// The limit that those ahead of a call are waiting on.
    pub(super) fn tightest(&self) -> Refusal {
        match (self.max_concurrent, self.limit()) {
            (Some(max_concurrent), limit) if limit.is_none_or(|limit| max_concurrent <= limit) => {
                Refusal::Full { max_concurrent }
            }
            (_, limit) => Refusal::Overloaded { limit: limit.unwrap_or(0) },
        }
    }
}
