//! Each feature beside the crate that a user would pick for it. Every body suspends once.
//!
//! An argument selects the rows whose names start with it.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::io;
use std::num::NonZeroU32;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::response::Response;
use backon::{ExponentialBuilder, Retryable};
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use governor::{Quota, RateLimiter};
use resilient::axum_0_8::ServerLayer;
use resilient::{BreakerConfig, Policy, Replicas, resilient};
use resilient_benches::stacks::{self, Answer, Body, Fault, Stack, TIMEOUT};
use resilient_benches::{median, multi_thread};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tower::{Service, ServiceBuilder, ServiceExt};

const ROUNDS: usize = 21;
const CALLS: u32 = 20_000;
/// Tenants, or keys.
const MANY: u32 = 50;
const ITEMS: usize = 10;
/// No limit is ever reached.
const SLOTS: u32 = 1_000;
const PER_SECOND: u32 = 1_000_000_000;

/// Gives the nanoseconds that a call takes on each of this many threads.
type Sampler = Box<dyn Fn(&Runtime, usize) -> f64>;

struct Row {
    name: &'static str,
    ours: Sampler,
    peer_name: &'static str,
    peer: Sampler,
}

fn main() {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    println!("| ns per call | peer | ours | the peer's | peer ÷ ours | on two threads |");
    println!("|---|---|--:|--:|--:|--:|");
    let rows = [retries(), concurrency(), quotas(), layers(), streams()].into_iter().flatten();
    for Row { name, ours, peer_name, peer } in rows.filter(|row| row.name.starts_with(&wanted)) {
        let [[ours, peer], [ours_on_two, peer_on_two]] = [1, 2].map(|threads| {
            let runtime = multi_thread(threads);
            // Interleaved, so that a noisy moment costs them both alike.
            let round = |_| [&ours, &peer].map(|sample| sample(&runtime, threads));
            let rounds = Vec::from_iter((0..ROUNDS).map(round));
            [0, 1].map(|side| median(rounds.iter().map(|round| round[side]).collect()))
        });
        let (ratio, on_two) = (peer / ours, peer_on_two / ours_on_two);
        println!("| {name} | {peer_name} | {ours:.0} | {peer:.0} | {ratio:.2}× | {on_two:.2}× |");
    }
}

/// `call` is given the call's number.
fn sampler<F>(call: impl Fn(u32) -> F + Copy + Send + 'static) -> Sampler
where
    F: Future<Output = Answer> + Send,
{
    Box::new(move |runtime, threads| {
        // It blocks, which puts each task on a worker of its own.
        let together = Arc::new(Barrier::new(threads));
        let time = |together: Arc<Barrier>| async move {
            together.wait();
            let start = Instant::now();
            for number in 0..CALLS {
                black_box(call(black_box(number)).await).unwrap();
            }
            start.elapsed()
        };
        let total: Duration = runtime.block_on(async {
            let tasks = JoinSet::from_iter((0..threads).map(|_| time(together.clone())));
            tasks.join_all().await.into_iter().sum()
        });
        total.as_nanos() as f64 / f64::from(CALLS) / threads as f64
    })
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn work() -> impl Future<Output = Answer> {
    stacks::work(black_box(Body::Suspends))
}

async fn in_time(body: impl Future<Output = Answer>) -> Answer {
    tokio::time::timeout(TIMEOUT, body).await.unwrap_or(Err(Fault::TimedOut))
}

fn retries() -> Vec<Row> {
    #[resilient(retries = 3)]
    async fn alone(_: u32) -> Answer {
        work().await
    }

    #[resilient(timeout = "1s", retries = 3)]
    async fn picking(hosts: &Replicas<u32>) -> Answer {
        let _host = hosts.pick()?;
        work().await
    }

    let hosts = leak(Replicas::new("hosts", (0..5).map(|host| (host, host))));
    vec![
        Row {
            name: "`retries` alone",
            ours: sampler(alone),
            peer_name: "backon",
            peer: sampler(|_| work.retry(ExponentialBuilder::new())),
        },
        Row {
            name: "`pick` among five",
            ours: sampler(|_| picking(hosts)),
            peer_name: "backon, with no choice",
            peer: sampler(|_| (|| in_time(work())).retry(ExponentialBuilder::new())),
        },
    ]
}

fn concurrency() -> Vec<Row> {
    #[resilient(timeout = "1s", breaker = "slots")]
    async fn limited(_: u32) -> Answer {
        work().await
    }

    #[resilient(timeout = "1s", breaker = "shared slots", tenant = number % MANY)]
    async fn for_a_tenant(number: u32) -> Answer {
        work().await
    }

    for name in ["slots", "shared slots"] {
        resilient::breaker(name).configure(BreakerConfig::new().max_concurrent(SLOTS)).unwrap();
    }
    let semaphore = leak(Semaphore::new(SLOTS as usize));
    let peer = move |_| async move {
        let _permit = semaphore.acquire().await.unwrap();
        in_time(work()).await
    };
    let row = |name, ours| Row { name, ours, peer_name: "`Semaphore`", peer: sampler(peer) };
    vec![
        row("`max_concurrent`", sampler(limited)),
        row("`max_concurrent`, 50 tenants", sampler(for_a_tenant)),
    ]
}

fn quotas() -> Vec<Row> {
    const COST: NonZeroU32 = NonZeroU32::new(10).unwrap();

    #[resilient(timeout = "1s", breaker = "rate")]
    async fn paced(_: u32) -> Answer {
        work().await
    }

    #[resilient(timeout = "1s", breaker = "rates", key = number % MANY)]
    async fn by_key(number: u32) -> Answer {
        work().await
    }

    #[resilient(timeout = "1s", breaker = "cost", cost = COST.get().into())]
    async fn costly(_: u32) -> Answer {
        work().await
    }

    let second = Duration::from_secs(1);
    let rate = BreakerConfig::new().max_rate(PER_SECOND, second).burst(PER_SECOND);
    let cost = BreakerConfig::new().max_cost(PER_SECOND.into(), second);
    for (name, config) in [("rate", rate.clone()), ("rates", rate), ("cost", cost)] {
        resilient::breaker(name).configure(config).unwrap();
    }
    let quota = Quota::per_second(PER_SECOND.try_into().unwrap());
    let (direct, keyed) = (leak(RateLimiter::direct(quota)), leak(RateLimiter::keyed(quota)));
    let row = |name, ours, peer| Row { name, ours, peer_name: "governor", peer };
    vec![
        row(
            "`max_rate`",
            sampler(paced),
            sampler(move |_| async move {
                direct.until_ready().await;
                in_time(work()).await
            }),
        ),
        row(
            "`max_rate`, 50 keys",
            sampler(by_key),
            sampler(move |number| async move {
                keyed.until_key_ready(&(number % MANY)).await;
                in_time(work()).await
            }),
        ),
        row(
            "`max_cost`",
            sampler(costly),
            sampler(move |_| async move {
                direct.until_n_ready(COST).await.unwrap();
                in_time(work()).await
            }),
        ),
    ]
}

/// As in a server or a client, each request has a clone of the service.
fn layers() -> Vec<Row> {
    fn client(stack: impl Stack + Sync) -> Sampler {
        let stack = leak(stack);
        sampler(move |_| async move { stack.clone().call(black_box(Body::Suspends)).await })
    }

    fn server(
        service: impl Service<Request, Future: Send> + Clone + Send + Sync + 'static,
    ) -> Sampler {
        let service = leak(service);
        sampler(move |_| async move {
            service.clone().oneshot(Request::default()).await.map(|_| 1).map_err(|_| Fault::Down)
        })
    }

    let handler = |_: Request| async {
        work().await.unwrap();
        Ok::<Response, Infallible>(Response::default())
    };
    let (layers, deadline) = (ServiceBuilder::new, ServerLayer::new(TIMEOUT));
    let shedding = layers().load_shed().concurrency_limit(SLOTS as usize).timeout(TIMEOUT);
    vec![
        Row {
            name: "`PolicyLayer`",
            ours: client(stacks::our_layer()),
            peer_name: "tower's retry, breaker and timeout",
            peer: client(stacks::tower()),
        },
        Row {
            name: "`ServerLayer`",
            ours: server(layers().layer(deadline).service_fn(handler)),
            peer_name: "tower's `timeout`",
            peer: server(layers().timeout(TIMEOUT).service_fn(handler)),
        },
        Row {
            name: "`shed`",
            ours: server(layers().layer(deadline.shed("inbound")).service_fn(handler)),
            peer_name: "tower's `load_shed`",
            peer: server(shedding.service_fn(handler)),
        },
    ]
}

fn streams() -> Vec<Row> {
    let item = |_| work().map_err(io::Error::other);
    let open = move || ready(io::Result::Ok(stream::iter(0..ITEMS).then(item)));
    let policy = leak(Policy::new().timeout(TIMEOUT).retries(3));
    vec![Row {
        name: "A stream of ten items",
        ours: sampler(move |_| read(policy.stream(open))),
        peer_name: "backon + tokio-stream",
        peer: sampler(move |_| async move {
            let items = open.retry(ExponentialBuilder::new()).await.unwrap();
            read(tokio_stream::StreamExt::timeout(items, TIMEOUT).map(|item| item?)).await
        }),
    }]
}

async fn read(items: impl Stream<Item = io::Result<u64>>) -> Answer {
    items.try_fold(0, |sum, item| ready(Ok(sum + item))).await.map_err(|_| Fault::Down)
}
