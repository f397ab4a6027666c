//! Who waits at the adaptive limit, and who is refused. tests/outages.rs has the same in random worlds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use resilient::Priority;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::prelude::*;

/// Its work goes on whatever becomes of the caller.
#[derive(Clone)]
struct Peer {
    workers: Arc<Semaphore>,
    takes_ms: Arc<AtomicU64>,
}

impl Peer {
    fn new(workers: usize, takes_ms: u64) -> Self {
        Self { workers: Semaphore::new(workers).into(), takes_ms: Arc::new(takes_ms.into()) }
    }

    async fn request(&self) -> Result<(), Fault> {
        self.work(None).await
    }

    async fn work(&self, takes: Option<Duration>) -> Result<(), Fault> {
        let peer = self.clone();
        let work = async move {
            let _worker = peer.workers.acquire().await;
            after(takes.unwrap_or(ms(peer.takes_ms.load(Relaxed))), Ok(())).await
        };
        tokio::spawn(work).await.unwrap()
    }

    /// Starts calls at this rate for so many seconds. Each gives whether it succeeded, and how long it took.
    async fn send(&self, policy: &Policy, rate: u32, seconds: u32) -> JoinSet<(bool, Duration)> {
        spread(rate, seconds, |_| {
            let (policy, peer) = (policy.clone(), self.clone());
            async move { policy.call(|| peer.request()).await.is_ok() }
        })
        .await
    }
}

async fn spread<F: Future<Output = bool> + Send + 'static>(
    rate: u32,
    seconds: u32,
    mut call: impl FnMut(u32) -> F,
) -> JoinSet<(bool, Duration)> {
    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for index in 0..rate * seconds {
        tokio::time::sleep_until(start + secs(1) * index / rate).await;
        let (call, began) = (call(index), Instant::now());
        calls.spawn(async move { (call.await, began.elapsed()) });
    }
    calls
}

async fn answers(calls: JoinSet<(bool, Duration)>) -> usize {
    calls.join_all().await.iter().filter(|(is_ok, _)| *is_ok).count()
}

fn one_line(limit: Duration) -> (Policy, Breaker) {
    fastrand::seed(1);
    let breaker = Breaker::new(fresh_name(), BreakerConfig::new()).unwrap();
    (Policy::new().timeout(limit).retries(3).breaker(&breaker), breaker)
}

#[tokio::test(start_paused = true)]
async fn a_slow_spell_in_which_nothing_would_time_out_refuses_nobody() {
    for retries in [0, 3] {
        let ((policy, breaker), peer) = (one_line(secs(120)), Peer::new(10, 20));
        let policy = policy.retries(retries);
        peer.send(&policy, 100, 10).await.join_all().await;
        peer.takes_ms.store(400, Relaxed);
        let calls = peer.send(&policy, 100, 15).await;
        assert!(breaker.stats().limit().is_some());
        peer.takes_ms.store(20, Relaxed);
        assert_eq!(answers(calls).await, 1_500);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_turns_slower_by_any_factor_keeps_the_workers_busy() {
    for factor in [2, 3, 4, 5, 7, 10] {
        let ((policy, _), peer) = (one_line(secs(1)), Peer::new(20, 20));
        peer.send(&policy, 300, 5).await.join_all().await;
        peer.takes_ms.store(20 * factor, Relaxed);
        let served = answers(peer.send(&policy, 2_000 / factor as u32, 40).await).await;
        assert!(served as u64 * factor >= 34_000, "{served} at {factor} times");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_from_outside_are_served_although_there_is_no_timeout() {
    let (policy, peer) = (Policy::new().breaker(fresh_name()), Peer::new(4, 20));
    let call = |_| {
        let (policy, peer) = (policy.clone(), peer.clone());
        async move { timeout(secs(1), policy.call(|| peer.request())).await == Ok(Ok(())) }
    };
    spread(100, 5, call).await.join_all().await;
    let served = answers(spread(400, 30, call).await).await;
    assert!(served >= 5_100, "{served}");
}

#[tokio::test(start_paused = true)]
async fn quick_calls_do_not_hide_an_overload_of_the_others() {
    let ((policy, _), peer) = (one_line(secs(1)), Peer::new(4, 20));
    let call = |index: u32| {
        let (policy, peer, is_slow) = (policy.clone(), peer.clone(), index % 5 == 4);
        let work =
            async move || if is_slow { peer.request().await } else { after(ms(1), Ok(())).await };
        async move { policy.call(|| work()).await.is_ok() && is_slow }
    };
    spread(500, 5, call).await.join_all().await;
    let served = answers(spread(2_000, 30, call).await).await;
    assert!(served >= 5_100, "{served}");
}

#[tokio::test(start_paused = true)]
async fn nor_a_slowdown_whether_they_take_no_time_or_nearly_half_as_long() {
    for hit_ms in [0, 2, 20] {
        let ((policy, _), peer) = (one_line(secs(1)), Peer::new(8, 50));
        let call = |_| {
            let (policy, peer, is_slow) = (policy.clone(), peer.clone(), fastrand::u8(..5) == 0);
            let work = async move || match (is_slow, hit_ms) {
                (true, _) => peer.request().await,
                (_, 0) => Ok(()),
                _ => after(ms(hit_ms), Ok(())).await,
            };
            async move { policy.call(|| work()).await.is_ok() && is_slow }
        };
        spread(480, 10, call).await.join_all().await;
        peer.takes_ms.store(250, Relaxed);
        let served = answers(spread(480, 60, call).await).await;
        assert!(served >= 1_632, "{served} of 1,920, beside hits of {hit_ms} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_slowdown_soon_after_the_first_keeps_the_workers_busy_too() {
    let ((policy, _), peer) = (one_line(secs(1)), Peer::new(8, 50));
    let mut spells = Vec::new();
    for (takes_ms, seconds) in [(50, 10), (250, 30), (50, 4), (250, 30)] {
        peer.takes_ms.store(takes_ms, Relaxed);
        spells.push(peer.send(&policy, 96, seconds).await);
    }
    let served = answers(spells.pop().unwrap()).await;
    assert!(served >= 816, "{served} of 960");
}

#[tokio::test(start_paused = true)]
async fn a_lasting_overload_answers_quickly_at_first_and_then_refuses_quickly_too() {
    let ((policy, breaker), peer) = (one_line(secs(1)), Peer::new(4, 20));
    peer.send(&policy, 100, 5).await.join_all().await;
    let first = peer.send(&policy, 600, 2).await;
    let second = peer.send(&policy, 600, 2).await;
    assert_eq!(breaker.stats().total().refused(), 0, "nobody has run out of time yet");
    let later = (peer.send(&policy, 600, 4).await, peer.send(&policy, 600, 2).await).1;
    drop(first);
    let second = second.join_all().await;
    assert!(second.iter().filter(|(is_ok, took)| *is_ok && *took < ms(100)).count() >= 380);
    assert!(later.join_all().await.iter().filter(|(_, took)| *took > ms(150)).count() <= 2);
}

#[tokio::test(start_paused = true)]
async fn a_wait_may_take_the_time_of_the_call_s_retries_and_no_more() {
    for (retries, longest) in [(0, ms(1_000)), (3, ms(4_700))] {
        let ((policy, _), peer) = (one_line(secs(1)), Peer::new(1, 10));
        let policy = policy.retries(retries);
        peer.send(&policy, 50, 5).await.join_all().await;
        let _ramp = peer.send(&policy, 150, 1).await;
        let clock = Attempts::default();
        let burst = join_all((0..900).map(|_| policy.call(|| peer.request()))).await;
        let served = burst.iter().flatten().count() as u32;
        assert!(ms(clock.elapsed_ms()) <= longest + ms(200), "{}", clock.elapsed_ms());
        assert!(ms(10) * served >= longest - ms(700), "{served}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_large_objects_and_then_small_ones_finishes() {
    let ((policy, _), store) = (one_line(secs(15)), Peer::new(32, 0));
    let size = |index: u64| ms(if index < 200 { 9_000 - 40 * index } else { 50 });
    let upload = |index| {
        let (policy, store) = (&policy, &store);
        async move { policy.call(|| store.work(Some(size(index)))).await }
    };
    let results: Vec<_> = stream::iter(0..2_000).map(upload).buffer_unordered(64).collect().await;
    assert_eq!(results.iter().flatten().count(), 2_000);
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_lifted_soon_after_a_brownout() {
    let ((policy, breaker), peer) = (one_line(secs(1)), Peer::new(4, 20));
    // In bunches, which reach a limit for a moment although there is room.
    let bunches = async |seconds: u32| {
        for _ in 0..4 * seconds {
            for _ in 0..fastrand::u8(1..12) {
                let (policy, peer) = (policy.clone(), peer.clone());
                tokio::spawn(async move { policy.call(|| peer.request()).await });
            }
            sleep(ms(75)).await;
        }
    };
    bunches(30).await;
    peer.takes_ms.store(200, Relaxed);
    bunches(17).await;
    assert!(breaker.stats().limit().is_some());
    peer.takes_ms.store(20, Relaxed);
    bunches(60).await;
    assert_eq!(breaker.stats().limit(), None);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_for_each_user_gets_as_many_requests_answered_as_none() {
    for is_at_once in [false, true] {
        let served = async |has_tenants| {
            let ((policy, _), peer) = (one_line(secs(1)), Peer::new(10, 20));
            let request = |user| {
                let policy = if has_tenants { policy.clone().tenant(user) } else { policy.clone() };
                let peer = peer.clone();
                async move {
                    let query = || policy.call(|| peer.request());
                    if is_at_once {
                        return tokio::try_join!(query(), query(), query()).is_ok();
                    }
                    query().await.is_ok() && query().await.is_ok() && query().await.is_ok()
                }
            };
            spread(80, 5, request).await.join_all().await;
            answers(spread(250, 20, request).await).await
        };
        let (with, without) = (served(true).await, served(false).await);
        assert!(100 * with >= 95 * without && without >= 2_000, "{with} and {without}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_high_call_and_a_quiet_tenant_s_are_spared_what_the_others_have_shown() {
    let ((policy, _), peer) = (one_line(secs(1)), Peer::new(2, 40));
    let favoured =
        [policy.clone().priority(Priority::High).tenant(0), policy.clone().tenant("quiet")];
    let crowd = |index: u32| {
        let (policy, peer) = (policy.clone().tenant(index % 20), peer.clone());
        async move { policy.call(|| peer.request()).await.is_ok() }
    };
    spread(25, 5, crowd).await.join_all().await;
    let _onset = spread(200, 10, crowd).await;
    let (_, high, quiet) = tokio::join!(
        spread(200, 40, crowd),
        peer.send(&favoured[0], 1, 40),
        peer.send(&favoured[1], 1, 40)
    );
    assert_eq!([answers(high).await, answers(quiet).await], [40, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_queue_is_longer_than_its_timeout_goes_in_order_and_finishes() {
    for tenants in [1, 6_000] {
        let ((policy, _), peer) = (one_line(secs(1)), Peer::new(5, 50));
        let job =
            async |index| policy.clone().tenant(index % tenants).call(|| peer.request()).await;
        let results: Vec<_> = stream::iter(0..6_000).map(job).buffer_unordered(250).collect().await;
        assert_eq!(results[1_000..].iter().flatten().count(), 5_000);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_climbs_back_within_seconds_of_a_pause() {
    let (policy, start) = (one_line(ms(400)).0.retries(0), Instant::now());
    let call = |_| {
        let policy = policy.clone();
        // What is sent in the pause is lost. Callers leave before the breaker would open.
        let request = async move || {
            let is_lost = (ms(5_000)..ms(6_500)).contains(&start.elapsed());
            after(if is_lost { secs(99) } else { ms(200) }, Ok::<_, Fault>(())).await
        };
        async move { timeout(ms(350), policy.call(|| request())).await == Ok(Ok(())) }
    };
    let _before = spread(300, 11, call).await;
    assert_eq!(answers(spread(300, 2, call).await).await, 600);
}

#[tokio::test(start_paused = true)]
async fn a_function_whose_timeout_is_too_short_does_not_hold_the_others_back() {
    let ((policy, _), peer) = (one_line(secs(1)), Peer::new(8, 20));
    let (policy, hasty) = (policy.clone().retries(0), policy.retries(0).timeout(ms(10)));
    let call = |index: u32| {
        let (policy, peer) = (if index % 4 == 3 { &hasty } else { &policy }.clone(), peer.clone());
        async move { policy.call(|| peer.request()).await.is_ok() }
    };
    let _overload = (spread(100, 5, call).await, spread(1_200, 5, call).await);
    let _recovery = spread(300, 3, call).await;
    assert_eq!(answers(spread(300, 10, call).await).await, 2_250);
}

#[tokio::test(start_paused = true)]
async fn probes_that_go_unanswered_under_a_long_timeout_grow_rare() {
    let ((policy, breaker), peer) = (one_line(secs(60)), Peer::new(1, 99_000));
    while breaker.state() == State::Closed {
        feed(&breaker, "F");
    }
    let _calls = peer.send(&policy.retries(0), 200, 20).await;
    let probes = breaker.stats().in_flight();
    assert!((20..30).contains(&probes), "{probes}");
}
