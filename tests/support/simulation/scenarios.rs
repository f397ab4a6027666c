//! By default each run has 40 s of calm, then the trouble, then 20 s more. Times are seconds.

use std::ops::Range;

use fastrand::Rng;

const CALM_BEFORE: f64 = 40.0;
const CALM_AFTER: f64 = 20.0;

/// As a number of workers, it means that nothing ever queues.
pub const UNLIMITED: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Overload,
    Flaky,
    Healthy,
    Down,
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub calls_per_second: f64,
    /// Every so many seconds, this many more calls at once.
    pub bursts: Option<(f64, usize)>,
    pub workers: usize,
    /// The mean of a log-normal time, and its sigma.
    pub service: f64,
    pub unevenness: f64,
    /// The share of requests that take 100 times as long.
    pub long: f64,
    /// A delay that takes no worker's time.
    pub distance: f64,
    pub distance_unevenness: f64,
    /// The shares of requests that fail at once, that are never answered, and that a cache answers.
    pub errors: f64,
    pub lost: f64,
    pub cached: f64,
    /// How long an error takes to come back.
    pub error_takes: f64,
    pub throttle: Option<Throttle>,
    pub skips_abandoned: bool,
    /// Every so many seconds, the workers take nothing new for this long.
    pub pauses: Option<(f64, f64)>,
}

/// Requests above a rate are turned away.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    pub per_second: f64,
    /// Whether it asks for a second's delay, as `Retry-After` does.
    pub gives_a_delay: bool,
}

impl Phase {
    pub(super) const CALM: Self = Self {
        calls_per_second: 300.0,
        bursts: None,
        workers: 10,
        service: 0.02,
        unevenness: 0.5,
        long: 0.0,
        distance: 0.0,
        distance_unevenness: 0.0,
        errors: 0.0,
        lost: 0.0,
        cached: 0.0,
        error_takes: 0.0,
        throttle: None,
        skips_abandoned: false,
        pauses: None,
    };

    pub fn capacity(&self) -> f64 {
        self.workers as f64 / (self.service * (1.0 + 99.0 * self.long))
    }

    fn loaded(self, times_capacity: f64) -> Self {
        Self { calls_per_second: times_capacity * self.capacity(), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub kind: Kind,
    pub name: &'static str,
    pub timeout: f64,
    pub retries: u32,
    /// Each has a breaker and a budget of its own, as separate processes would.
    pub clients: usize,
    pub calm: Phase,
    pub trouble: Phase,
    pub calm_before: f64,
    pub trouble_lasts: f64,
    pub calm_after: f64,
    /// The trouble comes and goes, each for this long.
    pub flips: Option<f64>,
    /// The service time climbs from the calm one to the troubled one, and starts over, in this long.
    pub climbs_in: Option<f64>,
    /// These jobs always fail.
    pub bad_jobs: Range<u64>,
    pub arrivals: Arrivals,
    pub callers_leave_after: Option<f64>,
    /// Each call makes this many nested ones on its breaker, and needs them all.
    pub fan_out: usize,
    pub goal: Goal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrivals {
    /// At random, whatever the dependency does, and this many at a time.
    InGroupsOf(usize),
    /// This many are there from the start, and no more come.
    List(usize),
}

/// The targets that differ from one scenario to another.
#[derive(Clone, Copy, Debug)]
pub struct Goal {
    pub share: f64,
    pub latency: Option<f64>,
    pub recovery: f64,
    pub attempts_per_call: f64,
}

impl Goal {
    const USUAL: Self = Self { share: 0.85, latency: None, recovery: 2.0, attempts_per_call: 0.06 };
    const NEARLY_ALL: Self = Self { share: 0.95, ..Self::USUAL };
    const ALL_AND_PROMPTLY: Self = Self { latency: Some(5.0), ..Self::NEARLY_ALL };
}

impl Scenario {
    pub(super) fn new(kind: Kind, name: &'static str, calm: Phase, trouble: Phase) -> Self {
        let trouble_lasts = if kind == Kind::Down { 30.0 } else { 60.0 };
        Self {
            kind,
            name,
            timeout: 1.0,
            retries: 3,
            clients: 1,
            calm,
            trouble,
            calm_before: CALM_BEFORE,
            trouble_lasts,
            calm_after: CALM_AFTER,
            flips: None,
            climbs_in: None,
            bad_jobs: 0..0,
            arrivals: Arrivals::InGroupsOf(1),
            callers_leave_after: None,
            fan_out: 1,
            goal: Goal {
                attempts_per_call: if kind == Kind::Down { 0.06 } else { 1.4 },
                ..Goal::USUAL
            },
        }
    }

    /// For a dependency so slow that what it is sent before the first timeouts is a tenth of a minute's
    /// work or more. Nothing tells that from a pause, so no limit could save it.
    fn lasting_long(self) -> Self {
        Self { trouble_lasts: 180.0, ..self }
    }

    pub fn table() -> Vec<Self> {
        let calm = Phase::CALM;
        let of = |kind| move |name, trouble| Self::new(kind, name, calm, trouble);
        let [overload, flaky, healthy, down] =
            [Kind::Overload, Kind::Flaky, Kind::Healthy, Kind::Down].map(of);
        let quiet = Phase { calls_per_second: 10.0, workers: 2, service: 0.1, ..calm };
        let slow = Phase { workers: 300, service: 0.55, unevenness: 0.05, ..calm };
        let mixed = Phase { calls_per_second: 40.0, long: 0.05, ..calm };
        let rare = Phase { calls_per_second: 1.0, ..calm };
        let roomy = Phase { calls_per_second: 100.0, workers: 40, ..calm };
        vec![
            overload("load at 1.2 times capacity", calm.loaded(1.2)),
            Self {
                goal: Goal::ALL_AND_PROMPTLY,
                ..overload("load at 3 times capacity", calm.loaded(3.0))
            },
            Self {
                goal: Goal::ALL_AND_PROMPTLY,
                ..overload("3 workers left", Phase { workers: 3, ..calm })
            },
            overload("10 times slower", Phase { service: 0.2, ..calm }),
            overload(
                "600 ms on 20 workers",
                Phase { workers: 20, service: 0.6, unevenness: 0.1, ..calm },
            )
            .lasting_long(),
            overload("very uneven work", Phase { unevenness: 1.5, ..calm.loaded(2.0) }),
            overload("skips abandoned work", Phase { skips_abandoned: true, ..calm.loaded(2.0) }),
            Self {
                calm: quiet,
                ..overload("10 calls a second", Phase { workers: 1, service: 0.15, ..quiet })
                    .lasting_long()
            },
            Self { clients: 10, ..overload("10 clients", calm.loaded(2.0)) },
            Self { clients: 50, ..overload("50 clients", calm.loaded(2.0)) },
            Self {
                timeout: 30.0,
                goal: Goal::ALL_AND_PROMPTLY,
                ..overload("a timeout of 30 s", calm.loaded(2.0)).lasting_long()
            },
            Self {
                timeout: 5.0,
                callers_leave_after: Some(1.0),
                goal: Goal::NEARLY_ALL,
                ..overload("callers leave before the timeout", calm.loaded(2.0))
            },
            Self { flips: Some(5.0), ..overload("on and off every 5 s", calm.loaded(3.0)) },
            Self {
                timeout: 5.0,
                calm: mixed,
                trouble_lasts: 120.0,
                goal: Goal { share: 0.8, ..Goal::USUAL },
                ..overload("one call in 20 is very long", mixed.loaded(2.0))
            },
            Self { fan_out: 10, ..overload("10 nested calls, all needed", calm.loaded(2.0)) },
            flaky("20% instant errors", Phase { errors: 0.2, ..calm }),
            flaky("55% instant errors", Phase { errors: 0.55, ..calm }),
            flaky("75% instant errors", Phase { errors: 0.75, ..calm }),
            flaky("30% never answered", Phase { lost: 0.3, ..calm }),
            flaky("60% never answered", Phase { lost: 0.6, ..calm }),
            flaky(
                "800 ms away, a fifth too late",
                Phase { distance: 0.8, distance_unevenness: 0.3, ..calm },
            ),
            healthy("moves 200 ms away", Phase { distance: 0.2, ..calm }),
            healthy("moves 700 ms away", Phase { distance: 0.7, ..calm }),
            Self { calm: slow, ..healthy("always 550 ms", slow) },
            healthy("bursts of 200", Phase { bursts: Some((5.0, 200)), ..calm }),
            healthy("bursts of 300", Phase { bursts: Some((5.0, 300)), ..calm }),
            healthy("a heavy tail", Phase { unevenness: 1.5, ..calm }),
            healthy("pauses of 600 ms", Phase { pauses: Some((5.0, 0.6)), ..calm }),
            Self {
                calm: roomy,
                ..healthy("ten times the traffic", Phase { calls_per_second: 1_000.0, ..roomy })
            },
            Self {
                timeout: 30.0,
                trouble_lasts: 5.0,
                ..healthy("a surge that the timeout absorbs", calm.loaded(2.0))
            },
            Self {
                timeout: 60.0,
                ..healthy(
                    "turns to 3 s, widely spread",
                    Phase { distance: 3.0, distance_unevenness: 0.7, ..calm },
                )
            },
            down("refuses", Phase { errors: 1.0, ..calm }),
            down("stalls", Phase { workers: 0, ..calm }),
            down("drops packets", Phase { lost: 1.0, ..calm }),
            Self {
                timeout: 30.0,
                trouble_lasts: 35.0,
                goal: Goal { attempts_per_call: 0.1, ..Goal::USUAL },
                ..down("stalls, with a timeout of 30 s", Phase { workers: 0, ..calm })
            },
            Self {
                timeout: 30.0,
                calm: rare,
                trouble_lasts: 300.0,
                goal: Goal { attempts_per_call: 0.45, recovery: 10.0, ..Goal::USUAL },
                ..down("hangs, at one call a second", Phase { lost: 1.0, ..rare })
            },
        ]
    }

    /// Trouble of this kind, with the capacity, latency, load and timeout drawn at random.
    pub fn random(kind: Kind, rng: &mut Rng) -> Self {
        let (variant, clients) = (rng.u8(..3), [1, 1, 3, 10][rng.usize(..4)]);
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        let timeout = between(0.2, 1.0);
        let calls_per_second = between(if kind == Kind::Down { 200.0 } else { 50.0 }, 500.0);
        let service = timeout * between(0.01, 0.1);
        let workers = (calls_per_second * service / between(0.3, 0.7)).ceil().max(2.0) as usize;
        let calm = Phase {
            calls_per_second,
            workers,
            service,
            unevenness: between(0.2, 0.7),
            ..Phase::CALM
        };
        let (excess, share) = (between(1.2, 3.0), between(0.2, 0.6));
        let slower = (excess * calm.capacity() / calls_per_second * service).min(0.3 * timeout);
        let (name, trouble) = match (kind, variant) {
            (Kind::Overload, 0) => ("more load", calm.loaded(excess)),
            (Kind::Overload, 1) => ("slower", Phase { service: slower, ..calm }.loaded(excess)),
            (Kind::Overload, _) => {
                ("fewer workers", Phase { workers: workers.div_ceil(3), ..calm }.loaded(excess))
            }
            (Kind::Flaky, 0) => ("never answered", Phase { lost: share, ..calm }),
            (Kind::Flaky, _) => ("instant errors", Phase { errors: share * 1.25, ..calm }),
            (Kind::Healthy, 0) => ("moves away", Phase { distance: share * timeout, ..calm }),
            (Kind::Healthy, 1) => (
                "bursts",
                Phase { bursts: Some((5.0, (share * timeout * calm.capacity()) as usize)), ..calm },
            ),
            (Kind::Healthy, _) => {
                ("pauses", Phase { pauses: Some((5.0, share * timeout)), ..calm })
            }
            (Kind::Down, 0) => ("refuses", Phase { errors: 1.0, ..calm }),
            (Kind::Down, 1) => ("stalls", Phase { workers: 0, ..calm }),
            (Kind::Down, _) => ("drops packets", Phase { lost: 1.0, ..calm }),
        };
        // A limit is at least one, so each client needs some room in the queue.
        let clients = if kind == Kind::Down {
            1
        } else {
            clients.min((trouble.capacity() * timeout / 10.0) as usize).max(1)
        };
        let mut scenario = Self { timeout, clients, ..Self::new(kind, name, calm, trouble) };
        // Each further client has a budget of its own, whose reserve is two retries a second.
        scenario.goal.attempts_per_call += 2.0 * (clients - 1) as f64 / calls_per_second;
        scenario
    }

    /// The same trouble, for callers whose timeout is longer: up to 60 s.
    pub fn with_longer_timeout(self, rng: &mut Rng) -> Self {
        let timeout = self.timeout * (60.0 / self.timeout).powf(rng.f64());
        // Until its first timeouts, nothing tells a hung peer from a very slow one.
        let outage = if self.kind == Kind::Down { (30.0 * timeout).min(600.0) } else { 0.0 };
        // Each client may be left with a queue of its own, and they take time to share out the capacity.
        let recovery = if self.clients > 1 { 10.0 } else { self.goal.recovery };
        Self {
            timeout,
            trouble_lasts: self.trouble_lasts.max(outage),
            goal: Goal { recovery, ..self.goal },
            ..self
        }
    }

    pub fn in_trouble(&self) -> Range<f64> {
        self.calm_before..self.calm_before + self.trouble_lasts
    }

    pub fn length(&self) -> f64 {
        self.in_trouble().end + self.calm_after
    }

    pub(super) fn phase_at(&self, time: f64) -> &Phase {
        let is_on =
            self.flips.is_none_or(|length| (time - self.calm_before) % (2.0 * length) < length);
        if is_on && self.in_trouble().contains(&time) { &self.trouble } else { &self.calm }
    }

    /// The mean time of work that starts then.
    pub(super) fn service_at(&self, time: f64) -> f64 {
        let (calm, now) = (self.calm.service, self.phase_at(time).service);
        let climbed = |length| (time - self.calm_before) / length % 1.0;
        self.climbs_in.map_or(now, |length| calm * (now / calm).powf(climbed(length)))
    }

    /// The first time, from `time` on, at which this worker takes a request.
    pub(super) fn at_work(&self, worker: usize, time: f64) -> f64 {
        let phase = self.phase_at(time);
        match phase.pauses {
            _ if worker >= phase.workers => {
                let changes = [self.in_trouble().start, self.in_trouble().end];
                changes
                    .into_iter()
                    .find(|change| *change > time)
                    .map_or(f64::MAX, |change| self.at_work(worker, change))
            }
            Some((every, length)) => time + (length - time % every).max(0.0),
            None => time,
        }
    }
}
