use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use crate::prelude::*;

async fn left() -> Result<Option<Duration>, Fault> {
    tokio::task::yield_now().await;
    Ok(deadline::remaining())
}

#[tokio::test(start_paused = true)]
async fn the_deadline_is_the_earliest_of_three() {
    for (timeout, own, callers) in [(1, 2, 3), (2, 1, 3), (3, 2, 1)] {
        let policy = Policy::new().timeout(secs(timeout)).deadline(secs(own));
        assert_eq!(
            deadline::within(secs(callers), policy.call(left)).await.unwrap(),
            Ok(Some(secs(1)))
        );
    }
    assert_eq!(Policy::new().retries(1).call(left).await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn siblings_keep_their_own() {
    let (short, long, none) =
        tokio::join!(deadline::within(secs(1), left()), deadline::within(secs(2), left()), left());
    assert_eq!(
        [short.unwrap(), long.unwrap(), none],
        [Ok(Some(secs(1))), Ok(Some(secs(2))), Ok(None)]
    );
}

#[tokio::test(start_paused = true)]
async fn within_enforces_and_never_extends() {
    let attempts = Attempts::default();
    let inner =
        deadline::within(secs(1), deadline::within(secs(9), attempts.hang())).await.unwrap();
    assert_eq!(
        (inner.unwrap_err().kind(), attempts.elapsed_ms()),
        (ErrorKind::DeadlineExceeded, 1_000)
    );
    deadline::within(Duration::ZERO, attempts.hang()).await.unwrap_err();
    assert_eq!(attempts.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_task_has_a_deadline_only_if_it_inherits_one() {
    let tasks = async {
        let late = deadline::inherit(async {
            sleep(secs(5)).await;
            left().await
        });
        (tokio::spawn(left()), tokio::spawn(late), deadline::detach(left()).await)
    };
    let (plain, inherited, detached) = deadline::within(secs(1), tasks).await.unwrap();
    assert_eq!(
        [plain.await.unwrap(), inherited.await.unwrap(), detached],
        [Ok(None), Ok(Some(secs(0))), Ok(None)]
    );
}

/// Runs `future` under a deadline that nothing outside it enforces.
async fn under<F: Future>(limit: Duration, future: F) -> F::Output {
    #[expect(clippy::async_yields_async)]
    let carried = deadline::within(limit, async { deadline::inherit(future) });
    carried.await.unwrap().await
}

#[tokio::test(start_paused = true)]
async fn no_attempt_starts_after_it_unless_there_is_no_error_to_return() {
    let breaker = owned(BreakerConfig::new());
    let exceeded = Some(ErrorKind::DeadlineExceeded);
    for (policy, expected) in [
        (Policy::new().timeout(secs(1)), (exceeded, 0)),
        (Policy::new().breaker(&breaker), (exceeded, 0)),
        (Policy::new().retries(3), (None, 1)),
    ] {
        let attempts = Attempts::default();
        let late = under(secs(1), async {
            sleep(secs(1)).await;
            policy.call(|| attempts.fail(DOWN)).await
        });
        assert_eq!((stopped(late.await), attempts.count()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_call_with_a_limit_of_its_own_drops_its_body() {
    let slow = || after(secs(2), Ok(()));
    let breaker = owned(BreakerConfig::new());
    assert_eq!(under(secs(1), Policy::new().retries(1).breaker(&breaker).call(slow)).await, Ok(()));
    let limited = Policy::new().timeout(secs(9)).breaker(&breaker);
    assert_eq!(
        stopped(under(secs(1), limited.call(slow)).await),
        Some(ErrorKind::DeadlineExceeded)
    );
    assert_eq!(breaker.stats().total().cut_short(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_attempts_and_waits() {
    let attempts = Attempts::default();
    let policy = Policy::new().timeout(secs(1)).deadline(ms(2_500)).retries(9).jitter(false);
    assert_eq!(stopped(policy.call(|| attempts.hang()).await), Some(ErrorKind::DeadlineExceeded));
    assert_eq!((attempts.starts_ms(), attempts.elapsed_ms()), (vec![0, 1_100, 2_300], 2_500));
}

#[tokio::test(start_paused = true)]
async fn a_ready_result_wins_over_a_due_timer() {
    assert_eq!(Policy::new().timeout(secs(1)).call(|| after(secs(1), Ok(()))).await, Ok(()));
    assert_eq!(Policy::new().timeout(secs(1)).call(|| after(secs(1), Err(DOWN))).await, Err(DOWN));
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_that_runs_out_of_the_outer_timeout_is_the_outer_timeout() {
    let breaker = owned(BreakerConfig::new());
    let attempts = Attempts::default();
    let outer = Policy::new().timeout(secs(1)).retries(2).breaker(&breaker);
    let (middle, inner) = (Policy::new().retries(1), Policy::new().timeout(secs(5)));
    let result = outer.call(|| middle.call(|| inner.call(|| attempts.hang()))).await;
    assert_eq!((stopped(result), attempts.count()), (Some(ErrorKind::Timeout), 3));
    assert_eq!(breaker.stats().window().timed_out(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_s_own_deadline_is_not_the_outer_timeout() {
    let attempts = Attempts::default();
    let (outer, inner) =
        (Policy::new().timeout(secs(9)).retries(2), Policy::new().deadline(secs(1)));
    let result = outer.call(|| inner.call(|| attempts.hang())).await;
    assert_eq!((stopped(result), attempts.count()), (Some(ErrorKind::DeadlineExceeded), 1));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_in_between_does_not_count_the_caller_s_deadline() {
    let breaker = owned(BreakerConfig::new());
    let (middle, inner) = (Policy::new().breaker(&breaker), Policy::new().timeout(secs(9)));
    let opaque = |_: &Result<(), Fault>| Verdict::failure();
    let hang = || inner.call(|| after(secs(99), Ok(())));
    under(ms(10), middle.call_with(opaque, hang)).await.unwrap_err();
    assert_eq!((breaker.stats().total().cut_short(), breaker.stats().total().failed()), (1, 0));
}

#[tokio::test]
async fn a_body_that_spends_the_cooperative_budget_still_times_out() {
    let greedy = || async {
        for _ in 0..u32::MAX {
            tokio::task::consume_budget().await;
        }
        Ok(())
    };
    assert_eq!(stopped(Policy::new().timeout(ms(5)).call(greedy).await), Some(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn a_reused_timer_keeps_each_call_s_own_limit() {
    for (earlier, later) in [(1_000, 5_000), (5_000, 1_000), (1_000, 999)] {
        Policy::new().timeout(ms(earlier)).call(|| after(ms(1), Ok(()))).await.unwrap();
        let attempts = Attempts::default();
        Policy::new().timeout(ms(later)).call(|| attempts.hang()).await.unwrap_err();
        assert_eq!(attempts.elapsed_ms(), later);
    }
}

#[test]
fn a_paused_clock_s_timer_is_not_reused_on_another_runtime_and_keeps_no_waker() {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            panic!("a finished call woke its task");
        }
    }

    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
    };
    let policy = Policy::new().timeout(secs(1));
    let (idle, task) = (runtime(), Arc::new(Task));
    idle.block_on(async {
        let waker = Waker::from(task.clone());
        let mut polls = 0..1;
        let second_time = std::future::poll_fn(|_| match polls.next() {
            Some(_) => std::task::Poll::Pending,
            None => std::task::Poll::Ready(()),
        });
        let mut call = std::pin::pin!(deadline::within(secs(1), second_time));
        let ready =
            [(); 2].map(|()| call.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
        assert_eq!(ready, [false, true]);
    });
    assert_eq!(Arc::strong_count(&task), 1);

    let result = runtime().block_on(policy.call(|| after(secs(9), Ok(()))));
    assert_eq!(stopped(result), Some(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn a_destructor_sees_the_deadline_of_the_body_that_it_is_in() {
    let (seen, policy) = (std::cell::RefCell::new(Vec::new()), Policy::new().timeout(secs(1)));
    let body = || async {
        let _witness = OnDrop(|| seen.borrow_mut().push(deadline::remaining()));
        after(secs(9), Ok(())).await
    };
    policy.call(body).await.unwrap_err();
    deadline::within(secs(1), body()).await.unwrap_err();
    drop(started(policy.call(body)).await);
    drop(started(deadline::within(secs(2), body())).await);
    assert_eq!(seen.take(), [0, 0, 1, 2].map(|left| Some(secs(left))));
}

#[tokio::test(start_paused = true)]
async fn within_says_whose_time_ran_out_and_that_is_the_caller_s_own_ending() {
    let error = |inner| async move {
        let hang = deadline::within(inner, std::future::pending::<()>());
        deadline::within(secs(2), hang).await.unwrap().unwrap_err().to_string()
    };
    assert_eq!(error(secs(1)).await, "deadline of 1s exceeded");
    assert_eq!(
        [error(secs(2)).await, error(secs(3)).await],
        ["the caller's deadline was exceeded"; 2]
    );

    let hides_the_cause = || async {
        deadline::within(secs(9), std::future::pending::<()>()).await.map_err(|_| NOT_FOUND)
    };
    assert_eq!(
        stopped(Policy::new().timeout(secs(1)).call(hides_the_cause).await),
        Some(ErrorKind::Timeout)
    );
}
