use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn by_default_it_opens_at_half_of_twenty_calls() {
    let breaker = owned(BreakerConfig::classic());
    feed(&breaker, &"SF".repeat(9));
    feed(&breaker, "S");
    assert_eq!(breaker.state(), State::Closed);
    feed(&breaker, "F");
    assert_eq!((breaker.state(), reason(&breaker)), (State::Open, Some(Reason::FailureRate)));
}

#[tokio::test(start_paused = true)]
async fn a_success_is_judged_too() {
    let breaker = owned(BreakerConfig::classic().min_calls(4).failure_rate(0.75));
    feed(&breaker, "FFF");
    assert_eq!(breaker.state(), State::Closed);
    feed(&breaker, "S");
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_reached_exactly_despite_rounding() {
    let breaker = owned(BreakerConfig::classic().min_calls(100).failure_rate(0.07));
    feed(&breaker, &("S".repeat(93) + &"F".repeat(7)));
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_never_polls_its_body_and_stays_out_of_the_window() {
    #[resilient(timeout = "1s", retries = 3, breaker = "db")]
    async fn query(attempts: &Attempts) -> Result<(), Fault> {
        attempts.hang().await
    }

    let _guard = isolate();
    let breaker = configured("db", BreakerConfig::classic().min_calls(2));
    feed(&breaker, "FF");
    let attempts = Attempts::default();
    assert_eq!(stopped(query(&attempts).await), Some(ErrorKind::Open));
    assert_eq!((attempts.count(), attempts.elapsed_ms()), (0, 0));
    assert_eq!(breaker.stats().window().failed(), 2);
    let budget = resilient::budget("db").stats();
    assert_eq!((budget.first_attempts(), budget.retries()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn ignored_results_are_not_counted() {
    let breaker = owned(BreakerConfig::classic().min_calls(2));
    feed(&breaker, "FIIII");
    assert_eq!(breaker.state(), State::Closed);
    feed(&breaker, "F");
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn an_idle_window_is_empty() {
    for windows in [1, 2, 1_000] {
        let breaker = owned(BreakerConfig::classic());
        feed(&breaker, "SSSFF");
        advance(secs(30 * windows)).await;
        let window = breaker.stats().window();
        assert_eq!((window.succeeded(), window.failed()), (0, 0), "after {windows}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_window_rolls_a_tenth_at_a_time() {
    let breaker = owned(BreakerConfig::classic().window(secs(10)));
    for step in 1..=25 {
        feed(&breaker, "SS");
        assert_eq!(breaker.stats().window().succeeded(), 2 * step.min(10));
        advance(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_count_window_keeps_the_last_calls_however_old() {
    let breaker = owned(BreakerConfig::classic().window_calls(4).min_calls(4).failure_rate(0.75));
    feed(&breaker, "FFSSSSFF");
    advance(secs(3_600)).await;
    assert_eq!((breaker.state(), breaker.stats().window().failed()), (State::Closed, 2));
    feed(&breaker, "F");
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn slow_successes_open_it() {
    let breaker = owned(BreakerConfig::classic().min_calls(5).slow_calls(secs(2), 0.6));
    for delay in [1_999, 2_000, 0, 2_000] {
        call(&breaker, ms(delay), Ok(())).await.unwrap();
    }
    assert_eq!((breaker.state(), breaker.stats().window().slow()), (State::Closed, 2));
    call(&breaker, secs(3), Ok(())).await.unwrap();
    assert_eq!(reason(&breaker), Some(Reason::SlowCallRate));
}

#[tokio::test]
async fn a_body_that_blocks_without_suspending_is_slow_too() {
    let breaker = owned(BreakerConfig::classic().min_calls(1).slow_calls(ms(1), 1.0));
    let blocking = || async {
        std::thread::sleep(ms(2));
        Ok::<_, Fault>(())
    };
    Policy::new().breaker(&breaker).call(blocking).await.unwrap();
    assert_eq!(reason(&breaker), Some(Reason::SlowCallRate));
}

#[tokio::test(start_paused = true)]
async fn consecutive_failures_open_a_quiet_breaker() {
    let breaker = owned(BreakerConfig::classic().consecutive_failures(3));
    feed(&breaker, "FFSFIF");
    advance(secs(600)).await;
    assert_eq!(breaker.state(), State::Closed);
    feed(&breaker, "F");
    assert_eq!(reason(&breaker), Some(Reason::ConsecutiveFailures));
}

/// After 30 s of health at 100 calls a second, how long failures take to open it.
async fn ms_to_open(config: BreakerConfig, failures: u64) -> Option<u64> {
    let breaker = owned(config);
    for _ in 0..3_000 {
        feed(&breaker, "S");
        advance(ms(10)).await;
    }
    for failure in 0..failures {
        feed(&breaker, "F");
        if breaker.state() == State::Open {
            assert_eq!(reason(&breaker), Some(Reason::Outage));
            return Some(failure * 10);
        }
        advance(ms(10)).await;
    }
    None
}

#[tokio::test(start_paused = true)]
async fn a_total_outage_opens_it_in_a_tenth_of_the_window_and_a_blip_does_not() {
    assert_eq!(ms_to_open(BreakerConfig::classic(), 1_000).await, Some(3_000));
    assert_eq!(ms_to_open(BreakerConfig::classic().window(secs(10)), 1_000).await, Some(1_000));
    assert_eq!(ms_to_open(BreakerConfig::classic().window_calls(2_000), 1_000).await, Some(3_000));
    assert_eq!(ms_to_open(BreakerConfig::classic(), 290).await, None);
}

#[tokio::test(start_paused = true)]
async fn results_from_before_it_opened_do_not_restart_the_cooldown() {
    let _guard = isolate();
    let mut transitions = resilient::transitions();
    let breaker = owned(BreakerConfig::classic().min_calls(5).failure_rate(0.25));
    let mut permits: Vec<_> = (0..20).map(|_| breaker.try_acquire().unwrap()).collect();
    permits.drain(..5).for_each(|permit| permit.record(Verdict::failure()));
    advance(secs(4)).await;
    permits.into_iter().for_each(|permit| permit.record(Verdict::failure()));

    assert_eq!(breaker.try_acquire().unwrap_err().retry_after(), Some(secs(1)));
    assert_eq!(std::iter::from_fn(|| transitions.try_recv()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn forced_open_refuses_until_it_is_lifted() {
    let breaker = owned(BreakerConfig::classic());
    breaker.set_mode(Mode::ForcedOpen);
    advance(secs(3_600)).await;
    breaker.reset();
    let refusal = breaker.try_acquire().unwrap_err();
    assert_eq!(
        (breaker.state(), refusal.kind(), refusal.retry_after()),
        (State::Open, ErrorKind::Open, None)
    );

    breaker.set_mode(Mode::Automatic);
    assert_eq!((breaker.state(), reason(&breaker)), (State::Closed, Some(Reason::ModeChanged)));
}

#[tokio::test(start_paused = true)]
async fn observing_reports_but_refuses_nothing() {
    let breaker = owned(BreakerConfig::classic().min_calls(2).max_concurrent(1).probes(1));
    breaker.set_mode(Mode::Observe);
    let attempts = Attempts::default();
    let result = Policy::new().breaker(&breaker).retries(3).call(|| attempts.fail(DOWN)).await;
    assert_eq!((result, attempts.count(), breaker.state()), (Err(DOWN), 4, State::Open));

    advance(secs(5)).await;
    let probe = breaker.try_acquire().unwrap();
    feed(&breaker, "FS");
    assert_eq!(breaker.state(), State::HalfOpen);
    probe.record(Verdict::healthy());
    assert_eq!((breaker.state(), breaker.stats().total().failed()), (State::Closed, 5));
}

#[tokio::test(start_paused = true)]
async fn reset_closes_it_and_discards_results_on_their_way() {
    let breaker = owned(BreakerConfig::classic().min_calls(1).failure_rate(0.3));
    let earlier = [(); 2].map(|()| breaker.try_acquire().unwrap());
    feed(&breaker, "F");
    breaker.reset();
    let [success, failure] = earlier;
    success.record(Verdict::healthy());
    failure.record(Verdict::failure());
    let window = breaker.stats().window();
    assert_eq!((window.succeeded(), window.failed()), (0, 0));
    assert_eq!((breaker.state(), reason(&breaker)), (State::Closed, Some(Reason::Reset)));
}

#[test]
fn one_breaker_serves_two_runtimes_whose_clocks_disagree() {
    let runtime = |paused| {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(paused)
            .build()
            .unwrap()
    };
    let (paused, real) = (runtime(true), runtime(false));
    let breaker = owned(BreakerConfig::classic().min_calls(1_000).window_calls(1_000));
    for _ in 0..5 {
        paused.block_on(call(&breaker, secs(3_600), Ok(()))).unwrap();
        real.block_on(call(&breaker, ms(1), Err(DOWN))).unwrap_err();
    }
    let window = breaker.stats().window();
    assert_eq!((window.succeeded(), window.failed()), (5, 5));
}

#[test]
fn threads_whose_timestamps_cross_are_counted_once_each() {
    let breaker = owned(BreakerConfig::classic().failure_rate(1.0).window(secs(3_600)));
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| feed(&breaker, &"SSSF".repeat(500)));
        }
    });
    let window = breaker.stats().window();
    assert_eq!((window.succeeded(), window.failed()), (6_000, 2_000));
}

#[tokio::test(start_paused = true)]
async fn errors_in_a_row_open_it_only_if_as_few_attempts_are_still_running() {
    for (running, expected) in [(2, State::Open), (3, State::Closed)] {
        let breaker = owned(BreakerConfig::classic().consecutive_failures(2));
        let _running: Vec<_> = (0..running).map(|_| breaker.try_acquire().unwrap()).collect();
        feed(&breaker, "FF");
        assert_eq!(breaker.state(), expected);
    }
}
