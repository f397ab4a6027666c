//! Waiting for a place, and who goes first.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use resilient::Priority::{self, High, Low, Normal};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, yield_now};

use crate::prelude::*;

/// How many calls get in, and stay in, before one is refused.
async fn room_for(breaker: &Breaker, priority: Priority) -> usize {
    #[resilient(priority = priority)]
    async fn outer(priority: Priority, breaker: &Breaker) -> Result<Vec<resilient::Permit>, Fault> {
        Ok(std::iter::from_fn(|| breaker.try_acquire().ok()).collect())
    }
    outer(priority, breaker).await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn each_priority_has_its_share_and_nested_calls_inherit_it() {
    let breaker = owned(BreakerConfig::new().max_concurrent(20));
    let mut rooms = Vec::new();
    for priority in [Low, Normal, High, Normal] {
        rooms.push(room_for(&breaker, priority).await);
    }
    advance(secs(30)).await;
    assert_eq!((rooms, room_for(&breaker, Normal).await), (vec![16, 20, 20, 18], 20));
    assert_eq!(room_for(&owned(BreakerConfig::new().max_concurrent(1)), Low).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_holds_no_probe_and_its_wait_is_outside_its_timeout() {
    let breaker =
        owned(BreakerConfig::new().min_calls(1).probes(1).max_concurrent(2).max_wait(secs(9)));
    let straggler = breaker.try_acquire().unwrap();
    feed(&breaker, "F");
    breaker.configure(breaker.config().max_concurrent(1)).unwrap();
    advance(secs(5)).await;
    let policy = Policy::new().timeout(secs(1)).breaker(&breaker);
    let waiting = started(policy.call(|| after(ms(900), Ok(())))).await;
    assert_eq!(
        breaker.try_acquire().unwrap_err().kind(),
        ErrorKind::Busy,
        "not Open: the probe is free"
    );
    let release = async {
        sleep(secs(3)).await;
        drop(straggler);
    };
    assert_eq!(tokio::join!(waiting, release).0, Ok(()));
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_call_from_before_the_limit_wakes_a_waiter_when_it_ends() {
    let (breaker, clock) = (owned(BreakerConfig::new()), Attempts::default());
    let policy = Policy::new().breaker(&breaker);
    let earlier = started(policy.call(|| after(secs(1), Ok(())))).await;
    breaker.configure(BreakerConfig::new().max_concurrent(1).max_wait(secs(9))).unwrap();
    let own = policy.clone();
    let waiter = tokio::spawn(async move { own.call(|| after(ms(0), Ok(()))).await });
    earlier.await.unwrap();
    assert_eq!((waiter.await.unwrap(), clock.elapsed_ms()), (Ok(()), 1_000));
}

#[tokio::test(start_paused = true)]
async fn each_of_many_waiters_is_polled_a_few_times() {
    let policy = Arc::new(
        Policy::new().breaker(owned(BreakerConfig::new().max_concurrent(2).max_wait(secs(999)))),
    );
    let waiter = |policy: Arc<Policy>| async move {
        let (mut call, mut polls) = (std::pin::pin!(policy.call(|| after(ms(1), Ok(())))), 0);
        let counted = std::future::poll_fn(|cx| {
            polls += 1;
            call.as_mut().poll(cx)
        });
        counted.await.unwrap();
        polls
    };
    let polls =
        (0..20_000).map(|_| waiter(policy.clone())).collect::<JoinSet<_>>().join_all().await;
    assert!(polls.into_iter().all(|polls| polls <= 5));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Waiting,
    Running,
    Refused,
    Gone,
}

/// The rules as a list that is searched afresh at each step.
struct Model {
    places: usize,
    max_wait: u64,
    now: u64,
    high_seen: bool,
    calls: Vec<(Priority, u64, Stage)>,
}

impl Model {
    fn settle(&mut self) {
        let mut waiting: Vec<_> =
            (0..self.calls.len()).filter(|at| self.calls[*at].2 == Stage::Waiting).collect();
        waiting.sort_by_key(|at| std::cmp::Reverse(self.calls[*at].0));
        let mut is_blocked = false;
        for at in waiting {
            let (priority, arrived, _) = self.calls[at];
            let percent = [(Low, 80), (Normal, if self.high_seen { 90 } else { 100 }), (High, 100)];
            let share =
                percent.iter().find(|(each, _)| *each == priority).unwrap().1 * self.places / 100;
            let running = self.calls.iter().filter(|call| call.2 == Stage::Running).count();
            if !is_blocked && running < share.max(1) {
                self.calls[at].2 = Stage::Running;
            } else if self.now >= arrived + self.max_wait {
                self.calls[at].2 = Stage::Refused;
            } else {
                is_blocked = true;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_queue_agrees_with_the_reference_under_drops_panics_and_new_settings() {
    let mut waited = 0;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut model = Model {
            places: rng.usize(1..12),
            max_wait: rng.u64(..12),
            now: 0,
            high_seen: false,
            calls: vec![],
        };
        let config = |model: &Model| {
            BreakerConfig::new()
                .min_calls(999)
                .max_concurrent(model.places as u32)
                .max_wait(ms(model.max_wait))
        };
        let (breaker, stages, mut tasks) =
            (owned(config(&model)), Arc::new(Mutex::new(Vec::new())), Vec::new());
        for step in 0..150 {
            let live: Vec<_> = (0..tasks.len())
                .filter(|at| matches!(model.calls[*at].2, Stage::Waiting | Stage::Running))
                .collect();
            match (rng.u8(..20), rng.choice(live)) {
                (0..10, _) => {
                    let (priority, at) = (
                        [Low, Normal, Normal, High][rng.usize(..3 + seed as usize % 2)],
                        tasks.len(),
                    );
                    model.high_seen |= priority == High;
                    model.calls.push((priority, model.now, Stage::Waiting));
                    stages.lock().unwrap().push(Stage::Waiting);
                    let (policy, stages, (end, ended)) = (
                        Policy::new().breaker(&breaker).priority(priority),
                        stages.clone(),
                        oneshot::channel(),
                    );
                    let task = tokio::spawn(async move {
                        let (mut ended, set) =
                            (Some(ended), |stage| stages.lock().unwrap()[at] = stage);
                        let body = || {
                            set(Stage::Running);
                            let ended = ended.take().unwrap();
                            async {
                                ended.await.map_err(|_| std::panic::resume_unwind(Box::new("boom")))
                            }
                        };
                        if stopped(policy.call(body).await).is_some() {
                            set(Stage::Refused);
                        }
                    });
                    tasks.push((task, Some(end)));
                }
                (fate @ 10..16, Some(at)) => {
                    match fate {
                        _ if fate < 12 || model.calls[at].2 == Stage::Waiting => {
                            tasks[at].0.abort()
                        }
                        12 => tasks[at].1 = None,
                        _ => tasks[at].1.take().unwrap().send(()).unwrap(),
                    }
                    (model.calls[at].2, stages.lock().unwrap()[at]) = (Stage::Gone, Stage::Gone);
                }
                (16, _) => {
                    model.places = rng.usize(1..12);
                    breaker.configure(config(&model)).unwrap();
                }
                _ => {
                    model.now += 1;
                    advance(ms(1)).await;
                }
            }
            model.settle();
            for _ in 0..12 {
                yield_now().await;
            }
            let expected: Vec<_> = model.calls.iter().map(|call| call.2).collect();
            assert_eq!(*stages.lock().unwrap(), expected, "seed {seed}, step {step}");
            let count = |stage| expected.iter().filter(|each| **each == stage).count() as u64;
            let stats = breaker.stats();
            assert_eq!(
                [stats.in_flight(), stats.waiting()],
                [Stage::Running, Stage::Waiting].map(count)
            );
            waited += stats.waiting();
        }
        tasks.iter().for_each(|(task, _)| task.abort());
    }
    assert!(waited > 10_000, "the histories are too tame: {waited}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_polled_out_of_turn_does_not_take_the_free_place() {
    let breaker = owned(BreakerConfig::new().max_concurrent(1).max_wait(secs(9)));
    let (holder, policy) = (breaker.try_acquire().unwrap(), Policy::new().breaker(&breaker));
    let first = started(policy.call(|| after(secs(1), Ok(())))).await;
    let mut second = started(policy.call(|| after(secs(1), Ok(())))).await;
    drop(holder);
    assert!(futures_util::poll!(&mut second).is_pending());
    assert_eq!((breaker.stats().in_flight(), breaker.stats().waiting()), (0, 2));
    assert_eq!(tokio::join!(first, second), (Ok(()), Ok(())));
}
