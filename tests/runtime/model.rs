//! Random histories, against a reference that keeps every result in a list and counts afresh.

use fastrand::Rng;
use resilient::Permit;

use crate::prelude::*;

/// All times are milliseconds since the breaker was made.
#[derive(Clone, Copy, Debug)]
struct Settings {
    percent: u64,
    min_calls: usize,
    window_calls: Option<usize>,
    slow: Option<(u64, u64)>,
    consecutive: Option<usize>,
    cooldown: u64,
    max_cooldown: u64,
    probes: usize,
    max_concurrent: Option<usize>,
}

const STEP: u64 = 3_000;

impl Settings {
    fn random(rng: &mut Rng, by_count: bool) -> Self {
        let (min_calls, cooldown) = (rng.usize(1..8), rng.u64(1..6) * 500);
        Self {
            percent: rng.u64(3..=10) * 10,
            min_calls,
            window_calls: by_count.then(|| min_calls + rng.usize(..20)),
            slow: rng.bool().then(|| (rng.u64(1..8) * 250, rng.u64(3..=10) * 10)),
            consecutive: rng.bool().then(|| rng.usize(2..6)),
            cooldown,
            max_cooldown: cooldown * rng.u64(1..6),
            probes: rng.usize(1..4),
            max_concurrent: rng.bool().then(|| rng.usize(1..6)),
        }
    }

    fn config(self) -> BreakerConfig {
        let mut config = BreakerConfig::classic()
            .failure_rate(self.percent as f64 / 100.0)
            .min_calls(self.min_calls as u32)
            .cooldown(ms(self.cooldown))
            .max_cooldown(ms(self.max_cooldown))
            .probes(self.probes as u32);
        config =
            self.window_calls.into_iter().fold(config, |config, n| config.window_calls(n as u32));
        config = self
            .slow
            .into_iter()
            .fold(config, |config, (over, rate)| config.slow_calls(ms(over), rate as f64 / 100.0));
        config = self
            .consecutive
            .into_iter()
            .fold(config, |config, n| config.consecutive_failures(n as u32));
        self.max_concurrent.into_iter().fold(config, |config, n| config.max_concurrent(n as u32))
    }
}

#[derive(Clone, Copy)]
struct Running {
    started: u64,
    period: usize,
    holds_probe_slot: bool,
}

#[derive(Clone, Copy)]
struct Finished {
    started: u64,
    ended: u64,
    /// `None` if it was cut short.
    verdict: Option<Verdict>,
    failed: bool,
    slow: bool,
    /// It has fallen out of a count window, and a larger one does not bring it back.
    evicted: bool,
    held_probe_slot: bool,
    /// It was dropped after twice the time of a healthy one.
    overdue: bool,
}

impl Finished {
    fn succeeded(&self) -> bool {
        self.verdict == Some(Verdict::healthy())
    }

    fn is_bad(&self) -> bool {
        self.failed || self.slow
    }

    fn counts(&self) -> bool {
        self.is_bad() || self.succeeded()
    }
}

struct Model {
    settings: Settings,
    now: u64,
    state: State,
    since: u64,
    period: usize,
    failed_probes: u32,
    running: Vec<Running>,
    /// The results of this period.
    results: Vec<Finished>,
    /// When each attempt of this period began.
    starts: Vec<u64>,
    /// Every healthy result that counted: when, and how long it took.
    latencies: Vec<(u64, u64)>,
    /// How many of this period's results had come when the present round of probes began.
    round_began: usize,
}

impl Model {
    fn enter(&mut self, state: State, at: u64) {
        (self.state, self.since, self.period) = (state, at, self.period + 1);
        self.results.clear();
        self.starts.clear();
        self.round_began = 0;
        if state == State::Closed {
            self.failed_probes = 0;
        }
    }

    fn cooldown(&self) -> u64 {
        (self.settings.cooldown << self.failed_probes.min(20)).min(self.settings.max_cooldown)
    }

    fn settle(&mut self) {
        if let Some(size) = self.settings.window_calls {
            self.results
                .iter_mut()
                .rev()
                .filter(|each| each.counts())
                .skip(size)
                .for_each(|each| each.evicted = true);
        }
        if self.state == State::HalfOpen && self.good_probes() >= self.settings.probes {
            self.enter(State::Closed, self.now);
        }
        if self.state == State::Open && self.now >= self.since + self.cooldown() {
            self.enter(State::HalfOpen, self.since + self.cooldown());
        }
    }

    fn good_probes(&self) -> usize {
        self.results.iter().filter(|each| each.succeeded()).count()
    }

    fn window(&self) -> Vec<Finished> {
        let is_recent = |each: &Finished| match self.settings.window_calls {
            Some(_) => !each.evicted,
            None => self.now / STEP - each.ended / STEP < 10,
        };
        self.results.iter().copied().filter(|each| each.counts() && is_recent(each)).collect()
    }

    fn admit(&mut self) -> Result<(), ErrorKind> {
        let (now, period, cooldown) = (self.now, self.period, self.cooldown());
        if self.state == State::HalfOpen {
            for each in &mut self.running {
                each.holds_probe_slot &= each.period == period && now - each.started < cooldown;
            }
            let running = self.running.iter().filter(|each| each.holds_probe_slot).count();
            if running == 0 {
                self.round_began = self.results.len();
            }
            let (earlier, this_round) = self.results.split_at(self.round_began);
            let extra = earlier.iter().filter(|each| !each.succeeded()).count();
            let used = this_round.iter().filter(|each| !each.succeeded() && each.held_probe_slot);
            if running + used.count() + self.good_probes() >= self.settings.probes + extra {
                return Err(ErrorKind::Open);
            }
        }
        if self.state == State::Open {
            return Err(ErrorKind::Open);
        }
        if self.settings.max_concurrent.is_some_and(|limit| self.running.len() >= limit) {
            return Err(ErrorKind::Busy);
        }
        self.starts.push(now);
        self.running.push(Running { started: now, period, holds_probe_slot: true });
        Ok(())
    }

    fn looks_hung(&self, started: u64) -> bool {
        let last_answer = self
            .results
            .iter()
            .rfind(|each| each.verdict.is_some())
            .map_or(self.since, |each| each.ended);
        let mut silent_since = started;
        let mut next_start = started;
        for earlier in self.results.iter().rev().take_while(|each| each.verdict.is_none()) {
            if next_start.saturating_sub(earlier.ended) >= 10 * STEP {
                break;
            }
            (silent_since, next_start) = (silent_since.min(earlier.started), earlier.started);
        }
        self.now - silent_since.max(last_answer) >= STEP && self.is_overdue(started)
    }

    fn is_overdue(&self, started: u64) -> bool {
        let Some(&(latest, _)) = self.latencies.last() else { return false };
        let recent: Vec<_> =
            self.latencies.iter().filter(|(at, _)| latest / STEP - at / STEP < 10).collect();
        let sum: u64 = recent.iter().map(|(_, took)| took).sum();
        (self.now - started) * recent.len() as u64 > 2 * sum
    }

    fn have_probes_gone_unanswered(&self) -> bool {
        let since_success = self.results.iter().rev().take_while(|each| !each.succeeded());
        let tolerated = self.settings.probes << (self.failed_probes + 1).trailing_zeros();
        since_success.filter(|each| each.overdue).count() > tolerated
    }

    fn finish(&mut self, index: usize, verdict: Option<Verdict>) {
        let Running { started, period, holds_probe_slot: held_probe_slot } =
            self.running.swap_remove(index);
        if period != self.period {
            return;
        }
        let took = self.now - started;
        let failed = verdict.map_or_else(
            || self.state == State::Closed && self.looks_hung(started),
            |verdict| verdict.is_failure(),
        );
        let slow = verdict != Some(Verdict::ignored())
            && self.settings.slow.is_some_and(|(over, _)| took >= over);
        let (ended, overdue) = (self.now, verdict.is_none() && self.is_overdue(started));
        let result = Finished {
            started,
            ended,
            verdict,
            failed,
            slow,
            evicted: false,
            held_probe_slot,
            overdue,
        };
        self.results.push(result);
        if result.succeeded() {
            self.latencies.push((self.now, took));
        }
        if self.state == State::HalfOpen && (result.is_bad() || self.have_probes_gone_unanswered())
        {
            self.failed_probes += 1;
            self.enter(State::Open, self.now);
        } else if self.state == State::Closed && result.counts() {
            self.settle();
            if self.should_open() {
                self.enter(State::Open, self.now);
            }
        }
    }

    fn should_open(&self) -> bool {
        let Settings { percent, min_calls, slow, consecutive, .. } = self.settings;
        let window = self.window();
        let is_recent = |at: u64| self.now / STEP - at / STEP < 10;
        let begun = self.starts.iter().filter(|at| is_recent(**at)).count();
        let to_come =
            begun.saturating_sub(self.results.iter().filter(|each| is_recent(each.ended)).count());
        // An error is a share of the results and of those to come; the rest, of the results alone.
        let reaches = |percent: u64, bad: &[&Finished], calls: usize, to_come: usize| {
            let errors = bad.iter().filter(|each| each.verdict == Some(Verdict::failure())).count();
            let all = calls + to_come;
            100 * ((bad.len() - errors) * all + errors * calls) >= percent as usize * calls * all
        };
        let is_real_run = |run: &[&Finished], length: usize| {
            run.len() >= length && reaches(percent.min(90), run, run.len(), self.running.len())
        };

        let counted: Vec<_> = self.results.iter().filter(|each| each.counts()).collect();
        let last_good = counted.iter().rposition(|each| !each.is_bad());
        let run = &counted[last_good.map_or(0, |at| at + 1)..];
        let outage = is_real_run(run, min_calls)
            && self.now - run[0].started.max(last_good.map_or(0, |at| counted[at].ended)) >= STEP;
        let since_success = counted.iter().copied().rev().take_while(|each| !each.succeeded());
        let failures_in_a_row: Vec<_> = since_success.filter(|each| each.failed).collect();

        let failed: Vec<_> = window.iter().filter(|each| each.failed).collect();
        let slow_calls = window.iter().filter(|each| each.slow).count();
        let by_rate = reaches(percent, &failed, window.len(), to_come)
            || slow.is_some_and(|(_, rate)| 100 * slow_calls >= rate as usize * window.len());
        (window.len() >= min_calls && (by_rate || outage))
            || consecutive.is_some_and(|length| is_real_run(&failures_in_a_row, length))
    }
}

fn random_jump(rng: &mut Rng) -> u64 {
    if rng.u8(..20) == 0 { rng.u64(1..50) * 1_000 } else { rng.u64(..5) * 250 }
}

#[tokio::test(start_paused = true)]
async fn the_breaker_agrees_with_the_reference() {
    let mut transitions = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (by_count, health) = (rng.bool(), rng.u8(1..12));
        let settings = Settings::random(&mut rng, by_count);
        let breaker = owned(settings.config());
        let mut model = Model {
            settings,
            now: 0,
            state: State::Closed,
            since: 0,
            period: 0,
            failed_probes: 0,
            running: vec![],
            results: vec![],
            starts: vec![],
            latencies: vec![],
            round_began: 0,
        };
        let mut permits: Vec<Permit> = Vec::new();

        for step in 0..400 {
            match rng.u8(..100) {
                0..36 => {
                    let admitted = breaker.try_acquire().map(|permit| permits.push(permit));
                    assert_eq!(
                        admitted.map_err(|error| error.kind()),
                        model.admit(),
                        "seed {seed}, step {step}"
                    );
                }
                36..78 if !permits.is_empty() => {
                    let choices = [
                        Some(Verdict::failure()),
                        Some(Verdict::ignored()),
                        None,
                        None,
                        Some(Verdict::failure()),
                    ];
                    let verdict = choices
                        .get(rng.usize(..5 + usize::from(health)))
                        .copied()
                        .unwrap_or(Some(Verdict::healthy()));
                    let index = rng.usize(..permits.len());
                    let permit = permits.swap_remove(index);
                    verdict
                        .into_iter()
                        .zip([permit])
                        .for_each(|(verdict, permit)| permit.record(verdict));
                    model.finish(index, verdict);
                }
                97..99 => {
                    model.settings = Settings::random(&mut rng, by_count);
                    breaker.configure(model.settings.config()).unwrap();
                }
                99 => {
                    breaker.reset();
                    model.enter(State::Closed, model.now);
                }
                _ => {
                    let jump = random_jump(&mut rng);
                    advance(ms(jump)).await;
                    model.now += jump;
                }
            }
            model.settle();
            assert_eq!(breaker.state(), model.state, "seed {seed}, step {step}");
            // Only now and then, since reading the statistics flushes the lock-free counts.
            if model.state == State::Closed && rng.u8(..20) == 0 {
                let (stats, window) = (breaker.stats(), model.window());
                let count =
                    |select: fn(&&Finished) -> bool| window.iter().filter(select).count() as u64;
                let expected = [
                    count(|each| each.succeeded()),
                    count(|each| each.failed),
                    count(|each| each.slow),
                    permits.len() as u64,
                ];
                let seen = [
                    stats.window().succeeded(),
                    stats.window().failed(),
                    stats.window().slow(),
                    stats.in_flight(),
                ];
                assert_eq!(seen, expected, "seed {seed}, step {step}");
            }
        }
        transitions += model.period;
    }
    assert!(transitions > 2_000, "the histories are too tame: {transitions} transitions");
}

#[tokio::test(start_paused = true)]
async fn while_nothing_succeeds_the_budget_agrees_with_the_reference() {
    for seed in 0..50 {
        let (_guard, name, mut rng) = (isolate(), fresh_name(), Rng::with_seed(seed));
        let budget = resilient::budget(name);
        let (mut now, mut percent, mut reserve) = (0, 10, 20);
        let (mut first_attempts, mut retries) = (Vec::new(), Vec::new());
        for step in 0..200 {
            match rng.u8(..20) {
                0 => {
                    (percent, reserve) = (rng.usize(..150), rng.usize(..10));
                    budget
                        .configure(
                            BudgetConfig::new()
                                .ratio(percent as f64 / 100.0)
                                .reserve(reserve as u32),
                        )
                        .unwrap();
                }
                1..5 => {
                    let jump = random_jump(&mut rng);
                    advance(ms(jump)).await;
                    now += jump;
                }
                _ => {
                    let (wanted, attempts) = (rng.usize(1..4), Attempts::default());
                    let policy = Policy::new().retries(wanted as u32).backoff(Duration::ZERO);
                    policy.budget(name).call(|| attempts.fail(DOWN)).await.unwrap_err();

                    first_attempts.push(now);
                    let recent = |times: &[u64]| {
                        times.iter().filter(|at| now / 1_000 - **at / 1_000 < 10).count()
                    };
                    let allowed = (reserve + percent * recent(&first_attempts) / 100)
                        .saturating_sub(recent(&retries));
                    retries.extend(std::iter::repeat_n(now, wanted.min(allowed)));
                    assert_eq!(
                        attempts.count(),
                        1 + wanted.min(allowed),
                        "seed {seed}, step {step}"
                    );
                }
            }
        }
    }
}
