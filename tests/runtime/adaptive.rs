//! The rules around the adaptive limit. tests/outages.rs has how well it does.

use crate::prelude::*;

fn adaptive() -> BreakerConfig {
    BreakerConfig::new().adaptive(true)
}

/// Lets a few attempts time out, which leaves a limit of one.
async fn overload(breaker: &Breaker) {
    let policy = Policy::new().timeout(ms(100)).breaker(breaker);
    while breaker.stats().limit() != Some(1) {
        policy.call(|| after(secs(9), Ok(()))).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_logged_once_refuses_as_busy_and_is_lifted() {
    let (_guard, logs) = (isolate(), Logs::capture());
    let breaker = configured("orders", adaptive());
    overload(&breaker).await;
    let held = breaker.try_acquire().unwrap();
    let error = breaker.try_acquire().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert!(error.to_string().ends_with("overloaded, and the adaptive limit is 1"));
    assert!(
        resilient::snapshot()
            .to_string()
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .rev()
            .take(2)
            .eq(["0", "1"])
    );
    drop(held);

    for _ in 0..200 {
        Policy::new()
            .timeout(ms(100))
            .breaker(&breaker)
            .call(|| after(ms(5), Ok(())))
            .await
            .unwrap();
    }
    assert_eq!(breaker.stats().limit(), None);
    assert_eq!(
        [logs.with("limiting"), logs.with("lifted")].concat(),
        [
            " WARN resilient: overloaded: limiting attempts breaker=\"orders\" limit=1 keyed=false",
            " INFO resilient: limit lifted breaker=\"orders\" keyed=false",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn an_attempt_lends_its_slot_to_one_nested_attempt_at_a_time() {
    let breaker = owned(adaptive());
    overload(&breaker).await;
    let nested = || call(&breaker, ms(1), Ok(()));
    let outer = || async {
        let attempts = Attempts::default();
        tokio::try_join!(nested(), nested())?;
        assert_eq!(attempts.elapsed_ms(), 2);
        nested().await
    };
    Policy::new().breaker(&breaker).call(outer).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_limit_which_observing_ignores_and_a_reset_lifts() {
    let breaker = owned(adaptive());
    let key = breaker.for_key("slow");
    overload(&key).await;
    assert_eq!((breaker.stats().limit(), breaker.stats().limited_keys()), (None, 1));
    breaker.configure(adaptive().max_concurrent(9)).unwrap();
    breaker.set_mode(Mode::Observe);
    let permits = [key.try_acquire(), key.try_acquire()];
    assert_eq!((permits.iter().flatten().count(), key.stats().limit()), (2, Some(1)));
    breaker.reset();
    assert_eq!(key.stats().limit(), None);
}

#[tokio::test(start_paused = true)]
async fn it_changes_the_defaults_and_a_given_setting_wins_in_any_order() {
    let failures_to_open = |config| {
        let breaker = owned(config);
        feed(&breaker, &"S".repeat(100));
        let failures = (1..).find(|_| (feed(&breaker, "F"), breaker.state()).1 == State::Open);
        (failures.unwrap(), breaker.try_acquire().unwrap_err().retry_after().unwrap())
    };
    assert_eq!(failures_to_open(adaptive()), (40, ms(100)));
    assert_eq!(
        failures_to_open(BreakerConfig::new().failure_rate(0.2).cooldown(secs(5)).adaptive(true)),
        (25, secs(5))
    );
    assert_eq!(BreakerConfig::new().probes(3), BreakerConfig::new());
    assert_ne!(adaptive().probes(3), adaptive());
}

#[tokio::test(start_paused = true)]
async fn without_a_time_limit_it_goes_by_the_slow_threshold_or_else_warns_once() {
    let logs = Logs::capture();
    for (config, limit, warnings) in
        [(adaptive().slow_calls(ms(10), 1.0), Some(1), 0), (adaptive(), None, 1)]
    {
        let breaker = owned(config);
        let policy = Policy::new().breaker(&breaker);
        for _ in 0..10 {
            policy.call(|| after(ms(50), Ok(()))).await.unwrap();
        }
        assert_eq!((breaker.stats().limit(), logs.with("no time limit").len()), (limit, warnings));
    }
}
