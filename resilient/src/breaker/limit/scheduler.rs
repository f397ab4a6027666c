//! Decides who gets a slot and a token, who waits, and who is refused. Pure: the time is an argument.
//!
//! Nested calls that can't borrow their caller's slot wait ahead of new calls of the same priority. So
//! admitted work can always go on.

mod room;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::adaptive::{Adaptive, Shift};
use super::patience::{Futility, Recent};
use super::queue::{PATIENCE, Position, Queue};
use super::quota::sharing::Sharing;
use super::quota::{Quotas, Turn};
use super::round::{Reply, Sample};
use super::slots::{Slot, Slots};
use super::standstill::Starved;
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick, nanos};
use crate::breaker::acquire::{Applicant, Purpose, Request};
use crate::breaker::circuit::tally::Attempts;
use crate::breaker::settings::Settings;
use crate::breaker::state::Mode;
use crate::context::parent::Parent;
use crate::context::usage::Usage;
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

/// While no limit is in force, the controller gets a success this often, and the rest as a count.
const BATCH: Nanos = MILLISECOND;

/// How soon to look again for what may come without a wake-up.
const LOOK_AGAIN: Nanos = 100 * MILLISECOND;

/// For a borrower with no time limit. Its siblings can't wait for ever, since it may be waiting on them.
const LONGEST_LOAN: Nanos = 60 * SECOND;

const BY_RANK: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

/// A request that the scheduler has seen.
#[derive(Debug)]
pub(super) struct Ticket {
    request: Request,
    parent: Option<Arc<Parent>>,
    /// The adaptive limit lets it by, to learn whether the dependency is back or the limit has deadlocked.
    is_probe: bool,
    /// It came while the adaptive limit was all that could hold it back. Its wait stands in for one at
    /// the dependency, and so spends its `timeout`.
    pub(super) is_held: bool,
    /// Another tenant had far more calls here when it came.
    is_light: bool,
    /// Atomic only so that a waiter is `Sync`.
    has_been_first: AtomicBool,
    pub(super) arrived: Tick,
    pub(super) position: Position,
}

impl Ticket {
    /// Gives whether it is, or ever was, at the front of the queue.
    fn note_place(&self, ahead: usize) -> bool {
        self.has_been_first.fetch_or(ahead == 0, Relaxed) || ahead == 0
    }

    /// An attempt that has ended has no slot to lend.
    fn lender(&self) -> Option<usize> {
        self.position.lender.filter(|_| self.parent.iter().all(|it| !it.has_ended()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision<T = Slot> {
    Granted(T),
    Refused(Refusal),
    /// Ask again at this time, or when woken.
    Wait(Tick),
}

impl Decision {
    pub(crate) fn map<T>(self, granted: impl FnOnce(Slot) -> T) -> Decision<T> {
        match self {
            Self::Granted(slot) => Decision::Granted(granted(slot)),
            Self::Refused(refusal) => Decision::Refused(refusal),
            Self::Wait(until) => Decision::Wait(until),
        }
    }
}

/// An attempt that has its result, or that was never made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Departure {
    pub(crate) slot: Option<Slot>,
    pub(crate) priority: Priority,
    /// Its own id, if calls were nested in it.
    pub(crate) as_lender: Option<usize>,
    pub(crate) sample: Option<Sample>,
    pub(crate) usage: Usage,
    pub(crate) has_succeeded: bool,
    pub(crate) starved: Starved,
    pub(crate) disposal: Disposal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposal {
    GiveBack,
    GiveBackWithToken,
    /// For a stream, which gets a slot now if it had none.
    Keep,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Left {
    pub(crate) kept: Option<Slot>,
    /// The attempt whose slot it had borrowed.
    pub(super) lender: Option<usize>,
    pub(crate) shift: Option<Shift>,
}

/// The calls that have ever asked for a slot or a token.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrivals {
    pub(crate) calls: u64,
    /// It wraps.
    pub(crate) cost: u64,
    /// Those of them that got it.
    pub(crate) granted: u64,
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    mode: Mode,
    max_concurrent: Option<u64>,
    max_wait: Option<Nanos>,
    window: Nanos,
    adaptive: Option<Adaptive>,
    /// Boxed, since most breakers have none.
    pub(super) quotas: Option<Box<Quotas>>,
    pub(super) queue: Queue,
    slots: Slots,
    recent: Recent,
    futility: Futility,
    pub(super) arrivals: Arrivals,
    next_look: Tick,
    high_seen: Option<Tick>,
    next_batch: Tick,
    /// How many attempts had ended without a slot, at the last batch.
    batched: u64,
}

impl Scheduler {
    pub(super) fn configure(
        &mut self,
        settings: &Settings,
        mode: Mode,
        fleet: Option<Sharing>,
        now: Tick,
    ) {
        self.mode = mode;
        self.max_concurrent = settings.max_concurrent.map(u64::from);
        self.max_wait = settings.max_wait.map(nanos);
        self.window = settings.step().saturating_mul(10);
        self.adaptive = settings.adaptive.then(|| self.adaptive.take().unwrap_or_default());
        self.quotas = settings.has_quota().then(|| self.quotas.take().unwrap_or_default());
        let fleet = fleet.filter(|_| settings.shared);
        self.quotas.iter_mut().for_each(|quotas| quotas.configure(settings, fleet, now));
    }

    /// Forgets what it has learnt about the dependency.
    pub(super) fn reset(&mut self) -> Option<Shift> {
        self.quotas.iter_mut().for_each(|quotas| quotas.forget_what_was_learnt());
        let forgotten = std::mem::take(self.adaptive.as_mut()?);
        (self.recent, self.futility) = Default::default();
        self.slots.overtaken.restart(Tick(0));
        forgotten.limit().map(|_| Shift::Lifted)
    }

    /// Applies the passing of time. `uncounted` are the attempts from before there was a limit, which
    /// count toward it until they end.
    pub(super) fn advance(&mut self, uncounted: u64, now: Tick) -> Option<Shift> {
        self.next_look = now.after(LOOK_AGAIN);
        self.recent.forget_if_old(now);
        let load = self.slots.load(uncounted);
        self.adaptive.as_mut()?.advance(load, now).inspect(|_| self.start_over(now))
    }

    #[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
    pub(super) fn note_short_of_cpu(&mut self, uncounted: u64, now: Tick) -> Option<Shift> {
        let load = self.slots.load(uncounted);
        self.adaptive.as_mut()?.note_short_of_cpu(load, now).inspect(|_| self.start_over(now))
    }

    /// Call it before `advance`.
    pub(super) fn note_newcomer(&mut self, request: &Request) {
        let Some(adaptive) = &mut self.adaptive else { return };
        adaptive.newest_limit = request.limit.get();
        // Long polls pile up unanswered on a healthy server, so there that is no sign of a stall.
        if request.purpose == Purpose::Serving {
            adaptive.excuse_silence();
        }
    }

    pub(super) fn arrive(
        &mut self,
        applicant: Applicant,
        is_probe: bool,
        uncounted: u64,
        now: Tick,
    ) -> Ticket {
        let Applicant { request, parent } = applicant;
        if request.priority == Priority::High {
            self.high_seen = Some(now);
        }
        let lender = parent.as_ref().filter(|it| !it.has_ended()).map(|it| it.id());
        let is_new = lender.is_none() && request.purpose != Purpose::Reopening;
        let above = BY_RANK.iter().filter(|priority| **priority > request.priority).count();
        self.arrivals.calls += 1;
        self.arrivals.cost = self.arrivals.cost.wrapping_add(self.weight(&request));
        let (rank, tenant) = (2 * above + usize::from(is_new), request.tenant);
        let position = Position { rank, tenant, arrival: self.arrivals.calls, lender };
        // However many tenants there are, `max_concurrent` still bounds the queue.
        let is_light = self.queue.greet(tenant)
            && (self.quotas.is_some()
                || self.max_concurrent.is_none_or(|max| (self.queue.len() as u64) < max));

        // `max_concurrent` counts those that the adaptive limit holds, and so bounds their queue.
        let admitted = self.slots.taken + uncounted + self.queue.len() as u64;
        let is_held = self.limit().is_some()
            && (!is_new
                || self
                    .max_concurrent
                    .is_none_or(|max| admitted < self.share_of(max, request.priority, now)))
            && self.turn(&request, 0, now).at <= now;
        if let Some(limit) = self.limit() {
            // Recent answers may have stood in the backlog from before the limit, which is no part of its pace.
            let target = self.adaptive.as_ref().map_or(0, |it| it.long_time() / 4);
            self.futility.note_arrival(limit, self.recent.mean, target, now);
            // Under a long timeout, the first to give up would come long after the queue was hopeless.
            let wait =
                self.recent.mean.saturating_mul(self.queue.ahead_of_new(position) as u64) / limit;
            if self.futility.is_lasting()
                && self.is_long(wait)
                && now.after(wait) > request.until(now)
            {
                self.futility.note_in_vain(request.priority);
            }
        }
        let is_probe = is_probe
            || (is_held
                && !matches!(request.purpose, Purpose::Hedge | Purpose::Immediate)
                && self.is_overloaded(request.priority, uncounted, now)
                && self.adaptive.as_mut().is_some_and(|it| it.lets_by(now)));
        Ticket {
            request,
            parent,
            is_probe,
            is_held,
            is_light,
            has_been_first: false.into(),
            arrived: now,
            position,
        }
    }

    fn turn(&self, request: &Request, ahead: usize, now: Tick) -> Turn {
        self.quotas.as_ref().map_or(Turn::now(now), |quotas| quotas.turn(request.cost, ahead, now))
    }

    fn weight(&self, request: &Request) -> u64 {
        self.quotas.as_ref().map_or(1, |quotas| quotas.weight(request.cost))
    }

    /// `ahead` is how many go first, as far as is known.
    pub(super) fn decide(
        &mut self,
        ticket: &Ticket,
        ahead: usize,
        uncounted: u64,
        now: Tick,
    ) -> Decision {
        let Request { purpose, priority, deadline, .. } = ticket.request;
        if let Some(limit) = self.limit().filter(|_| purpose == Purpose::Hedge) {
            return Decision::Refused(Refusal::Overloaded { limit });
        }
        let lent_at = self.lent_at(ticket);
        let has_slot = lent_at <= now || purpose == Purpose::Reopening;
        let is_exempt = self.is_exempt(ticket);
        let room =
            if has_slot { Ok(()) } else { self.room_for(priority, is_exempt, uncounted, now) };
        if ticket.is_probe || self.is_overloaded(priority, uncounted, now) {
            self.adaptive.iter_mut().for_each(|adaptive| adaptive.note_full(now));
        }
        // With a slot in hand it competes only for a token, and not with those that have no slot.
        let is_unopposed = (has_slot || (is_exempt && ticket.is_held))
            && (self.quotas.is_none() || self.is_first_stuck(uncounted, now));
        let ahead =
            if is_unopposed || (room.is_ok() && self.can_pass(ticket, now)) { 0 } else { ahead };
        let Turn { at: token, at_best, refusal: no_token } = self.turn(&ticket.request, ahead, now);
        if self.mode == Mode::Observe {
            return Decision::Granted(self.grant(
                ticket,
                (token == now).then_some(now),
                uncounted,
                now,
            ));
        }

        let by_default = self.default_wait(ticket, ahead, token > now, now);
        let until = self.waits_until(ticket, by_default);
        let look_again = match room {
            Ok(()) if has_slot => token.max(now.after(LOOK_AGAIN)),
            _ if ahead > 0 => lent_at.min(self.queue.next_look(now > ticket.arrived, now)),
            Ok(()) => Tick::NEVER,
            // An attempt that ends just as a limit starts may not see it, and then wakes nobody.
            Err(_) if uncounted > 0 => lent_at.min(now.after(LOOK_AGAIN)),
            Err(Refusal::Overloaded { .. }) => lent_at.min(self.next_trickle()),
            Err(_) => lent_at,
        };
        let wait_or = |until: Tick, refusal| {
            if now < until {
                Decision::Wait(until.min(look_again))
            } else {
                Decision::Refused(refusal)
            }
        };
        let decision = match room {
            _ if token > now && token > until => {
                wait_or(if at_best < until { until } else { now }, no_token)
            }
            _ if ahead > 0 || now >= deadline => wait_or(
                until,
                room.err().or(self.quotas.as_ref().map(|_| no_token)).unwrap_or(self.tightest()),
            ),
            _ if token > now => Decision::Wait(token),
            Err(refusal) => wait_or(until, refusal),
            Ok(()) => Decision::Granted(self.grant(ticket, Some(ticket.arrived), uncounted, now)),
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
            self.queue.is_one_lane(ticket.position)
                && quotas.can_pass(first.arrival, ticket.request.cost, now)
        })
    }

    /// `token_wanted` is `None` for an attempt that goes without a token.
    fn grant(
        &mut self,
        ticket: &Ticket,
        token_wanted: Option<Tick>,
        uncounted: u64,
        now: Tick,
    ) -> Slot {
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
        self.arrivals.granted += 1;
        self.queue.charge(slot, ticket.request.tenant, self.weight(&ticket.request));
        let load = self.slots.load(uncounted);
        self.adaptive.iter_mut().for_each(|adaptive| adaptive.note_admission(load, now));
        slot
    }

    pub(super) fn leave(&mut self, departure: Departure, uncounted: Attempts, now: Tick) -> Left {
        let Departure { slot, as_lender, disposal, .. } = departure;
        let kept = (disposal == Disposal::Keep).then(|| slot.unwrap_or_else(|| self.slots.take()));
        let lender = match kept {
            Some(slot) => self.slots.keep(slot, now.after(LONGEST_LOAN)),
            None => self.slots.give_back(slot, as_lender),
        };
        let shift = self.learn(departure, uncounted, now);
        if let Some(slot) = slot {
            let correction = self.quotas.as_mut().map_or(0, |it| it.settle(slot, &departure, now));
            self.queue.settle(slot, correction, kept.is_none());
        }
        Left { kept, lender, shift }
    }

    fn learn(&mut self, departure: Departure, uncounted: Attempts, now: Tick) -> Option<Shift> {
        // Every other attempt that ends without a slot comes here itself.
        let ended =
            uncounted.ended.saturating_sub(std::mem::replace(&mut self.batched, uncounted.ended));
        let (batch, load) = (
            ended.saturating_sub(departure.slot.is_none().into()),
            self.slots.load(uncounted.running),
        );
        if let Some(shift) =
            self.adaptive.as_mut().and_then(|it| it.give_way(departure.starved, load, now))
        {
            self.start_over(now);
            return Some(shift);
        }
        let sample = departure.sample?;
        match (sample.reply, self.is_long(sample.waited)) {
            (Reply::Answered, true) => self.futility.note_answered(),
            (_, true) => self.futility.note_in_vain(departure.priority),
            (_, false) => {}
        }
        if sample.reply == Reply::Answered {
            self.recent.add(sample.ran, now);
            self.next_batch = now.after(BATCH);
        }
        let adaptive = self.adaptive.as_mut()?;
        if let (Some(slot), Reply::Answered) = (departure.slot, sample.reply) {
            self.slots.overtaken.note_answer(slot, adaptive.long_time(), now);
        }
        adaptive.round.add_batch(batch);
        adaptive.learn(sample, load, now).inspect(|_| self.start_over(now))
    }

    /// The adaptive limit has started, or ended.
    fn start_over(&mut self, now: Tick) {
        self.futility = Futility::default();
        self.slots.overtaken.restart(now);
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.adaptive.as_ref()?.limit()
    }

    /// The limit that a call would meet now.
    pub(super) fn limit_at(&self, now: Tick) -> Option<u64> {
        self.adaptive.as_ref().filter(|adaptive| !adaptive.has_lapsed(now))?.limit()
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

    pub(super) fn slots_taken(&self) -> u64 {
        self.slots.taken
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
