//! A peer that says that it ran out of the time that it was sent.

use resilient::Classify;

use crate::prelude::*;

fn gateway_timeout() -> Fault {
    let response = axum::http::Response::builder().status(504).body("").unwrap();
    Fault::Judged(reqwest::Response::from(response).error_for_status().unwrap_err().classify())
}

/// Attempts made, failures counted, attempts cut short, and whether the library ended the call.
async fn outcome(
    policy: Policy,
    callers_ms: u64,
    answers_after_ms: u64,
) -> (usize, u64, u64, bool) {
    let (breaker, attempts) = (owned(BreakerConfig::new()), Attempts::default());
    let policy = policy.retries(1).backoff(Duration::ZERO).breaker(&breaker);
    let call = policy.call(|| {
        attempts.start();
        after(ms(answers_after_ms), Err(gateway_timeout()))
    });
    let result = deadline::within(ms(callers_ms), call).await.unwrap();
    let total = breaker.stats().total();
    (attempts.count(), total.failed(), total.cut_short(), stopped(result).is_some())
}

#[tokio::test(start_paused = true)]
async fn near_the_caller_s_deadline_it_is_no_failure() {
    let patient = || Policy::new().timeout(secs(9));
    assert_eq!(outcome(patient(), 30, 10).await, (1, 0, 1, false));
    assert_eq!(outcome(patient(), 1_249, 1_000).await, (1, 0, 1, false));
    assert_eq!(outcome(patient(), 1_250, 1_000).await, (2, 1, 1, true));
    assert_eq!(outcome(patient(), 5_000, 10).await, (2, 2, 0, false));
    assert_eq!(outcome(patient(), 30, 30).await, (1, 0, 1, true));
}

#[tokio::test(start_paused = true)]
async fn with_most_of_a_short_deadline_left_it_is_a_failure() {
    let short = || Policy::new().deadline(ms(200));
    assert_eq!(outcome(short(), 9_000, 0).await, (2, 2, 0, false));
    assert_eq!(outcome(short(), 9_000, 50).await, (2, 1, 1, false));
    assert_eq!(outcome(short(), 9_000, 51).await, (1, 0, 1, false));
}

#[tokio::test(start_paused = true)]
async fn near_the_attempt_s_own_timeout_it_is_a_timeout() {
    let hasty = || Policy::new().timeout(ms(100));
    assert_eq!(outcome(hasty(), 9_000, 80).await, (2, 2, 0, false));
    assert_eq!(outcome(hasty(), 9_000, 100).await, (2, 2, 0, true));
}

#[tokio::test(start_paused = true)]
async fn near_the_deadline_on_a_retry_it_is_giving_up() {
    for (quick_failures, outer_runs) in [(1, 1), (0, 2)] {
        let (top, inner) = (Attempts::default(), Policy::new().retries(3).deadline(secs(5)));
        let nested = async || {
            top.start();
            let leaf = Attempts::default();
            let attempt = || async {
                if leaf.start() > quick_failures {
                    sleep(deadline::remaining().unwrap() - ms(20)).await;
                }
                Err::<(), _>(gateway_timeout())
            };
            inner.call(attempt).await
        };
        Policy::new().retries(1).call(nested).await.unwrap_err();
        assert_eq!(top.count(), outer_runs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_no_to_retrying_and_a_yes_to_counting_are_final() {
    #[resilient(timeout = "200ms", retries = 3, retry_if = |_| false)]
    async fn never_again(takes: Duration, attempts: &Attempts) -> Result<(), Fault> {
        attempts.start();
        after(takes, Err(gateway_timeout())).await
    }
    #[resilient(deadline = "200ms", breaker = breaker, record_if = |_| true)]
    async fn always_counted(takes: Duration, breaker: &Breaker) -> Result<(), Fault> {
        after(takes, Err(gateway_timeout())).await
    }

    for takes in [0, 170, 200].map(ms) {
        let (attempts, breaker) = (Attempts::default(), owned(BreakerConfig::new()));
        never_again(takes, &attempts).await.unwrap_err();
        always_counted(takes, &breaker).await.unwrap_err();
        assert_eq!((attempts.count(), breaker.stats().total().failed()), (1, 1), "{takes:?}");
    }
}
