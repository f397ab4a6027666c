//! Equal calls share one run.

mod beside;
mod endings;
mod model;
mod writes;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use crate::prelude::*;

/// Counts its queries.
#[derive(Clone, Default)]
struct Db(Arc<AtomicU32>);

impl Db {
    /// Gives the query's number, from 1, after 100 ms.
    async fn query(&self) -> u32 {
        let number = self.begin();
        sleep(ms(100)).await;
        number
    }

    fn begin(&self) -> u32 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    fn queries(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

#[resilient(timeout = "1s", coalesce(skip(db)))]
async fn read(db: &Db, id: u32) -> Result<u32, Fault> {
    Ok(db.query().await)
}

/// Starts `call` after `delay_ms`. Gives its result, and the time of its end.
async fn at<T>(delay_ms: u64, call: impl Future<Output = T>) -> (T, u64) {
    let start = Instant::now();
    if delay_ms > 0 {
        sleep(ms(delay_ms)).await;
    }
    (call.await, start.elapsed().as_millis() as u64)
}

#[tokio::test(start_paused = true)]
async fn equal_calls_make_one_query_and_nothing_is_kept() {
    let (_guard, db) = (isolate(), Db::default());
    let all = join_all((0..50).map(|delay| at(delay, read(&db, 7)))).await;
    assert_eq!(all, vec![(Ok(1), 100); 50]);
    assert_eq!(read(&db, 7).await, Ok(2));

    let snapshot = resilient::snapshot();
    let (_, stats) =
        snapshot.functions().find(|(name, _)| name.ends_with("coalesce::read")).unwrap();
    assert_eq!((stats.succeeded(), stats.shared()), (51, 49));
}

#[tokio::test(start_paused = true)]
async fn other_keys_do_not_wait() {
    let (_guard, db) = (isolate(), Db::default());
    let all = join_all((0..1_000).map(|id| at(0, read(&db, id)))).await;
    assert_eq!(all, Vec::from_iter((1..=1_000).map(|number| (Ok(number), 100))));
}

#[tokio::test(start_paused = true)]
async fn keys_with_one_hash_are_told_apart() {
    #[derive(Clone, PartialEq, Eq)]
    struct User(u32);

    impl std::hash::Hash for User {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }

    #[resilient(coalesce(skip(db)))]
    async fn cart(db: &Db, user: User) -> Result<u32, Fault> {
        db.query().await;
        Ok(user.0)
    }

    let db = Db::default();
    let all = join_all([1, 2, 1, 2].map(|user| cart(&db, User(user)))).await;
    assert_eq!((all, db.queries()), (vec![Ok(1), Ok(2), Ok(1), Ok(2)], 2));
}

#[tokio::test(start_paused = true)]
async fn when_the_runner_leaves_one_waiter_takes_over() {
    let (_guard, db) = (isolate(), Db::default());
    let (left, others) = tokio::join!(
        timeout(ms(50), read(&db, 7)),
        join_all([10, 20, 50, 60].map(|delay| at(delay, read(&db, 7))))
    );
    assert!(left.is_err());
    assert_eq!(others, vec![(Ok(2), 150); 4]);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_join_a_cancelled_run() {
    let (_guard, db) = (isolate(), Db::default());
    drop(started(read(&db, 7)).await);
    assert_eq!(at(0, read(&db, 7)).await, (Ok(2), 100));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_runners_may_leave_in_turn() {
    #[resilient(coalesce(skip(db)))]
    async fn stubborn(db: &Db) -> Result<u32, Fault> {
        let number = db.query().await;
        if number <= 1_000 {
            // Only this run's own caller hears it.
            LEAVE.with(|leave| leave.notify_one());
            std::future::pending::<()>().await;
        }
        Ok(number)
    }

    tokio::task_local!(static LEAVE: Arc<tokio::sync::Notify>);
    let db = Db::default();
    let callers = (0..1_005).map(|_| {
        let (db, leave) = (db.clone(), Arc::new(tokio::sync::Notify::new()));
        tokio::spawn(LEAVE.scope(leave.clone(), async move {
            tokio::select! { value = stubborn(&db) => Some(value), () = leave.notified() => None }
        }))
    });
    let served = join_all(callers).await.into_iter().filter_map(Result::unwrap);
    assert_eq!(Vec::from_iter(served), vec![Ok(1_001); 5]);
}

#[tokio::test(start_paused = true)]
async fn the_waiter_with_the_most_time_takes_over() {
    let (_guard, db) = (isolate(), Db::default());
    let within = |limit| deadline::within(ms(limit), read(&db, 7));
    let all = join_all([50, 70, 160, 90].map(|limit| at(0, within(limit)))).await;
    let ends =
        Vec::from_iter(all.into_iter().map(|(result, end)| (matches!(result, Ok(Ok(2))), end)));
    assert_eq!(ends, [(false, 50), (false, 70), (true, 150), (false, 90)]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_callers_who_leave_does_not_starve_one_who_stays() {
    let (_guard, db) = (isolate(), Db::default());
    let hasty =
        join_all((0..300).map(|nth| at(nth * 10, async { timeout(ms(60), read(&db, 7)).await })));
    let (_, (result, end)) = tokio::join!(hasty, at(5, read(&db, 7)));
    assert!(result.is_ok() && end < 300, "{end}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_has_its_own_deadline_and_fallback() {
    #[resilient(deadline = ms(limit), coalesce(skip(db, limit)), fallback = Ok(limit as u32))]
    async fn hurried(db: &Db, limit: u64) -> Result<u32, Fault> {
        Ok(db.query().await)
    }

    let db = Db::default();
    let all = join_all([500, 30, 500].map(|limit| at(0, hurried(&db, limit)))).await;
    assert_eq!(all, [(Ok(1), 100), (Ok(30), 30), (Ok(1), 100)]);

    // The runner's fallback answers for it alone.
    let all = join_all([30, 500].map(|limit| at(0, hurried(&db, limit)))).await;
    assert_eq!(all, [(Ok(30), 30), (Ok(3), 130)]);

    // The caller's deadline leaves the fallback its word.
    let nested = deadline::within(ms(40), hurried(&db, 900));
    assert_eq!(tokio::join!(hurried(&db, 500), at(0, nested)).1.0.unwrap(), Ok(900));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_does_not_wait_out_a_longer_timeout_than_its_own() {
    #[resilient(timeout = ms(limit), coalesce(skip(db, limit)))]
    async fn hangs(db: &Db, limit: u64) -> Result<u32, Fault> {
        db.begin();
        std::future::pending().await
    }

    let db = Db::default();
    let all = join_all([500, 30, 500].map(|limit| at(0, hangs(&db, limit)))).await;
    assert_eq!(stopped(all[1].0.clone()), Some(ErrorKind::Timeout));
    assert!(all[0].1 == 500 && all[1].1 == 30 && all[2].1 >= 500, "{all:?}");
}

#[tokio::test(start_paused = true)]
async fn waiters_do_not_spin() {
    #[resilient(coalesce)]
    async fn slow() -> Result<(), Fault> {
        after(secs(3_600), Ok(())).await
    }

    let polls = Db::default();
    let callers = (0..100).map(|_| {
        let (polls, mut call) = (polls.clone(), Box::pin(slow()));
        tokio::spawn(std::future::poll_fn(move |cx| {
            polls.begin();
            call.as_mut().poll(cx)
        }))
    });
    join_all(callers).await;
    assert!(polls.queries() < 100 * 25, "{}", polls.queries());
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_nothing_polls_is_passed_over() {
    let (_guard, db) = (isolate(), Db::default());
    let calls = [(0, 1), (50, 7)].map(|(delay, id)| at(delay, read(&db, id)));
    let mut ahead = stream::iter(calls).buffered(2);
    ahead.next().await.unwrap().0.unwrap();
    // The stream holds the run of 7, and is not polled until this call ends.
    let (result, end) = timeout(secs(9), at(0, read(&db, 7))).await.unwrap();
    assert!(result == Ok(3) && end < 300, "{end}");
    assert_eq!(ahead.next().await.unwrap().0, Ok(2));
}

#[resilient(coalesce(skip(next)))]
async fn walk(node: u32, next: Vec<u32>) -> Result<usize, Fault> {
    sleep(ms(10)).await;
    let Some((first, rest)) = next.split_first() else { return Ok(0) };
    Ok(boxed_walk(*first, rest.to_vec()).await? + 1)
}

fn boxed_walk(
    node: u32,
    next: Vec<u32>,
) -> futures_util::future::BoxFuture<'static, Result<usize, Fault>> {
    // Every other step is in a task of its own.
    match next.len() % 2 {
        0 => Box::pin(walk(node, next)),
        _ => Box::pin(
            async move { tokio::spawn(deadline::inherit(walk(node, next))).await.unwrap() },
        ),
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_nested_in_its_own_run_does_not_wait_for_itself() {
    let _guard = isolate();
    assert_eq!(timeout(secs(9), at(0, walk(1, vec![1, 2, 1, 1]))).await.unwrap(), (Ok(4), 50));
}

#[tokio::test(start_paused = true)]
async fn runs_that_call_one_another_do_not_wait_in_a_circle() {
    let _guard = isolate();
    let circle = join_all([(1, 2), (2, 3), (3, 1)].map(|(node, next)| walk(node, vec![next])));
    assert!(timeout(secs(1), circle).await.unwrap().iter().all(Result::is_ok));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_real_threads_every_caller_that_stays_gets_its_own_keys_value() {
    #[resilient(coalesce)]
    async fn double(id: u64) -> Result<u64, Fault> {
        tokio::task::yield_now().await;
        Ok(id * 2)
    }

    let callers = (0..16).map(|seed| {
        tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..2_000 {
                let id = random.u64(..3);
                if random.bool() {
                    futures_util::FutureExt::now_or_never(double(id));
                }
                assert_eq!(double(id).await, Ok(id * 2));
            }
        })
    });
    timeout(secs(60), join_all(callers)).await.unwrap().into_iter().for_each(Result::unwrap);
}
