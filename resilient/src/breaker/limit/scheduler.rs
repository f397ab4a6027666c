//! Decides who gets a slot and a token, who waits, and who is refused. Pure: the time is an argument.
//!
//! An attempt lends its slot to one nested attempt at a time. The others wait for that slot or for a
//! free one, ahead of new calls of the same priority. So admitted work can always go on.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::adaptive::{Adaptive, Reply, Sample, Shift};
use super::queue::{PATIENCE, Position, Queue};
use super::rate::{Quota, Rate};
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick, nanos};
use crate::breaker::acquire::{Applicant, Purpose, Request};
use crate::breaker::circuit::tally::Attempts;
use crate::breaker::settings::Settings;
use crate::breaker::state::Mode;
use crate::context::parent::Parent;
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

const DEFAULT_WAIT_FOR_TOKEN: Nanos = 5 * SECOND;

/// While no limit is in force, the controller gets a batch at least this often.
const LONGEST_BATCH: Nanos = 10 * MILLISECOND;

/// How soon a waiter looks again, where what it waits for may come without a wake-up.
const LOOK_AGAIN: Nanos = 100 * MILLISECOND;

const BY_RANK: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

/// Slots are numbered in the order of admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(NonZeroU64);

/// A request that the scheduler has seen.
#[derive(Clone, Debug)]
pub(super) struct Ticket {
    request: Request,
    parent: Option<Arc<Parent>>,
    /// A probe is the breaker's one way to learn that the dependency is back, so the adaptive limit lets it by.
    is_probe: bool,
    arrived: Tick,
    pub(super) position: Position,
}

impl Ticket {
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
    /// The attempt that it is nested in.
    pub(crate) lender: Option<usize>,
    /// Its own id, if calls were nested in it.
    pub(crate) as_lender: Option<usize>,
    pub(crate) sample: Option<Sample>,
    pub(crate) disposal: Disposal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposal {
    GiveBack,
    GiveBackWithToken,
    /// For a stream. A borrowed slot becomes its own, or the calls made for each item could never run.
    Keep,
}

/// A loan that ends before its borrower does leaves the borrower with a slot of its own.
#[derive(Clone, Copy, Debug)]
struct Loan {
    borrower: Slot,
    /// A borrower that is still there by then is not being polled, and may be waiting on its siblings.
    lapses: Tick,
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    mode: Mode,
    max_concurrent: Option<u64>,
    max_wait: Option<Nanos>,
    window: Nanos,
    adaptive: Option<Adaptive>,
    rate: Option<Rate>,
    /// The whole fleet's, of which `rate` has a share that can grow at any moment.
    shared_quota: Option<Quota>,
    /// The rate as it was before the newest slot took its token.
    rate_before: Option<(Slot, Rate)>,
    pub(super) queue: Queue,
    /// A borrowed one is not counted again.
    slots_taken: u32,
    loans: HashMap<usize, Loan>,
    arrivals: u64,
    admissions: u64,
    high_seen: Option<Tick>,
    next_batch: Tick,
    /// How many attempts had ended without a slot, at the last batch.
    batched: u64,
}

impl Scheduler {
    /// `members` is the size of the fleet, if the process is in one.
    pub(super) fn configure(
        &mut self,
        settings: &Settings,
        mode: Mode,
        members: Option<u32>,
        now: Tick,
    ) {
        self.mode = mode;
        self.max_concurrent = settings.max_concurrent.map(u64::from);
        self.max_wait = settings.max_wait.map(nanos);
        self.window = settings.step().saturating_mul(10);
        self.adaptive = settings.adaptive.then(|| self.adaptive.take().unwrap_or_default());
        let burst = settings.burst;
        let whole = settings.max_rate.map(|(tokens, per)| Quota { tokens, per: nanos(per), burst });
        let members = members.filter(|_| settings.shared);
        let before = std::mem::replace(&mut self.shared_quota, members.and(whole));
        // The share that the fleet has given this process stands while the quota does.
        if before.is_none() || before != self.shared_quota {
            let even =
                |whole: Quota| members.map_or(whole, |all| whole.share(1.0 / f64::from(all)));
            self.set_quota(whole.map(even), now);
        }
    }

    #[cfg(feature = "fleet")]
    pub(super) fn set_share(&mut self, share: f64, now: Tick) {
        if let Some(whole) = self.shared_quota {
            self.set_quota(Some(whole.share(share)), now);
        }
    }

    #[cfg(feature = "fleet")]
    pub(super) fn arrivals(&self) -> u64 {
        self.arrivals
    }

    fn set_quota(&mut self, quota: Option<Quota>, now: Tick) {
        self.rate_before = None;
        self.rate = quota.map(|quota| {
            let mut rate = self.rate.unwrap_or(Rate::new(quota));
            rate.change(quota, now);
            rate
        });
    }

    /// Forgets what it has learnt about the dependency.
    pub(super) fn reset(&mut self) -> Option<Shift> {
        let forgotten = std::mem::take(self.adaptive.as_mut()?);
        forgotten.limit().map(|_| Shift::Lifted)
    }

    pub(super) fn arrive(&mut self, applicant: Applicant, is_probe: bool, now: Tick) -> Ticket {
        let Applicant { request, parent } = applicant;
        if request.priority == Priority::High {
            self.high_seen = Some(now);
        }
        let lender = parent.as_ref().filter(|it| !it.has_ended()).map(|it| it.id());
        let is_new = lender.is_none() && request.purpose != Purpose::Reopening;
        let above = BY_RANK.iter().filter(|priority| **priority > request.priority).count();
        self.arrivals += 1;
        let position =
            Position { rank: 2 * above + usize::from(is_new), arrival: self.arrivals, lender };
        Ticket { request, parent, is_probe, arrived: now, position }
    }

    /// `ahead` is how many go first, as far as is known. `uncounted` are the attempts from before there
    /// was a limit, which count toward it until they end.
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
        let room = if has_slot {
            Ok(())
        } else {
            self.room_for(priority, ticket.is_probe, uncounted, now)
        };
        if let (Err(Refusal::Overloaded { .. }), Some(adaptive)) = (room, &mut self.adaptive) {
            adaptive.note_refusal();
        }
        // With a slot in hand it competes only for a token, and not with those that have no slot.
        let is_unopposed = has_slot && (self.rate.is_none() || self.is_first_stuck(uncounted, now));
        let ahead = if is_unopposed { 0 } else { ahead };
        let token = self.rate.map_or(now, |rate| rate.token_after(ahead, now).max(now));
        if self.mode == Mode::Observe {
            return Decision::Granted(self.grant(ticket, (token == now).then_some(now), now));
        }

        let no_token = Refusal::NoToken { wait: token.since(now) };
        let slot_by = self.waits_until(ticket, 0);
        let token_by =
            self.rate.map_or(slot_by, |_| self.waits_until(ticket, DEFAULT_WAIT_FOR_TOKEN));
        let look_again = match room {
            Ok(()) if has_slot => token.max(now.after(LOOK_AGAIN)),
            Ok(()) => Tick::NEVER,
            // An attempt that ends just as a limit starts may not see it, and then wakes nobody.
            Err(_) if ahead == 0 && uncounted > 0 => lent_at.min(now.after(LOOK_AGAIN)),
            Err(_) => lent_at,
        };
        let wait_or = |until: Tick, refusal| {
            if now < until {
                Decision::Wait(until.min(look_again))
            } else {
                Decision::Refused(refusal)
            }
        };
        match room {
            _ if token > now && token > token_by => {
                // The fleet may yet give this process a larger share.
                let at_best =
                    |whole: Quota| now.after(whole.interval().saturating_mul(ahead as u64));
                let may_be_in_time = self.shared_quota.is_some_and(|it| at_best(it) < token_by);
                wait_or(if may_be_in_time { token_by } else { now }, no_token)
            }
            _ if ahead > 0 || now >= deadline => wait_or(
                token_by,
                room.err().or(self.rate.map(|_| no_token)).unwrap_or(self.tightest()),
            ),
            _ if token > now => Decision::Wait(token),
            Err(refusal) => wait_or(slot_by, refusal),
            Ok(()) => Decision::Granted(self.grant(ticket, Some(ticket.arrived), now)),
        }
    }

    fn waits_until(&self, ticket: &Ticket, by_default: Nanos) -> Tick {
        let wait = match ticket.request.purpose {
            Purpose::Immediate | Purpose::Hedge => 0,
            _ if ticket.position.lender.is_some() => self.max_wait.unwrap_or(Nanos::MAX),
            Purpose::Attempt | Purpose::Reopening => self.max_wait.unwrap_or(by_default),
        };
        ticket.arrived.after(wait).min(Tick(ticket.request.deadline.0.saturating_sub(1)))
    }

    /// When it may borrow its parent's slot, unless it is woken sooner.
    fn lent_at(&self, ticket: &Ticket) -> Tick {
        let lender = ticket.lender().filter(|_| ticket.request.purpose != Purpose::Reopening);
        let Some(lender) = lender else { return Tick::NEVER };
        let elder = self.queue.first(Some(lender)).filter(|(first, _)| *first < ticket.position);
        let passed_over = elder.map_or(Tick(0), |(_, due)| due.after(PATIENCE));
        self.loans.get(&lender).map_or(Tick(0), |loan| loan.lapses).max(passed_over)
    }

    fn is_first_stuck(&self, uncounted: u64, now: Tick) -> bool {
        self.queue.first(None).is_some_and(|(first, _)| {
            self.room_for(BY_RANK[first.rank / 2], false, uncounted, now).is_err()
        })
    }

    fn room_for(
        &self,
        priority: Priority,
        is_probe: bool,
        uncounted: u64,
        now: Tick,
    ) -> Result<(), Refusal> {
        let is_high_about = self.high_seen.is_some_and(|seen| now.since(seen) < self.window);
        let percent = match priority {
            Priority::Low => 80,
            Priority::Normal if is_high_about => 90,
            Priority::Normal | Priority::High => 100,
        };
        let in_flight = u64::from(self.slots_taken) + uncounted;
        let is_full = |limit: &u64| in_flight >= (limit * percent / 100).max(1);
        if let Some(max_concurrent) = self.max_concurrent.filter(is_full) {
            return Err(Refusal::Full { max_concurrent });
        }
        let reached = self.limit().filter(|limit| !is_probe && is_full(limit));
        reached.map_or(Ok(()), |limit| Err(Refusal::Overloaded { limit }))
    }

    /// The limit that those ahead of a call are waiting on.
    fn tightest(&self) -> Refusal {
        match (self.max_concurrent, self.limit()) {
            (Some(max_concurrent), limit) if limit.is_none_or(|limit| max_concurrent <= limit) => {
                Refusal::Full { max_concurrent }
            }
            (_, limit) => Refusal::Overloaded { limit: limit.unwrap_or(0) },
        }
    }

    /// `token_wanted` is `None` for an attempt that goes without a token.
    fn grant(&mut self, ticket: &Ticket, token_wanted: Option<Tick>, now: Tick) -> Slot {
        let slot = self.next_slot();
        if let (Some(rate), Some(wanted)) = (&mut self.rate, token_wanted) {
            self.rate_before = Some((slot, *rate));
            rate.take(wanted, now);
        }
        let loan = Loan { borrower: slot, lapses: ticket.request.until(now).after(PATIENCE) };
        let lender = ticket.position.lender.filter(|_| self.lent_at(ticket) <= now);
        if lender.is_none_or(|lender| self.loans.insert(lender, loan).is_some()) {
            self.slots_taken += 1;
        }
        if let Some(adaptive) = &mut self.adaptive {
            adaptive.note_in_flight(self.slots_taken);
        }
        slot
    }

    fn next_slot(&mut self) -> Slot {
        self.admissions += 1;
        Slot(NonZeroU64::MIN.saturating_add(self.admissions - 1))
    }

    /// Gives the slot that the attempt keeps, if it keeps one.
    pub(super) fn leave(
        &mut self,
        departure: Departure,
        uncounted: Attempts,
        now: Tick,
    ) -> (Option<Slot>, Option<Shift>) {
        let Departure { slot, lender, as_lender, sample, disposal } = departure;
        let shift = self.learn(slot, sample, uncounted, now);
        let is_its_loan =
            |lender: &usize| self.loans.get(lender).is_some_and(|it| Some(it.borrower) == slot);
        for lender in [lender.filter(is_its_loan), as_lender].into_iter().flatten() {
            self.slots_taken += u32::from(self.loans.remove(&lender).is_some());
        }
        self.slots_taken -= u32::from(slot.is_some());
        if disposal == Disposal::Keep {
            self.slots_taken += 1;
            return (slot.or_else(|| Some(self.next_slot())), shift);
        }
        // Once a later token is taken, this one is gone: two attempts would share a point of the grid.
        let is_unused =
            |(taker, _): &mut _| disposal == Disposal::GiveBackWithToken && Some(*taker) == slot;
        if let Some((_, before)) = self.rate_before.take_if(is_unused) {
            self.rate = Some(before);
        }
        (None, shift)
    }

    fn learn(
        &mut self,
        slot: Option<Slot>,
        sample: Option<Sample>,
        uncounted: Attempts,
        now: Tick,
    ) -> Option<Shift> {
        // Every other attempt that ends without a slot comes here itself.
        let batch =
            (uncounted.ended.saturating_sub(self.batched)).saturating_sub(slot.is_none().into());
        self.batched = uncounted.ended;
        self.next_batch = match sample {
            // Frequent timeouts must not keep every answer out of the samples.
            Some(Sample { reply: Reply::Late, .. }) => self.next_batch,
            Some(Sample { time_limit, .. }) => now.after(LONGEST_BATCH.min(time_limit / 100)),
            None => now.after(LONGEST_BATCH),
        };
        let adaptive = self.adaptive.as_mut()?;
        adaptive.add_batch(batch.try_into().unwrap_or(u32::MAX));
        let in_flight = u64::from(self.slots_taken) + uncounted.running + u64::from(slot.is_none());
        adaptive.note_in_flight(in_flight.try_into().unwrap_or(u32::MAX));
        // One that has no slot ran under no limit, and says nothing of one that has started since.
        let by_default = adaptive.limit().is_none().then_some(u64::MAX);
        let number = slot.map(|slot| slot.0.get()).or(by_default)?;
        adaptive.learn(sample?, number, self.admissions + 1, now)
    }

    pub(super) fn pause(&mut self, length: Nanos, now: Tick) {
        self.rate_before = None;
        if let Some(rate) = &mut self.rate {
            rate.pause(length, now);
        }
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.adaptive.as_ref()?.limit().map(u64::from)
    }

    pub(super) fn is_limiting(&self) -> bool {
        self.max_concurrent.is_some() || self.rate.is_some() || self.limit().is_some()
    }

    /// From when it wants to hear of a success that has no slot.
    pub(super) fn next_sample(&self) -> Tick {
        match self.adaptive {
            _ if self.is_limiting() => Tick(0),
            Some(_) => self.next_batch,
            None => Tick::NEVER,
        }
    }

    pub(super) fn slots_taken(&self) -> u32 {
        self.slots_taken
    }

    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.rate.is_none_or(|rate| rate.is_at_rest(now))
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
