//! A dependency, its trouble and its callers, all drawn at random, and played beside a plain loop.

use std::fmt;

use fastrand::Rng;
use resilient::BreakerConfig;

use super::callers::{Callers, Driver, Job, Protection};
use super::features::Features;
use super::{Arrivals, Kind, Phase, Record, Scenario, Throttle, UNLIMITED};

const TROUBLES: [&str; 12] = [
    "none",
    "turns slower",
    "drifts slower",
    "sorted input",
    "pauses",
    "a blip",
    "errors",
    "lost requests",
    "a surge",
    "fewer workers",
    "throttles",
    "a run of bad jobs",
];

const LONGEST_LIST: f64 = 30_000.0;

#[derive(Clone, Debug)]
pub struct World {
    pub scenario: Scenario,
    pub callers: Callers,
}

/// Each order of magnitude is as likely as any other.
pub(super) fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

impl World {
    /// Seeds that follow one another go through every trouble, for a service and for a batch.
    pub fn random(seed: u64) -> Self {
        let (name, is_batch) = (TROUBLES[(seed / 2) as usize % TROUBLES.len()], seed % 2 == 1);
        let rng = &mut Rng::with_seed(seed);
        let mut callers = random_callers(is_batch, rng);
        let requests = callers.requests_per_job() as f64;
        let (service, rate) = (between(rng, 0.004, 0.4), between(rng, 5.0, 400.0));
        let in_a_row = match callers.job {
            Job::InARow(_) | Job::Spawned { .. } => requests,
            _ => 1.0,
        };
        let job_takes = in_a_row * service
            + if callers.driver == Driver::Consumers { callers.commit } else { 0.0 };
        let width = (rate / requests * job_takes).ceil().max(4.0);
        let calls_per_second = if is_batch { width * requests / job_takes } else { rate };
        let has_room = !matches!(name, "a surge" | "fewer workers") && rng.bool();
        let workers = (calls_per_second * service / (0.2 + 0.5 * rng.f64())).ceil() as usize + 1;
        let calm = Phase {
            calls_per_second,
            workers: if has_room { UNLIMITED } else { workers },
            service,
            unevenness: between(rng, 0.1, 1.2),
            cached: if rng.u8(..5) == 0 { between(rng, 0.1, 0.8) } else { 0.0 },
            error_takes: 0.002,
            ..Phase::CALM
        };
        let mut scenario = Scenario {
            retries: rng.choice([2, 3, 3, 5, 8]).unwrap(),
            calm_before: between(rng, 2.0, 30.0),
            trouble_lasts: between(rng, 3.0, 40.0),
            calm_after: 10.0,
            fan_out: callers.requests_per_job(),
            ..Scenario::new(Kind::Healthy, name, calm, calm)
        };
        add_trouble(&mut scenario, rng);
        let slowest = in_a_row * scenario.trouble.service * (2.5 * calm.unevenness).exp();
        scenario.timeout = (slowest * between(rng, 1.5, 30.0)).clamp(0.25, 120.0);

        let jobs_per_second = calls_per_second / requests;
        callers.width = Some(width as usize);
        scenario.arrivals = match callers.driver {
            Driver::TaskForEach if rng.u8(..4) == 0 => {
                Arrivals::InGroupsOf(between(rng, 2.0, jobs_per_second.clamp(2.0, 100.0)) as usize)
            }
            Driver::TaskForEach => Arrivals::InGroupsOf(1),
            // Its calls all start at once, so they meet the trouble only if it is there already.
            Driver::JoinAll => {
                scenario.calm_before = 0.0;
                Arrivals::List((width * between(rng, 1.0, 10.0)) as usize)
            }
            // Only jobs that come as time goes by can surge. These workers have room for twice the usual.
            _ if name == "a surge" || rng.u8(..5) == 0 => {
                callers.width = Some(2 * width as usize);
                Arrivals::InGroupsOf(1)
            }
            _ => {
                let jobs = jobs_per_second * (scenario.in_trouble().end + 5.0);
                Arrivals::List(jobs.min(LONGEST_LIST / requests) as usize)
            }
        };
        if name == "a run of bad jobs" {
            let first = (jobs_per_second * scenario.calm_before) as u64;
            scenario.bad_jobs = first..first + (width * between(rng, 0.2, 5.0)).ceil() as u64;
        }
        let at_once = match scenario.arrivals {
            Arrivals::List(jobs) if callers.driver == Driver::JoinAll => jobs,
            Arrivals::List(_) => width as usize,
            Arrivals::InGroupsOf(jobs) => jobs,
        };
        let most_calls = 8.0 * (scenario.trouble.calls_per_second + at_once as f64 * requests);
        callers.features = Features::random(most_calls, rng);
        // A quota far above the one that the dependency enforces would be a wrong setting.
        callers.features.quota.take_if(|_| name == "throttles");
        Self { scenario, callers }
    }

    /// Such a list has no rate to compare with. Each of its retries takes the place of an attempt that has ended.
    pub fn starts_all_at_once(&self) -> bool {
        self.callers.driver == Driver::JoinAll
    }

    /// On a paused clock of its own.
    pub fn play(&self, seed: u64, protection: Protection) -> Record {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(self.callers.play(&self.scenario, seed, protection))
    }
}

fn random_callers(is_batch: bool, rng: &mut Rng) -> Callers {
    use Driver::*;

    let batches = [BufferUnordered, TasksUnderSemaphore, Consumers, JoinAll];
    let any = Callers::random(rng);
    Callers {
        driver: if is_batch { rng.choice(batches).unwrap() } else { TaskForEach },
        job: if rng.bool() { Job::OneCall } else { any.job },
        has_timeout: true,
        commit: between(rng, 0.001, 0.03),
        ..any
    }
}

fn add_trouble(scenario: &mut Scenario, rng: &mut Rng) {
    let Scenario { name, calm, trouble, trouble_lasts, climbs_in, .. } = scenario;
    let slower = calm.service * between(rng, 1.5, 100.0);
    match *name {
        "turns slower" => trouble.service = slower,
        "drifts slower" => (trouble.service, *climbs_in) = (slower, Some(*trouble_lasts)),
        "sorted input" => (trouble.service, *climbs_in) = (slower, Some(between(rng, 2.0, 20.0))),
        "pauses" => {
            let length = between(rng, 0.1, 4.0);
            trouble.pauses = Some((length * between(rng, 3.0, 30.0), length));
        }
        "a blip" => (trouble.errors, *trouble_lasts) = (1.0, between(rng, 0.05, 5.0)),
        "errors" => trouble.errors = between(rng, 0.02, 0.6),
        "lost requests" => trouble.lost = between(rng, 0.02, 0.4),
        "a surge" => {
            trouble.calls_per_second *= between(rng, 1.5, 10.0);
            *trouble_lasts = between(rng, 0.5, 20.0);
        }
        "fewer workers" => {
            trouble.workers = (calm.workers as f64 * between(rng, 0.1, 0.7)).ceil() as usize;
        }
        "throttles" => {
            let per_second = calm.calls_per_second * between(rng, 0.15, 0.9);
            trouble.throttle = Some(Throttle { per_second, gives_a_delay: rng.bool() });
        }
        _ => {}
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// No attempt of the plain loop fails or times out.
    Untroubled,
    Batch,
    Service,
    /// A service of whose attempts more than 22% fail, but not all.
    PastTheBudget,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Untroubled, Self::Batch, Self::Service, Self::PastTheBudget];
}

/// How one world went.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub seed: u64,
    pub world: World,
    pub class: Class,
    /// The jobs that we finished, over those that the plain loop did.
    pub ratio: f64,
    /// As `Record::load` gives it.
    pub load: f64,
    pub plain_load: f64,
    /// Whether our p99 is over 1.5 times the plain loop's, plus 10 ms.
    pub is_slower: bool,
}

pub fn compare(seed: u64, config: BreakerConfig) -> Comparison {
    let world = World::random(seed);
    let [ours, plain] =
        [Protection::OneLine(config), Protection::PlainLoop].map(|it| world.play(seed, it));
    let Scenario { calm, trouble, .. } = world.scenario;
    let throttled = trouble.throttle.map_or(0.0, |it| 1.0 - it.per_second / calm.calls_per_second);
    let class = match world.callers.driver {
        _ if plain.is_untroubled() => Class::Untroubled,
        Driver::TaskForEach
            if (0.22..1.0).contains(&(trouble.errors + trouble.lost + throttled)) =>
        {
            Class::PastTheBudget
        }
        Driver::TaskForEach => Class::Service,
        _ => Class::Batch,
    };
    // The two draw their jitter apart, which moves a few jobs either way.
    let is_even = ours.served().abs_diff(plain.served()) <= 3;
    let ratio = if is_even { 1.0 } else { ours.served() as f64 / plain.served() as f64 };
    let is_slower = ours.p99_of_all() > plain.p99_of_all().map(|p99| 1.5 * p99 + 0.01);
    Comparison { seed, world, class, ratio, load: ours.load(), plain_load: plain.load(), is_slower }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, class, ratio, load, world: World { scenario, callers }, .. } = self;
        let Scenario { name, trouble_lasts, retries, arrivals, .. } = scenario;
        let Callers { driver, job, .. } = callers;
        write!(
            f,
            "seed {seed}, {class:?}: {ratio:.3} at a load of {load:.2}; {name} for {trouble_lasts:.1} s, \
             {retries} retries, {driver:?}, {job:.1?}, {arrivals:?}"
        )
    }
}
