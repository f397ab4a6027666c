//! Random sets of replicas in trouble, each played under `Replicas` and under round robin in a plain loop. Times are seconds.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use resilient::{Breaker, BreakerConfig, Classify, Policy, Replicas, Verdict, deadline};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::plain::PlainLoop;

const LASTS: f64 = 30.0;
const RETRIES: u32 = 3;

#[derive(Clone, Debug)]
struct Fault(Verdict);

impl Classify for Fault {
    fn classify(&self) -> Verdict {
        self.0
    }
}

impl From<resilient::Error> for Fault {
    fn from(error: resilient::Error) -> Self {
        Self(error.classify())
    }
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Dead,
    Hung,
    Slow,
    /// It answers only 401.
    Rejects,
    /// It answers only 429, with this delay.
    Throttles(Option<u64>),
    /// It answers 503, with this delay.
    Drains(u64),
    /// It answers 429 above this many calls a second.
    Limits(f64, Option<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callers {
    Service { calls_a_second: f64 },
    Workers(usize),
}

/// Where the pick is, and where the retries are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Plain,
    OuterRetries,
    Spawned,
    Acquires,
}

#[derive(Clone, Debug)]
pub struct World {
    pub members: Vec<Option<(Trouble, Range<f64>)>>,
    pub latency: f64,
    pub timeout: u64,
    pub callers: Callers,
    pub shape: Shape,
    pub has_breaker: bool,
    /// Open all the time, beside the calls.
    pub streams: usize,
    pub seed: u64,
}

impl World {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (size, begins) = (rng.choice([2, 3, 3, 4, 5, 8, 20]).unwrap(), 2.0 + 3.0 * rng.f64());
        let bad = if rng.u8(..8) == 0 { size } else { rng.usize(1..size) };
        let member = |index| {
            let delay = rng.choice([None, Some(1), Some(5), Some(120)]).unwrap();
            let rate = 2.0 + 30.0 * rng.f64();
            let trouble = rng.choice([
                Trouble::Dead,
                Trouble::Hung,
                Trouble::Slow,
                Trouble::Rejects,
                Trouble::Throttles(delay),
                Trouble::Drains(delay.unwrap_or(30)),
                Trouble::Limits(rate, delay.map(|_| 1)),
            ]);
            let ends = if rng.bool() { f64::INFINITY } else { begins + 15.0 * rng.f64() };
            trouble.filter(|_| index < bad).map(|trouble| (trouble, begins..ends))
        };
        let mut members = Vec::from_iter((0..size).map(member));
        rng.shuffle(&mut members);
        Self {
            members,
            latency: rng.choice([0.005, 0.02, 0.08]).unwrap(),
            timeout: rng.choice([1, 1, 3, 15]).unwrap(),
            callers: match rng.bool() {
                true => Callers::Service { calls_a_second: 100.0 + 300.0 * rng.f64() },
                false => Callers::Workers(rng.usize(4..30)),
            },
            shape: rng
                .choice([Shape::Plain, Shape::OuterRetries, Shape::Spawned, Shape::Acquires])
                .unwrap(),
            has_breaker: rng.bool(),
            streams: rng.choice([0, 0, 3, 40]).unwrap(),
            seed,
        }
    }

    pub fn has_a_good_member(&self) -> bool {
        self.members.iter().any(Option::is_none)
    }

    pub fn trouble_begins(&self) -> f64 {
        self.members.iter().flatten().map(|(_, span)| span.start).fold(f64::MAX, f64::min)
    }
}

struct Hosts {
    world: World,
    start: Instant,
    /// Each member's tokens, and when it had them.
    buckets: Mutex<Vec<(f64, f64)>>,
    /// When each call came and ended, and whether it was answered.
    calls: Mutex<Vec<(f64, f64, bool)>>,
}

impl Hosts {
    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    fn has_a_token(&self, member: usize, rate: f64) -> bool {
        let ((tokens, at), now) = (&mut self.buckets.lock().unwrap()[member], self.now());
        (*tokens, *at) = ((*tokens + rate * (now - *at)).min(rate), now);
        let has_one = *tokens >= 1.0;
        *tokens -= f64::from(u8::from(has_one));
        has_one
    }

    async fn ask(&self, member: usize) -> Result<(), Fault> {
        let trouble =
            self.world.members[member].as_ref().filter(|(_, span)| span.contains(&self.now()));
        let throttle = |delay: Option<u64>| {
            Err(Fault(Verdict::throttled().retry_after(secs(delay.unwrap_or(0)))))
        };
        let latency = self.world.latency;
        let (takes, result) = match trouble.map(|(trouble, _)| *trouble) {
            Some(Trouble::Dead) => (0.001, Err(Fault(Verdict::failure().retry()))),
            Some(Trouble::Hung) => (1e4, Ok(())),
            Some(Trouble::Slow) => (20.0 * latency, Ok(())),
            Some(Trouble::Rejects) => (0.001, Err(Fault(Verdict::from_status(401)))),
            Some(Trouble::Throttles(delay)) => (0.001, throttle(delay)),
            Some(Trouble::Drains(delay)) => {
                (0.001, Err(Fault(Verdict::failure().retry_after(secs(delay)))))
            }
            Some(Trouble::Limits(rate, delay)) if !self.has_a_token(member, rate) => {
                (0.001, throttle(delay))
            }
            _ => (latency, Ok(())),
        };
        sleep(Duration::from_secs_f64(takes)).await;
        result
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    /// A worker's count only if they came within the run, since a worker that is held up asks for less.
    pub answers: usize,
    /// Of the calls that came after the trouble's first second.
    pub later_calls: usize,
    pub later_failures: usize,
}

async fn play<F>(world: &World, call: impl Fn(Arc<Hosts>) -> F + Send + Sync + 'static) -> Figures
where
    F: Future<Output = bool> + Send + 'static,
{
    let (buckets, start) = (Mutex::new(vec![(0.0, 0.0); world.members.len()]), Instant::now());
    let hosts = Arc::new(Hosts { world: world.clone(), start, buckets, calls: Mutex::default() });
    let one = Arc::new({
        let hosts = hosts.clone();
        move || {
            let (hosts, came, call) = (hosts.clone(), hosts.now(), call(hosts.clone()));
            async move {
                let is_answered = call.await;
                hosts.calls.lock().unwrap().push((came, hosts.now(), is_answered));
            }
        }
    });
    let (mut tasks, mut rng, mut due) = (JoinSet::new(), Rng::with_seed(world.seed), 0.0);
    let counts_until = match world.callers {
        Callers::Service { calls_a_second } => {
            while due < LASTS {
                sleep_until(start + Duration::from_secs_f64(due)).await;
                tasks.spawn(one());
                due -= (1.0 - rng.f64()).ln() / calls_a_second;
            }
            f64::MAX
        }
        Callers::Workers(workers) => {
            for (hosts, one) in std::iter::repeat_n((hosts.clone(), one), workers) {
                tasks.spawn(async move {
                    while hosts.now() < LASTS {
                        one().await;
                        sleep(Duration::from_millis(2)).await;
                    }
                });
            }
            LASTS
        }
    };
    tasks.join_all().await;
    let calls = hosts.calls.lock().unwrap();
    let later = || calls.iter().filter(|(came, ..)| *came >= world.trouble_begins() + 1.0);
    Figures {
        answers: calls
            .iter()
            .filter(|(_, ended, is_answered)| *is_answered && *ended <= counts_until)
            .count(),
        later_calls: later().count(),
        later_failures: later().filter(|(.., is_answered)| !is_answered).count(),
    }
}

/// It retries the errors that `resilient` does, and obeys no delay.
pub async fn play_round_robin(world: &World) -> Figures {
    fastrand::seed(world.seed);
    let (plain, next) = (
        PlainLoop { timeout: secs(world.timeout), retries: RETRIES },
        Arc::new(AtomicUsize::new(0)),
    );
    play(world, move |hosts| {
        let next = next.clone();
        async move {
            let last = Mutex::new(Ok(()));
            let attempt = || async {
                let result =
                    hosts.ask(next.fetch_add(1, Relaxed) % hosts.world.members.len()).await;
                *last.lock().unwrap() = result.clone();
                result.or_else(
                    |error| if error.classify().is_retryable() { Err(error) } else { Ok(()) },
                )
            };
            plain.call(false, attempt).await.is_some_and(|it| it.is_ok())
                && last.lock().unwrap().is_ok()
        }
    })
    .await
}

pub async fn play_resilient(world: &World) -> Figures {
    fastrand::seed(world.seed);
    let name = &*format!("replica world {}", world.seed).leak();
    let replicas = Replicas::new("hosts", (0..world.members.len()).map(|index| (index, index)));
    let breaker = world.has_breaker.then(|| Breaker::new(name, BreakerConfig::new()).unwrap());
    let timed = breaker.iter().fold(Policy::new().timeout(secs(world.timeout)), Policy::breaker);
    let (shape, mut streams) = (world.shape, JoinSet::new());
    let policies = Arc::new(match shape {
        Shape::OuterRetries => (Policy::new().retries(RETRIES).budget(name), timed),
        _ => (timed.retries(RETRIES).idempotent(true).budget(name), Policy::new()),
    });
    for (number, replicas) in std::iter::repeat_n(replicas.clone(), world.streams).enumerate() {
        streams.spawn(async move {
            let open = || async {
                let held = Arc::new(replicas.pick()?);
                // Every other one never has an item.
                let items = stream::iter(0..number % 2).chain(stream::pending());
                Ok::<_, Fault>(items.map(move |_| Ok(**held)))
            };
            Policy::new().stream(open).count().await
        });
    }
    play(world, move |hosts| {
        let (policies, replicas) = (policies.clone(), replicas.clone());
        async move {
            let ask = || {
                let (hosts, replicas) = (hosts.clone(), replicas.clone());
                async move {
                    let replica = if shape == Shape::Acquires {
                        replicas.acquire().await
                    } else {
                        replicas.pick()
                    }?;
                    hosts.ask(*replica).await
                }
            };
            let attempt = || async {
                match shape {
                    Shape::OuterRetries => policies.1.call(ask).await,
                    Shape::Spawned => tokio::spawn(deadline::inherit(ask())).await.unwrap(),
                    _ => ask().await,
                }
            };
            policies.0.call(attempt).await.is_ok()
        }
    })
    .await
}
