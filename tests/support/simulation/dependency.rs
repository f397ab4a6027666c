//! Workers take requests from one queue, in order, and finish each even if its caller has gone.

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use resilient::{Classify, Verdict};
use tokio::time::{Instant, sleep_until};

use super::{Scenario, UNLIMITED};

#[derive(Debug, Classify)]
pub enum Unavailable {
    #[classify(failure, retry)]
    Refused,
    #[classify(delegate)]
    Throttled(Throttled),
    #[classify(delegate)]
    Stopped(resilient::Error),
}

#[derive(Debug)]
pub struct Throttled(Duration);

impl Classify for Throttled {
    fn classify(&self) -> Verdict {
        Verdict::throttled().retry_after(self.0)
    }
}

impl From<resilient::Error> for Unavailable {
    fn from(error: resilient::Error) -> Self {
        Self::Stopped(error)
    }
}

/// One thing that a job asks for. Its size, and the luck of its first, second and later attempts, are drawn
/// beforehand, so that two ways of retrying meet the same world.
pub struct Order {
    job: u64,
    size: Rng,
    luck: Mutex<Rng>,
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
    /// When the throttle will have made up for all that it has let through.
    paid_up_at: f64,
    jobs: u64,
    seen: Seen,
}

#[derive(Default)]
pub(super) struct Seen {
    /// When each attempt came, and when each call began.
    pub(super) attempts: Vec<f64>,
    pub(super) calls: Vec<f64>,
    /// The workers' time, in the trouble, on requests whose callers were still waiting.
    pub(super) useful_work: f64,
    /// When each job of a quiet tenant or a high priority began, and how long it took if it succeeded.
    pub(super) favoured: Vec<(f64, Option<f64>)>,
}

enum Fate {
    Failed(Unavailable),
    Lost,
    Answered { at: f64, work: f64 },
}

impl Dependency {
    pub(super) fn new(scenario: Scenario, rng: Rng) -> Self {
        let workers = scenario.calm.workers.max(scenario.trouble.workers);
        let free_at = vec![0.0; if workers == UNLIMITED { 0 } else { workers }];
        let state = State { rng, free_at, paid_up_at: 0.0, jobs: 0, seen: Seen::default() };
        Self { scenario, start: Instant::now(), state: Mutex::new(state) }
    }

    pub fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub(super) async fn sleep_until(&self, time: f64) {
        sleep_until(self.start + Duration::from_secs_f64(time)).await;
    }

    pub(super) fn take_seen(&self) -> Seen {
        std::mem::take(&mut self.state.lock().unwrap().seen)
    }

    pub(super) fn note_call(&self) {
        self.state.lock().unwrap().seen.calls.push(self.now());
    }

    pub fn note_favoured(&self, began: f64, has_succeeded: bool) {
        let took = has_succeeded.then(|| self.now() - began);
        self.state.lock().unwrap().seen.favoured.push((began, took));
    }

    /// Begins the next job.
    pub(super) fn orders(&self, count: usize) -> Vec<Order> {
        let State { rng, jobs, .. } = &mut *self.state.lock().unwrap();
        let job = std::mem::replace(jobs, *jobs + 1);
        (0..count).map(|_| Order { job, size: rng.fork(), luck: rng.fork().into() }).collect()
    }

    /// One attempt, of a size of its own.
    pub async fn request(&self) -> Result<(), Unavailable> {
        self.answer(None).await
    }

    pub(super) async fn answer(&self, order: Option<&Order>) -> Result<(), Unavailable> {
        match self.receive(order) {
            Fate::Failed(error) => {
                let takes = self.scenario.trouble.error_takes;
                if takes > 0.0 {
                    self.sleep_until(self.now() + takes).await;
                }
                Err(error)
            }
            Fate::Lost => std::future::pending().await,
            Fate::Answered { at, work } => {
                self.sleep_until(at).await;
                if self.scenario.in_trouble().contains(&at) {
                    self.state.lock().unwrap().seen.useful_work += work;
                }
                Ok(())
            }
        }
    }

    /// The queue is in order, so a request's whole future is known when it arrives.
    fn receive(&self, order: Option<&Order>) -> Fate {
        let (scenario, now) = (&self.scenario, self.now());
        let State { rng, free_at, paid_up_at, seen, .. } = &mut *self.state.lock().unwrap();
        seen.attempts.push(now);
        let luck = order.map_or_else(|| rng.f64(), |order| order.luck.lock().unwrap().f64());
        let (phase, mut size) = (scenario.phase_at(now), order.map(|order| order.size.clone()));
        let rng = size.as_mut().unwrap_or(rng);
        if luck < phase.errors || order.is_some_and(|it| scenario.bad_jobs.contains(&it.job)) {
            return Fate::Failed(Unavailable::Refused);
        }
        if luck < phase.errors + phase.lost {
            return Fate::Lost;
        }
        if let Some(throttle) = phase.throttle {
            // It lets a second's worth through at once.
            if *paid_up_at > now + 1.0 {
                let delay = Duration::from_secs(throttle.gives_a_delay.into());
                return Fate::Failed(Unavailable::Throttled(Throttled(delay)));
            }
            *paid_up_at = paid_up_at.max(now) + 1.0 / throttle.per_second;
        }
        if phase.cached > 0.0 && rng.f64() < phase.cached {
            return Fate::Answered { at: now + 0.001, work: 0.0 };
        }

        let mut first: Option<(f64, &mut f64)> = None;
        for (worker, free) in free_at.iter_mut().enumerate() {
            let start = scenario.at_work(worker, free.max(now));
            if first.as_ref().is_none_or(|(earliest, _)| start < *earliest) {
                first = Some((start, free));
            }
            if start == now {
                break;
            }
        }
        let start = first.as_ref().map_or_else(|| scenario.at_work(0, now), |(start, _)| *start);
        let working = scenario.phase_at(start);
        if working.skips_abandoned && start > now + scenario.timeout {
            return Fate::Lost;
        }
        let is_long = working.long > 0.0 && rng.f64() < working.long;
        let work = log_normal(rng, scenario.service_at(start), working.unevenness)
            * if is_long { 100.0 } else { 1.0 };
        first.into_iter().for_each(|(_, free)| *free = start + work);
        let at = start + work + log_normal(rng, phase.distance, phase.distance_unevenness);
        Fate::Answered { at, work }
    }
}

fn log_normal(rng: &mut Rng, mean: f64, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    mean * (sigma * normal - sigma * sigma / 2.0).exp()
}
