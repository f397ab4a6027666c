//! Overloads that last, drawn at random. An attempt that does not queue always fits its timeout.

use std::fmt;

use fastrand::Rng;
use resilient::BreakerConfig;

use super::callers::{Callers, Job, Protection};
use super::features::Features;
use super::worlds::{World, between};
use super::{Kind, Phase, Record, Scenario};

/// What there is beside the overload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twist {
    None,
    /// Up to 80% of the calls are answered by a cache.
    QuickCalls,
    /// The callers give up from outside, and half of the functions have no timeout.
    CallersLeave,
    /// 2 to 100,000 of them, whose jobs may make several calls.
    Tenants,
    /// 2 to 200 busy tenants, and one that asks for a tenth of an even share of the capacity.
    QuietTenant,
    TwentyClients,
}

impl Twist {
    pub const ALL: [Self; 6] = [
        Self::None,
        Self::QuickCalls,
        Self::CallersLeave,
        Self::Tenants,
        Self::QuietTenant,
        Self::TwentyClients,
    ];

    /// What the figure of a world with this twist is, and the least that it may be.
    pub fn goal(self) -> (&'static str, f64) {
        match self {
            Self::None | Self::QuickCalls | Self::CallersLeave => ("share of capacity", 0.85),
            Self::Tenants => ("answers beside no tenants", 0.95),
            Self::QuietTenant => ("share of its calls", 0.99),
            Self::TwentyClients => ("worst client beside the mean", 0.4),
        }
    }
}

/// Seeds that follow one another go through the three causes.
pub fn scenario(seed: u64, rng: &mut Rng) -> Scenario {
    let (service, calls_per_second) = (between(rng, 0.004, 0.1), between(rng, 20.0, 300.0));
    let workers = (calls_per_second * service / (0.3 + 0.4 * rng.f64())).ceil() as usize + 1;
    let unevenness = between(rng, 0.1, 1.0);
    let calm = Phase { calls_per_second, workers, service, unevenness, ..Phase::CALM };
    let (name, trouble) = match seed % 3 {
        0 => ("more load", calm),
        1 => {
            let workers = (workers as f64 * between(rng, 0.1, 0.7)).ceil() as usize;
            ("fewer workers", Phase { workers, ..calm })
        }
        _ => ("slower", Phase { service: service * between(rng, 1.5, 30.0), ..calm }),
    };
    let load = (between(rng, 1.2, 3.0) * trouble.capacity()).max(calls_per_second);
    let slowest = trouble.service * (2.5 * unevenness).exp();
    Scenario {
        timeout: (slowest * between(rng, 1.5, 30.0)).max(0.25),
        retries: rng.choice([0, 2, 3, 3, 5]).unwrap(),
        calm_before: 10.0,
        // The backlog from before any sign of a queue grows with both of these.
        trouble_lasts: (15.0 * load / trouble.capacity()).max(200.0 * trouble.service).max(60.0),
        calm_after: 1.0,
        ..Scenario::new(Kind::Overload, name, calm, Phase { calls_per_second: load, ..trouble })
    }
}

/// Adds calls that a cache answers, until they are this share of all.
pub fn add_quick_calls(scenario: &mut Scenario, cached: f64) {
    for phase in [&mut scenario.calm, &mut scenario.trouble] {
        (phase.cached, phase.calls_per_second) = (cached, phase.calls_per_second / (1.0 - cached));
    }
}

pub fn world(seed: u64, twist: Twist) -> World {
    let rng = &mut Rng::with_seed(seed);
    let (mut scenario, mut callers) = (scenario(seed, rng), Callers::SERVICE);
    let capacity = scenario.trouble.capacity();
    match twist {
        Twist::None => {}
        Twist::QuickCalls => add_quick_calls(&mut scenario, 0.02 + 0.78 * rng.f64()),
        Twist::CallersLeave => {
            let share = between(rng, 0.1, 1.0);
            (callers.job, callers.has_timeout) = (Job::OwnTimeout(share), rng.bool());
            scenario.timeout /= share;
        }
        Twist::Tenants => {
            callers.features.tenants = Features::random_tenants(rng);
            let jobs = [Job::OneCall, Job::InARow(3), Job::TryJoin(3), Job::Nested(3)];
            callers.job = rng.choice(jobs).unwrap();
        }
        Twist::QuietTenant => {
            let tenants = between(rng, 2.0, 200.0);
            let quiet = 0.1 * capacity / tenants / scenario.trouble.calls_per_second;
            callers.features = Features { tenants: tenants as u32, quiet, ..Features::NONE };
        }
        Twist::TwentyClients => {
            // A limit is at least one, so each client needs room in the queue, and time for some dozens of answers.
            scenario.clients = 20;
            scenario.timeout = scenario.timeout.max(100.0 / capacity);
            scenario.trouble_lasts = scenario.trouble_lasts.max(2_000.0 / capacity);
        }
    }
    World { scenario, callers }
}

/// How one overload went.
pub struct Outcome {
    pub seed: u64,
    pub world: World,
    /// As `Twist::goal` says.
    pub figure: f64,
}

pub fn play(seed: u64, twist: Twist) -> Outcome {
    let world = world(seed, twist);
    let play = |world: &World| world.play(seed, Protection::OneLine(BreakerConfig::new()));
    let record: Record = play(&world);
    let figure = match twist {
        Twist::None | Twist::QuickCalls | Twist::CallersLeave => record.share_of_work(),
        Twist::Tenants => {
            let callers = Callers { features: Features::NONE, ..world.callers };
            let with_none = play(&World { callers, ..world.clone() });
            record.answered_in_trouble() as f64 / with_none.answered_in_trouble() as f64
        }
        // What is sent before the queue shows is served in order of arrival, whoever sent it.
        Twist::QuietTenant => {
            let trouble = world.scenario.in_trouble();
            record.favoured(trouble.start.midpoint(trouble.end)..trouble.end).0.min(1.0)
        }
        Twist::TwentyClients => record.fairness(),
    };
    Outcome { seed, world, figure }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, figure, world: World { scenario, callers } } = self;
        let Scenario { name, calm, trouble, timeout, retries, .. } = scenario;
        let Phase { workers, service, unevenness, cached, calls_per_second, .. } = trouble;
        let load = calls_per_second * (1.0 - cached) / trouble.capacity();
        write!(
            f,
            "seed {seed}: {figure:.3}; {name}, load {load:.1}, {workers} workers, {:.3} to {service:.3} s, \
             sigma {unevenness:.1}, cached {cached:.2}, timeout {timeout:.2}, {retries} retries, {:.2?}, {} tenants",
            calm.service, callers.job, callers.features.tenants
        )
    }
}
