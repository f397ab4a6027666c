//! What waiters get from a run that ends badly.

use std::io;

use super::*;

#[resilient(
    timeout = "1s",
    retries = 2,
    backoff = "100ms",
    jitter = false,
    budget = false,
    coalesce(skip(db))
)]
async fn fails(db: &Db, times: u32) -> Result<u32, Fault> {
    let number = db.query().await;
    if number <= times { Err(DOWN) } else { Ok(number) }
}

#[tokio::test(start_paused = true)]
async fn waiters_share_the_retries_and_the_real_error() {
    let (_guard, db) = (isolate(), Db::default());
    assert_eq!(
        join_all([0, 1, 150].map(|delay| at(delay, fails(&db, 1)))).await,
        vec![(Ok(2), 300); 3]
    );
    assert_eq!(
        join_all([0, 1, 150].map(|delay| at(delay, fails(&db, 9)))).await,
        vec![(Err(DOWN), 600); 3]
    );
    assert_eq!(db.queries(), 5);
}

#[tokio::test(start_paused = true)]
async fn the_callers_of_waiters_do_not_retry_a_run_that_gave_up() {
    #[resilient(retries = 3)]
    async fn outer(db: &Db) -> Result<u32, Fault> {
        fails(db, 99).await
    }

    let (_guard, db) = (isolate(), Db::default());
    assert_eq!(join_all((0..9).map(|_| outer(&db))).await, vec![Err(DOWN); 9]);
    assert_eq!(db.queries(), 3);
}

#[tokio::test(start_paused = true)]
async fn after_an_error_that_is_not_clone_each_waiter_goes_on_alone() {
    #[resilient(timeout = "150ms", coalesce(skip(db)))]
    async fn missing(db: &Db) -> io::Result<u32> {
        Err(io::Error::other(db.query().await.to_string()))
    }

    let db = Db::default();
    let all = join_all((0..3).map(|_| at(0, missing(&db)))).await;
    let all = Vec::from_iter(
        all.into_iter().map(|(result, end)| format!("{} at {end}", result.unwrap_err())),
    );
    assert_eq!(all, ["1 at 100", "2 at 200", "3 at 200"]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_shared_and_each_caller_falls_back_for_itself() {
    #[resilient(timeout = "50ms", coalesce(skip(db, spare)))]
    #[fallback(Ok(spare), on = timeout)]
    async fn slow(db: &Db, spare: u32) -> io::Result<u32> {
        Ok(db.query().await)
    }

    let db = Db::default();
    let all = join_all([7, 8, 9].map(|spare| slow(&db, spare))).await;
    assert_eq!((Vec::from_iter(all.into_iter().flatten()), db.queries()), (vec![7, 8, 9], 1));
}

#[tokio::test(start_paused = true)]
async fn a_nested_fallbacks_answer_is_not_shared() {
    #[resilient(timeout = "50ms", fallback = Ok(spare))]
    async fn inner(db: &Db, spare: u32) -> Result<u32, Fault> {
        Ok(db.query().await)
    }

    #[resilient(coalesce(skip(db, spare)))]
    async fn outer(db: &Db, spare: u32) -> Result<u32, Fault> {
        inner(db, spare).await
    }

    let db = Db::default();
    assert_eq!(join_all([7, 8].map(|spare| outer(&db, spare))).await, [Ok(7), Ok(8)]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_for_lack_of_time_is_shared_only_with_those_who_have_no_more() {
    let (_guard, db) = (isolate(), Db::default());
    let within = async |limit| deadline::within(ms(limit), fails(&db, 1)).await.unwrap();
    // The backoff does not fit in the first caller's time.
    let all = join_all([190, 195, 900, 900].map(|limit| at(0, within(limit)))).await;
    assert_eq!(all, [(Err(DOWN), 100), (Err(DOWN), 100), (Ok(2), 200), (Ok(2), 200)]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_the_runners_deadline_cut_short_is_not_shared() {
    #[resilient(timeout = "1s", coalesce(skip(db)))]
    async fn page(db: &Db) -> Result<Option<u32>, Fault> {
        Ok(read(db, 7).await.ok())
    }

    let (_guard, db) = (isolate(), Db::default());
    let (hurried, patient) = tokio::join!(deadline::within(ms(50), page(&db)), page(&db));
    assert_eq!((hurried.unwrap(), patient), (Ok(None), Ok(Some(2))));
}

#[resilient(coalesce(skip(db)))]
async fn panics(db: Db, times: u32) -> Result<u32, Fault> {
    let number = db.query().await;
    assert!(number > times);
    Ok(number)
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_the_runners_alone() {
    let db = Db::default();
    let all = join_all((0..4).map(|_| tokio::spawn(panics(db.clone(), 1)))).await;
    assert_eq!(
        Vec::from_iter(all.into_iter().map(Result::ok)),
        [None, Some(Ok(2)), Some(Ok(2)), Some(Ok(2))]
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_that_always_panics_is_not_run_by_each_waiter_in_turn() {
    let db = Db::default();
    let (all, end) = at(0, join_all((0..50).map(|_| tokio::spawn(panics(db.clone(), 99))))).await;
    assert_eq!((all.iter().all(Result::is_err), end), (true, 300));
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_panics_leaves_nobody_waiting() {
    struct Brittle;

    impl Clone for Brittle {
        fn clone(&self) -> Self {
            panic!("no clone")
        }
    }

    #[resilient(coalesce)]
    async fn brittle() -> Result<Brittle, Fault> {
        after(ms(10), Ok(())).await.map(|()| Brittle)
    }

    let all = timeout(secs(1), join_all((0..2).map(|_| tokio::spawn(brittle())))).await.unwrap();
    assert!(all[0].is_err() && all[1].is_ok());
}

#[tokio::test(start_paused = true)]
async fn each_caller_has_its_own_retry_until() {
    #[resilient(persist = true, backoff = "100ms", jitter = false, retry_until = sleep(ms(stop)), coalesce(skip(db, stop)))]
    async fn connect(db: &Db, stop: u64) -> Result<u32, Fault> {
        Some(db.begin()).filter(|number| *number > 4).ok_or(DOWN)
    }

    let db = Db::default();
    let all = join_all([150, 50, 9_000].map(|stop| at(0, connect(&db, stop)))).await;
    assert_eq!(all, [(Err(DOWN), 150), (Err(DOWN), 50), (Ok(5), 250)]);
}

#[tokio::test(start_paused = true)]
async fn newcomers_do_not_wait_out_a_backoff_that_they_have_no_time_for() {
    #[resilient(retries = 1, backoff = "2s", jitter = false, timeout = timeout, coalesce(skip(db)))]
    async fn blip(db: &Db, timeout: Option<Duration>) -> Result<u32, Fault> {
        Some(db.query().await).filter(|number| *number > 1).ok_or(DOWN)
    }

    for (timeout, limit) in [(None, ms(500)), (Some(ms(500)), secs(60))] {
        let (_guard, db) = (isolate(), Db::default());
        let newcomer = async || deadline::within(limit, blip(&db, timeout)).await.unwrap();
        let newcomers = join_all((0..9).map(|_| at(200, newcomer())));
        assert_eq!(tokio::join!(blip(&db, timeout), newcomers).1, vec![(Ok(2), 300); 9]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_late_in_a_short_deadline_or_at_a_lower_priority_is_not_shared() {
    use resilient::Priority::{High, Low};

    #[resilient(deadline = ms(limit), priority = priority, coalesce(skip(db, limit, priority)))]
    async fn shed(db: &Db, limit: u64, priority: resilient::Priority) -> Result<u32, Fault> {
        Some(db.query().await).filter(|number| number % 2 == 0).ok_or(DOWN)
    }

    let db = Db::default();
    assert_eq!(tokio::join!(shed(&db, 110, Low), shed(&db, 900, Low)), (Err(DOWN), Ok(2)));
    assert_eq!(tokio::join!(shed(&db, 900, Low), shed(&db, 900, High)), (Err(DOWN), Ok(4)));
}
