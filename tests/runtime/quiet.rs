//! The default breaker of a service that makes few calls.

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn one_bad_input_in_four_costs_the_good_calls_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let policy = Policy::new().timeout(secs(1)).retries(3).breaker(owned(BreakerConfig::new()));
    for _ in 0..600 {
        let result = if random.u8(..4) == 0 { Err(DOWN) } else { Ok(()) };
        let (outcome, ()) =
            tokio::join!(policy.call(|| after(ms(5), result.clone())), sleep(secs(1)));
        assert_eq!(outcome, result);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_calls_a_hung_peer_opens_it() {
    for timeout in [secs(1), secs(5), secs(60)] {
        let (breaker, attempts) = (owned(BreakerConfig::new()), Attempts::default());
        let policy = Policy::new().timeout(timeout).retries(3).breaker(&breaker);
        let worker = async {
            while reason(&breaker).is_none() {
                policy.call(|| attempts.hang()).await.unwrap_err();
            }
        };
        _ = tokio::time::timeout(secs(45).max(8 * timeout), worker).await;
        assert!(reason(&breaker).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn it_probes_with_one_call_in_five_or_after_five_seconds() {
    let (usual, own) = (BreakerConfig::new, BreakerConfig::new().cooldown(ms(101)));
    for (config, gap, probes) in
        [(usual(), secs(1), 6), (own, secs(1), 6), (usual(), secs(3), 15), (usual(), secs(6), 30)]
    {
        let (breaker, attempts) = (owned(config), Attempts::default());
        feed(&breaker, &"F".repeat(20));
        for _ in 0..30 {
            sleep(gap).await;
            Policy::new().breaker(&breaker).call(|| attempts.fail(DOWN)).await.unwrap_err();
        }
        assert_eq!(attempts.count(), probes, "{gap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_long_timeouts_open_any_but_the_textbook_breaker() {
    for (config, opens) in
        [(BreakerConfig::classic(), false), (BreakerConfig::new().min_calls(21), true)]
    {
        let (breaker, attempts) = (owned(config), Attempts::default());
        let policy = Policy::new().timeout(secs(10)).breaker(&breaker);
        for _ in 0..10 {
            policy.call(|| attempts.hang()).await.unwrap_err();
        }
        assert_eq!(reason(&breaker), opens.then_some(Reason::Outage));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_spell_closes_any_but_the_textbook_breaker() {
    for (config, state) in [
        (BreakerConfig::new(), State::Closed),
        (BreakerConfig::new().cooldown(ms(101)), State::Closed),
        (BreakerConfig::new().max_cooldown(secs(9)), State::Closed),
        (BreakerConfig::classic().cooldown(ms(100)), State::HalfOpen),
    ] {
        let breaker = owned(config);
        feed(&breaker, &"F".repeat(20));
        sleep(secs(9)).await;
        assert_eq!(breaker.state(), state);
    }
}
