//! Decides who gets a slot and a token, who waits, and who is refused. Pure: the time is an argument.
//!
//! Nested calls that can't borrow their caller's slot wait ahead of new calls of the same priority. So
//! admitted work can always go on.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - An attempt that is abandoned after a long wait was in vain, but not one that had its whole timeout. Otherwise
//!   "Callers leave before the timeout" fails.

mod room;
pub(super) mod ticket;
mod waiting;

use once_cell::unsync::Lazy;

use self::ticket::{Hold, Ticket};
use super::adaptive::round::Reply;
use super::adaptive::{Adaptive, Shift};
use super::backlog::{Backlog, Standing};
use super::crowd::{Callers, Newcomer};
use super::groups::{Groups, MOST_IN_A_REQUEST};
use super::latency::Latencies;
use super::limits::Limits;
use super::queue::{Class, PATIENCE, Position, Queue};
use super::quota::sharing::Sharing;
use super::quota::{Quotas, Turn};
use super::request::{Decision, Departure, Left, Need, Request, Stage, Uncounted, Wait};
use super::slots::{Slot, Slots};
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick, nanos};
use crate::outcome::caller::Tenant;
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

/// While no limit is in force, the controller gets a success this often, and the rest as a count.
const BATCH: Nanos = MILLISECOND;

/// How soon to look again for what may come without a wake-up.
const LOOK_AGAIN: Nanos = 100 * MILLISECOND;

/// For a borrower with no time limit that is not being polled. Its siblings can't wait for ever, since it may be
/// waiting on them.
pub(crate) const LONGEST_LOAN: Nanos = 60 * SECOND;

/// The calls that have ever asked for a slot or a token.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrivals {
    pub(crate) calls: u64,
    /// It wraps.
    pub(crate) cost: u64,
    /// Those of them that got it.
    pub(crate) granted: u64,
}

/// What stands between a call and its attempt.
struct Obstacles {
    /// The calls that go first.
    ahead: usize,
    room: Result<(), Refusal>,
    turn: Turn,
    lent_at: Tick,
    /// It has one already, or can borrow its parent's.
    has_slot: bool,
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    only_observes: bool,
    max_concurrent: Option<u64>,
    max_wait: Option<Nanos>,
    window: Nanos,
    adaptive: Option<Adaptive>,
    /// Boxed, since most breakers have none.
    pub(super) quotas: Option<Box<Quotas>>,
    pub(super) queue: Queue,
    pub(super) slots: Slots,
    /// These four take memory only once a limit is in force.
    latencies: Lazy<Box<Latencies>>,
    callers: Lazy<Box<Callers>>,
    backlog: Lazy<Box<Backlog>>,
    groups: Lazy<Box<Groups>>,
    pub(super) arrivals: Arrivals,
    last_grant: Tick,
    next_look: Tick,
    /// Until when slots are kept for `High` calls.
    reserved_until: Tick,
    next_batch: Tick,
    /// How many attempts had ended without a slot, at the last batch.
    batched: u64,
}

impl Scheduler {
    pub(super) fn configure(&mut self, limits: &Limits, fleet: Option<Sharing>, now: Tick) {
        self.only_observes = limits.only_observes;
        self.max_concurrent = limits.max_concurrent.map(u64::from);
        self.max_wait = limits.max_wait.map(nanos);
        self.window = limits.window;
        self.adaptive = limits.adaptive.then(|| self.adaptive.take().unwrap_or_default());
        self.quotas = limits.has_quota().then(|| self.quotas.take().unwrap_or_default());
        self.quotas.iter_mut().for_each(|quotas| quotas.configure(limits, fleet, now));
    }

    /// Forgets what it has learnt about the dependency.
    pub(super) fn reset(&mut self) -> Option<Shift> {
        self.quotas.iter_mut().for_each(|quotas| quotas.forget_what_was_learnt());
        let forgotten = std::mem::take(self.adaptive.as_mut()?);
        self.latencies = Lazy::default();
        self.start_over(Tick(0));
        forgotten.limit().map(|_| Shift::Lifted)
    }

    /// Applies the passing of time, as a request comes.
    pub(super) fn advance(&mut self, request: &Request, now: Tick) -> Option<Shift> {
        self.next_look = now.after(LOOK_AGAIN);
        let adaptive = self.adaptive.as_mut()?;
        adaptive.newest_limit = request.timeout;
        if request.may_linger {
            adaptive.excuse_silence();
        }
        adaptive.advance(self.slots.load(), now).inspect(|_| self.start_over(now))
    }

    pub(super) fn note_short_of_cpu(&mut self, now: Tick) -> Option<Shift> {
        let load = self.slots.load();
        self.adaptive.as_mut()?.note_short_of_cpu(load, now).inspect(|_| self.start_over(now))
    }

    pub(super) fn arrive(&mut self, mut request: Request, now: Tick) -> Ticket {
        let Request { priority, tenant, .. } = request;
        if priority == Priority::High {
            self.reserved_until = now.after(self.window);
        }
        self.arrivals.calls += 1;
        let (position, waiting) = (self.place(&request, now), self.queue.len() as u64);
        let weight = position.weight;
        self.arrivals.cost = self.arrivals.cost.wrapping_add(weight);
        let share = self.queue.greet(tenant);
        // However many tenants there are, `max_concurrent` still bounds the queue.
        let is_light = share.is_light
            && (self.quotas.is_some() || self.max_concurrent.is_none_or(|max| waiting < max));
        let standing = Standing {
            priority,
            has_no_time_limit: request.until(now) == Tick::NEVER,
            is_quiet_tenant: share.is_quiet,
        };

        let here = self.slots.running() + waiting;
        let newcomer = Newcomer {
            weight,
            here: u128::from(self.queue.weight)
                + u128::from(self.slots.running() + 1) * u128::from(weight),
            finds_a_queue: waiting > 0,
            is_retry: request.is_retry,
        };
        self.callers.note_arrival(newcomer, now);
        let hold = self.hold(&request, position, here, now);
        if let Some(limit) = self.limit() {
            self.backlog.note_arrival(standing, limit, here, self.callers.are_a_crowd(), now);
        }
        request.is_probe = request.is_probe
            || (hold == Hold::Adaptive
                && request.wait != Wait::Never
                && self.is_overloaded(priority, now)
                && self.adaptive.as_mut().is_some_and(|it| it.lets_by(now)));
        let closed_for = self.quotas.as_ref().map_or(0, |it| it.closed_for(request.cost, now));
        Ticket {
            request,
            hold,
            arrived: now,
            position,
            standing,
            speaks_for: self.backlog.speaks_for(standing),
            is_light,
            has_been_first: false,
            closed_for,
            weight_before: self.arrivals.cost,
        }
    }

    fn place(&mut self, request: &Request, now: Tick) -> Position {
        let arrival = self.arrivals.calls;
        let group = match self.limit() {
            Some(_) => self.groups.of(arrival, request.tenant, now),
            None => arrival,
        };
        let parent = request.parent.as_ref().filter(|it| !it.has_ended());
        let is_ahead = parent.is_some_and(|it| {
            it.count_nested_call() < MOST_IN_A_REQUEST || request.tenant == Tenant::NONE
        });
        let is_admitted = is_ahead || request.need == Need::TokenOnly;
        Position {
            priority: std::cmp::Reverse(request.priority),
            class: if is_admitted { Class::Admitted } else { Class::New },
            tenant: request.tenant,
            arrival,
            group,
            lender: parent.map(|it| it.id()),
            weight: self.weight(request),
        }
    }

    /// `here` are the calls that are waiting or running.
    fn hold(&self, request: &Request, position: Position, here: u64, now: Tick) -> Hold {
        let is_new = position.lender.is_none() && request.need != Need::TokenOnly;
        // `max_concurrent` counts those that the adaptive limit holds, and so bounds their queue.
        let is_full = |max| is_new && here >= self.share_of(max, request.priority, now);
        if self.turn(request, 0, now).at > now {
            Hold::Quota
        } else if self.limit().is_some() && !self.max_concurrent.is_some_and(is_full) {
            Hold::Adaptive
        } else if request.wait == Wait::ForAnyLimit
            || (self.quotas.is_some() && self.queue.ahead_of_new(position) > 0)
        {
            Hold::Quota
        } else {
            Hold::MaxConcurrent
        }
    }

    fn turn(&self, request: &Request, ahead: usize, now: Tick) -> Turn {
        self.quotas.as_ref().map_or(Turn::now(now), |quotas| quotas.turn(request.cost, ahead, now))
    }

    fn weight(&self, request: &Request) -> u64 {
        self.quotas.as_ref().map_or(1, |quotas| quotas.weight(request.cost))
    }

    /// For a request that is in the queue.
    pub(super) fn decide_again(&mut self, ticket: &mut Ticket, now: Tick) -> Decision {
        let is_last_look = self.review(ticket, now);
        let ahead = usize::from(!self.queue.is_first(ticket.position));
        match self.decide(ticket, ahead, now) {
            Decision::Wait(_) if is_last_look => {
                self.callers.note_refusal(now);
                Decision::Refused(self.tightest())
            }
            decision => decision,
        }
    }

    /// `ahead` is how many go first, as far as is known.
    pub(super) fn decide(&mut self, ticket: &mut Ticket, ahead: usize, now: Tick) -> Decision {
        let Request { need, priority, deadline, .. } = ticket.request;
        if let Some(limit) = self.limit().filter(|_| need == Need::SpareSlot) {
            return Decision::Refused(Refusal::Overloaded { limit });
        }
        let lent_at = self.lent_at(ticket);
        let has_slot = lent_at <= now || need == Need::TokenOnly;
        let is_exempt = self.is_exempt(ticket);
        let room = if has_slot { Ok(()) } else { self.room_for(priority, is_exempt, now) };
        if ticket.request.is_probe || self.is_overloaded(priority, now) {
            let waited = now.since(ticket.arrived);
            self.adaptive.iter_mut().for_each(|adaptive| adaptive.note_full(waited, now));
        }
        // With a slot in hand it competes only for a token, and not with those that have no slot.
        let is_unopposed = !self.is_limiting()
            || (has_slot || (is_exempt && ticket.hold == Hold::Adaptive))
                && (self.quotas.is_none() || self.is_first_stuck(now));
        let ahead =
            if is_unopposed || (room.is_ok() && self.can_pass(ticket, now)) { 0 } else { ahead };
        let turn = self.turn(&ticket.request, ahead, now);
        let has_token = turn.at == now;
        if self.only_observes {
            return Decision::Granted(self.grant(ticket, has_token.then_some(now), now));
        }
        if ahead == 0 && has_token && room.is_ok() && now < deadline {
            return Decision::Granted(self.grant(ticket, Some(ticket.arrived), now));
        }
        self.hold_back(ticket, Obstacles { ahead, room, turn, lent_at, has_slot }, now)
    }

    /// Whether a call that can't go now waits, or is refused.
    #[cold]
    fn hold_back(&mut self, ticket: &mut Ticket, obstacles: Obstacles, now: Tick) -> Decision {
        let Obstacles { ahead, room, turn, lent_at, has_slot } = obstacles;
        let Turn { at: token, at_best, refusal: no_token } = turn;
        ticket.has_been_first |= ahead == 0;
        let until = self.waits_until(ticket, now);
        let look_again = self.next_review(ticket, now).min(match room {
            Ok(()) if has_slot => token.max(now.after(LOOK_AGAIN)),
            _ if ahead > 0 => lent_at.min(self.queue.next_look(now.since(ticket.arrived), now)),
            Ok(()) => Tick::NEVER,
            // An attempt that ends just as a limit starts may not see it, and then wakes nobody.
            Err(_) if self.slots.uncounted > 0 => lent_at.min(now.after(LOOK_AGAIN)),
            Err(Refusal::Overloaded { .. }) => lent_at.min(self.next_trickle()),
            Err(_) => lent_at.min(now.after(super::quota::LONGEST_GAP)),
        });
        let wait_or = |until: Tick, refusal| {
            if now < until {
                Decision::Wait(until.min(look_again))
            } else {
                Decision::Refused(refusal)
            }
        };
        let decision = if token == Tick::NEVER {
            Decision::Refused(no_token)
        } else if token > now && token > until {
            wait_or(if at_best < until { until } else { now }, no_token)
        } else if ahead == 0 && token > now && now < ticket.request.deadline {
            Decision::Wait(token)
        } else {
            let quota = self.quotas.as_ref().map(|_| no_token);
            wait_or(until, room.err().or(quota).unwrap_or(self.tightest()))
        };
        if ahead == 0 && room.is_ok() && token > now {
            self.quotas.iter_mut().for_each(|it| it.note_held_back(ticket.request.cost, now));
        }
        match (decision, &mut self.quotas) {
            (Decision::Refused(_), _) => self.give_up(ticket, now),
            (Decision::Wait(_), Some(quotas)) if ahead == 0 => {
                quotas.note_first(ticket.position.arrival, ticket.request.cost)
            }
            _ => {}
        }
        decision
    }

    /// The room that a large call is waiting to add to would otherwise stand idle.
    fn can_pass(&self, ticket: &Ticket, now: Tick) -> bool {
        self.quotas.as_ref().zip(self.queue.first(None)).is_some_and(|(quotas, (first, _))| {
            first.priority >= ticket.position.priority
                && quotas.can_pass(first.arrival, ticket.request.cost, now)
        })
    }

    /// `token_wanted` is `None` for an attempt that goes without a token.
    fn grant(&mut self, ticket: &Ticket, token_wanted: Option<Tick>, now: Tick) -> Slot {
        let slot = match ticket.position.lender.filter(|_| self.lent_at(ticket) <= now) {
            Some(lender) => {
                let ends = Some(ticket.request.until(now)).filter(|until| *until != Tick::NEVER);
                self.slots
                    .borrow(lender, ends.map_or(now.after(LONGEST_LOAN), |it| it.after(PATIENCE)))
            }
            None => self.slots.take(),
        };
        if let (Some(quotas), Some(wanted)) = (&mut self.quotas, token_wanted) {
            quotas.take(slot, ticket.request.cost, wanted, now);
        }
        (self.arrivals.granted, self.last_grant) = (self.arrivals.granted + 1, now);
        if let Some(limit) = self.limit().filter(|_| ticket.position.class == Class::Late) {
            self.backlog.note_vacancy(limit);
        }
        self.queue.charge(slot, ticket.position, self.weight(&ticket.request));
        let load = self.slots.load();
        self.adaptive.iter_mut().for_each(|adaptive| adaptive.note_admission(load, now));
        slot
    }

    pub(super) fn leave(&mut self, departure: Departure, uncounted: Uncounted, now: Tick) -> Left {
        let Departure { slot, as_lender, stage, .. } = departure;
        self.slots.uncounted = uncounted.running;
        let open = (stage == Stage::Open).then(|| slot.unwrap_or_else(|| self.slots.take()));
        let lender = match open {
            Some(slot) => self.slots.leave_open(slot, now.after(LONGEST_LOAN)),
            None => self.slots.give_back(slot, as_lender),
        };
        let shift = self.learn(departure, uncounted, now);
        if let Some(slot) = slot {
            let correction = self.quotas.as_mut().map_or(0, |it| it.settle(slot, &departure, now));
            self.queue.settle(slot, correction, open.is_none());
        }
        Left { open, lender, shift }
    }

    fn learn(&mut self, departure: Departure, uncounted: Uncounted, now: Tick) -> Option<Shift> {
        // Every other attempt that ends without a slot comes here itself.
        let ended =
            uncounted.ended.saturating_sub(std::mem::replace(&mut self.batched, uncounted.ended));
        let (batch, load) =
            (ended.saturating_sub(departure.slot.is_none().into()), self.slots.load());
        if let Some(shift) =
            self.adaptive.as_mut().and_then(|it| it.give_way(departure.starved, now))
        {
            self.start_over(now);
            return Some(shift);
        }
        let sample = departure.sample?;
        let is_answered = sample.reply == Reply::Answered;
        let standing = Standing {
            priority: departure.priority,
            has_no_time_limit: sample.time_limit > Tick::LATEST.since(now),
            is_quiet_tenant: false,
        };
        // One that had its whole timeout was not failed by its wait.
        if sample.reply != Reply::TimedOut {
            self.note_end_of_wait(standing, sample.waited, !is_answered, now);
        }
        if is_answered {
            self.next_batch = now.after(BATCH);
        }
        let is_quick = self.adaptive.as_ref().is_some_and(|it| it.is_quick(sample.ran));
        // One with no slot may have stood in the backlog from before the limit.
        let answered_in = departure.slot.filter(|_| is_answered);
        if answered_in.is_some() {
            self.backlog.note_answer(sample.ran);
            // A waiter can't count on a cache's answer.
            if !is_quick {
                self.latencies.add(departure.origin, sample.ran, now);
            }
        }
        let adaptive = self.adaptive.as_mut()?;
        if let Some(slot) = answered_in.filter(|_| !is_quick) {
            self.slots.overtaken.note_answer(slot, adaptive.long_time(), now);
        }
        adaptive.learn(sample, batch, load, now).inspect(|_| self.start_over(now))
    }

    /// The adaptive limit has started, or ended.
    fn start_over(&mut self, now: Tick) {
        self.backlog = Lazy::default();
        self.slots.overtaken.restart(now);
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.adaptive.as_ref()?.limit()
    }

    /// The limit that a call would meet now.
    pub(super) fn limit_at(&self, now: Tick) -> Option<u64> {
        self.adaptive
            .as_ref()
            .filter(|adaptive| !adaptive.has_lapsed(self.slots.load(), now))?
            .limit()
    }

    pub(super) fn is_limiting(&self) -> bool {
        self.max_concurrent.is_some() || self.quotas.is_some() || self.limit().is_some()
    }

    /// From when it wants to hear of a new attempt, and of a success that has no slot.
    pub(super) fn wants_news_from(&self) -> (Tick, Tick) {
        match self.adaptive {
            _ if self.is_limiting() => (Tick(0), Tick(0)),
            // Zero is for a limit, under which even a success that took no time wants to be heard of.
            Some(_) => (self.next_look, self.next_batch.max(Tick(1))),
            None => (Tick::NEVER, Tick::NEVER),
        }
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
