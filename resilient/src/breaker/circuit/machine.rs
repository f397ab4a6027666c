//! Every decision that a breaker makes. Pure: the time is an argument, and transitions are values.

use std::collections::VecDeque;
use std::sync::Arc;

use super::outage::{Outage, Refused};
use super::probes::{Ask, Finding, LONGEST_PROBE_GAP, Probes};
use super::stall::{Stall, nearly_timed_out};
use super::streaks::Streaks;
use super::tally::Batch;
use super::usual::Usual;
use super::window::{Counted, Results, Window};
use crate::base::counters::STEPS;
use crate::base::time::{Nanos, SECOND, Tick};
use crate::breaker::settings::Settings;
use crate::breaker::state::{Mode, Reason, State};
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::error::Refusal;
use crate::retry::decision::SOON;

/// So many timeouts in a row, over a whole window, open a breaker that has too few calls for `min_calls`.
const TIMEOUTS_WHEN_HUNG: u64 = 5;

/// Permission for one attempt. Its result counts only in the generation that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pass {
    pub(crate) generation: u64,
    pub(crate) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Call,
    Probe(u32),
    /// Nested in a probe: its result is the probe's, which may run for hours.
    InProbe,
    /// It would have been refused but for `Mode::Observe`, and decides nothing.
    Bystander,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Asker {
    /// The generation of the probe that it is nested in.
    pub(crate) in_probe: Option<u64>,
    pub(crate) ask: Ask,
}

/// An attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finished {
    pub(crate) started: Tick,
    pub(crate) ended: Tick,
    /// Its own `timeout`, else its call's own `deadline`.
    pub(crate) limit: Option<Nanos>,
    pub(crate) end: AttemptOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    pub(crate) from: State,
    pub(crate) to: State,
    pub(crate) reason: Reason,
    pub(crate) at: Tick,
    pub(crate) window: Results,
}

#[derive(Debug)]
pub(crate) struct Machine {
    settings: Arc<Settings>,
    mode: Mode,
    state: State,
    /// When `state` was entered.
    since: Tick,
    /// Goes up with every transition and reset.
    generation: u64,
    probes: Probes,
    streaks: Streaks,
    /// The same, if each error with no verdict was a "not found".
    certain_streaks: Streaks,
    /// Attempts that have begun and not ended, from any generation.
    running: u64,
    window: Window,
    stall: Stall,
    usual: Usual,
    /// The present one, or the last. Boxed, since most breakers never see a failure.
    outage: Option<Box<Outage>>,
    /// Whether the failure that last opened it had a verdict.
    knows_the_outage: bool,
    /// Transitions that nobody has announced yet, oldest first.
    pub(crate) changes: VecDeque<Change>,
    pub(crate) last_change: Option<Change>,
}

impl Machine {
    pub(crate) fn new(settings: Arc<Settings>, mode: Mode, now: Tick) -> Self {
        Self {
            mode,
            state: if mode == Mode::ForcedOpen { State::Open } else { State::Closed },
            since: now,
            generation: 0,
            probes: Probes::default(),
            streaks: Streaks::default(),
            certain_streaks: Streaks::default(),
            running: 0,
            window: Window::new(&settings, now),
            stall: Stall::answered(now),
            usual: Usual::new(settings.step(), now),
            outage: None,
            knows_the_outage: false,
            changes: VecDeque::new(),
            last_change: None,
            settings,
        }
    }

    pub(crate) fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn results(&self) -> Results {
        self.window.results()
    }

    #[cfg(feature = "fleet")]
    pub(crate) fn failures_in_a_row(&self) -> u64 {
        self.streaks.failures.length
    }

    /// Those that failed or were ignored, as a 429 is.
    pub(crate) fn attempts_since_success(&self) -> u64 {
        self.streaks.failures.length + self.streaks.ignored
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
        let cooldown = self.probes.cooldown(&self.settings);
        (self.mode != Mode::ForcedOpen).then(|| self.since.after(cooldown))
    }

    pub(super) fn note_end_of_call(&mut self, now: Tick) {
        // A long cooldown ends a crowd's old calls as fast as its new ones come, which looks like a loop.
        let is_far_off = self.refusal(now).and_then(Refusal::lasts).is_some_and(|left| left > SOON);
        let callers = &mut self.outage().callers;
        if !is_far_off || callers.has_rushed() {
            callers.note_end(now);
        }
    }

    fn outage(&mut self) -> &mut Outage {
        self.outage.get_or_insert_default()
    }

    /// See `Outage::meet`.
    pub(crate) fn meet(&mut self, call: Refused, now: Tick) -> Option<Nanos> {
        let follows_a_probe = self.probes.take_follower(self.usual.longest_usual_time(), now);
        self.outage.as_mut()?.meet(call, follows_a_probe, &self.usual, now)
    }

    pub(crate) fn has_a_loop(&self, now: Tick) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.has_a_loop(&self.usual, now))
    }

    /// Why every call is refused, if it is open and not only observing.
    pub(crate) fn refusal(&self, now: Tick) -> Option<Refusal> {
        (self.state == State::Open && self.mode != Mode::Observe).then(|| self.as_refusal(now))
    }

    fn as_refusal(&self, now: Tick) -> Refusal {
        let cooldown_left = self.open_until().map(|until| until.since(now));
        cooldown_left.map_or(Refusal::ForcedOpen, |cooldown_left| Refusal::Open { cooldown_left })
    }

    /// Applies the passing of time. Every method below expects it to have been called.
    pub(crate) fn advance(&mut self, now: Tick) {
        self.window.advance(now);
        if self.state == State::Open {
            if let Some(until) = self.open_until().filter(|until| *until <= now) {
                self.enter(State::HalfOpen, Reason::CooldownOver, until);
            }
        }
        if self.state == State::HalfOpen && self.settings.follows_traffic() {
            let forgets_at = |idle: Tick| idle.max(self.since).after(LONGEST_PROBE_GAP);
            if let Some(at) = self.probes.idle_since().map(forgets_at).filter(|at| *at <= now) {
                self.enter(State::Closed, Reason::Idle, at);
            }
        }
    }

    pub(crate) fn admit(&mut self, now: Tick, asker: Asker) -> Result<Pass, Refusal> {
        let role = match self.state {
            State::Closed => Ok(Role::Call),
            State::Open => Err(self.as_refusal(now)),
            State::HalfOpen if asker.in_probe == Some(self.generation) => Ok(Role::InProbe),
            State::HalfOpen => {
                let usual_time = self.usual.longest_usual_time();
                let number = self.probes.admit(&self.settings, asker.ask, usual_time, now);
                number.map(Role::Probe).ok_or(Refusal::Open { cooldown_left: 0 })
            }
        };
        let role = if self.mode == Mode::Observe { role.unwrap_or(Role::Bystander) } else { role? };
        Ok(Pass { generation: self.generation, role })
    }

    /// Takes back a pass, freeing its probe slot if it has one.
    pub(crate) fn release(&mut self, pass: Pass) {
        if let Role::Probe(number) = pass.role {
            self.probes.release((pass.generation == self.generation).then_some(number));
        }
    }

    /// Judges an attempt, and returns how it was counted.
    pub(crate) fn record(&mut self, pass: Pass, attempt: Finished) -> Counted {
        use AttemptOutcome::*;

        let Finished { started, ended, limit, end } = attempt;
        let ran = ended.since(started);
        let counts = pass.generation == self.generation && pass.role != Role::Bystander;

        self.running = self.running.saturating_sub(1);
        // One from before the window was emptied takes nothing from what has begun since.
        self.window.grow(-i64::from(counts));

        let is_overdue = self.usual.is_overdue(ran, limit);
        let mut hung = nearly_timed_out(ran, limit);
        if counts && pass.role == Role::Call {
            match end {
                TimedOut | CutShort => {
                    hung |=
                        self.stall.unanswered(started, ended, self.settings.step()) && is_overdue
                }
                Succeeded | Failed | Unexplained | Ignored => self.stall = Stall::answered(ended),
                Outrun | Relayed => {}
            }
        }
        let outcome = Counted {
            end: match end {
                CutShort if hung => TimedOut,
                Unexplained if self.settings.trusts_every_error => Failed,
                _ => end,
            },
            slow: !matches!(end, Ignored | Outrun | Relayed)
                && ran >= self.settings.slow_threshold(),
        };
        if outcome.failed() {
            self.outage().last_failure_took = ran;
        } else if end == Succeeded && self.state != State::Closed {
            self.outage().callers.note_end(ended);
        }
        if !counts {
            return outcome;
        }

        if end == Succeeded {
            self.usual.add_successes(1, ran / 1_000, ended);
        } else if outcome.end == Unexplained {
            self.usual.add_unexplained();
        }
        if pass.role != Role::Call {
            self.probes.has_stalled |= is_overdue && end != Succeeded;
            let finding = self.finding(outcome, is_overdue, ended);
            self.record_probe(pass.role, finding, end == Unexplained && !is_overdue, ended);
        } else if outcome.is_bad() || outcome.end == Succeeded {
            self.record_call(outcome, started, ended);
        } else if outcome.end == Ignored {
            self.streaks.ignored += 1;
        }
        if self.state == State::Open {
            self.knows_the_outage = outcome.end != Unexplained;
        }
        outcome
    }

    fn finding(&mut self, outcome: Counted, is_overdue: bool, now: Tick) -> Finding {
        match outcome.end {
            // This is not what the outage has looked like, so it gets the doubt that it would in a closed breaker.
            AttemptOutcome::Unexplained
                if !outcome.slow
                    && self.knows_the_outage
                    && self.usual.expects_a_success(self.since, now) =>
            {
                Finding::Nothing
            }
            AttemptOutcome::Unexplained if !outcome.slow => {
                self.probes.judge_unexplained(self.usual.unexplained_in_a_row())
            }
            _ if outcome.is_bad() => Finding::Unwell,
            AttemptOutcome::Succeeded => Finding::Well,
            AttemptOutcome::CutShort if is_overdue => Finding::Silence,
            _ => Finding::Nothing,
        }
    }

    fn record_probe(&mut self, role: Role, finding: Finding, may_be_a_refusal: bool, now: Tick) {
        let number = if let Role::Probe(number) = role { Some(number) } else { None };
        if self.probes.record(number, finding, &self.settings) {
            self.probes.fail_spell(may_be_a_refusal, &self.settings);
            self.enter(State::Open, Reason::ProbeFailed, now);
        }
        self.close_if_probed(now);
    }

    fn close_if_probed(&mut self, now: Tick) {
        if self.probes.have_passed(&self.settings) {
            self.enter(State::Closed, Reason::ProbesSucceeded, now);
        }
    }

    fn record_call(&mut self, outcome: Counted, started: Tick, now: Tick) {
        self.window.add(outcome, 1);
        self.streaks.add(outcome, started, now);
        if outcome.end == AttemptOutcome::Unexplained {
            self.certain_streaks.add(
                Counted { slow: outcome.slow, ..Counted::HEALTHY },
                started,
                now,
            );
        } else {
            self.certain_streaks.add(outcome, started, now);
        }
        if let Some(reason) = self.reason_to_open(now) {
            self.enter(State::Open, reason, now);
        }
    }

    fn reason_to_open(&self, now: Tick) -> Option<Reason> {
        let Self { settings, running, .. } = self;
        let results = self.results();
        // Until a success is long overdue, an error with no verdict may be a "not found".
        let (streaks, failed) = if self.usual.expects_a_success(self.streaks.bad_since, now) {
            (&self.certain_streaks, results.failed - results.unexplained)
        } else {
            (&self.streaks, results.failed)
        };
        let by_window = self.rate_reached(self.window.share_of(failed)).or_else(|| {
            let is_lasting =
                streaks.bad.reaches(settings.min_calls, *running, settings.failure_rate)
                    && now.since(streaks.bad_since) >= settings.step();
            is_lasting.then_some(Reason::Outage)
        });
        let is_hung = settings.follows_traffic()
            && streaks.failures.is_all_timeouts(TIMEOUTS_WHEN_HUNG)
            && now.since(streaks.bad_since) >= settings.step().saturating_mul(STEPS);
        by_window
            .filter(|_| results.calls >= settings.min_calls.into())
            .or(is_hung.then_some(Reason::Outage))
            .or_else(|| {
                let length = settings.consecutive_failures?;
                let is_reached = streaks.failures.reaches(length, *running, settings.failure_rate);
                is_reached.then_some(Reason::ConsecutiveFailures)
            })
    }

    fn rate_reached(&self, failure_rate: f64) -> Option<Reason> {
        if failure_rate >= self.settings.failure_rate {
            return Some(Reason::FailureRate);
        }
        let Results { calls, slow, .. } = self.results();
        (slow as f64 / calls as f64 >= self.settings.slow_calls?.1).then_some(Reason::SlowCallRate)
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
            self.window.add(Counted::HEALTHY, batch.count);
            self.streaks = Streaks::after_good(batch.latest);
            self.certain_streaks = Streaks::after_good(batch.latest);
            self.stall = Stall::answered(batch.latest);
            self.usual.add_successes(batch.count, batch.micros, batch.latest);
        }
    }

    pub(crate) fn configure(&mut self, settings: Arc<Settings>, now: Tick) {
        self.window.configure(&settings);
        self.usual.resize(settings.step());
        self.settings = settings;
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
        if (from, to) == (State::Closed, State::Open) {
            let began = if self.streaks.bad.length > 0 { self.streaks.bad_since } else { at };
            let window = self.settings.step().saturating_mul(STEPS);
            let gap = at.since(self.since).min(window).max(SECOND) / self.results().calls.max(1);
            self.outage.get_or_insert_default().start(began, gap, &self.usual);
        }
        self.since = at;
        self.generation += 1;
        (self.streaks, self.certain_streaks) = Default::default();
        self.stall = Stall::answered(at);
        self.usual.note_outage();
        self.probes.end_spell();
        if to == State::Closed {
            self.probes = Probes::default();
            self.window.clear();
        }
    }
}
