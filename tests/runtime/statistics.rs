use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn everything_is_counted_in_the_window_and_since_the_start() {
    #[resilient(timeout = "1s", retries = 9, breaker = "db", fallback = Ok(()))]
    async fn hang() -> Result<(), Fault> {
        std::future::pending().await
    }

    let _guard = isolate();
    let breaker = configured("db", BreakerConfig::new().slow_calls(ms(500), 1.0));
    resilient::budget("db").configure(BudgetConfig::new().reserve(2)).unwrap();
    hang().await.unwrap();
    feed(&breaker, "SSSSSFIIIIII");
    call(&breaker, ms(500), Ok(())).await.unwrap();
    (0..7).for_each(|_| drop(breaker.try_acquire()));
    breaker.set_mode(Mode::ForcedOpen);
    hang().await.unwrap();

    let figures = |counts: resilient::Counts| {
        let ends = [counts.succeeded(), counts.failed(), counts.ignored(), counts.cut_short()];
        (
            ends,
            [counts.slow(), counts.timed_out()],
            [counts.refused(), counts.retried(), counts.denied(), counts.fell_back()],
        )
    };
    let expected = ([6, 4, 6, 7], [4, 3], [1, 2, 1, 2]);
    assert_eq!(
        [figures(breaker.stats().window()), figures(breaker.stats().total())],
        [expected; 2]
    );
    advance(secs(30)).await;
    assert_eq!(
        (breaker.stats().window(), figures(breaker.stats().total())),
        (Default::default(), expected)
    );
    assert_eq!(breaker.stats().last_transition(), Some((Reason::ModeChanged, secs(30))));
    assert_eq!(breaker.stats().mode().to_string(), "forced-open");
}

#[tokio::test(start_paused = true)]
async fn counts_leave_the_window_when_their_own_step_does() {
    let breaker = owned(BreakerConfig::new());
    breaker.configure(BreakerConfig::new().window(secs(10))).unwrap();
    for _ in 0..15 {
        advance(secs(1)).await;
        feed(&breaker, "I");
    }
    assert_eq!(breaker.stats().window().ignored(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_leaves_a_count_window_when_its_call_does() {
    let breaker = owned(BreakerConfig::new().window_calls(20));
    let policy = Policy::new().timeout(ms(1)).breaker(&breaker);
    policy.call(|| after(secs(1), Ok(()))).await.unwrap_err();
    feed(&breaker, &"S".repeat(20));
    assert_eq!((breaker.stats().window().timed_out(), breaker.stats().total().timed_out()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn successes_are_counted_exactly_however_many_or_long() {
    for (calls, latency) in [(40_000, ms(0)), (5, secs(600)), (5, secs(2_000))] {
        let breaker = owned(BreakerConfig::new());
        record(&breaker, calls, latency).await;
        assert_eq!(breaker.stats().window().succeeded(), calls as u64);
    }
}

async fn record(breaker: &Breaker, calls: usize, latency: Duration) {
    let permits: Vec<_> = (0..calls).map(|_| breaker.try_acquire().unwrap()).collect();
    advance(latency).await;
    permits.into_iter().for_each(|permit| permit.record(Verdict::healthy()));
}

fn is_near(measured: Option<Duration>, expected: Duration) -> bool {
    measured.is_some_and(|measured| measured.abs_diff(expected) <= expected.mul_f64(0.07))
}

#[tokio::test(start_paused = true)]
async fn a_percentile_is_within_seven_percent_at_any_scale() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let latency = Duration::from_micros(2f64.powf(random.f64() * 31.0) as u64);
        let breaker = owned(BreakerConfig::new());
        record(&breaker, 1, latency).await;
        assert!(
            is_near(breaker.stats().p50(), latency),
            "{latency:?}: {:?}",
            breaker.stats().p50()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_p99_suggests_limits_once_there_are_enough_calls() {
    let breaker = owned(BreakerConfig::new());
    assert_eq!(breaker.stats().p99(), None);
    record(&breaker, 97, ms(10)).await;
    record(&breaker, 2, ms(200)).await;
    assert_eq!(breaker.stats().suggested_timeout(), None);
    record(&breaker, 1, secs(9)).await;
    let stats = breaker.stats();
    assert!(is_near(stats.p50(), ms(10)) && is_near(stats.p99(), ms(200)), "{stats:?}");
    assert!(
        is_near(stats.suggested_slow_threshold(), ms(400))
            && is_near(stats.suggested_timeout(), ms(800))
    );
}

#[tokio::test(start_paused = true)]
async fn percentiles_forget_only_what_is_old_and_outnumbered() {
    for (calls, pause, p99) in [(1_000, 61, ms(10)), (100, 61, ms(500)), (1_000, 2, ms(500))] {
        let breaker = owned(BreakerConfig::new());
        for latency in [500, 10, 10] {
            record(&breaker, calls, ms(latency)).await;
            advance(secs(pause)).await;
            breaker.stats();
        }
        assert!(is_near(breaker.stats().p99(), p99), "{calls} calls every {pause} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_goes_quiet_keeps_its_percentiles() {
    let breaker = owned(BreakerConfig::new());
    record(&breaker, 1_000, ms(10)).await;
    for _ in 0..3 {
        advance(secs(61)).await;
        assert!(is_near(breaker.stats().p99(), ms(10)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_empties_the_slow_calls_in_the_window_too() {
    let breaker = owned(BreakerConfig::new().slow_calls(ms(5), 1.0));
    record(&breaker, 2, ms(5)).await;
    breaker.reset();
    assert_eq!((breaker.stats().window().slow(), breaker.stats().total().slow()), (0, 2));
}
