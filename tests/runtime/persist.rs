//! `persist`, `retry_until` and `on_retry`.

use std::cell::RefCell;

use futures_util::future::join_all;
use resilient::Cause;

use crate::prelude::*;

fn persistent() -> Policy {
    Policy::new().persist(true).jitter(false)
}

async fn fails(times: usize, attempts: &Attempts, fault: Fault) -> Result<(), Fault> {
    if attempts.start() <= times { Err(fault) } else { Ok(()) }
}

#[resilient(timeout = "1s", retries = 2, breaker = "db")]
async fn connect(clock: &Attempts) -> Result<(), Fault> {
    clock.start();
    after(ms(5), if clock.elapsed_ms() < 180_000 { Err(DOWN) } else { Ok(()) }).await
}

#[resilient(persist = true, retry_until = sleep(shutdown))]
async fn worker(clock: &Attempts, shutdown: Duration) -> Result<(), Fault> {
    connect(clock).await
}

#[tokio::test(start_paused = true)]
async fn four_workers_connect_to_a_database_that_comes_up_after_three_minutes() {
    fastrand::seed(1);
    let (_guard, clock) = (isolate(), Attempts::default());
    let results = join_all((0..4).map(|_| worker(&clock, secs(3_600)))).await;
    println!("connected by {} ms, in {} attempts", clock.elapsed_ms(), clock.count());
    assert_eq!(results, vec![Ok(()); 4]);
    // The longest cooldown with its jitter, and one longest backoff.
    assert!(clock.elapsed_ms() < 230_000 && clock.count() < 100);
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_the_waits_of_four_workers_at_once() {
    let (_guard, clock) = (isolate(), Attempts::default());
    fastrand::seed(1);
    let results = join_all((0..4).map(|_| worker(&clock, secs(100)))).await;
    assert!(results.iter().all(Result::is_err));
    assert_eq!(clock.elapsed_ms(), 100_000);
}

#[resilient(persist = true, jitter = false, retry_until = sleep(until))]
async fn slow(attempts: &Attempts, until: Duration) -> Result<(), Fault> {
    let number = attempts.start();
    after(ms(50), Err(Fault::Judged(Verdict::failure().retry_after(ms(number as u64))))).await
}

#[tokio::test(start_paused = true)]
async fn retry_until_lets_a_running_attempt_finish_and_returns_the_last_result() {
    for (until, starts, end) in
        [(0, &[0][..], 50), (70, &[0], 70), (160, &[0, 150], 200), (150, &[0], 150)]
    {
        let attempts = Attempts::default();
        let last = Fault::Judged(Verdict::failure().retry_after(ms(starts.len() as u64)));
        assert_eq!(slow(&attempts, ms(until)).await, Err(last));
        assert_eq!((&*attempts.starts_ms(), attempts.elapsed_ms()), (starts, end));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_until_ends_a_wait_for_the_first_attempt_with_the_refusal() {
    #[resilient(persist = true, breaker = breaker, retry_until = sleep(secs(2)))]
    async fn run(breaker: &Breaker) -> Result<(), Fault> {
        Ok(())
    }
    let (open, clock) =
        (owned(BreakerConfig::classic().consecutive_failures(1)), Attempts::default());
    feed(&open, "F");
    assert_eq!((stopped(run(&open).await), clock.elapsed_ms()), (Some(ErrorKind::Open), 2_000));

    let full = owned(BreakerConfig::new().max_concurrent(1).max_wait(secs(60)));
    let _place = full.try_acquire().unwrap();
    assert_eq!((stopped(run(&full).await), clock.elapsed_ms()), (Some(ErrorKind::Busy), 4_000));
    assert_eq!(full.stats().waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn it_has_no_budget_and_no_count_unless_one_is_given() {
    let attempts = Attempts::default();
    let policy = persistent().max_backoff(ms(100));
    assert_eq!(policy.call(|| fails(500, &attempts, DOWN)).await, Ok(()));
    let attempts = Attempts::default();
    assert_eq!(policy.retries(40).call(|| attempts.fail(DOWN)).await, Err(DOWN));
    assert_eq!(attempts.count(), 41);
}

#[tokio::test(start_paused = true)]
async fn it_ends_on_a_result_not_worth_retrying_and_at_its_deadline() {
    for fault in [NOT_FOUND, Fault::Judged(Verdict::failure())] {
        let attempts = Attempts::default();
        assert_eq!(persistent().call(|| fails(9, &attempts, fault.clone())).await, Err(fault));
        assert_eq!(attempts.count(), 1);
    }
    let attempts = Attempts::default();
    assert_eq!(persistent().deadline(secs(1)).call(|| attempts.fail(DOWN)).await, Err(DOWN));
    assert_eq!(attempts.starts_ms(), [0, 100, 300, 700]);
}

#[tokio::test(start_paused = true)]
async fn it_waits_out_its_own_breaker_and_a_nested_one() {
    for is_nested in [false, true] {
        let breaker = owned(BreakerConfig::new().consecutive_failures(1).cooldown(secs(20)));
        feed(&breaker, "F");
        let (attempts, plain) = (Attempts::default(), Policy::new());
        let (outer, inner) = match is_nested {
            true => (persistent(), plain.breaker(&breaker)),
            false => (persistent().breaker(&breaker), plain),
        };
        let result = outer.retries(1).call(|| inner.call(|| fails(0, &attempts, DOWN))).await;
        assert_eq!(result, Ok(()));
        assert!((15_000..=25_000).contains(&attempts.elapsed_ms()), "{}", attempts.elapsed_ms());
    }
}

#[tokio::test(start_paused = true)]
async fn its_backoff_starts_over_after_a_long_attempt() {
    let attempts = Attempts::default();
    let body = || match attempts.start() {
        3 => after(ms(1_001), Err(DOWN)),
        number => after(ms(0), if number < 5 { Err(DOWN) } else { Ok(()) }),
    };
    persistent().max_backoff(secs(1)).call(body).await.unwrap();
    assert_eq!(attempts.starts_ms(), [0, 100, 300, 1_401, 1_601]);
}

#[tokio::test(start_paused = true)]
async fn it_obeys_a_retry_after_of_up_to_five_minutes() {
    for (asked, waited) in [(120, 120_000), (3_600, 300_000)] {
        let attempts = Attempts::default();
        let fault = Fault::Judged(Verdict::failure().retry_after(secs(asked)));
        persistent().call(|| fails(1, &attempts, fault.clone())).await.unwrap();
        assert_eq!(attempts.starts_ms(), [0, waited]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_warns_at_the_first_retry_and_then_every_thirty_seconds() {
    for (failures, warnings) in [(0, 0), (1, 1), (29, 1), (100, 4)] {
        let (logs, attempts) = (Logs::capture(), Attempts::default());
        let policy = persistent().backoff(secs(1)).max_backoff(secs(1));
        policy.call(|| fails(failures, &attempts, DOWN)).await.unwrap();
        assert_eq!(logs.with("still trying").len(), warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn on_retry_sees_a_timeout_and_is_not_called_for_the_last_failure() {
    #[resilient(timeout = "1s", retries = 2, jitter = false, on_retry = |cause, wait| {
        seen.borrow_mut().push((matches!(cause, Cause::Stopped(_)), wait));
    })]
    async fn run(attempts: &Attempts, seen: &RefCell<Vec<(bool, Duration)>>) -> Result<(), Fault> {
        after(secs(if attempts.start() == 1 { 9 } else { 0 }), Err(DOWN)).await
    }
    let seen = RefCell::default();
    assert_eq!(run(&Attempts::default(), &seen).await, Err(DOWN));
    assert_eq!(seen.take(), [(true, ms(100)), (false, ms(200))]);
}

#[tokio::test(start_paused = true)]
async fn call_with_waits_out_a_nested_refusal_inside_anyhow() {
    use resilient::Classify;

    let breaker = owned(BreakerConfig::new().consecutive_failures(1).cooldown(secs(2)));
    feed(&breaker, "F");
    let verdict = |result: &anyhow::Result<()>| {
        result.as_ref().err().map_or(Verdict::healthy(), |error| error.classify())
    };
    let nested = || async { Ok(breaker.try_acquire().map(drop)?) };
    assert!(Policy::new().persist(true).call_with(verdict, nested).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn with_no_backoff_it_asks_an_open_breaker_again_within_a_second() {
    let (breaker, attempts) = (owned(BreakerConfig::new()), Attempts::default());
    breaker.set_mode(Mode::ForcedOpen);
    let policy =
        Policy::new().persist(true).backoff(Duration::ZERO).jitter(false).breaker(&breaker);
    let lift = async {
        sleep(secs(60)).await;
        breaker.set_mode(Mode::Automatic);
    };
    tokio::join!(policy.call(|| async { Ok::<_, Fault>(attempts.start()) }), lift).0.unwrap();
    assert!(attempts.starts_ms()[0] <= 61_000);
}
