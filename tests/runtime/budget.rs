use crate::prelude::*;

#[resilient(retries = 3, backoff = "0s", budget = name)]
async fn failing(name: &'static str, attempts: &Attempts) -> Result<(), Fault> {
    attempts.fail(DOWN).await
}

async fn attempts_of(calls: usize, name: &'static str) -> usize {
    let attempts = Attempts::default();
    for _ in 0..calls {
        assert_eq!(failing(name, &attempts).await, Err(DOWN));
    }
    attempts.count()
}

#[tokio::test(start_paused = true)]
async fn a_thousand_failing_calls_cause_1120_attempts() {
    let _guard = isolate();
    assert_eq!(attempts_of(1_000, "orders").await, 1_120);
    let stats = resilient::budget("orders").stats();
    assert_eq!((stats.first_attempts(), stats.retries(), stats.available()), (1_000, 120, 0));
    assert_eq!((stats.total_retries(), stats.total_denied()), (120, 994));
}

#[tokio::test(start_paused = true)]
async fn a_drained_budget_starves_no_other() {
    // Not isolated, so that the call site's own cache meets a second name.
    attempts_of(100, "drained").await;
    assert_eq!(attempts_of(1, "untouched").await, 4);
}

#[tokio::test(start_paused = true)]
async fn healthy_traffic_or_time_refills_it() {
    let _guard = isolate();
    attempts_of(100, "orders").await;
    let healthy = Policy::new().retries(3).budget("orders");
    for _ in 0..20 {
        healthy.call(|| async { Ok::<_, Fault>(()) }).await.unwrap();
    }
    assert_eq!(attempts_of(1, "orders").await, 3);

    advance(ms(9_999)).await;
    assert_eq!(resilient::budget("orders").stats().available(), 0);
    advance(ms(1)).await;
    assert_eq!(attempts_of(1, "orders").await, 4);
}

/// The attempts of a call that fails this many times.
async fn attempts_until(failures: usize, name: &'static str) -> usize {
    let (policy, attempts) =
        (Policy::new().retries(3).backoff(Duration::ZERO), Attempts::default());
    let body = || async { if attempts.start() > failures { Ok(()) } else { Err(DOWN) } };
    _ = policy.budget(name).call(body).await;
    attempts.count()
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_succeeds_is_paid_back() {
    let name = fresh_name();
    for _ in 0..1_000 {
        assert_eq!(attempts_until(1, name).await, 2);
    }
    let stats = resilient::budget(name).stats();
    assert_eq!((stats.retries(), stats.available(), stats.total_denied()), (1_000, 120, 0));
}

#[tokio::test(start_paused = true)]
async fn waste_is_capped_while_other_calls_succeed() {
    let (name, mut attempts) = (fresh_name(), 0);
    for index in 0..1_000 {
        attempts += attempts_until([0, 9][index % 2], name).await;
    }
    assert_eq!(attempts, 1_120);
}

#[tokio::test(start_paused = true)]
async fn while_retries_fail_too_all_of_them_together_are_a_third_of_the_calls() {
    let (name, mut attempts) = (fresh_name(), 0);
    for index in 0..3_000 {
        attempts += attempts_until(if index % 50 == 0 { 2 } else { 1 }, name).await;
    }
    assert_eq!(attempts, 4_020);
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_free_while_some_succeed_and_attempts_stay_under_the_rate_from_before() {
    for (do_some_succeed, are_free) in [(true, true), (false, false)] {
        let name = fresh_name();
        for _ in 0..1_000 {
            attempts_until(0, name).await;
            advance(ms(10)).await;
        }
        let mut attempts = 0;
        for _ in 0..300 {
            advance(ms(100)).await;
            attempts += attempts_until(9, name).await;
            if do_some_succeed {
                attempts_until(0, name).await;
            }
        }
        assert!(if are_free { attempts > 1_180 } else { attempts < 550 }, "{attempts}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_can_be_tuned_and_never_refuses_a_first_attempt() {
    let _guard = isolate();
    let budget = resilient::budget("orders");
    budget.configure(BudgetConfig::new().ratio(0.0).reserve(0)).unwrap();
    assert_eq!(attempts_of(100, "orders").await, 100);
    budget.configure(budget.config().ratio(0.29)).unwrap();
    assert_eq!(budget.stats().available(), 29);
}

#[tokio::test(start_paused = true)]
async fn it_is_named_after_the_breaker_unless_told_otherwise() {
    let _guard = isolate();
    let policy = Policy::new().retries(1).breaker("orders");
    policy.call(|| after(ms(1), Err(DOWN))).await.unwrap_err();
    policy.budget("other").call(|| after(ms(1), Err(DOWN))).await.unwrap_err();
    assert_eq!(["orders", "other"].map(|name| resilient::budget(name).stats().retries()), [1, 1]);
}

#[cfg(feature = "hooks")]
#[tokio::test(start_paused = true)]
async fn an_unnamed_one_is_shared_by_clones_and_fresh_in_each_isolation() {
    async fn runs(policy: &Policy) -> usize {
        let attempts = Attempts::default();
        policy.call(|| attempts.fail(DOWN)).await.unwrap_err();
        attempts.count()
    }

    let new = || Policy::new().retries(99).backoff(Duration::ZERO);
    let (policy, unrelated) = (new(), new());
    let clone = policy.clone();
    assert_eq!([runs(&policy).await, runs(&clone).await, runs(&unrelated).await], [21, 1, 21]);
    let guard = isolate();
    assert_eq!([runs(&policy).await, runs(&clone).await], [21, 1]);
    drop(guard);
    assert_eq!(runs(&unrelated).await, 1);
}

#[tokio::test(start_paused = true)]
async fn an_owned_breaker_s_budget_goes_with_it_unless_it_was_asked_for_by_name() {
    let _guard = isolate();
    resilient::budget("kept");
    let names =
        || resilient::snapshot().budgets().map(|(name, _)| name.to_owned()).collect::<Vec<_>>();
    let breakers =
        ["kept", "own", "own"].map(|name| Breaker::new(name, BreakerConfig::new()).unwrap());
    for breaker in &breakers {
        Policy::new()
            .retries(1)
            .breaker(breaker)
            .call(|| after(ms(1), Err(DOWN)))
            .await
            .unwrap_err();
    }
    let retries: Vec<_> =
        resilient::snapshot().budgets().map(|(_, stats)| stats.retries()).collect();
    assert_eq!(retries, [1, 2]);
    drop(breakers);
    assert_eq!(names(), ["kept"]);
}

#[cfg(feature = "hooks")]
#[tokio::test(start_paused = true)]
async fn an_isolated_test_has_a_budget_of_its_own_even_for_a_breaker_from_outside() {
    let outside = Breaker::new(fresh_name(), BreakerConfig::new()).unwrap();
    let (guard, attempts) = (isolate(), Attempts::default());
    Policy::new().retries(2).breaker(&outside).call(|| attempts.fail(DOWN)).await.unwrap_err();
    let retries = || resilient::budget(outside.name()).stats().total_retries();
    assert_eq!(retries(), 2);
    drop(guard);
    assert_eq!(retries(), 0);
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_may_retry_earns_retries() {
    let name = fresh_name();
    for retries in [0, 0, 1] {
        Policy::new().retries(retries).breaker(name).call(|| after(ms(1), Ok(()))).await.unwrap();
    }
    assert_eq!(resilient::budget(name).stats().first_attempts(), 1);
}
