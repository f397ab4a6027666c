//! A call that the budget, an open breaker or a limit denies: whether it waits, and for how long.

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
async fn it_waits_as_long_as_its_attempts_would_take_to_fail_and_returns_its_last_result() {
    // Four attempts of 10 ms, and three backoffs. A deadline leaves it half of its time.
    for (policy, ends) in [(steady(), 740), (steady().deadline(ms(410)), 210)] {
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

/// How a call to a dependency that is well again ends, and after how many milliseconds.
async fn ending(policy: &Policy) -> (Option<ErrorKind>, u64) {
    let clock = Attempts::default();
    (stopped(policy.call(|| async { Ok(()) }).await), clock.elapsed_ms())
}

#[tokio::test(start_paused = true)]
async fn a_first_attempt_waits_until_the_outage_is_as_old_as_its_backoffs() {
    for (age, expected) in [(699, (None, 226)), (700, (Some(ErrorKind::Open), 0))] {
        let breaker = just_opened(BreakerConfig::new().cooldown(ms(900))).await;
        sleep(ms(age)).await;
        assert_eq!(ending(&steady().breaker(&breaker)).await, expected);
        assert_eq!(breaker.stats().total().refused(), u64::from(expected.0.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn even_a_young_outage_refuses_at_once_where_waiting_is_no_use() {
    #[resilient(retries = 3, breaker = breaker)]
    #[fallback(Ok(false))]
    async fn falls_back(breaker: &Breaker) -> Result<bool, Fault> {
        Ok(true)
    }

    let (at_once, clock) = ((Some(ErrorKind::Open), 0), Attempts::default());
    let breaker = just_opened(BreakerConfig::new()).await;
    for _ in 0..1_000 {
        assert_eq!(falls_back(&breaker).await, Ok(false));
        assert_eq!(ending(&steady().retries(0).breaker(&breaker)).await, at_once);
    }
    breaker.set_mode(Mode::ForcedOpen);
    for _ in 0..1_000 {
        assert_eq!(ending(&steady().breaker(&breaker)).await, at_once);
    }
    assert_eq!(clock.elapsed_ms(), 20_000);

    let breaker = just_opened(BreakerConfig::new().cooldown(ms(1_001))).await;
    for _ in 0..1_000 {
        assert_eq!(ending(&steady().breaker(&breaker)).await, at_once);
    }
    assert_eq!(ending(&steady().retries(4).breaker(&breaker)).await, (None, 1_026));
}

#[tokio::test(start_paused = true)]
async fn a_tight_loop_is_refused_at_once_by_a_dependency_that_has_never_answered() {
    let breaker = owned(BreakerConfig::new().cooldown(ms(900)));
    feed(&breaker, &"F".repeat(20));
    sleep(ms(750)).await;
    for _ in 0..1_000 {
        assert_eq!(ending(&steady().breaker(&breaker)).await, (Some(ErrorKind::Open), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_waits_at_most_a_second_past_its_patience_and_leaves_time_before_its_deadline() {
    for (policy, longest) in [(steady(), 1_700), (steady().deadline(ms(600)), 450)] {
        let (breaker, attempts) = (just_opened(BreakerConfig::new()).await, Attempts::default());
        let policy = policy.breaker(&breaker);
        let mut at_once = 0;
        for _ in 0..100 {
            let began = attempts.elapsed_ms();
            policy.call(|| attempts.fail(DOWN)).await.unwrap_err();
            let took = attempts.elapsed_ms() - began;
            assert!(took <= longest, "{took}");
            at_once += u32::from(took == 0);
        }
        assert!(at_once <= 30, "{at_once}");
        assert!(attempts.count() as u64 <= 4 + attempts.elapsed_ms() / 800);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_a_limit_and_sends_nothing_meanwhile() {
    for (rival_takes, expected) in [(ms(300), None), (secs(9), Some(ErrorKind::Busy))] {
        let (breaker, attempts) =
            (owned(BreakerConfig::new().max_concurrent(1)), Attempts::default());
        let policy = steady().breaker(&breaker);
        let body = || async { if attempts.start() == 1 { Err(DOWN) } else { Ok(()) } };
        let ours = async { (stopped(policy.call(body).await), attempts.elapsed_ms()) };
        let ((ended, at), _) = tokio::join!(ours, call(&breaker, rival_takes, Ok(())));
        assert_eq!((ended, attempts.count()), (expected, 1 + usize::from(expected.is_none())));
        assert!((300..=700).contains(&at), "{at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_the_budget_while_some_calls_succeed() {
    let policy = Policy::new().retries(3).jitter(false);
    let fails_once = async |index: u64| {
        let attempts = Attempts::default();
        let body =
            || after(ms(10 + index % 7), if attempts.start() == 1 { Err(DOWN) } else { Ok(()) });
        policy.call(body).await
    };
    // The first attempts earn 11 retries, and the reserve is 20.
    assert_eq!(join_all((0..110).map(fails_once)).await, vec![Ok(()); 110]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_the_probe_that_spawned_it_is_let_through() {
    let breaker = just_opened(BreakerConfig::new()).await;
    let policy = std::sync::Arc::new(Policy::new().timeout(ms(250)).retries(8).breaker(&breaker));
    let mut parents = tokio::task::JoinSet::new();
    for _ in 0..600 {
        let policy = policy.clone();
        parents.spawn(async move {
            let child = || {
                let policy = policy.clone();
                tokio::spawn(async move { policy.call(|| after(ms(1), Ok(()))).await })
            };
            policy.call(|| async { child().await.unwrap() }).await
        });
        sleep(ms(2)).await;
    }
    assert_eq!(breaker.state(), State::Closed);
    assert!(parents.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn retries_that_always_fail_do_not_keep_the_probes_from_new_calls() {
    fastrand::seed(1);
    let breaker = just_opened(BreakerConfig::new()).await;
    breaker.reset();
    let (policy, attempts) = (Policy::new().retries(8).breaker(&breaker), Attempts::default());
    let bad = join_all((0..40).map(|_| policy.call(|| attempts.fail(DOWN))));
    let no_retries = Policy::new().breaker(&breaker);
    let good = async {
        while attempts.elapsed_ms() < 5_000 {
            sleep(ms(30)).await;
            if ending(&no_retries).await.0.is_none() {
                break;
            }
        }
        attempts.elapsed_ms()
    };
    let (_, served_at) = tokio::join!(bad, good);
    assert!(served_at < 1_000, "{served_at}");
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
    assert_eq!(attempts.elapsed_ms(), 100);
}

#[tokio::test(start_paused = true)]
async fn the_log_says_how_long_a_retry_may_wait_for_the_breaker() {
    let (logs, breaker) = (Logs::capture(), owned(BreakerConfig::new().consecutive_failures(1)));
    let policy = Policy::new().retries(2).jitter(false).breaker(&breaker);
    policy.call(|| after(ms(1), Err(DOWN))).await.unwrap_err();
    assert!(logs.with("waiting for the dependency")[0].ends_with("wait_ms=302"));
}
