//! How long a call waits for a slot or a token.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - New calls go first once a crowd's call is overdue. Otherwise "A timeout of 30 s" has a latency of half a minute.
//! - A late call that waits to fill a slot leaves halfway to when its caller would. Otherwise with callers who leave,
//!   seed 1007 falls from 90% to 76%.

use super::Scheduler;
use super::ticket::{Hold, Ticket};
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::limit::backlog::Standing;
use crate::limit::queue::Class;
use crate::limit::quota::LONGEST_GAP;
use crate::limit::request::Wait;

/// Without `max_wait`: in a quota's queue that goes on growing, and for a light tenant at `max_concurrent`.
const USUAL_WAIT: Nanos = 5 * SECOND;
/// Had it been sent and throttled, a call would by default have waited 10 s for the quota's reset. A reset that was
/// heard earlier seems up to 2 s further off, by rounding and by the reply's way here.
const WAIT_FOR_A_RESET: Nanos = 12 * SECOND;
/// After a reset, one attempt goes ahead to ask what is left.
const WAIT_FOR_A_SCOUT: Nanos = 2 * SECOND;
const BRIEF_WAIT: Nanos = 200 * MILLISECOND;

impl Scheduler {
    /// When it is refused, if it is still waiting.
    pub(super) fn waits_until(&self, ticket: &Ticket, now: Tick) -> Tick {
        let wait = match (ticket.request.wait, ticket.hold) {
            (Wait::Never, _) => 0,
            _ if ticket.position.lender.is_some() => self.max_wait.unwrap_or(Nanos::MAX),
            (_, Hold::Adaptive) => self.max_wait.unwrap_or(Nanos::MAX),
            _ => self.max_wait.unwrap_or_else(|| self.default_wait(ticket, now)),
        };
        let time = ticket.end().since(ticket.arrived);
        let latency = self.latencies.of(ticket.request.origin, now);
        let needed = match ticket.hold {
            // No more than the attempt would have needed at the end of the dependency's own queue. A latency from a
            // slow spell must still leave time to wait, or no answer might ever correct it.
            Hold::Adaptive => latency.mean.min(time / 2),
            Hold::Quota | Hold::MaxConcurrent => latency.ample_part_of(time),
        };
        let wait = self.spare_time(ticket, latency.mean).map_or(wait, |spare| wait.min(spare / 2));
        ticket.arrived.after(wait.min(time.saturating_sub(needed.max(1))))
    }

    /// For a late call that waits only to fill a free slot. Its caller may be about to give up from outside, and
    /// the attempt would then be wasted.
    fn spare_time(&self, ticket: &Ticket, latency: Nanos) -> Option<Nanos> {
        let is_spare = ticket.position.class == Class::Late && self.is_excess(ticket);
        Some(self.adaptive.as_ref().filter(|_| is_spare)?.callers_limit()?.saturating_sub(latency))
    }

    fn is_excess(&self, ticket: &Ticket) -> bool {
        self.callers.are_a_crowd() && self.backlog.is_futile_for(ticket.standing)
    }

    fn default_wait(&self, ticket: &Ticket, now: Tick) -> Nanos {
        let longest_fit = self.quotas.as_ref().map_or(0, |quotas| quotas.longest_wait());
        let first_fits_at = self.quotas.as_ref().map_or(now, |quotas| quotas.first_fits_at(now));
        match ticket.hold {
            Hold::Quota if ticket.request.wait == Wait::Briefly => BRIEF_WAIT,
            Hold::Quota if !self.callers.are_a_crowd() && self.keeps_serving(ticket, now) => {
                Nanos::MAX
            }
            Hold::Quota
                if (USUAL_WAIT - WAIT_FOR_A_SCOUT..=WAIT_FOR_A_RESET)
                    .contains(&ticket.closed_for) =>
            {
                ticket.closed_for + WAIT_FOR_A_SCOUT
            }
            Hold::Quota if ticket.is_light || ticket.has_been_first => USUAL_WAIT + longest_fit,
            // It could not reach the front in time. Only a refusal at once shows whether its caller is a loop.
            Hold::Quota if first_fits_at > ticket.arrived.after(USUAL_WAIT) => 0,
            Hold::Quota => USUAL_WAIT,
            // So that refusals at `max_concurrent` fall on the tenant that has the slots.
            _ if ticket.is_light => USUAL_WAIT,
            _ => 0,
        }
    }

    /// Whether the next call can go within a pause's time. If it lacks only a slot, they must not all have hung.
    fn keeps_serving(&self, ticket: &Ticket, now: Tick) -> bool {
        let next = self.turn(&ticket.request, 0, now).at_best;
        let idle = now.since(self.last_grant.max(ticket.arrived));
        next.since(now) <= LONGEST_GAP && (next > now || idle <= 2 * LONGEST_GAP)
    }

    /// When it has waited too long: a plain loop's attempt would have timed out, or a crowd's call been refused.
    fn overdue_at(ticket: &Ticket) -> Tick {
        match ticket.hold {
            Hold::Adaptive => ticket.request.until(ticket.arrived),
            Hold::Quota => ticket.arrived.after(USUAL_WAIT),
            Hold::MaxConcurrent => Tick::NEVER,
        }
    }

    /// When it goes to the back, so that a lasting overload's answers stay quick. Until then it keeps the slots in use.
    fn turn_ends_at(&self, ticket: &Ticket) -> Tick {
        let is_short = ticket.hold == Hold::Adaptive
            && ticket.position.class == Class::New
            && ticket.position.lender.is_none()
            && !self.queue.follows_its_group(ticket.position)
            && self.backlog.is_late_for(ticket.standing);
        let adaptive = self.adaptive.as_ref().filter(|_| is_short);
        adaptive.map_or(Tick::NEVER, |adaptive| ticket.arrived.after(adaptive.turn()))
    }

    /// When its wait next means something, although nothing has woken it.
    pub(super) fn next_review(&self, ticket: &Ticket, now: Tick) -> Tick {
        let overdue_at = Self::overdue_at(ticket);
        // A late call looks twice in each timeout, for whether new calls still go first.
        let half =
            (overdue_at.min(now.after(USUAL_WAIT)).since(ticket.arrived) / 2).max(self.aim());
        let as_late =
            if ticket.position.class == Class::Late { now.after(half) } else { Tick::NEVER };
        let times = [overdue_at, self.turn_ends_at(ticket), as_late];
        times.into_iter().filter(|at| *at > now).fold(Tick::NEVER, Tick::min)
    }

    /// Learns from how long it has waited. Returns whether it is refused, unless it can go now.
    pub(super) fn review(&mut self, ticket: &mut Ticket, now: Tick) -> bool {
        if ticket.position.class == Class::Late && !self.backlog.is_late_for(ticket.standing) {
            ticket.position = self.queue.reclass(ticket.position, Class::New);
        }
        if now >= Self::overdue_at(ticket) && ticket.position.class != Class::Late {
            self.note_overdue(ticket, now);
            if ticket.hold == Hold::Adaptive && self.callers.are_a_crowd() {
                self.backlog.note_late(ticket.speaks_for, now);
            }
        }
        if now < self.turn_ends_at(ticket) {
            return false;
        }
        ticket.position = self.queue.reclass(ticket.position, Class::Late);
        // One late call always waits, to fill a slot that comes free.
        self.queue.in_rank_of(ticket.position) > 1
            && !self.backlog.take_vacancy()
            && self.is_excess(ticket)
    }

    fn note_overdue(&mut self, ticket: &Ticket, now: Tick) {
        if ticket.hold == Hold::Adaptive || !self.callers.may_be_a_batch() {
            let others = self.arrivals.cost.wrapping_sub(ticket.weight_before);
            self.callers.note_overdue(now.since(ticket.arrived), others, now);
        }
    }

    /// A waiter has been refused, or dropped.
    pub(in crate::limit) fn give_up(&mut self, ticket: &Ticket, now: Tick) {
        // A batch's late calls run out of time too, and only because it was taken for a crowd.
        if ticket.hold == Hold::Quota {
            self.callers.note_refusal(now);
        }
        if ticket.hold == Hold::Adaptive && self.is_long(now.since(ticket.arrived)) {
            self.note_overdue(ticket, now);
            self.backlog.note_long_wait(ticket.speaks_for, now.since(ticket.arrived), true, now);
            if !ticket.request.is_retry {
                self.backlog.note_unsent(now.since(ticket.arrived));
            }
        }
    }

    /// An attempt has ended after a wait at the adaptive limit.
    pub(super) fn note_end_of_wait(
        &mut self,
        standing: Standing,
        waited: Nanos,
        is_in_vain: bool,
        now: Tick,
    ) {
        if self.is_long(waited) {
            let standing = self.backlog.speaks_for(standing);
            self.backlog.note_long_wait(standing, waited, is_in_vain, now);
        }
    }

    /// Whether a wait says anything of the queue, and not just of a caller's haste.
    fn is_long(&self, wait: Nanos) -> bool {
        self.limit().is_some() && wait > self.aim()
    }

    fn aim(&self) -> Nanos {
        self.adaptive.as_ref().map_or(0, |adaptive| adaptive.aim())
    }
}
