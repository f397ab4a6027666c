//! A retry that the budget or an open breaker denies, while everything is failing.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::join_all;

use crate::prelude::*;

/// Fails for a second, and then succeeds.
async fn upload(attempts: &Attempts) -> Result<(), Fault> {
    attempts.start();
    after(ms(10), if attempts.elapsed_ms() < 1_000 { Err(DOWN) } else { Ok(()) }).await
}

#[tokio::test(start_paused = true)]
async fn a_batch_outlives_a_blip_in_few_attempts() {
    #[resilient(timeout = "1s", retries = 10, breaker = name, on_retry = |_, _| told.set(told.get() + 1))]
    async fn annotated(
        name: &'static str,
        attempts: &Attempts,
        told: &Cell<usize>,
    ) -> Result<(), Fault> {
        upload(attempts).await
    }

    for seed in 0..20 {
        fastrand::seed(seed);
        let (attempts, name, told) = (Attempts::default(), fresh_name(), Cell::new(0));
        let results = join_all((0..64).map(|_| annotated(name, &attempts, &told))).await;
        assert!(
            results.iter().all(Result::is_ok) && attempts.count() < 160,
            "{}",
            attempts.count()
        );
        assert_eq!(told.get(), attempts.count() - 64);

        let (attempts, no_breaker) = (Attempts::default(), Policy::new().retries(10));
        let results = join_all((0..64).map(|_| no_breaker.call(|| upload(&attempts)))).await;
        assert!(
            results.iter().all(Result::is_ok) && attempts.count() < 160,
            "{}",
            attempts.count()
        );
    }
}

fn steady() -> Policy {
    Policy::new().retries(3).jitter(false)
}

#[tokio::test(start_paused = true)]
async fn it_waits_no_longer_than_its_backoffs_and_returns_its_last_result() {
    // A deadline leaves it half of its time.
    for (policy, ends) in [(steady(), 710), (steady().deadline(ms(410)), 210)] {
        let (attempts, name) = (Attempts::default(), fresh_name());
        resilient::budget(name).configure(BudgetConfig::new().ratio(0.0).reserve(0)).unwrap();
        let policy = policy.budget(name);
        let failing = async || {
            let result = policy
                .call(|| async {
                    attempts.start();
                    after(ms(10), Err(DOWN)).await
                })
                .await;
            (result, attempts.elapsed_ms())
        };
        let results = join_all((0..100).map(|_| failing())).await;
        assert!(results.iter().all(|(result, _)| *result == Err(DOWN)));
        let waited = results.iter().filter(|(_, at)| *at == ends).count();
        assert!(waited >= 80 && attempts.count() <= 103, "{waited} waited");
    }
}

#[tokio::test(start_paused = true)]
async fn each_success_releases_two_until_one_fails() {
    let (attempts, name) = (Attempts::default(), fresh_name());
    resilient::budget(name).configure(BudgetConfig::new().ratio(0.0).reserve(0)).unwrap();
    let policy = Policy::new().retries(9).backoff(ms(50)).jitter(false).budget(name);
    let body = || {
        attempts.start();
        after(ms(10), if (50..135).contains(&attempts.elapsed_ms()) { Ok(()) } else { Err(DOWN) })
    };
    let _ = tokio::time::timeout(ms(200), join_all((0..99).map(|_| policy.call(body)))).await;
    let at = |time| attempts.starts_ms().iter().filter(|start| **start == time).count();
    assert_eq!([110, 120, 130, 140, 150].map(at), [1, 2, 4, 8, 0]);
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_while_some_calls_succeed() {
    let (clock, policy) =
        (Attempts::default(), Policy::new().retries(1).jitter(false).backoff(secs(5)));
    let half = async |index: u64| {
        let result = if index.is_multiple_of(2) { Ok(()) } else { Err(DOWN) };
        drop(policy.call(|| after(ms(1 + index), result.clone())).await);
        clock.elapsed_ms()
    };
    let ends = join_all((0..200).map(half)).await;
    assert_eq!(ends.iter().filter(|at| **at > 200).count(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_function_with_a_fallback_or_a_result_that_is_not_send_does_not_wait() {
    #[resilient(retries = 10, breaker = "falls back")]
    #[fallback(Ok(()))]
    async fn falls_back() -> Result<(), Fault> {
        after(ms(10), Err(DOWN)).await
    }

    #[resilient(retries = 10, breaker = "not send")]
    async fn not_send() -> Result<Rc<()>, Fault> {
        after(ms(10), Err(DOWN)).await.map(Rc::new)
    }

    let (_guard, clock) = (isolate(), Attempts::default());
    join_all((0..64).map(|_| falls_back())).await;
    join_all((0..64).map(|_| send(not_send()))).await;
    assert!(clock.elapsed_ms() < 1_000, "{}", clock.elapsed_ms());
}

#[tokio::test(start_paused = true)]
async fn a_write_is_not_repeated_by_waiting_and_a_forced_breaker_is_not_waited_for() {
    let (attempts, policy) = (Attempts::default(), steady().breaker(owned(BreakerConfig::new())));
    join_all((0..64).map(|_| policy.call(|| resilient::write(upload(&attempts))))).await;
    assert_eq!((attempts.count(), attempts.elapsed_ms()), (64, 10));

    let (attempts, breaker) = (Attempts::default(), owned(BreakerConfig::new()));
    let force = || {
        breaker.set_mode(Mode::ForcedOpen);
        upload(&attempts)
    };
    assert_eq!(
        (steady().breaker(&breaker).call(force).await, attempts.elapsed_ms()),
        (Err(DOWN), 10)
    );
}

#[tokio::test(start_paused = true)]
async fn retry_until_ends_the_wait_with_the_last_result() {
    #[resilient(retries = 10, breaker = "until", retry_until = sleep(ms(500)))]
    async fn until(attempts: &Attempts) -> Result<(), Fault> {
        upload(attempts).await
    }

    let (_guard, attempts) = (isolate(), Attempts::default());
    let results = join_all((0..64).map(|_| until(&attempts))).await;
    assert!(results.iter().all(|result| *result == Err(DOWN)) && attempts.elapsed_ms() <= 510);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_always_throttled_takes_no_retries_from_the_others() {
    const THROTTLED: Fault = Fault::Judged(Verdict::ignored().retry());
    let policy = Policy::new().retries(3).backoff(ms(1)).breaker(fresh_name());
    for index in 0..3_000 {
        let attempts = Attempts::default();
        let (host, fails) =
            if index % 10 == 0 { ("bad", 9) } else { ("good", usize::from(index % 11 == 0)) };
        let fault = if host == "bad" { THROTTLED } else { DOWN };
        let body =
            || after(ms(10), if attempts.start() <= fails { Err(fault.clone()) } else { Ok(()) });
        assert_eq!(policy.clone().key(host).call(body).await.is_ok(), host == "good", "{index}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_one_line_takes_a_batch_through_a_short_blip_even_if_answers_are_slow() {
    for (seed, answer) in (0..20).zip([ms(10), ms(200)].into_iter().cycle()) {
        fastrand::seed(seed);
        let attempts = Attempts::default();
        let policy = Policy::new().timeout(secs(1)).retries(3).breaker(fresh_name());
        let body = || match attempts.elapsed_ms() {
            ..200 => after(ms(10), Err(DOWN)),
            _ => after(answer, Ok(())),
        };
        let results = join_all((0..64).map(|_| policy.call(body))).await;
        assert_eq!(results.iter().flatten().count(), 64, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_waits_for_the_breaker_counts_as_refused_once_and_only_if_it_gives_up() {
    let _guard = isolate();
    // Another call opens the breaker during this one's first backoff.
    for (cooldown, is_answered) in [(ms(250), true), (secs(9), false)] {
        let (breaker, attempts) = (
            owned(BreakerConfig::new().consecutive_failures(2).cooldown(cooldown)),
            Attempts::default(),
        );
        let policy = Policy::new().retries(4).jitter(false).breaker(&breaker);
        let call = policy.call(|| async { if attempts.start() == 1 { Err(DOWN) } else { Ok(()) } });
        let (result, ()) = tokio::join!(call, async { feed(&breaker, "F") });
        assert_eq!(
            (result.is_ok(), breaker.stats().total().refused()),
            (is_answered, u64::from(!is_answered))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_waits_in_vain_ends_as_a_failure_and_one_that_can_t_outlast_its_backoff_does_not_wait()
 {
    let _guard = isolate();
    resilient::budget("none").configure(BudgetConfig::new().reserve(0).ratio(0.0)).unwrap();
    let policy = Policy::new().name("upload").retries(1).jitter(false).budget("none");
    let attempts = Attempts::default();
    join_all((0..40).map(|_| policy.call(|| attempts.fail(DOWN)))).await;
    let snapshot = resilient::snapshot();
    let (_, stats) = snapshot.functions().next().unwrap();
    assert_eq!((stats.failed(), stats.dropped(), attempts.elapsed_ms()), (40, 0, 100));

    policy.clone().deadline(ms(150)).call(|| attempts.fail(DOWN)).await.unwrap_err();
    let not_yet = Fault::Judged(Verdict::healthy().retry());
    policy.call(|| attempts.fail(not_yet.clone())).await.unwrap_err();
    assert_eq!(attempts.elapsed_ms(), 100);
}

#[tokio::test(start_paused = true)]
async fn errors_that_ask_for_no_retry_are_no_sign_of_a_blip() {
    let name = fresh_name();
    resilient::budget(name).configure(BudgetConfig::new().reserve(0).ratio(0.0)).unwrap();
    let (policy, attempts) = (Policy::new().retries(3).budget(name), Attempts::default());
    for fault in vec![Fault::Judged(Verdict::failure()); 20].into_iter().chain([DOWN]) {
        policy.call(|| attempts.fail(fault.clone())).await.unwrap_err();
    }
    assert_eq!((attempts.count(), attempts.elapsed_ms()), (21, 0));
}

#[tokio::test(start_paused = true)]
async fn the_log_says_how_long_a_retry_may_wait_for_the_breaker() {
    let (logs, breaker) = (Logs::capture(), owned(BreakerConfig::new().consecutive_failures(1)));
    let policy = Policy::new().retries(2).jitter(false).breaker(&breaker);
    policy.call(|| after(ms(1), Err(DOWN))).await.unwrap_err();
    assert!(logs.with("waiting for the dependency")[0].ends_with("wait_ms=300"));
}
