//! Decides who gets a place and a turn, who waits, and who is refused. Pure: the time is an argument.

use std::collections::HashSet;

use super::adaptive::{Adaptive, Sample, Shift};
use super::queue::{Position, Queue};
use super::rate::{Quota, Rate};
use crate::base::time::{Nanos, SECOND, Tick, nanos};
use crate::breaker::config::BreakerConfig;
use crate::breaker::state::Mode;
use crate::outcome::error::Refusal;
use crate::outcome::priority::Priority;

const DEFAULT_WAIT_FOR_TURN: Nanos = 5 * SECOND;

/// Places are numbered in the order of admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// A plain call that began while there were no limits. The desk has not heard of it.
    Unlimited,
    Own {
        number: u64,
    },
    /// A nested attempt's. It is inside its caller's place for `max_concurrent`, but adds to the load.
    Beside {
        number: u64,
    },
    /// A nested attempt's, which stands in for its caller's load too.
    Borrowed {
        number: u64,
        lender: u64,
    },
}

impl Place {
    #[inline]
    pub(crate) fn number(self) -> Option<u64> {
        match self {
            Self::Unlimited => None,
            Self::Own { number } | Self::Beside { number } | Self::Borrowed { number, .. } => {
                Some(number)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    WillWait,
    NowOrNever,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Call,
    /// The breaker's one way to learn that the dependency is back, so the adaptive limit lets it by.
    Probe,
    /// Nested in the attempt that has this place.
    Inside(u64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) priority: Priority,
    pub(crate) standing: Standing,
    pub(crate) deadline: Tick,
    pub(crate) patience: Patience,
}

/// A request that the desk has seen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    request: Request,
    arrived: Tick,
    pub(super) position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Granted(Place),
    Refused(Refusal),
    /// Ask again at this time, or when woken.
    Wait(Tick),
}

#[derive(Debug, Default)]
pub(super) struct Desk {
    mode: Mode,
    max_concurrent: Option<u32>,
    max_wait: Option<Nanos>,
    window: Nanos,
    adaptive: Option<Adaptive>,
    rate: Option<Rate>,
    /// The whole fleet's, of which `rate` has a share that can grow at any moment.
    shared_quota: Option<Quota>,
    /// The rate as it was before the newest place took its turn.
    rate_before: Option<(u64, Rate)>,
    pub(super) queue: Queue,
    own: u32,
    beside: u32,
    lent: HashSet<u64>,
    arrivals: u64,
    admissions: u64,
    high_seen: Option<Tick>,
}

impl Desk {
    /// `members` is the size of the fleet, if the process is in one.
    pub(super) fn configure(
        &mut self,
        config: &BreakerConfig,
        mode: Mode,
        members: Option<u32>,
        now: Tick,
    ) {
        self.mode = mode;
        self.max_concurrent = config.max_concurrent;
        self.max_wait = config.max_wait.map(nanos);
        self.window = config.step().saturating_mul(10);
        self.adaptive = config.adaptive.then(|| self.adaptive.take().unwrap_or_default());
        let burst = config.burst.unwrap_or(1);
        let whole = config.max_rate.map(|(turns, per)| Quota { turns, per: nanos(per), burst });
        let members = members.filter(|_| config.shared);
        self.shared_quota = members.and(whole);
        let own =
            |whole: Quota| members.map_or(whole, |members| whole.share(1.0 / f64::from(members)));
        self.set_quota(whole.map(own), now);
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

    pub(super) fn arrive(&mut self, request: Request, now: Tick) -> Ticket {
        if request.priority == Priority::High {
            self.high_seen = Some(now);
        }
        let rank = match (request.standing, request.priority) {
            // Those ahead of it could be waiting for its own caller's place.
            (Standing::Inside(_), _) => 0,
            (_, Priority::High) => 1,
            (_, Priority::Normal) => 2,
            (_, Priority::Low) => 3,
        };
        self.arrivals += 1;
        Ticket { request, arrived: now, position: Position { rank, arrival: self.arrivals } }
    }

    /// `ahead` is how many take a turn first, as far as is known. `unlimited` are the attempts from
    /// before there were limits, which count toward them until they end.
    pub(super) fn decide(
        &mut self,
        ticket: &Ticket,
        ahead: usize,
        unlimited: u64,
        now: Tick,
    ) -> Decision {
        let turn = self.rate.map_or(now, |rate| rate.turn_after(ahead, now).max(now));
        let room = self.room_for(ticket.request, unlimited, now);
        if let (Err(Refusal::Overloaded { .. }), Some(adaptive)) = (room, &mut self.adaptive) {
            adaptive.note_refusal();
        }
        if self.mode == Mode::Observe {
            return Decision::Granted(self.grant(ticket, (turn == now).then_some(now), now));
        }

        let no_turn = Refusal::NoTurn { wait: turn.since(now) };
        let place_by = self.waits_until(ticket, 0);
        let turn_by =
            self.rate.map_or(place_by, |_| self.waits_until(ticket, DEFAULT_WAIT_FOR_TURN));
        let wait_or = |until: Tick, refusal| {
            if now < until { Decision::Wait(until) } else { Decision::Refused(refusal) }
        };
        // A nested attempt takes nothing from those ahead of it, except a turn.
        let is_next = ahead == 0 || (self.rate.is_none() && self.lender(ticket.request).is_some());
        match room {
            _ if turn > now && turn > turn_by => {
                // The fleet may yet give this process a larger share.
                let at_best =
                    |whole: Quota| now.after(whole.interval().saturating_mul(ahead as u64));
                wait_or(
                    if self.shared_quota.is_some_and(|whole| at_best(whole) < turn_by) {
                        turn_by
                    } else {
                        now
                    },
                    no_turn,
                )
            }
            _ if !is_next || now >= ticket.request.deadline => wait_or(
                turn_by,
                room.err().or(self.rate.map(|_| no_turn)).unwrap_or(self.tightest()),
            ),
            _ if turn > now => Decision::Wait(turn),
            Err(refusal) => wait_or(place_by, refusal),
            Ok(()) => Decision::Granted(self.grant(ticket, Some(ticket.arrived), now)),
        }
    }

    fn waits_until(&self, ticket: &Ticket, by_default: Nanos) -> Tick {
        let wait = if ticket.request.patience == Patience::WillWait {
            self.max_wait.unwrap_or(by_default)
        } else {
            0
        };
        ticket.arrived.after(wait).min(Tick(ticket.request.deadline.0.saturating_sub(1)))
    }

    /// An attempt lends its place to one nested attempt at a time.
    fn lender(&self, request: Request) -> Option<u64> {
        let Standing::Inside(lender) = request.standing else { return None };
        (!self.lent.contains(&lender)).then_some(lender)
    }

    fn room_for(&self, request: Request, unlimited: u64, now: Tick) -> Result<(), Refusal> {
        let is_high_about = self.high_seen.is_some_and(|seen| now.since(seen) < self.window);
        let percent = match request.priority {
            Priority::Low => 80,
            Priority::Normal if is_high_about => 90,
            Priority::Normal | Priority::High => 100,
        };
        let is_full = |taken: u32, limit: &u32| {
            u64::from(taken) + unlimited >= (u64::from(*limit) * percent / 100).max(1)
        };

        let is_nested = matches!(request.standing, Standing::Inside(_));
        if let Some(max_concurrent) =
            self.max_concurrent.filter(|limit| !is_nested && is_full(self.own, limit))
        {
            return Err(Refusal::Full { max_concurrent });
        }
        let adds_load = request.standing != Standing::Probe && self.lender(request).is_none();
        let reached =
            self.limit().filter(|limit| adds_load && is_full(self.own + self.beside, limit));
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

    /// `turn_wanted` is `None` for an attempt that goes without a turn.
    fn grant(&mut self, ticket: &Ticket, turn_wanted: Option<Tick>, now: Tick) -> Place {
        let number = self.admissions;
        self.admissions += 1;
        if let (Some(rate), Some(wanted)) = (&mut self.rate, turn_wanted) {
            self.rate_before = Some((number, *rate));
            rate.take(wanted, now);
        }
        let lender = self.lender(ticket.request).filter(|_| self.adaptive.is_some());
        let place = match (ticket.request.standing, lender) {
            (_, Some(lender)) => Place::Borrowed { number, lender },
            (Standing::Inside(_), None) => Place::Beside { number },
            (Standing::Call | Standing::Probe, None) => Place::Own { number },
        };
        match place {
            Place::Borrowed { lender, .. } => drop(self.lent.insert(lender)),
            Place::Beside { .. } => self.beside += 1,
            _ => self.own += 1,
        }
        self.note_in_flight();
        place
    }

    /// For an attempt that is running already, whatever the limits.
    #[cfg(any(feature = "stream", feature = "tonic-0_14"))]
    pub(super) fn add_place(&mut self) -> Place {
        (self.own, self.admissions) = (self.own + 1, self.admissions + 1);
        Place::Own { number: self.admissions - 1 }
    }

    fn note_in_flight(&mut self) {
        if let Some(adaptive) = &mut self.adaptive {
            adaptive.note_in_flight(self.own + self.beside);
        }
    }

    pub(super) fn learn(&mut self, place: Place, sample: Sample, now: Tick) -> Option<Shift> {
        self.note_in_flight();
        self.adaptive.as_mut()?.learn(sample, place.number()?, self.admissions, now)
    }

    pub(super) fn give_back(&mut self, place: Place) {
        match place {
            Place::Unlimited => {}
            Place::Own { .. } => self.own -= 1,
            Place::Beside { .. } => self.beside -= 1,
            Place::Borrowed { lender, .. } => drop(self.lent.remove(&lender)),
        }
    }

    /// For a place that was never used. Once a later turn is taken, this one is gone: giving it back
    /// would put two attempts on one point of the grid.
    pub(super) fn give_back_turn(&mut self, place: Place) {
        if let Some((_, before)) =
            self.rate_before.take_if(|(number, _)| Some(*number) == place.number())
        {
            self.rate = Some(before);
        }
    }

    pub(super) fn pause(&mut self, length: Nanos, now: Tick) {
        self.rate_before = None;
        if let Some(rate) = &mut self.rate {
            rate.pause(length, now);
        }
    }

    pub(super) fn limit(&self) -> Option<u32> {
        self.adaptive.as_ref()?.limit()
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.own
    }

    pub(super) fn is_at_rest(&self, now: Tick) -> bool {
        self.rate.is_none_or(|rate| rate.is_at_rest(now))
    }
}

#[cfg(test)]
mod tests;
