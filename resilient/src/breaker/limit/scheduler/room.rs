//! Whether there is a slot for a call.

use super::{BY_RANK, Scheduler, Ticket};
use crate::base::time::Tick;
use crate::breaker::acquire::Purpose;
use crate::breaker::limit::adaptive::Adaptive;
use crate::breaker::limit::queue::PATIENCE;
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

impl Scheduler {
    /// Whether the adaptive limit lets it by. A probe is the breaker's one way to learn that the dependency
    /// is back. `try_acquire` can't wait, so a limit that may be only a precaution does not refuse it.
    pub(super) fn is_exempt(&self, ticket: &Ticket) -> bool {
        let is_precaution = self.adaptive.as_ref().is_some_and(|it| !it.has_seen_timeouts())
            && !self.futility.holds_for(ticket.request.priority);
        ticket.is_probe || (ticket.request.purpose == Purpose::Immediate && is_precaution)
    }

    /// When it may borrow its parent's slot, unless it is woken sooner.
    pub(super) fn lent_at(&self, ticket: &Ticket) -> Tick {
        let lender = ticket.lender().filter(|_| ticket.request.purpose != Purpose::Reopening);
        let Some(lender) = lender else { return Tick::NEVER };
        let elder = self.queue.first(Some(lender)).filter(|(first, _)| *first < ticket.position);
        let passed_over = elder.map_or(Tick(0), |(_, due)| due.after(PATIENCE));
        self.slots
            .free_to_lend_at(lender, ticket.request.purpose == Purpose::Opening)
            .max(passed_over)
    }

    /// Whether a call would have its token now, and no slot.
    #[cfg(feature = "fleet")]
    pub(in crate::breaker::limit) fn lacks_only_slots(&self, now: Tick) -> bool {
        self.room_for(Priority::Normal, false, 0, now).is_err()
            && self.quotas.as_ref().is_some_and(|quotas| quotas.own_turn(1, 0, now).at <= now)
    }

    pub(super) fn is_first_stuck(&self, uncounted: u64, now: Tick) -> bool {
        self.queue.first(None).is_some_and(|(first, _)| {
            self.room_for(BY_RANK[first.rank / 2], false, uncounted, now).is_err()
        })
    }

    pub(super) fn room_for(
        &self,
        priority: Priority,
        is_exempt: bool,
        uncounted: u64,
        now: Tick,
    ) -> Result<(), Refusal> {
        let is_full =
            |max: &u64| self.slots.taken + uncounted >= self.share_of(*max, priority, now);
        if let Some(max_concurrent) = self.max_concurrent.filter(is_full) {
            return Err(Refusal::Full { max_concurrent });
        }
        let is_reached =
            !is_exempt && self.is_overloaded(priority, uncounted, now) && now < self.next_trickle();
        self.limit()
            .filter(|_| is_reached)
            .map_or(Ok(()), |limit| Err(Refusal::Overloaded { limit }))
    }

    pub(super) fn is_overloaded(&self, priority: Priority, uncounted: u64, now: Tick) -> bool {
        self.limit()
            .is_some_and(|limit| self.slots.load(uncounted) >= self.share_of(limit, priority, now))
    }

    /// How much of a limit calls of this priority may use.
    pub(super) fn share_of(&self, limit: u64, priority: Priority, now: Tick) -> u64 {
        let is_high_about = self.high_seen.is_some_and(|seen| now.since(seen) < self.window);
        let percent = match priority {
            Priority::Low => 80,
            Priority::Normal if is_high_about => 90,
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
