//! Timers and thread-locals, as threads and runtimes come and go.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, yield_now};

use crate::prelude::*;

fn paused() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Enough calls that a worker starts to reuse its timers.
async fn many_calls(timeout: Duration) {
    let policy = Policy::new().timeout(timeout);
    for _ in 0..3_000 {
        let body = || async {
            yield_now().await;
            Ok::<_, Fault>(())
        };
        policy.call(body).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_call_leaves_no_timer_for_a_paused_clock_to_jump_to() {
    many_calls(secs(60)).await;
    assert_eq!(ms_that_pass_while_idle().await, 0);
}

#[tokio::test]
async fn nor_does_one_of_a_test_s_first_calls_if_it_pauses_the_clock_afterwards() {
    Policy::new().timeout(secs(60)).call(|| after(ms(1), Ok(()))).await.unwrap();
    tokio::time::pause();
    assert_eq!(ms_that_pass_while_idle().await, 0);
}

async fn ms_that_pass_while_idle() -> u64 {
    let (clock, (done, wait)) = (Attempts::default(), oneshot::channel());
    std::thread::spawn(|| {
        std::thread::sleep(ms(20));
        done.send(())
    });
    wait.await.unwrap();
    clock.elapsed_ms()
}

#[test]
fn a_call_that_moves_to_another_runtime_between_attempts_uses_that_one_s_timers() {
    for first_is_dropped in [false, true] {
        let (mut first, attempts) = (Some(paused()), Attempts::default());
        let policy = Policy::new().timeout(secs(1)).retries(1).backoff(Duration::ZERO);
        let (fail, failed) = tokio::sync::watch::channel(false);
        let body = || async {
            let _ = failed.clone().wait_for(|failed| *failed).await;
            if attempts.start() == 1 {
                Err(DOWN)
            } else {
                std::future::pending::<Result<(), _>>().await
            }
        };
        let call = first.as_ref().unwrap().block_on(started(policy.call(body)));
        first.take_if(|_| first_is_dropped);
        fail.send(true).unwrap();
        let result = paused().block_on(async { tokio::time::timeout(secs(60), call).await });
        assert_eq!(result.map(stopped), Ok(Some(ErrorKind::Timeout)));
    }
}

#[test]
fn a_thread_that_outlives_its_runtime_does_not_keep_it() {
    // The runtime holds its hooks for as long as anything holds the runtime, and its files.
    let held = Arc::new(());
    let hook = held.clone();
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .on_thread_park(move || drop(hook.clone()))
        .build()
        .unwrap();
    runtime.block_on(many_calls(secs(60)));
    let local = LocalSet::new();
    runtime.block_on(local.run_until(local.spawn_local(many_calls(secs(60))))).unwrap();
    runtime.block_on(runtime.spawn(many_calls(secs(60)))).unwrap();
    drop((local, runtime));
    assert_eq!(Arc::strong_count(&held), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_worker_s_reused_timer_rings_neither_early_nor_never() {
    let on_the_worker = async {
        for (earlier, later) in [(secs(3_600), ms(20)), (ms(150), ms(300))] {
            many_calls(earlier).await;
            times_out(later).await;
        }
    };
    tokio::time::timeout(secs(60), tokio::spawn(on_the_worker)).await.unwrap().unwrap();
}

async fn times_out(limit: Duration) {
    let start = std::time::Instant::now();
    let result = Policy::new().timeout(limit).call(std::future::pending::<Result<(), Fault>>).await;
    assert!(stopped(result) == Some(ErrorKind::Timeout) && start.elapsed() >= limit);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_reused_timer_wakes_the_task_that_has_it_now_whether_or_not_it_rang_in_between() {
    for (pause, is_same_task) in [(ms(0), false), (ms(300), false), (ms(300), true)] {
        let work = async move {
            many_calls(ms(200)).await;
            sleep(pause).await;
            if is_same_task {
                times_out(ms(250)).await
            } else {
                tokio::spawn(times_out(ms(250))).await.unwrap()
            }
        };
        tokio::time::timeout(secs(20), tokio::spawn(work)).await.unwrap().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_task_does_not_wait_on_a_timer_of_an_idle_runtime_that_it_once_ran() {
    let work = async {
        let inner = Builder::new_current_thread().enable_time().build().unwrap();
        // `block_in_place` stays on this thread, and so does the rest of this poll.
        tokio::task::block_in_place(|| inner.block_on(many_calls(ms(200))));
        times_out(ms(250)).await;
        inner.shutdown_background();
    };
    tokio::time::timeout(secs(20), tokio::spawn(work)).await.unwrap().unwrap();
}

#[test]
fn nor_does_a_local_task_that_goes_on_under_another_runtime() {
    let [first, second] =
        [(); 2].map(|()| Builder::new_current_thread().enable_time().build().unwrap());
    let (local, (warm, is_warm), (go, may_go)) =
        (LocalSet::new(), oneshot::channel(), oneshot::channel());
    let task = local.spawn_local(async {
        many_calls(ms(200)).await;
        warm.send(()).unwrap();
        may_go.await.unwrap();
        times_out(ms(250)).await;
    });
    local.block_on(&first, is_warm).unwrap();
    go.send(()).unwrap();
    local.block_on(&second, async { tokio::time::timeout(secs(20), task).await }).unwrap().unwrap();
}

#[tokio::test]
async fn a_spare_timer_lets_go_of_its_last_waker_when_that_call_s_limit_has_passed() {
    struct Task;
    impl std::task::Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    many_calls(ms(100)).await;
    let task = Arc::new(Task);
    let mut call = Box::pin(deadline::within(ms(100), std::future::pending::<()>()));
    let polled = call.as_mut().poll(&mut std::task::Context::from_waker(&task.clone().into()));
    assert!(polled.is_pending() && Arc::strong_count(&task) == 2);
    drop(call);
    sleep(ms(150)).await;
    assert_eq!(Arc::strong_count(&task), 1);
}

#[test]
fn a_call_runs_in_a_thread_local_s_destructor() {
    struct Flush(Breaker, std::sync::mpsc::Sender<Result<(), Fault>>);
    impl Flush {
        fn call(&self) -> Result<(), Fault> {
            let policy = Policy::new().breaker(&self.0).retries(1);
            let nested = policy.call(|| policy.call(|| async { Ok(()) }));
            futures_util::FutureExt::now_or_never(nested).unwrap()
        }
    }
    impl Drop for Flush {
        fn drop(&mut self) {
            self.1.send(self.call()).unwrap();
        }
    }
    thread_local!(static LAST: RefCell<Option<Flush>> = const { RefCell::new(None) });

    let (sender, results) = std::sync::mpsc::channel();
    let flush = Flush(owned(BreakerConfig::new().max_concurrent(1)), sender);
    std::thread::spawn(|| {
        // Destructors run last to first. tokio's test clock must outlast ours; the library's need not.
        tokio::runtime::Handle::try_current().unwrap_err();
        LAST.with_borrow_mut(|last| last.insert(flush).call())
    })
    .join()
    .unwrap()
    .unwrap();
    assert_eq!(results.recv(), Ok(Ok(())));
}
