//! The machine, shared between threads.
//!
//! The machine is behind a lock, which the two common cases never take. `gate` tells a caller that
//! it is closed, or open until some time, and `tally` counts fast successes while none could open it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::config::BreakerConfig;
use super::machine::{Attempt, Change, Machine, Pass, Role};
use super::slots::{Slot, Slots};
use super::state::{Mode, State};
use super::tally::Tally;
use super::window::{End, Outcome};
use crate::context::Hold;
use crate::sync::{AtomicU64, Mutex};
use crate::time::{Nanos, Tick};

/// What can be known without the lock, packed into one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gate {
    Closed { period: u64 },
    Open { until: Tick },
    AskTheMachine,
}

impl Gate {
    const OPEN_BIT: u64 = 1 << 63;

    fn pack(self) -> u64 {
        match self {
            Self::Closed { period } => period,
            Self::Open { until } => until.0.saturating_add(Self::OPEN_BIT),
            Self::AskTheMachine => u64::MAX,
        }
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        match word.checked_sub(Self::OPEN_BIT) {
            None => Self::Closed { period: word },
            Some(_) if word == u64::MAX => Self::AskTheMachine,
            Some(until) => Self::Open { until: Tick(until) },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Open { cooldown_left: Nanos },
    ForcedOpen,
    Busy { limit: u64 },
}

/// One admitted attempt. It must be given to `record` exactly once.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(super) pass: Pass,
    pub(super) slot: Slot,
    pub(super) started: Tick,
}

#[derive(Debug)]
struct Locked {
    machine: Machine,
    /// Some thread is announcing transitions, and will also announce any that join the queue.
    announcing: bool,
}

#[derive(Debug)]
pub(super) struct Circuit {
    gate: AtomicU64,
    slow_threshold: AtomicU64,
    tally: Tally,
    pub(super) slots: Slots,
    locked: Mutex<Locked>,
}

/// Called with no lock held, so it may run user code that uses the breaker.
pub(super) trait Announce {
    fn announce(&self, change: Change);
}

impl Circuit {
    pub(super) fn new(config: BreakerConfig, mode: Mode, striped: bool, now: Tick) -> Self {
        let machine = Machine::new(config, mode, now);
        let circuit = Self {
            gate: AtomicU64::new(Gate::AskTheMachine.pack()),
            slow_threshold: AtomicU64::new(Nanos::MAX),
            tally: Tally::new(striped),
            slots: Slots::new(striped),
            locked: Mutex::new(Locked { machine, announcing: false }),
        };
        circuit.publish(&circuit.locked.lock().machine);
        circuit
    }

    #[inline]
    fn gate(&self) -> Gate {
        Gate::unpack(self.gate.load(Acquire))
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.gate(), Gate::Closed { .. })
    }

    #[inline]
    pub(super) fn watches_for_slow_calls(&self) -> bool {
        self.slow_threshold.load(Relaxed) != Nanos::MAX
    }

    /// The ticket is written in place, so that the result fits in registers.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        now: Tick,
        enclosing: Option<Hold>,
        ticket: &mut Option<Ticket>,
        to: &impl Announce,
    ) -> Result<(), Refusal> {
        match self.gate() {
            Gate::Closed { period } => {
                *ticket = Some(self.seat(Pass { period, role: Role::Call }, now, enclosing)?);
                Ok(())
            }
            Gate::Open { until } if now < until => {
                Err(Refusal::Open { cooldown_left: until.since(now) })
            }
            _ => self.admit_locked(now, enclosing, ticket, to),
        }
    }

    #[cold]
    fn admit_locked(
        &self,
        now: Tick,
        enclosing: Option<Hold>,
        ticket: &mut Option<Ticket>,
        to: &impl Announce,
    ) -> Result<(), Refusal> {
        let mut unannounced = false;
        let admitted = self.with_machine(now, |machine| {
            unannounced = !machine.changes.is_empty();
            let pass =
                machine.admit(now, enclosing.and_then(|hold| hold.probe)).map_err(|left| {
                    left.map_or(Refusal::ForcedOpen, |cooldown_left| Refusal::Open {
                        cooldown_left,
                    })
                })?;
            self.seat(pass, now, enclosing).inspect_err(|_| machine.release(pass))
        });
        if unannounced {
            // If a subscriber panics, the ticket never reaches a caller who would give it back.
            let slot = admitted.as_ref().ok().map(|ticket| ticket.slot);
            let guard = OnUnwind(|| slot.into_iter().for_each(|slot| self.slots.give_back(slot)));
            self.announce(to);
            std::mem::forget(guard);
        }
        admitted.map(|admitted| *ticket = Some(admitted))
    }

    #[inline(always)]
    fn seat(&self, pass: Pass, started: Tick, enclosing: Option<Hold>) -> Result<Ticket, Refusal> {
        let slot = match enclosing {
            Some(_) => Slot::Shared,
            None => self.slots.take().map_err(|limit| Refusal::Busy { limit: limit.into() })?,
        };
        Ok(Ticket { pass, slot, started })
    }

    #[inline(always)]
    pub(super) fn record(
        &self,
        ticket: Ticket,
        ended: Tick,
        limit: Option<Nanos>,
        end: End,
        to: &impl Announce,
    ) -> Outcome {
        let Ticket { pass, slot, started } = ticket;
        self.slots.give_back(slot);
        let attempt = Attempt { started, ended, limit, end };
        if self.try_tally(pass, attempt) {
            return Outcome::HEALTHY;
        }
        self.record_locked(pass, attempt, to)
    }

    #[inline(always)]
    fn try_tally(&self, pass: Pass, attempt: Attempt) -> bool {
        let ran = attempt.ended.since(attempt.started);
        // The tally opens only in a closed period, and all the passes of one are plain calls.
        attempt.end == End::Succeeded
            && ran < self.slow_threshold.load(Relaxed)
            && self.tally.add(pass.period, attempt.ended, ran / 1_000)
    }

    #[cold]
    fn record_locked(&self, pass: Pass, attempt: Attempt, to: &impl Announce) -> Outcome {
        let mut locked = self.locked.lock();
        // The tally may have been closed only while another thread held the lock. Closing it again
        // would send that thread here in turn, for ever.
        if self.try_tally(pass, attempt) {
            return Outcome::HEALTHY;
        }
        let machine = &mut locked.machine;
        let outcome = self.update(machine, attempt.ended, |machine| machine.record(pass, attempt));
        let unannounced = !machine.changes.is_empty();
        drop(locked);
        if unannounced {
            self.announce(to);
        }
        outcome
    }

    /// Brings the machine up to date and hands it over. Call `announce` afterwards.
    pub(super) fn with_machine<R>(&self, now: Tick, act: impl FnOnce(&mut Machine) -> R) -> R {
        self.update(&mut self.locked.lock().machine, now, act)
    }

    pub(super) fn settings(&self) -> (BreakerConfig, Mode) {
        let machine = &self.locked.lock().machine;
        (machine.config().clone(), machine.mode())
    }

    fn update<R>(
        &self,
        machine: &mut Machine,
        now: Tick,
        act: impl FnOnce(&mut Machine) -> R,
    ) -> R {
        machine.record_batch(self.tally.close());
        machine.advance(now);
        let result = act(machine);
        self.publish(machine);
        result
    }

    fn publish(&self, machine: &Machine) {
        let refuses = machine.mode() != Mode::Observe;
        let gate = match (machine.state(), machine.open_until()) {
            (State::Closed, _) => Gate::Closed { period: machine.period() },
            (State::Open, Some(until)) if refuses => Gate::Open { until },
            _ => Gate::AskTheMachine,
        };
        self.slots.set_limit(machine.config().max_concurrent.filter(|_| refuses));
        self.slow_threshold.store(machine.config().slow_threshold(), Relaxed);
        self.gate.store(gate.pack(), Release);
        if let Some(until) = machine.quiet_until() {
            self.tally.open(machine.period(), until);
        }
    }

    /// Announces queued transitions in order, unless another call of this is already doing so.
    pub(super) fn announce(&self, to: &impl Announce) {
        let mut locked = self.locked.lock();
        if locked.announcing {
            return;
        }
        while let Some(change) = locked.machine.changes.pop_front() {
            locked.announcing = true;
            drop(locked);
            let guard = OnUnwind(|| self.locked.lock().announcing = false);
            to.announce(change);
            std::mem::forget(guard);
            locked = self.locked.lock();
            locked.announcing = false;
        }
    }
}

/// Runs unless it is forgotten.
struct OnUnwind<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnUnwind<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
