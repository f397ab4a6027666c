use crate::prelude::*;

#[test]
fn a_bad_setting_is_named_with_its_range_and_changes_nothing() {
    let new = BreakerConfig::new;
    let breaker = owned(new().probes(7));
    for (config, message) in [
        (
            new().failure_rate(f64::NAN),
            "`failure_rate` is NaN, but must be above 0 and at most 1 (for 50%, write 0.5)",
        ),
        (
            new().failure_rate(50.0),
            "`failure_rate` is 50.0, but must be above 0 and at most 1 (for 50%, write 0.5)",
        ),
        (
            new().slow_calls(secs(1), 0.0),
            "`slow_calls.rate` is 0.0, but must be above 0 and at most 1 (for 50%, write 0.5)",
        ),
        (new().slow_calls(secs(0), 0.5), "`slow_calls.over` is 0ns, but must be above zero"),
        (new().probes(0), "`probes` is 0, but must be from 1 to 10000"),
        (new().min_calls(0), "`min_calls` is 0, but must be at least 1"),
        (
            new().window_calls(5).min_calls(10),
            "`min_calls` is 10, but must be at most `window_calls`, which is 5",
        ),
        (
            new().window_calls(u32::MAX),
            "`window_calls` is 4294967295, but must be from 1 to 1000000",
        ),
        (new().window(secs(0)), "`window` is 0ns, but must be at least 1ms"),
        (new().cooldown(secs(0)), "`cooldown` is 0ns, but must be above zero"),
        (
            new().max_cooldown(ms(1)),
            "`max_cooldown` is 1ms, but must be at least `cooldown`, which is 100ms",
        ),
        (new().consecutive_failures(0), "`consecutive_failures` is 0, but must be at least 1"),
        (new().max_concurrent(0), "`max_concurrent` is 0, but must be at least 1"),
        (
            new().max_rate(0, secs(1)),
            "`max_rate` is 0/1s, but must be at least one attempt, in a time from 1ms to a year",
        ),
        (
            new().max_rate(1, secs(0)),
            "`max_rate` is 1/0ns, but must be at least one attempt, in a time from 1ms to a year",
        ),
        (new().burst(5), "`burst` is 5, but must be left out, or given with a `max_rate`"),
        (
            new().max_rate(1, secs(1)).burst(0),
            "`burst` is 0, but must be at least 1, and at most a year's attempts",
        ),
        (
            new().max_rate(1, secs(1)).burst(u32::MAX),
            "`burst` is 4294967295, but must be at least 1, and at most a year's attempts",
        ),
        (new().max_keys(0), "`max_keys` is 0, but must be at least 1"),
    ] {
        let error = breaker.configure(config.clone()).unwrap_err();
        assert_eq!(error.to_string(), format!("breaker \"db\": {message}"));
        assert_eq!(Breaker::new("db", config).unwrap_err(), error);
        assert_eq!(breaker.config(), new().probes(7));
    }

    let _guard = isolate();
    for ratio in [f64::NAN, -0.1, 50.0] {
        let error =
            resilient::budget("db").configure(BudgetConfig::new().ratio(ratio)).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!(
                "budget \"db\": `ratio` is {ratio:?}, but must be from 0 to 10 (for 10%, write 0.1)"
            )
        );
        assert_eq!(resilient::budget("db").config(), BudgetConfig::new());
    }
}

#[tokio::test(start_paused = true)]
async fn new_settings_reach_a_call_site_in_use_and_keep_the_state() {
    #[resilient(breaker = name)]
    async fn query(name: &'static str) -> Result<(), Fault> {
        Err(DOWN)
    }

    // Not isolated, so that the call site uses its cached handle.
    assert_eq!(query("live").await, Err(DOWN));
    let breaker = configured("live", BreakerConfig::new().min_calls(2));
    assert_eq!(query("live").await, Err(DOWN));
    breaker.configure(BreakerConfig::new().cooldown(secs(60))).unwrap();
    assert_eq!(stopped(query("live").await), Some(ErrorKind::Open));
    assert_eq!(breaker.try_acquire().unwrap_err().retry_after(), Some(secs(60)));
    assert_eq!(query("live's neighbour").await, Err(DOWN));
}

#[tokio::test(start_paused = true)]
async fn a_resized_window_keeps_what_fits() {
    let breaker = owned(BreakerConfig::new().window(secs(100)));
    for _ in 0..12 {
        advance(secs(10)).await;
        feed(&breaker, "S");
    }
    let kept = |config: BreakerConfig| {
        breaker.configure(config.min_calls(2)).unwrap();
        breaker.stats().window().succeeded()
    };
    assert_eq!(kept(BreakerConfig::new().window(secs(200))), 10);
    assert_eq!(kept(BreakerConfig::new().window(secs(30))), 3);
    assert_eq!(kept(BreakerConfig::new().window_calls(9)), 0);
    feed(&breaker, "SSSSS");
    assert_eq!(kept(BreakerConfig::new().window_calls(4)), 4);
    assert_eq!(kept(BreakerConfig::new().window(secs(30))), 0);
}

#[cfg(feature = "hooks")]
#[test]
fn isolation_nests_and_an_owned_breaker_is_not_the_registry_s() {
    let _outer = isolate();
    resilient::breaker("db").set_mode(Mode::ForcedOpen);
    assert_eq!(owned(BreakerConfig::new()).state(), State::Closed);
    let inner = isolate();
    assert_eq!(resilient::breaker("db").state(), State::Closed);
    drop(inner);
    assert_eq!(resilient::breaker("db").state(), State::Open);
}

#[test]
fn a_rate_and_its_burst_may_each_span_a_year_and_no_more() {
    let year = secs(366 * 24 * 60 * 60);
    let is_valid = |attempts, per, burst| {
        Breaker::new("db", BreakerConfig::new().max_rate(attempts, per).burst(burst)).is_ok()
    };
    assert!(is_valid(1, year, 1) && !is_valid(1, year + ms(1), 1));
    assert!(is_valid(4, year, 4) && !is_valid(4, year, 5));
}

#[test]
fn settings_are_equal_if_they_mean_the_same() {
    assert_eq!(BreakerConfig::new().probes(1).min_calls(20), BreakerConfig::new());
    assert_ne!(BreakerConfig::new().probes(4), BreakerConfig::new());
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_checked_by_the_attribute_s_rules_and_logs_what_is_wrong() {
    let new = Policy::new;
    for (policy, problem) in [
        (new().timeout(ms(0)), "a `timeout` of zero"),
        (new().deadline(ms(0)), "a `deadline` of zero"),
        (new().timeout(secs(2)).deadline(secs(1)), "longer than `deadline`"),
        (new().retries(1).backoff(secs(2)).max_backoff(secs(1)), "longer than `max_backoff`"),
        (new().deadline(secs(1)).hedge(secs(1)), "never start before the `deadline`"),
        (new().timeout(secs(1)).hedge(secs(1)), "never start before the `timeout`"),
        (new().hedge(resilient::Hedge::P95), "needs a `breaker`"),
    ] {
        let (logs, policy) = (Logs::capture(), policy.name(problem));
        assert!(policy.check().unwrap_err().to_string().contains(problem));
        for _ in 0..2 {
            drop(policy.call(|| after(ms(0), Ok(()))).await);
        }
        assert_eq!(logs.with("this policy is wrong").len(), 1, "{problem}");
    }
    new().timeout(secs(1)).deadline(secs(1)).hedge(ms(999)).check().unwrap();
}
