//! Whatever came before, a dependency that is healthy again is soon serving everyone.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use resilient::Priority;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, LocalSet};

use crate::prelude::*;

/// It could answer 400 calls a second.
struct Peer {
    workers: Semaphore,
    latency: Cell<Duration>,
    fails: Cell<bool>,
    sent: Cell<u32>,
    finished: Cell<u32>,
}

const HEALTHY: Duration = ms(20);

impl Peer {
    /// The work goes on whatever becomes of its caller.
    async fn request(self: &Rc<Self>) -> Result<(), Fault> {
        self.sent.set(self.sent.get() + 1);
        tokio::task::spawn_local(self.clone().work()).await.unwrap();
        self.finished.set(self.finished.get() + 1);
        if self.fails.get() { Err(DOWN) } else { Ok(()) }
    }

    async fn work(self: Rc<Self>) {
        let (_worker, mut worked) = (self.workers.acquire().await, Duration::ZERO);
        while worked < self.latency.get() {
            sleep(HEALTHY).await;
            worked += HEALTHY;
        }
    }
}

fn peer() -> Rc<Peer> {
    let (workers, latency) = (Semaphore::new(8), Cell::new(HEALTHY));
    Rc::new(Peer { workers, latency, fails: false.into(), sent: 0.into(), finished: 0.into() })
}

fn limits(random: &mut Rng) -> BreakerConfig {
    let mut config = BreakerConfig::new();
    if random.bool() {
        config = config.max_concurrent(random.u32(80..200));
    }
    if random.bool() {
        config = config.max_rate(random.u32(200..500), secs(1));
    }
    if random.u8(..4) == 0 { config.max_wait(ms(random.u64(50..3_000))) } else { config }
}

/// One caller of any kind. A few never finish, and are never dropped.
async fn any_caller(peer: Rc<Peer>, breaker: Breaker, may_stay: bool, mut random: Rng) {
    let priority = [Priority::Low, Priority::Normal, Priority::High][random.usize(..3)];
    let policy = Policy::new().breaker(breaker).priority(priority).retries(random.u32(..4));
    let limit = ms([10, 300, 1_000, 5_000][random.usize(..4)]);
    let policy = if random.bool() { policy.timeout(limit) } else { policy.deadline(limit) };
    let request = || policy.call(|| peer.request());
    match random.u8(..20) {
        0 if may_stay => {
            let mut parked = Box::pin(request());
            if futures_util::poll!(&mut parked).is_pending() {
                std::future::pending().await
            }
        }
        1 if may_stay => {
            let open =
                || async { peer.request().await.map(|()| stream::repeat(Ok::<_, Fault>(()))) };
            let mut stream = Box::pin(policy.stream(open));
            stream.next().await;
            std::future::pending().await
        }
        2..5 => drop(policy.call(|| try_join_all((0..3).map(|_| request()))).await),
        5..8 => drop(tokio::time::timeout(ms(random.u64(..500)), request()).await),
        _ => drop(request().await),
    }
}

async fn history(seed: u64) {
    let (mut random, peer, mut callers) = (Rng::with_seed(seed), peer(), JoinSet::new());
    fastrand::seed(seed);
    let breaker = Breaker::new(fresh_name(), limits(&mut random)).unwrap();
    for _ in 0..random.u8(2..6) {
        peer.latency.set([HEALTHY, HEALTHY, ms(200), secs(99)][random.usize(..4)]);
        peer.fails.set(random.u8(..5) == 0);
        let gap = ms([1, 5, 50][random.usize(..3)]);
        for index in 0..random.u64(1..4) * 1_000 / gap.as_millis() as u64 {
            callers.spawn_local(any_caller(
                peer.clone(),
                breaker.clone(),
                index < 40,
                random.fork(),
            ));
            sleep(gap).await;
        }
        sleep(secs([0, 0, 7, 3_600][random.usize(..4)]) * u32::from(peer.latency.get() == HEALTHY))
            .await;
    }

    peer.latency.set(HEALTHY);
    peer.fails.set(false);
    let (policy, mut calls) = (Policy::new().timeout(secs(1)).breaker(&breaker), JoinSet::new());
    let is_busy_meanwhile = random.bool();
    for tick in (0..1_200).filter(|tick| is_busy_meanwhile || *tick >= 1_000) {
        sleep(if tick == 1_000 && !is_busy_meanwhile { secs(10) } else { ms(10) }).await;
        let (policy, peer) = (policy.clone(), peer.clone());
        calls.spawn_local(async move {
            policy.call(|| peer.request()).await.err().filter(|_| tick >= 1_000)
        });
    }
    let errors = Vec::from_iter(calls.join_all().await.into_iter().flatten());
    assert!(
        errors.is_empty(),
        "seed {seed}: {} such as {:?}, {:?}",
        errors.len(),
        errors[0],
        breaker.stats()
    );
    callers.shutdown().await;
    assert_eq!((breaker.stats().in_flight(), breaker.stats().waiting()), (0, 0), "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn everyone_is_served_within_ten_seconds() {
    for seed in 0..60 {
        LocalSet::new().run_until(history(seed)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn under_any_queue_most_attempts_that_are_sent_finish_in_time() {
    for seed in 0..20 {
        let (mut random, peer, mut calls) = (Rng::with_seed(seed), peer(), JoinSet::new());
        let breaker = Breaker::new(fresh_name(), limits(&mut random)).unwrap();
        let (policy, limit) =
            (Policy::new().breaker(breaker).retries(3), ms(random.u64(200..3_000)));
        let policy = if random.bool() { policy.timeout(limit) } else { policy.deadline(limit) };
        let overload = async {
            for index in 0..8_000 {
                let (policy, peer) = (policy.clone(), peer.clone());
                calls.spawn_local(async move { policy.call(|| peer.request()).await });
                sleep(ms(if index < 200 { 10 } else { 1 })).await;
            }
            calls.join_all().await
        };
        LocalSet::new().run_until(overload).await;
        assert!(
            peer.finished.get() * 10 >= peer.sent.get() * 9,
            "seed {seed}: {:?} of {:?}",
            peer.finished,
            peer.sent
        );
    }
}
