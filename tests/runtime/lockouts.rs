//! Callers whose calls depend on one another must not keep a breaker from coming back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::{join_all, try_join_all};
use tokio::task::JoinSet;

use crate::prelude::*;

const IS_DOWN: u64 = 0;
const LOSES_ALL: u64 = u64::MAX;

/// A dependency, whose latency is in milliseconds, and a policy for it.
#[derive(Clone)]
struct Peer {
    latency: Arc<AtomicU64>,
    breaker: Breaker,
    policy: Policy,
}

impl Peer {
    fn new(config: BreakerConfig, timeout: Option<Duration>) -> Self {
        let breaker = Breaker::new(fresh_name(), config).unwrap();
        let policy = Policy::new().timeout(timeout).retries(3).breaker(&breaker);
        Self { latency: Arc::new(20.into()), breaker, policy }
    }

    async fn request(&self) -> Result<(), Fault> {
        match self.latency.load(Relaxed) {
            IS_DOWN => Err(DOWN),
            LOSES_ALL => std::future::pending().await,
            latency => after(ms(latency), Ok(())).await,
        }
    }

    async fn call(self) -> Result<(), Fault> {
        self.policy.call(|| self.request()).await
    }

    async fn call_in_a_task(self) -> Result<(), Fault> {
        self.policy.call(|| async { tokio::spawn(self.clone().call()).await.unwrap() }).await
    }

    /// Starts a job every 10 ms, at each latency for so many seconds. Gives the share of the last second's jobs that
    /// were done within two more.
    async fn play<F>(&self, phases: &[(u64, u64)], job: impl Fn(Self) -> F) -> f64
    where
        F: Future<Output = bool> + Send + 'static,
    {
        let (mut earlier, mut last) = (JoinSet::new(), JoinSet::new());
        for (index, &(latency, seconds)) in phases.iter().enumerate() {
            self.latency.store(latency, Relaxed);
            for left in (0..seconds * 100).rev() {
                let jobs =
                    if index + 1 == phases.len() && left < 100 { &mut last } else { &mut earlier };
                jobs.spawn(tokio::time::timeout(
                    secs(if left < 100 { 2 } else { 999 }),
                    job(self.clone()),
                ));
                sleep(ms(10)).await;
            }
        }
        last.join_all().await.into_iter().filter(|done| *done == Ok(true)).count() as f64 / 100.0
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_its_sibling_s_refusal_drops_is_followed_by_enough_for_all() {
    for calls in [2, 3, 50] {
        let peer = Peer::new(BreakerConfig::new(), Some(secs(1)));
        let job = |peer: Peer| async move {
            try_join_all((0..calls).map(|_| peer.clone().call())).await.is_ok()
        };
        assert_eq!(peer.play(&[(20, 5), (IS_DOWN, 3), (20, 2)], job).await, 1.0, "{calls}");
    }
}

#[tokio::test(start_paused = true)]
async fn so_is_one_whose_sibling_comes_late_to_a_dependency_that_has_turned_slower() {
    let peer = Peer::new(BreakerConfig::new(), Some(secs(1)));
    let job = |peer: Peer| async move {
        let late = async {
            sleep(ms(50)).await;
            peer.clone().call().await
        };
        tokio::try_join!(peer.clone().call(), late).is_ok()
    };
    assert_eq!(peer.play(&[(20, 5), (IS_DOWN, 3), (100, 20)], job).await, 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_probe_whose_task_is_refused_is_followed_by_enough_for_both() {
    let peer = Peer::new(BreakerConfig::new(), Some(secs(1)));
    let job = |peer: Peer| async { peer.call_in_a_task().await.is_ok() };
    assert_eq!(peer.play(&[(20, 5), (IS_DOWN, 8), (20, 3)], job).await, 1.0);
}

#[tokio::test(start_paused = true)]
async fn so_is_one_that_returns_that_refusal_as_text() {
    #[resilient(timeout = "1s", retries = 3, breaker = &peer.breaker)]
    async fn page(peer: &Peer) -> Result<(), String> {
        tokio::spawn(peer.clone().call()).await.unwrap().map_err(|fault| format!("{fault:?}"))
    }

    // Each cooldown doubles the room, and these need room for nine.
    for (config, seconds) in [(BreakerConfig::new(), 10), (BreakerConfig::classic(), 100)] {
        let job = |peer: Peer| async move {
            join_all((0..8).map(|_| page(&peer))).await.iter().all(Result::is_ok)
        };
        let peer = Peer::new(config, Some(secs(1)));
        assert_eq!(peer.play(&[(20, 5), (IS_DOWN, 8), (20, seconds)], job).await, 1.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_whose_slots_wait_for_its_queue_gives_way() {
    for trouble in [3_000, LOSES_ALL] {
        let (logs, peer) = (Logs::capture(), Peer::new(BreakerConfig::new(), None));
        let job = |peer: Peer| async { peer.call_in_a_task().await.is_ok() };
        assert_eq!(peer.play(&[(20, 5), (trouble, 8), (20, 10)], job).await, 1.0, "{trouble}");
        assert!(
            !logs.with("limiting attempts").is_empty() && peer.breaker.stats().limit().is_none()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_dependency_is_no_deadlock() {
    let peer = Peer::new(BreakerConfig::new(), None);
    let sent = Arc::new(AtomicU64::new(0));
    let counted = |peer: Peer| {
        let sent = sent.clone();
        let request = move || {
            sent.fetch_add(1, Relaxed);
            std::future::pending::<Result<(), Fault>>()
        };
        async move { peer.policy.call(request).await.is_ok() }
    };
    peer.play(&[(20, 5)], |peer: Peer| async { peer.call().await.is_ok() }).await;
    peer.play(&[(LOSES_ALL, 60)], counted).await;
    assert!(sent.load(Relaxed) < 6_000 * 6 / 100, "{sent:?}");
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_has_become_the_probe_closes_it_with_its_jobs() {
    for config in [BreakerConfig::new(), BreakerConfig::classic()] {
        let peer = Peer::new(config, Some(secs(1)));
        feed(&peer.breaker, &"F".repeat(20));
        let jobs = || async {
            while peer.breaker.state() != State::Closed {
                peer.clone().call().await?;
            }
            Ok::<_, Fault>(())
        };
        let worker = Policy::new().persist(true).breaker(&peer.breaker);
        tokio::time::timeout(secs(8), worker.call(jobs)).await.unwrap().unwrap();
        assert_eq!(reason(&peer.breaker), Some(Reason::ProbesSucceeded));
    }
}
