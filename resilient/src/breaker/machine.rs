//! Every decision that a breaker makes. Pure: the time is an argument, and transitions are values.

use std::collections::VecDeque;

use super::config::BreakerConfig;
use super::silence::{Silence, nearly_timed_out};
use super::state::{Mode, Reason, State};
use super::tally::Batch;
use super::window::{End, Outcome, Results, Window};
use crate::time::{Nanos, Tick};

/// Permission for one attempt. Its result counts only in the period that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pass {
    pub(super) period: u64,
    pub(super) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)] // Whole words, so that copying a ticket does not stall on a narrow store.
pub(super) enum Role {
    Call,
    Probe(u64),
    /// Nested in a probe: it can fail the probe, but not pass it.
    InProbe,
    /// It would have been refused but for `Mode::Observe`, and decides nothing.
    Bystander,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) started: Tick,
    pub(super) ended: Tick,
    /// Its own `timeout`, else its call's own `deadline`.
    pub(super) limit: Option<Nanos>,
    pub(super) end: End,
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
    running: VecDeque<(u64, Tick)>,
    admitted: u64,
    succeeded: u32,
}

#[derive(Debug, Default)]
struct Runs {
    failures: u32,
    /// Failed or slow.
    bad: u32,
    bad_since: Tick,
    last_good: Tick,
}

#[derive(Debug)]
pub(super) struct Machine {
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
    window: Window,
    silence: Silence,
    /// Transitions that nobody has announced yet, oldest first.
    pub(super) changes: VecDeque<Change>,
    pub(super) last_change: Option<Change>,
}

impl Machine {
    pub(super) fn new(config: BreakerConfig, mode: Mode, now: Tick) -> Self {
        Self {
            mode,
            state: if mode == Mode::ForcedOpen { State::Open } else { State::Closed },
            since: now,
            period: 0,
            failed_probes: 0,
            probes: Probes::default(),
            runs: Runs::default(),
            window: Window::new(&config, now),
            silence: Silence::new(config.step(), now),
            changes: VecDeque::new(),
            last_change: None,
            config,
        }
    }

    pub(super) fn config(&self) -> &BreakerConfig {
        &self.config
    }

    pub(super) fn mode(&self) -> Mode {
        self.mode
    }

    pub(super) fn state(&self) -> State {
        self.state
    }

    pub(super) fn period(&self) -> u64 {
        self.period
    }

    pub(super) fn results(&self) -> Results {
        self.window.results()
    }

    /// When the cooldown ends, if the state is open. `None` if it is forced open.
    pub(super) fn open_until(&self) -> Option<Tick> {
        (self.mode != Mode::ForcedOpen).then(|| self.since.after(self.cooldown()))
    }

    fn cooldown(&self) -> Nanos {
        self.config.cooldown_after(self.failed_probes)
    }

    /// Applies the passing of time. Every method below expects it to have been called.
    pub(super) fn advance(&mut self, now: Tick) {
        self.window.advance(now);
        if self.state == State::Open {
            if let Some(until) = self.open_until().filter(|until| *until <= now) {
                self.enter(State::HalfOpen, Reason::CooldownOver, until);
            }
        }
    }

    /// A refusal carries the cooldown left. `in_probe` is the period of an enclosing probe.
    pub(super) fn admit(
        &mut self,
        now: Tick,
        in_probe: Option<u64>,
    ) -> Result<Pass, Option<Nanos>> {
        let role = match self.state {
            State::Closed => Ok(Role::Call),
            State::Open => Err(self.open_until().map(|until| until.since(now))),
            State::HalfOpen if in_probe == Some(self.period) => Ok(Role::InProbe),
            State::HalfOpen => self.admit_probe(now).ok_or(Some(0)),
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
        (running.len() as u32 + *succeeded < self.config.probes).then(|| {
            *admitted += 1;
            running.push_back((*admitted, now));
            Role::Probe(*admitted)
        })
    }

    /// Takes back a pass, freeing its probe slot if it has one.
    pub(super) fn release(&mut self, pass: Pass) {
        if pass.period == self.period {
            self.probes.running.retain(|(number, _)| pass.role != Role::Probe(*number));
        }
    }

    /// Judges an attempt, and returns how it was counted.
    pub(super) fn record(&mut self, pass: Pass, attempt: Attempt) -> Outcome {
        let Attempt { started, ended, limit, end } = attempt;
        let ran = ended.since(started);
        let counts = pass.period == self.period && pass.role != Role::Bystander;

        let mut hung = nearly_timed_out(ran, limit);
        if counts {
            match end {
                End::TimedOut | End::CutShort => {
                    hung |= self.silence.unanswered(started, ended, limit)
                }
                End::Succeeded | End::Failed | End::Ignored => self.silence.answered(ended),
            }
        }
        let outcome = Outcome {
            end: if end == End::CutShort && hung { End::TimedOut } else { end },
            slow: end != End::Ignored && ran >= self.config.slow_threshold(),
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
        if self.probes.succeeded >= self.config.probes {
            self.enter(State::Closed, Reason::ProbesSucceeded, now);
        }
    }

    fn record_call(&mut self, outcome: Outcome, started: Tick, now: Tick) {
        self.window.add(outcome, 1);
        let runs = &mut self.runs;
        if outcome.is_bad() {
            if runs.bad == 0 {
                // The trouble began when this attempt did, not when it timed out.
                runs.bad_since = started.max(runs.last_good);
            }
            runs.bad = runs.bad.saturating_add(1);
            if outcome.failed() {
                runs.failures = runs.failures.saturating_add(1);
            } else if outcome.end == End::Succeeded {
                runs.failures = 0;
            }
        } else {
            *runs = Runs { last_good: now, ..Runs::default() };
        }
        if let Some(reason) = self.reason_to_open(now) {
            self.enter(State::Open, reason, now);
        }
    }

    fn reason_to_open(&self, now: Tick) -> Option<Reason> {
        let Self { config, runs, .. } = self;
        let by_window = self.rate_reached().or_else(|| {
            let lasting =
                runs.bad >= config.min_calls && now.since(runs.bad_since) >= config.step();
            lasting.then_some(Reason::Outage)
        });
        by_window.filter(|_| self.results().calls >= config.min_calls.into()).or_else(|| {
            (runs.failures >= config.consecutive_failures?).then_some(Reason::ConsecutiveFailures)
        })
    }

    fn rate_reached(&self) -> Option<Reason> {
        let Results { calls, failed, slow, .. } = self.results();
        // Dividing rounds as the literal does: 7 of 100 is 0.07, while 0.07 × 100 is above 7.
        let reached = |count: u64, rate: f64| count as f64 / calls as f64 >= rate;
        if reached(failed, self.config.failure_rate) {
            return Some(Reason::FailureRate);
        }
        reached(slow, self.config.slow_calls?.1).then_some(Reason::SlowCallRate)
    }

    /// Until when no number of fast successes could open it. Those need not be judged one by one,
    /// and may come later through `record_batch`, provided that nothing else comes between.
    pub(super) fn quiet_until(&self) -> Option<Tick> {
        (self.state == State::Closed && self.rate_reached().is_none())
            .then(|| self.window.turns_at())
    }

    pub(super) fn record_batch(&mut self, batch: Batch) {
        if batch.count > 0 {
            self.window.add(Outcome::HEALTHY, batch.count);
            self.runs = Runs { last_good: batch.latest, ..Runs::default() };
            self.silence.answered(batch.latest);
            self.silence.healthy(batch.count, batch.micros, batch.latest);
        }
    }

    pub(super) fn configure(&mut self, config: BreakerConfig, now: Tick) {
        self.window.configure(&config);
        self.silence.resize(config.step());
        self.config = config;
        // Fewer probes may be asked for than have already succeeded.
        self.close_if_probed(now);
        self.advance(now);
    }

    pub(super) fn set_mode(&mut self, mode: Mode, now: Tick) {
        let before = std::mem::replace(&mut self.mode, mode);
        if mode == Mode::ForcedOpen {
            self.enter(State::Open, Reason::ModeChanged, now);
        } else if before == Mode::ForcedOpen {
            self.enter(State::Closed, Reason::ModeChanged, now);
        }
    }

    pub(super) fn reset(&mut self, now: Tick) {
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
