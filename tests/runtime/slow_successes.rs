//! A dependency whose errors come at once, long before its successes.

use fastrand::Rng;
use tokio::task::JoinSet;

use crate::prelude::*;

#[derive(Clone, Copy, Debug)]
struct Traffic {
    per_second: f64,
    latency: Duration,
    errors: f64,
}

/// Starts calls for this long, and leaves the last ones running.
async fn send(
    breaker: &Breaker,
    traffic: Traffic,
    lasting: Duration,
    rng: &mut Rng,
) -> JoinSet<()> {
    let policy = Policy::new().timeout(secs(120)).breaker(breaker);
    let (mut calls, start, mut due) = (JoinSet::new(), tokio::time::Instant::now(), 0.0);
    while due < lasting.as_secs_f64() {
        tokio::time::sleep_until(start + Duration::from_secs_f64(due)).await;
        let (policy, fails) = (policy.clone(), rng.f64() < traffic.errors);
        let body =
            move || if fails { after(ms(0), Err(DOWN)) } else { after(traffic.latency, Ok(())) };
        calls.spawn(async move { drop(policy.call(body).await) });
        due -= (1.0 - rng.f64()).ln() / traffic.per_second;
    }
    sleep(ms(1)).await;
    calls
}

#[tokio::test(start_paused = true)]
async fn a_default_breaker_never_opens_at_a_tenth_of_errors_from_cold_or_after_a_recovery() {
    for seed in 0..24 {
        let (_guard, mut rng) = (isolate(), Rng::with_seed(seed));
        let per_second = 5.0 * 400f64.powf(rng.f64());
        let latency = ms(10).mul_f64(6_000f64.powf(rng.f64()));
        let traffic = Traffic { per_second, latency, errors: 0.1 * rng.f64().sqrt() };
        let lasting = (latency * 2 + secs(5)).min(Duration::from_secs_f64(4_000.0 / per_second));
        let (breaker, mut transitions) =
            (owned(BreakerConfig::classic()), resilient::transitions());

        let stragglers = send(&breaker, traffic, lasting, &mut rng).await;
        assert!(transitions.try_recv().is_none(), "from cold: {traffic:?}");

        while breaker.state() == State::Closed {
            feed(&breaker, "F");
        }
        advance(secs(5)).await;
        feed(&breaker, "SSS");
        assert_eq!(std::iter::from_fn(|| transitions.try_recv()).count(), 3);
        send(&breaker, traffic, lasting, &mut rng).await.join_all().await;
        assert!(transitions.try_recv().is_none(), "after a recovery: {traffic:?}");
        drop(stragglers);
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_a_run_of_errors_or_a_count_window_take_running_calls_for_failed() {
    let traffic = Traffic { per_second: 200.0, latency: secs(10), errors: 0.1 };
    for config in [
        BreakerConfig::classic().consecutive_failures(10),
        BreakerConfig::classic().window_calls(50),
    ] {
        let breaker = owned(config);
        let _running = send(&breaker, traffic, secs(12), &mut Rng::with_seed(1)).await;
        assert_eq!(reason(&breaker), None);
    }
}

#[tokio::test(start_paused = true)]
async fn running_calls_excuse_no_timeout_and_no_real_outage() {
    let hung = Traffic { per_second: 20.0, latency: secs(999), errors: 0.0 };
    let failing = Traffic { per_second: 200.0, latency: secs(10), errors: 0.8 };
    for (traffic, lasting) in [(hung, secs(123)), (failing, secs(1))] {
        let breaker = owned(BreakerConfig::classic());
        let _running = send(&breaker, traffic, lasting, &mut Rng::with_seed(1)).await;
        assert_eq!(breaker.state(), State::Open, "{traffic:?}");
    }
}
