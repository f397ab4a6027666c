use tokio::time::timeout;

use crate::prelude::*;

#[resilient(timeout = "1s", breaker = breaker)]
async fn query(breaker: &Breaker, takes: Duration) -> Result<(), Fault> {
    after(takes, Ok(())).await
}

const FOREVER: Duration = secs(3_600);

#[tokio::test(start_paused = true)]
async fn a_hundred_callers_cancelling_at_once_do_not_open_it() {
    let breaker = owned(BreakerConfig::new());
    let mut calls = Vec::new();
    for _ in 0..100 {
        calls.push(started(query(&breaker, ms(800))).await);
    }
    advance(ms(500)).await;
    drop(calls);
    let stats = breaker.stats();
    assert_eq!(
        (stats.state(), stats.total().cut_short(), stats.in_flight()),
        (State::Closed, 100, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn timeouts_open_it() {
    let breaker = owned(BreakerConfig::new());
    for _ in 0..20 {
        assert_eq!(stopped(query(&breaker, FOREVER).await), Some(ErrorKind::Timeout));
    }
    assert_eq!((breaker.state(), breaker.stats().window().timed_out()), (State::Open, 20));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_dropped_at_nine_tenths_of_its_limit_is_a_failure() {
    for policy in
        [Policy::new().timeout(secs(1)).deadline(secs(9)), Policy::new().deadline(secs(1))]
    {
        for (patience, failed) in [(899, 0), (900, 1)] {
            let breaker = owned(BreakerConfig::new());
            let policy = policy.clone().breaker(&breaker);
            timeout(ms(patience), policy.call(|| after(FOREVER, Ok(())))).await.unwrap_err();
            assert_eq!(breaker.stats().window().failed(), failed);
        }
    }
}

/// Makes calls for 10 s that each give up after `patience`, and says when the first one counted.
async fn first_counted_ms(breaker: &Breaker, patience: u64) -> Option<u64> {
    for call in 1..=10_000 / patience {
        drop(deadline::within(ms(patience), query(breaker, FOREVER)).await);
        if breaker.stats().window().failed() > 0 {
            return Some(call * patience);
        }
    }
    None
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_count_only_once_the_peer_looks_hung() {
    for (patience, expected) in [(40, None), (50, Some(3_000))] {
        let breaker = owned(BreakerConfig::new());
        query(&breaker, ms(10)).await.unwrap();
        query(&breaker, ms(30)).await.unwrap();
        assert_eq!(first_counted_ms(&breaker, patience).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mean_under_a_millisecond_and_a_new_window_apply_too() {
    let breaker = owned(BreakerConfig::new());
    breaker.configure(BreakerConfig::new().window(secs(10))).unwrap();
    let permit = breaker.try_acquire().unwrap();
    advance(ms(1) / 2).await;
    permit.record(Verdict::healthy());
    advance(ms(1) / 2).await;
    assert_eq!(first_counted_ms(&breaker, 50).await, Some(1_000));
}

#[tokio::test(start_paused = true)]
async fn before_any_healthy_call_a_tenth_of_the_limit_stands_in_for_the_mean() {
    assert_eq!(first_counted_ms(&owned(BreakerConfig::new()), 100).await, None);
    assert_eq!(first_counted_ms(&owned(BreakerConfig::new()), 120).await, Some(3_000));
}

#[tokio::test(start_paused = true)]
async fn any_answer_shows_that_the_peer_has_not_hung() {
    let breaker = owned(BreakerConfig::new());
    for _ in 0..100 {
        timeout(ms(500), query(&breaker, FOREVER)).await.unwrap_err();
        query(&breaker, ms(1)).await.unwrap();
    }
    assert_eq!(breaker.stats().total().failed(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_window_of_idleness_is_not_silence() {
    for (idle, failed) in [(secs(30) - ms(1), 1), (secs(30), 0)] {
        let breaker = owned(BreakerConfig::new());
        timeout(ms(500), query(&breaker, FOREVER)).await.unwrap_err();
        advance(idle).await;
        timeout(ms(500), query(&breaker, FOREVER)).await.unwrap_err();
        assert_eq!(breaker.stats().total().failed(), failed);
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_slow_threshold_a_dropped_attempt_is_slow() {
    let breaker = owned(BreakerConfig::new().min_calls(1).slow_calls(ms(200), 1.0));
    timeout(ms(200), query(&breaker, FOREVER)).await.unwrap_err();
    assert_eq!(
        (reason(&breaker), breaker.stats().total().failed()),
        (Some(Reason::SlowCallRate), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_that_reaches_the_caller_and_poisons_nothing() {
    #[resilient(timeout = "1s", retries = 3, breaker = &breaker)]
    async fn explode(breaker: Breaker) -> Result<(), Fault> {
        sleep(ms(1)).await;
        std::panic::resume_unwind(Box::new("boom"))
    }

    let breaker = owned(BreakerConfig::new().max_concurrent(1));
    assert!(tokio::spawn(explode(breaker.clone())).await.unwrap_err().is_panic());
    let by_hand = breaker.clone();
    let holder = tokio::spawn(async move {
        let _permit = by_hand.try_acquire().unwrap();
        std::panic::resume_unwind(Box::new("boom"))
    });
    assert!(holder.await.is_err());

    assert_eq!((breaker.stats().window().failed(), deadline::remaining()), (2, None));
    query(&breaker, ms(1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_sibling_of_a_panic_is_only_cut_short() {
    let breaker = owned(BreakerConfig::new());
    let shared = breaker.clone();
    let task = tokio::spawn(async move {
        let _sibling = started(query(&shared, FOREVER)).await;
        std::panic::resume_unwind(Box::new("boom"))
    });
    assert!(task.await.is_err());
    assert_eq!((breaker.stats().total().failed(), breaker.stats().total().cut_short()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn nothing_more_runs_after_a_call_is_dropped_during_a_wait() {
    let attempts = Attempts::default();
    drop(started(Policy::new().retries(3).call(|| attempts.fail(DOWN))).await);
    sleep(secs(60)).await;
    assert_eq!(attempts.count(), 1);
}
