//! The machine, shared between threads.
//!
//! The machine is behind a lock, which the two common cases never take. `gate` tells a caller that
//! it is closed, or open until some time, and `tally` counts fast successes while none could open it.

mod callers;
pub(crate) mod machine;
pub(crate) mod outage;
pub(crate) mod probes;
#[cfg(all(test, resilient_loom))]
mod races;
mod stall;
mod streaks;
pub(super) mod tally;
mod usual;
pub(super) mod window;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use self::machine::{Asker, Change, Finished, Machine, Pass, Role};
use self::outage::Refused;
use self::tally::{Lane, Local, Tally};
use self::window::Counted;
use super::settings::Settings;
use super::state::{Mode, State};
use crate::base::counters::Spread;
use crate::base::guard::OnDrop;
use crate::base::sync::{AtomicU64, Mutex, MutexGuard};
use crate::base::time::{Nanos, Tick};
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::error::Refusal;

/// What can be known without the lock, packed into one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gate {
    Closed { generation: u64 },
    Open { until: Tick },
    AskTheMachine,
}

impl Gate {
    const OPEN_BIT: u64 = 1 << 63;

    fn pack(self) -> u64 {
        match self {
            Self::Closed { generation } => generation,
            Self::Open { until } => until.0.saturating_add(Self::OPEN_BIT),
            Self::AskTheMachine => u64::MAX,
        }
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        match word.checked_sub(Self::OPEN_BIT) {
            None => Self::Closed { generation: word },
            Some(_) if word == u64::MAX => Self::AskTheMachine,
            Some(until) => Self::Open { until: Tick(until) },
        }
    }
}

#[derive(Debug)]
struct Locked {
    machine: Machine,
    /// Some thread is announcing transitions, and will also announce any that join the queue.
    announcing: bool,
}

#[derive(Debug)]
pub(crate) struct Circuit {
    gate: AtomicU64,
    /// When the window's newest step ends.
    turns_at: AtomicU64,
    slow_threshold: AtomicU64,
    pub(crate) tally: Tally,
    locked: Mutex<Locked>,
}

/// Takes transitions. It is called with no lock held, so it may run user code that uses the breaker.
pub(crate) trait Sink {
    fn announce(&self, change: Change);
}

impl Circuit {
    pub(crate) fn new(settings: Arc<Settings>, mode: Mode, spread: Spread, now: Tick) -> Self {
        let machine = Machine::new(settings, mode, now);
        let circuit = Self {
            gate: AtomicU64::new(Gate::AskTheMachine.pack()),
            turns_at: AtomicU64::new(0),
            slow_threshold: AtomicU64::new(Nanos::MAX),
            tally: Tally::new(spread),
            locked: Mutex::new(Locked { machine, announcing: false }),
        };
        circuit.publish(&circuit.locked.lock().machine);
        circuit
    }

    #[inline]
    fn gate(&self) -> Gate {
        Gate::unpack(self.gate.load(Acquire))
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.gate(), Gate::Closed { .. })
    }

    #[inline]
    pub(crate) fn slow_threshold(&self) -> Option<Nanos> {
        Some(self.slow_threshold.load(Relaxed)).filter(|threshold| *threshold != Nanos::MAX)
    }

    /// The answer, if the breaker is open, or is closed and its window is current.
    #[inline]
    pub(crate) fn admit_without_lock(&self, now: Tick) -> Option<Result<Pass, Refusal>> {
        match self.gate() {
            Gate::Closed { generation } if now.0 < self.turns_at.load(Relaxed) => {
                Some(Ok(Pass { generation, role: Role::Call }))
            }
            Gate::Open { until } if now < until => {
                Some(Err(Refusal::Open { cooldown_left: until.since(now) }))
            }
            _ => None,
        }
    }

    /// A pass must be given to `record` after `tally.begin`, or else to `release`.
    pub(crate) fn admit(&self, now: Tick, asker: Asker, sink: &impl Sink) -> Result<Pass, Refusal> {
        self.admit_without_lock(now)
            .unwrap_or_else(|| self.with_machine(now, sink, |machine| machine.admit(now, asker)))
    }

    /// For a result that no admission came before. It decides nothing unless the breaker is closed.
    pub(crate) fn pass_in_hindsight(&self) -> Pass {
        match self.gate() {
            Gate::Closed { generation } => Pass { generation, role: Role::Call },
            _ => Pass { generation: 0, role: Role::Bystander },
        }
    }

    pub(crate) fn release(&self, pass: Pass) {
        if pass.role != Role::Call {
            self.locked.lock().machine.release(pass);
        }
    }

    /// Whether a success could be counted without the lock. If not, it is for `record`.
    #[inline]
    pub(crate) fn try_tally(
        &self,
        local: Local<'_>,
        generation: u64,
        ran: Nanos,
        ended: Tick,
    ) -> bool {
        // The tally opens only in a closed generation, and all the passes of one are plain calls.
        ran < self.slow_threshold.load(Relaxed)
            && self.tally.add(local, generation, ended, ran / 1_000)
    }

    /// `local` is what `tally.end` gave for this attempt.
    pub(crate) fn record(
        &self,
        local: Local<'_>,
        pass: Pass,
        attempt: Finished,
        sink: &impl Sink,
    ) -> Counted {
        let is_tallied = || {
            attempt.end == AttemptOutcome::Succeeded
                && self.try_tally(
                    local,
                    pass.generation,
                    attempt.ended.since(attempt.started),
                    attempt.ended,
                )
        };
        if is_tallied() {
            return Counted::HEALTHY;
        }
        let mut locked = self.locked.lock();
        // The tally may have been closed only while another thread held the lock. Closing it again
        // would send that thread here in turn, for ever.
        if is_tallied() {
            return Counted::HEALTHY;
        }
        // The machine takes this attempt off the running ones itself.
        self.catch_up(&mut locked.machine, attempt.ended, 1);
        let outcome = locked.machine.record(pass, attempt);
        self.publish(&locked.machine);
        self.announce_from(locked, sink);
        outcome
    }

    /// Brings the machine up to date, hands it over, and announces what changed.
    pub(crate) fn with_machine<R>(
        &self,
        now: Tick,
        sink: &impl Sink,
        act: impl FnOnce(&mut Machine) -> R,
    ) -> R {
        let result = self.change_quietly(now, act);
        self.announce(sink);
        result
    }

    /// For a caller that holds a lock. It must call `announce` once it has let go.
    pub(crate) fn change_quietly<R>(&self, now: Tick, act: impl FnOnce(&mut Machine) -> R) -> R {
        let machine = &mut self.locked.lock().machine;
        self.catch_up(machine, now, 0);
        let result = act(machine);
        self.publish(machine);
        result
    }

    /// For a call that has just been refused, so the machine is up to date.
    pub(crate) fn meet(&self, call: Refused, now: Tick) -> Option<Nanos> {
        self.locked.lock().machine.meet(call, now)
    }

    /// A call that could have waited has ended badly, or been dropped.
    pub(crate) fn note_end_of_call(&self, now: Tick) {
        self.locked.lock().machine.note_end_of_call(now);
    }

    pub(crate) fn settings(&self) -> (Arc<Settings>, Mode) {
        let machine = &self.locked.lock().machine;
        (machine.settings().clone(), machine.mode())
    }

    fn catch_up(&self, machine: &mut Machine, now: Tick, unrecorded: u64) {
        machine.record_batch(self.tally.close());
        let running = self.tally.uncounted().running + self.tally.attempts(Lane::Slot).running;
        machine.note_running(running + unrecorded);
        machine.advance(now);
    }

    fn publish(&self, machine: &Machine) {
        let gate = match (machine.state(), machine.open_until()) {
            (State::Closed, _) => Gate::Closed { generation: machine.generation() },
            (State::Open, Some(until)) if machine.mode() != Mode::Observe => Gate::Open { until },
            _ => Gate::AskTheMachine,
        };
        self.slow_threshold.store(machine.settings().slow_threshold(), Relaxed);
        self.turns_at.store(machine.turns_at().0, Relaxed);
        self.gate.store(gate.pack(), Release);
        if let Some(until) = machine.quiet_until() {
            self.tally.open(machine.generation(), until);
        }
    }

    /// Announces queued transitions in order, unless another call of this is already doing so.
    pub(crate) fn announce(&self, sink: &impl Sink) {
        self.announce_from(self.locked.lock(), sink);
    }

    fn announce_from<'a>(&'a self, mut locked: MutexGuard<'a, Locked>, sink: &impl Sink) {
        while !locked.announcing {
            let Some(change) = locked.machine.changes.pop_front() else { return };
            locked.announcing = true;
            drop(locked);
            let done = OnDrop(|| self.locked.lock().announcing = false);
            sink.announce(change);
            drop(done);
            locked = self.locked.lock();
        }
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
