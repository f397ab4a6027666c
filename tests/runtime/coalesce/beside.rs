//! `coalesce` beside limits, keys, tenants, priorities, hedges and `stale`.

use resilient::Priority;

use super::*;

#[resilient(timeout = "1s", breaker = breaker, priority = priority, tenant = team, coalesce(skip(db, breaker, priority, team)))]
async fn limited(
    db: &Db,
    breaker: &Breaker,
    priority: Priority,
    team: u32,
    id: u32,
) -> Result<u32, Fault> {
    db.query().await;
    Ok(id)
}

fn one_slot() -> Breaker {
    owned(BreakerConfig::new().max_concurrent(1).max_wait(secs(60)))
}

#[tokio::test(start_paused = true)]
async fn waiters_of_any_tenant_and_priority_take_no_slot_from_a_run_that_has_one() {
    let (db, breaker) = (Db::default(), one_slot());
    let priority = |team| [Priority::Low, Priority::Normal, Priority::High][team as usize % 3];
    let all =
        join_all((0..30).map(|team| at(0, limited(&db, &breaker, priority(team), team, 7)))).await;
    assert_eq!((all, db.queries()), (vec![(Ok(7), 100); 30], 1));
}

/// When these callers of one key get their value, after ten other calls of the first one's kind have filled the queue.
async fn ends_behind_a_queue(callers: &[(Priority, u32)]) -> (Vec<u64>, u32) {
    let (db, breaker) = (Db::default(), one_slot());
    let call = |(priority, team), id| limited(&db, &breaker, priority, team, id);
    let crowd = join_all((100..110).map(|id| call(callers[0], id)));
    let (_, all) =
        tokio::join!(crowd, join_all(callers.iter().map(|caller| at(1, call(*caller, 7)))));
    (all.into_iter().map(|(result, end)| result.map(|_| end).unwrap()).collect(), db.queries() - 10)
}

#[tokio::test(start_paused = true)]
async fn a_high_waiter_is_not_stuck_behind_a_low_run_in_a_queue() {
    let (low, high) = ((Priority::Low, 0), (Priority::High, 0));
    assert_eq!(ends_behind_a_queue(&[low, low, high, high]).await, (vec![1_200, 200, 200, 200], 2));
    assert_eq!(ends_behind_a_queue(&[high, low, high]).await, (vec![1_100; 3], 1));
}

#[tokio::test(start_paused = true)]
async fn a_quiet_tenant_keeps_its_turn_and_many_tenants_still_share() {
    let teams = Vec::from_iter((0..50).map(|team| (Priority::Normal, team)));
    let (ends, queries) = ends_behind_a_queue(&teams).await;
    assert!(ends[1..].iter().all(|end| *end <= 400) && queries <= 3, "{ends:?} {queries}");
}

#[tokio::test(start_paused = true)]
async fn a_high_waiter_notices_a_queue_that_the_run_meets_later_in_a_nested_run() {
    #[resilient(priority = priority, coalesce(skip(db, breaker, priority)))]
    async fn page(db: &Db, breaker: &Breaker, priority: Priority) -> Result<u32, Fault> {
        sleep(ms(10)).await;
        limited(db, breaker, priority, 0, 7).await
    }

    let (db, breaker) = (Db::default(), one_slot());
    let crowd =
        join_all((100..110).chain([7]).map(|id| limited(&db, &breaker, Priority::Low, 0, id)));
    let pages = join_all([Priority::Low, Priority::High].map(|it| at(1, page(&db, &breaker, it))));
    assert_eq!(tokio::join!(crowd, pages).1[1], (Ok(7), 200));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_does_not_hold_the_slot_that_its_run_is_queued_for() {
    let (db, breaker) = (Db::default(), one_slot());
    let call = || limited(&db, &breaker, Priority::Normal, 0, 7);
    let policy = Policy::new().breaker(&breaker);
    let holder = policy.call(|| async { at(10, call()).await.0 });
    assert_eq!(tokio::join!(at(0, holder), at(5, call())).0, (Ok(7), 110));
}

#[tokio::test(start_paused = true)]
async fn a_probe_does_not_wait_for_a_run_that_waits_for_the_probe() {
    #[resilient(persist = true, breaker = breaker, coalesce(skip(db, breaker)))]
    async fn patient(db: &Db, breaker: &Breaker) -> Result<u32, Fault> {
        Ok(db.query().await)
    }

    let (db, breaker) = (Db::default(), just_opened(BreakerConfig::classic().probes(1)).await);
    sleep(secs(600)).await;
    let policy = Policy::new().breaker(&breaker);
    let probe = policy.call(|| async { at(10, patient(&db, &breaker)).await.0 });
    let both = async { tokio::join!(at(0, probe), at(5, patient(&db, &breaker))) };
    assert_eq!(timeout(secs(60), both).await.unwrap().0, (Ok(1), 110));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_the_runners_own() {
    let (db, breaker) =
        (Db::default(), owned(BreakerConfig::new().max_concurrent(1).max_wait(ms(70))));
    let call = |delay, id| at(delay, limited(&db, &breaker, Priority::Normal, 0, id));
    let all = join_all([call(0, 1), call(1, 7), call(2, 7), call(3, 7)]).await;
    assert_eq!(stopped(all[1].0.clone()), Some(ErrorKind::Busy));
    assert_eq!((&all[2..], db.queries()), (&[(Ok(7), 200), (Ok(7), 200)][..], 2));
}

#[tokio::test(start_paused = true)]
async fn calls_through_different_breakers_or_keys_are_not_equal() {
    #[resilient(breaker = breaker, key = host, coalesce(skip(db, breaker, host)))]
    async fn status(db: &Db, breaker: &Breaker, host: &str) -> Result<u32, Fault> {
        Ok(db.query().await)
    }

    let (db, one, other) = (Db::default(), one_slot(), one_slot());
    let calls = [(&one, "a"), (&one, "b"), (&other, "a"), (&one, "a")];
    let all = join_all(calls.map(|(breaker, host)| status(&db, breaker, host))).await;
    assert_eq!(all, [Ok(1), Ok(2), Ok(3), Ok(1)]);
}

/// Its first query hangs.
async fn unlucky(db: &Db) -> Result<u32, Fault> {
    if db.queries() == 0 {
        db.begin();
        std::future::pending::<()>().await;
    }
    Ok(db.query().await)
}

#[tokio::test(start_paused = true)]
async fn one_hedge_answers_for_all() {
    #[resilient(hedge = "50ms", coalesce(skip(db)))]
    async fn hedged(db: &Db) -> Result<u32, Fault> {
        unlucky(db).await
    }

    let db = Db::default();
    assert_eq!(join_all((0..9).map(|_| at(0, hedged(&db)))).await, vec![(Ok(2), 150); 9]);
}

#[tokio::test(start_paused = true)]
async fn the_retries_and_hedges_of_callers_share_a_new_run() {
    #[resilient(coalesce(skip(db)))]
    async fn shared(db: &Db) -> Result<u32, Fault> {
        unlucky(db).await
    }

    for policy in
        [Policy::new().timeout(ms(150)).retries(1).backoff(ms(0)), Policy::new().hedge(ms(150))]
    {
        let db = Db::default();
        let mut hung = started(shared(&db)).await;
        let callers = join_all((0..5).map(|_| at(0, policy.call(|| shared(&db)))));
        let all = tokio::select! { _ = &mut hung => unreachable!(), all = callers => all };
        assert_eq!(all, vec![(Ok(2), 250); 5]);
    }
}

#[cfg(feature = "full")]
#[tokio::test(start_paused = true)]
async fn a_shared_value_is_stored_and_a_shared_failure_serves_it_stale() {
    #[resilient(timeout = "1s", coalesce(skip(db, cache)))]
    #[fallback(stale = cache, key = id)]
    async fn price(
        db: &Db,
        cache: &resilient::StaleCache<u32, u32>,
        id: u32,
    ) -> Result<u32, Fault> {
        Some(db.query().await).filter(|number| *number == 1).ok_or(DOWN)
    }

    let (db, cache) = (Db::default(), resilient::StaleCache::new(9, secs(60)));
    for is_stale in [false, true] {
        for (value, report) in
            join_all((0..3).map(|_| resilient::report(price(&db, &cache, 7)))).await
        {
            assert_eq!((value, report.stale_age().is_some()), (Ok(1), is_stale));
        }
    }
    assert_eq!(db.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_hung_run_does_not_keep_its_key_from_later_callers() {
    #[resilient(coalesce(skip(db)))]
    async fn endless(db: Db) -> Result<u32, Fault> {
        unlucky(&db).await
    }

    for (limit, comes) in [(ms(500), 1_100), (secs(600), 10_100)] {
        let (_guard, db) = (isolate(), Db::default());
        tokio::spawn(endless(db.clone()));
        let later = async || deadline::within(limit, endless(db.clone())).await.unwrap();
        assert_eq!(
            join_all((0..9).map(|_| at(comes, later()))).await,
            vec![(Ok(2), comes + 100); 9]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_high_runner_that_leaves_hands_over_although_a_low_one_is_queued() {
    let (db, breaker) = (Db::default(), one_slot());
    let call = |priority, id| limited(&db, &breaker, priority, 0, id);
    let crowd = join_all((100..110).chain([7]).map(|id| call(Priority::Low, id)));
    let leaves = at(1, timeout(ms(95), call(Priority::High, 7)));
    // It is polled only when it is woken, as in a task of its own.
    let mut stays = stream::FuturesUnordered::from_iter([at(2, call(Priority::High, 7))]);
    assert_eq!(tokio::join!(crowd, leaves, stays.next()).2, Some((Ok(7), 200)));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_follows_its_callers_deadline_as_a_running_body_would() {
    #[resilient(coalesce(skip(db)))]
    async fn cannot_be_stopped(db: &Db) -> Result<u32, std::convert::Infallible> {
        Ok(db.query().await)
    }

    let (_guard, db) = (isolate(), Db::default());
    let _runner = started(cannot_be_stopped(&db)).await;
    assert!(deadline::within(ms(50), cannot_be_stopped(&db)).await.is_err());

    let mut waiter = Box::pin(at(0, read(&db, 7)));
    let callers = async {
        assert!(
            deadline::within(ms(50), async { futures_util::poll!(&mut waiter) })
                .await
                .unwrap()
                .is_pending()
        );
        deadline::within(ms(500), waiter).await.unwrap()
    };
    assert_eq!(tokio::join!(read(&db, 7), callers).1, (Ok(2), 100));
}
