//! Every decision that a breaker makes. Pure: the time is an argument, and transitions are values.

use std::collections::VecDeque;

use super::config::BreakerConfig;
use super::runs::Runs;
use super::silence::{Silence, nearly_timed_out};
use super::state::{Mode, Reason, State};
use super::tally::Batch;
use super::window::{End, Outcome, Results, Window};
use crate::base::time::{Nanos, Tick};
use crate::outcome::error::Refusal;

/// Permission for one attempt. Its result counts only in the period that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pass {
    pub(crate) period: u64,
    pub(crate) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Call,
    Probe(u32),
    /// Nested in a probe: it can fail the probe, but not pass it.
    InProbe,
    /// It would have been refused but for `Mode::Observe`, and decides nothing.
    Bystander,
    /// A stream whose first item has been recorded. It never comes back to the machine.
    #[cfg_attr(not(any(feature = "stream", feature = "tonic-0_14")), allow(dead_code))]
    Streaming,
}

/// An attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finished {
    pub(crate) started: Tick,
    pub(crate) ended: Tick,
    /// Its own `timeout`, else its call's own `deadline`.
    pub(crate) limit: Option<Nanos>,
    pub(crate) end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    pub(crate) from: State,
    pub(crate) to: State,
    pub(crate) reason: Reason,
    pub(crate) at: Tick,
    pub(crate) window: Results,
}

#[derive(Debug, Default)]
struct Probes {
    /// Numbers and start times, oldest first.
    running: VecDeque<(u32, Tick)>,
    admitted: u32,
    succeeded: u32,
}

#[derive(Debug)]
pub(crate) struct Machine {
    config: BreakerConfig,
    mode: Mode,
    state: State,
    /// When `state` was entered.
    since: Tick,
    /// Goes up with every transition and reset.
    period: u64,
    failed_probes: u32,
    probes: Probes,
    runs: Runs,
    /// Attempts that have begun and not ended, from any period.
    running: u64,
    window: Window,
    silence: Silence,
    /// Transitions that nobody has announced yet, oldest first.
    pub(crate) changes: VecDeque<Change>,
    pub(crate) last_change: Option<Change>,
}

impl Machine {
    pub(crate) fn new(config: BreakerConfig, mode: Mode, now: Tick) -> Self {
        Self {
            mode,
            state: if mode == Mode::ForcedOpen { State::Open } else { State::Closed },
            since: now,
            period: 0,
            failed_probes: 0,
            probes: Probes::default(),
            runs: Runs::default(),
            running: 0,
            window: Window::new(&config, now),
            silence: Silence::new(config.step(), now),
            changes: VecDeque::new(),
            last_change: None,
            config,
        }
    }

    pub(crate) fn config(&self) -> &BreakerConfig {
        &self.config
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    pub(crate) fn period(&self) -> u64 {
        self.period
    }

    pub(crate) fn results(&self) -> Results {
        self.window.results()
    }

    pub(crate) fn failures_in_a_row(&self) -> u64 {
        self.runs.failures.length
    }

    pub(crate) fn turns_at(&self) -> Tick {
        self.window.turns_at()
    }

    /// Takes the number of attempts that are running, as of the window's newest step.
    pub(crate) fn note_running(&mut self, running: u64) {
        self.window.grow(running as i64 - self.running as i64);
        self.running = running;
    }

    /// When the cooldown ends, if the state is open. `None` if it is forced open.
    pub(crate) fn open_until(&self) -> Option<Tick> {
        (self.mode != Mode::ForcedOpen).then(|| self.since.after(self.cooldown()))
    }

    fn cooldown(&self) -> Nanos {
        self.config.cooldown_after(self.failed_probes)
    }

    /// Applies the passing of time. Every method below expects it to have been called.
    pub(crate) fn advance(&mut self, now: Tick) {
        self.window.advance(now);
        if self.state == State::Open {
            if let Some(until) = self.open_until().filter(|until| *until <= now) {
                self.enter(State::HalfOpen, Reason::CooldownOver, until);
            }
        }
    }

    /// `in_probe` is the period of an enclosing probe.
    pub(crate) fn admit(&mut self, now: Tick, in_probe: Option<u64>) -> Result<Pass, Refusal> {
        let role = match self.state {
            State::Closed => Ok(Role::Call),
            State::Open => Err(self.open_until().map_or(Refusal::ForcedOpen, |until| {
                Refusal::Open { cooldown_left: until.since(now) }
            })),
            State::HalfOpen if in_probe == Some(self.period) => Ok(Role::InProbe),
            State::HalfOpen => self.admit_probe(now).ok_or(Refusal::Open { cooldown_left: 0 }),
        };
        let role = if self.mode == Mode::Observe { role.unwrap_or(Role::Bystander) } else { role? };
        Ok(Pass { period: self.period, role })
    }

    fn admit_probe(&mut self, now: Tick) -> Option<Role> {
        let cooldown = self.cooldown();
        let Probes { running, admitted, succeeded } = &mut self.probes;
        while running.front().is_some_and(|(_, started)| now.since(*started) >= cooldown) {
            running.pop_front();
        }
        (running.len() as u32 + *succeeded < self.config.probes_to_close()).then(|| {
            *admitted = admitted.wrapping_add(1);
            running.push_back((*admitted, now));
            Role::Probe(*admitted)
        })
    }

    /// Takes back a pass, freeing its probe slot if it has one.
    pub(crate) fn release(&mut self, pass: Pass) {
        if pass.period == self.period {
            self.probes.running.retain(|(number, _)| pass.role != Role::Probe(*number));
        }
    }

    /// Judges an attempt, and returns how it was counted.
    pub(crate) fn record(&mut self, pass: Pass, attempt: Finished) -> Outcome {
        let Finished { started, ended, limit, end } = attempt;
        let ran = ended.since(started);
        let counts = pass.period == self.period && pass.role != Role::Bystander;

        self.running = self.running.saturating_sub(1);
        // One from before the window was emptied takes nothing from what has begun since.
        self.window.grow(-i64::from(counts));

        let mut hung = nearly_timed_out(ran, limit);
        if counts {
            match end {
                End::TimedOut | End::CutShort => {
                    hung |= self.silence.unanswered(started, ended, limit)
                }
                End::Succeeded | End::Failed | End::Ignored => self.silence.answered(ended),
                End::Outrun => {}
            }
        }
        let outcome = Outcome {
            end: if end == End::CutShort && hung { End::TimedOut } else { end },
            slow: !matches!(end, End::Ignored | End::Outrun) && ran >= self.config.slow_threshold(),
        };
        if !counts {
            return outcome;
        }

        if end == End::Succeeded {
            self.silence.healthy(1, ran / 1_000, ended);
        }
        if pass.role != Role::Call {
            self.record_probe(pass, outcome, ended);
        } else if outcome.is_bad() || outcome.end == End::Succeeded {
            self.record_call(outcome, started, ended);
        }
        outcome
    }

    fn record_probe(&mut self, pass: Pass, outcome: Outcome, now: Tick) {
        self.release(pass);
        if outcome.is_bad() {
            self.failed_probes = self.failed_probes.saturating_add(1);
            self.enter(State::Open, Reason::ProbeFailed, now);
        } else if outcome.end == End::Succeeded && pass.role != Role::InProbe {
            self.probes.succeeded += 1;
            self.close_if_probed(now);
        }
    }

    fn close_if_probed(&mut self, now: Tick) {
        if self.probes.succeeded >= self.config.probes_to_close() {
            self.enter(State::Closed, Reason::ProbesSucceeded, now);
        }
    }

    fn record_call(&mut self, outcome: Outcome, started: Tick, now: Tick) {
        self.window.add(outcome, 1);
        if outcome.is_bad() {
            self.runs.add_bad(outcome, started);
        } else {
            self.runs = Runs::after_good(now);
        }
        if let Some(reason) = self.reason_to_open(now) {
            self.enter(State::Open, reason, now);
        }
    }

    fn reason_to_open(&self, now: Tick) -> Option<Reason> {
        let Self { config, runs, running, .. } = self;
        let by_window = self.rate_reached(self.window.failure_rate()).or_else(|| {
            let is_lasting = runs.bad.reaches(config.min_calls, *running, config.rate_to_open())
                && now.since(runs.bad_since) >= config.step();
            is_lasting.then_some(Reason::Outage)
        });
        by_window.filter(|_| self.results().calls >= config.min_calls.into()).or_else(|| {
            let length = config.run_to_open()?;
            let is_reached = runs.failures.reaches(length, *running, config.rate_to_open());
            is_reached.then_some(Reason::ConsecutiveFailures)
        })
    }

    fn rate_reached(&self, failure_rate: f64) -> Option<Reason> {
        if failure_rate >= self.config.rate_to_open() {
            return Some(Reason::FailureRate);
        }
        let Results { calls, slow, .. } = self.results();
        (slow as f64 / calls as f64 >= self.config.slow_calls?.1).then_some(Reason::SlowCallRate)
    }

    /// Until when no number of fast successes could open it. Those need not be judged one by one,
    /// and may come later through `record_batch`, provided that nothing else comes between.
    pub(crate) fn quiet_until(&self) -> Option<Tick> {
        // Each success is one result fewer to come, so those to come excuse nothing here.
        let Results { calls, failed, .. } = self.results();
        (self.state == State::Closed && self.rate_reached(failed as f64 / calls as f64).is_none())
            .then(|| self.window.turns_at())
    }

    pub(crate) fn record_batch(&mut self, batch: Batch) {
        if batch.count > 0 {
            self.window.add(Outcome::HEALTHY, batch.count);
            self.runs = Runs::after_good(batch.latest);
            self.silence.answered(batch.latest);
            self.silence.healthy(batch.count, batch.micros, batch.latest);
        }
    }

    pub(crate) fn configure(&mut self, config: BreakerConfig, now: Tick) {
        self.window.configure(&config);
        self.silence.resize(config.step());
        self.config = config;
        // Fewer probes may be asked for than have already succeeded.
        self.close_if_probed(now);
        self.advance(now);
    }

    pub(crate) fn set_mode(&mut self, mode: Mode, now: Tick) {
        let before = std::mem::replace(&mut self.mode, mode);
        if mode == Mode::ForcedOpen {
            self.enter(State::Open, Reason::ModeChanged, now);
        } else if before == Mode::ForcedOpen {
            self.enter(State::Closed, Reason::ModeChanged, now);
        }
    }

    #[cfg(feature = "fleet")]
    pub(crate) fn adopt_opening(&mut self, now: Tick) {
        if self.state == State::Closed {
            self.enter(State::Open, Reason::Fleet, now);
        }
    }

    pub(crate) fn reset(&mut self, now: Tick) {
        if self.mode == Mode::ForcedOpen {
            self.window.clear();
        } else {
            self.enter(State::Closed, Reason::Reset, now);
        }
    }

    fn enter(&mut self, to: State, reason: Reason, at: Tick) {
        let from = std::mem::replace(&mut self.state, to);
        if from != to {
            let change = Change { from, to, reason, at, window: self.results() };
            self.changes.push_back(change);
            self.last_change = Some(change);
        }
        self.since = at;
        self.period += 1;
        self.probes = Probes::default();
        self.runs = Runs::default();
        self.silence.answered(at);
        if to == State::Closed {
            self.failed_probes = 0;
            self.window.clear();
        }
    }
}
