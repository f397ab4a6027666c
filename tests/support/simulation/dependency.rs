//! Workers take requests from one queue, in order, and finish each even if its caller has gone.

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use resilient::Classify;
use tokio::time::{Instant, sleep_until};

use super::Scenario;

#[derive(Debug, Classify)]
pub enum Unavailable {
    #[classify(failure, retry)]
    Refused,
    #[classify(delegate)]
    Stopped(resilient::Error),
}

impl From<resilient::Error> for Unavailable {
    fn from(error: resilient::Error) -> Self {
        Self::Stopped(error)
    }
}

pub struct Dependency {
    scenario: Scenario,
    start: Instant,
    state: Mutex<State>,
}

struct State {
    rng: Rng,
    /// When each worker will have finished all that it has been given.
    free_at: Vec<f64>,
    attempts_in_trouble: usize,
    useful_work: f64,
}

enum Fate {
    Refused,
    Lost,
    Answered { at: f64, work: f64 },
}

impl Dependency {
    pub(super) fn new(scenario: Scenario, rng: Rng) -> Self {
        let free_at = vec![0.0; scenario.calm.workers.max(scenario.trouble.workers)];
        Self {
            scenario,
            start: Instant::now(),
            state: Mutex::new(State { rng, free_at, attempts_in_trouble: 0, useful_work: 0.0 }),
        }
    }

    pub(super) fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub(super) async fn sleep_until(&self, time: f64) {
        sleep_until(self.start + Duration::from_secs_f64(time)).await;
    }

    pub(super) fn attempts_in_trouble(&self) -> usize {
        self.state.lock().unwrap().attempts_in_trouble
    }

    /// The workers' time, in the trouble, on requests whose callers were still waiting.
    pub(super) fn useful_work(&self) -> f64 {
        self.state.lock().unwrap().useful_work
    }

    /// One attempt.
    pub async fn request(&self) -> Result<(), Unavailable> {
        match self.receive() {
            Fate::Refused => Err(Unavailable::Refused),
            Fate::Lost => std::future::pending().await,
            Fate::Answered { at, work } => {
                self.sleep_until(at).await;
                if self.scenario.in_trouble().contains(&at) {
                    self.state.lock().unwrap().useful_work += work;
                }
                Ok(())
            }
        }
    }

    /// The queue is in order, so a request's whole future is known when it arrives.
    fn receive(&self) -> Fate {
        let (scenario, now) = (&self.scenario, self.now());
        let State { rng, free_at, attempts_in_trouble, .. } = &mut *self.state.lock().unwrap();
        *attempts_in_trouble += usize::from(scenario.in_trouble().contains(&now));
        let (phase, luck) = (scenario.phase_at(now), rng.f64());
        if luck < phase.errors + phase.lost {
            return if luck < phase.errors { Fate::Refused } else { Fate::Lost };
        }

        let starts = free_at
            .iter()
            .enumerate()
            .map(|(worker, free)| (scenario.at_work(worker, free.max(now)), worker));
        let (start, worker) = starts.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let working = scenario.phase_at(start);
        if working.skips_abandoned && start > now + scenario.timeout {
            return Fate::Lost;
        }
        let is_long = working.long > 0.0 && rng.f64() < working.long;
        let work = log_normal(rng, working.service, working.unevenness)
            * if is_long { 100.0 } else { 1.0 };
        free_at[worker] = start + work;
        let at = free_at[worker] + log_normal(rng, phase.distance, phase.distance_unevenness);
        Fate::Answered { at, work }
    }
}

fn log_normal(rng: &mut Rng, mean: f64, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    mean * (sigma * normal - sigma * sigma / 2.0).exp()
}
