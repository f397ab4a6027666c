use crate::prelude::*;

fn hosts(max_keys: u32) -> Breaker {
    owned(BreakerConfig::classic().min_calls(2).max_keys(max_keys))
}

#[tokio::test(start_paused = true)]
async fn one_bad_host_does_not_open_the_rest() {
    #[resilient(breaker = breaker, key = host)]
    async fn get(breaker: &Breaker, host: &str) -> Result<(), Fault> {
        if host == "bad" { Err(DOWN) } else { Ok(()) }
    }

    let breaker = hosts(10);
    for _ in 0..3 {
        get(&breaker, "bad").await.unwrap_err();
        get(&breaker, "good").await.unwrap();
    }
    let by_policy = Policy::new().breaker(&breaker).key("bad");
    assert_eq!(stopped(by_policy.call(|| after(ms(1), Ok(()))).await), Some(ErrorKind::Open));

    let _running = breaker.for_key("good").try_acquire().unwrap();
    let stats = breaker.stats();
    assert_eq!(
        (stats.state(), stats.keys(), stats.open_keys(), stats.in_flight()),
        (State::Closed, 2, 1, 1)
    );
    for counts in [stats.window(), stats.total()] {
        assert_eq!((counts.succeeded(), counts.failed(), counts.refused()), (3, 2, 2));
    }
    assert_eq!(breaker.for_key("bad").stats().total().succeeded(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_evicts_neither_an_open_key_nor_a_busy_or_a_popular_one() {
    let breaker = hosts(100);
    feed(&breaker.for_key("open"), "FF");
    let running = breaker.for_key("busy").try_acquire().unwrap();
    for key in 0..5_000 {
        feed(&breaker.for_key(key), "S");
        feed(&breaker.for_key("popular"), "S");
    }
    running.record(Verdict::failure());
    assert_eq!((breaker.stats().keys(), breaker.for_key("open").state()), (100, State::Open));
    assert_eq!(breaker.for_key("busy").stats().window().failed(), 1);
    assert_eq!(breaker.for_key("popular").stats().window().succeeded(), 5_000);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_to_evict_new_keys_share_the_named_breaker() {
    let breaker = hosts(2);
    for key in ["a", "b", "c"] {
        feed(&breaker.for_key(key), "FF");
    }
    assert_eq!(
        (breaker.state(), breaker.for_key("d").state(), breaker.stats().keys()),
        (State::Open, State::Open, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn the_search_for_a_place_moves_on_past_open_keys() {
    let breaker = hosts(101);
    (0..100).for_each(|key| feed(&breaker.for_key(key), "FF"));
    breaker.for_key("closed");
    breaker.for_key("first try");
    feed(&breaker.for_key("second try"), "FF");
    assert_eq!((breaker.state(), breaker.stats().open_keys()), (State::Closed, 101));
}

#[tokio::test(start_paused = true)]
async fn settings_mode_and_reset_reach_the_keys() {
    let breaker = hosts(10);
    (0..9).for_each(|key| feed(&breaker.for_key(key), "S"));
    feed(&breaker.for_key("open"), "FF");
    let smaller = BreakerConfig::classic().max_keys(3);
    breaker.configure(smaller.clone()).unwrap();
    let open = breaker.for_key("open");
    assert_eq!((breaker.stats().keys(), open.state(), open.config()), (3, State::Open, smaller));

    breaker.reset();
    assert_eq!(open.state(), State::Closed);
    breaker.configure(BreakerConfig::classic()).unwrap();
    breaker.set_mode(Mode::ForcedOpen);
    assert_eq!([open.state(), breaker.for_key("new").state()], [State::Open; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_lowered_limit_holds_for_later_keys() {
    let breaker = hosts(10);
    (0..10).for_each(|key| feed(&breaker.for_key(key), "S"));
    breaker.configure(BreakerConfig::classic().max_keys(3)).unwrap();
    (10..20).for_each(|key| feed(&breaker.for_key(key), "S"));
    assert_eq!((breaker.stats().keys(), breaker.for_key(19).stats().total().succeeded()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_long_key_is_cut_but_still_told_apart() {
    let _guard = isolate();
    let mut transitions = resilient::transitions();
    let breaker = hosts(10);
    let long = format!("x{}", "é".repeat(10_000));
    feed(&breaker.for_key(format_args!("{long}{}", 1)), "FF");
    assert_eq!(
        [1, 2].map(|end| breaker.for_key(format!("{long}{end}")).state()),
        [State::Open, State::Closed]
    );
    let transition = transitions.try_recv().unwrap();
    assert_eq!(transition.key().unwrap().split_once('…').unwrap().0, &long[..127]);

    let longest_whole = "x".repeat(128);
    feed(&breaker.for_key(&longest_whole), "FF");
    assert_eq!(transitions.try_recv().unwrap().key(), Some(&*longest_whole));

    let half = "y".repeat(100);
    feed(&breaker.for_key(format_args!("{half}{half}")), "FF");
    assert_eq!(breaker.for_key(half.repeat(2)).state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn an_open_key_that_nobody_asks_for_makes_room_unless_it_was_forced() {
    let breaker = hosts(3);
    for key in ["gone", "still asked for"] {
        feed(&breaker.for_key(key), "FF");
    }
    breaker.for_key("forced").set_mode(Mode::ForcedOpen);
    advance(secs(599)).await;
    breaker.for_key("still asked for");
    advance(secs(1)).await;

    feed(&breaker.for_key("newly dead"), "FF");
    feed(&breaker.for_key("healthy"), "S");
    assert_eq!((breaker.state(), breaker.stats().open_keys()), (State::Closed, 3));
    let has_history = |key| breaker.for_key(key).stats().last_transition().is_some();
    assert_eq!(["gone", "still asked for", "forced"].map(has_history), [false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn dead_keys_leave_a_live_one_the_budget_that_it_needs() {
    let _guard = isolate();
    let host = |number: usize| Policy::new().retries(3).backoff(ms(1)).breaker("hosts").key(number);
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..30 {
        // The live host comes last at first, when the dead ones have no history yet.
        let mut order: Vec<usize> = (0..20).rev().collect();
        if round > 0 {
            rng.shuffle(&mut order);
        }
        for number in order {
            let (failures, attempts) =
                ([1, 0, 0, 0, 0, 0, 0, 0].get(number).unwrap_or(&99), Attempts::default());
            let body = || async { if attempts.start() > *failures { Ok(()) } else { Err(DOWN) } };
            assert_eq!(
                host(number).call(body).await.is_ok(),
                number < 8,
                "round {round}, host {number}"
            );
            sleep(ms(500)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn failing_keys_share_half_the_reserve_and_a_part_of_their_own_calls() {
    let breaker = Breaker::new(fresh_name(), BreakerConfig::classic().min_calls(9_999)).unwrap();
    let policy = Policy::new().retries(2).backoff(Duration::ZERO).breaker(&breaker);
    let (live, dead, attempts) =
        (policy.clone().key("live"), policy.key("dead"), Attempts::default());
    for _ in 0..2_000 {
        live.call(|| async { Ok::<_, Fault>(()) }).await.unwrap();
    }
    feed(&breaker.for_key("dead"), "FF");
    for _ in 0..100 {
        let fail = || attempts.fail(DOWN);
        dead.call_with(|_| Verdict::failure().retry(), fail).await.unwrap_err();
    }
    assert_eq!(attempts.count(), 100 + 10 + 10);
}

#[tokio::test(start_paused = true)]
async fn the_keys_that_have_an_adaptive_limit_are_counted() {
    let (breaker, attempts) = (owned(BreakerConfig::new().min_calls(999)), Attempts::default());
    for key in ["a", "b"] {
        let policy = Policy::new().timeout(ms(100)).breaker(&breaker).key(key);
        for _ in 0..10 {
            policy.call(|| attempts.hang()).await.unwrap_err();
        }
    }
    breaker.for_key("c");
    assert_eq!((breaker.stats().limited_keys(), breaker.stats().limit()), (2, None));
}

#[tokio::test(start_paused = true)]
async fn failing_keys_take_no_more_than_half_of_the_budget() {
    let breaker = Breaker::new(fresh_name(), BreakerConfig::classic().min_calls(9_999)).unwrap();
    let (dead, attempts) = (
        Policy::new().retries(2).backoff(Duration::ZERO).breaker(&breaker).key("dead"),
        Attempts::default(),
    );
    feed(&breaker.for_key("dead"), "FF");
    for _ in 0..100 {
        dead.call_with(|_| Verdict::failure().retry(), || attempts.fail(DOWN)).await.unwrap_err();
    }
    assert_eq!(attempts.count(), 100 + 30 / 2);
}

#[tokio::test(start_paused = true)]
async fn a_key_s_waiters_are_counted_and_released_when_it_opens() {
    let breaker = owned(BreakerConfig::new().max_rate(1, secs(2)).consecutive_failures(1));
    let (policy, clock) = (Policy::new().breaker(&breaker).key("a"), Attempts::default());
    let calls =
        futures_util::future::join_all((0..3).map(|_| policy.call(|| after(ms(10), Err(DOWN)))));
    let calls = started(calls).await;
    assert_eq!(breaker.stats().waiting(), 2);
    assert_eq!(
        Vec::from_iter(calls.await.into_iter().map(stopped)),
        [None, Some(ErrorKind::Open), Some(ErrorKind::Open)]
    );
    assert_eq!(clock.elapsed_ms(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_list_over_several_keys_outlasts_a_blip_on_all_of_them() {
    let policy = Policy::new().retries(3).jitter(false).breaker(fresh_name());
    let clock = Attempts::default();
    let request = || after(ms(5), if clock.elapsed_ms() < 200 { Err(DOWN) } else { Ok(()) });
    let jobs = (0..24).map(async |job| policy.clone().key(job % 3).call(request).await);
    assert_eq!(futures_util::future::join_all(jobs).await.iter().flatten().count(), 24);
}

#[tokio::test(start_paused = true)]
async fn a_key_s_own_settings_outlast_its_eviction_a_full_table_and_its_parent_s_configure() {
    let (breaker, cap) = (hosts(2), BreakerConfig::new().max_cost(100, secs(60)));
    breaker.for_key("capped").configure(cap.clone()).unwrap();
    breaker.configure(BreakerConfig::new().max_keys(2)).unwrap();
    assert_eq!(breaker.for_key("capped").config(), cap);
    (0..9).for_each(|key| drop(breaker.for_key(key)));
    let _in_use = ["a", "b"].map(|key| breaker.for_key(key));
    assert_eq!(breaker.for_key("capped").stats().cost_left(), Some(100));

    breaker.for_key("capped").configure(BreakerConfig::new()).unwrap();
    breaker.configure(BreakerConfig::classic()).unwrap();
    assert_eq!(breaker.for_key("capped").config(), BreakerConfig::classic());
}
