//! What `deadline::inherit` carries into a task, and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use resilient::{Priority, report, write};

use crate::prelude::*;
use crate::writes::{REFUSED, line, pay, runs};

async fn spawned<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(deadline::inherit(future)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_write_in_a_task_stops_the_retries_of_every_caller() {
    let awaited = async || spawned(pay(ms(1), Ok(()))).await.and(Err(REFUSED));
    let twice_removed = async || spawned(spawned(write(after(ms(1), Ok(()))))).await.and(Err(DOWN));
    assert_eq!(runs(line(), awaited).await, 1);
    assert_eq!(runs(line(), twice_removed).await, 1);
    assert_eq!(runs(line(), async || line().call(awaited).await).await, 1);
    assert_eq!(runs(line().idempotent(true), awaited).await, 4);
    assert!(report(awaited()).await.1.may_have_written());
}

#[tokio::test(start_paused = true)]
async fn a_task_that_only_read_or_whose_write_was_not_applied_stops_nothing() {
    assert_eq!(runs(line(), async || spawned(after(ms(1), Err(DOWN))).await).await, 4);
    assert_eq!(runs(line(), async || spawned(pay(ms(1), Err(REFUSED))).await).await, 4);
    let read = || async { Policy::new().timeout(secs(9)).call(|| after(secs(9), Ok(()))).await };
    assert_eq!(runs(line().jitter(false), async || spawned(read()).await).await, 4);
}

#[tokio::test(start_paused = true)]
async fn no_attempt_starts_while_a_task_could_still_write() {
    let later = |delay| async move {
        sleep(delay).await;
        write(after(ms(1), Ok(()))).await
    };
    let left_running = async || {
        tokio::spawn(deadline::inherit(later(ms(500))));
        Err(DOWN)
    };
    assert_eq!(runs(line(), left_running).await, 1);
    // The attempt times out, and its task writes during the backoff or after it.
    for delay in [ms(1_050), secs(9)] {
        assert_eq!(runs(line().jitter(false), async || spawned(later(delay)).await).await, 1);
    }
    assert_eq!(runs(line().hedge(ms(10)), async || spawned(later(ms(500))).await).await, 1);
}

#[tokio::test(start_paused = true)]
async fn retries_in_a_task_do_not_multiply_with_its_caller_s() {
    let inner = || async { line().call(|| after(ms(1), Err(DOWN))).await };
    assert_eq!(runs(Policy::new().retries(3), async || spawned(inner()).await).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_task_has_its_caller_s_priority_and_may_borrow_its_slot() {
    let in_task = |breaker: Breaker| spawned(async move { call(&breaker, ms(1), Ok(())).await });
    let breaker = owned(BreakerConfig::new().max_concurrent(5));
    let _four = [(); 4].map(|()| breaker.try_acquire().unwrap());
    let (low, holding) = (Policy::new().priority(Priority::Low), Policy::new().breaker(&breaker));
    assert_eq!(stopped(low.call(|| in_task(breaker.clone())).await), Some(ErrorKind::Busy));
    assert_eq!(holding.call(|| in_task(breaker.clone())).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn no_fallback_s_code_runs_beside_a_task_that_could_still_write() {
    #[resilient(timeout = "100ms")]
    #[fallback(write(after(ms(1), Ok(()))).await)]
    async fn pay_late() -> Result<(), Fault> {
        spawned(async { after(ms(500), Ok(())).await.and(pay(ms(1), Ok(())).await) }).await
    }

    assert_eq!(stopped(pay_late().await), Some(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_has_written_or_may_yet_write_holds_back_a_fallback_that_runs_code() {
    async fn pay_elsewhere() -> Result<(), Fault> {
        Ok(())
    }

    #[resilient(timeout = "1s")]
    #[fallback(pay_elsewhere().await)]
    async fn check_out(task_takes: Duration, writes: bool) -> Result<(), Fault> {
        tokio::spawn(deadline::inherit(async move {
            if writes {
                write(after(task_takes, Ok(()))).await
            } else {
                after(task_takes, Ok(())).await
            }
        }));
        after(ms(10), Err(DOWN)).await
    }

    for (task_takes, writes, falls_back) in
        [(ms(1), false, true), (ms(1), true, false), (ms(99), false, false)]
    {
        assert_eq!(
            check_out(task_takes, writes).await.is_ok(),
            falls_back,
            "{task_takes:?} {writes}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retries_that_a_caller_has_used_up_stay_used_up_in_a_task() {
    let (count, inner) = (Arc::new(AtomicU32::new(0)), Policy::new().retries(2));
    let fail = || {
        let (count, inner) = (count.clone(), inner.clone());
        async move {
            let attempt = || async {
                count.fetch_add(1, Relaxed);
                Err::<(), _>(DOWN)
            };
            inner.call(attempt).await
        }
    };
    let body = || async {
        if resilient::attempt().unwrap().number() == 1 {
            fail().await
        } else {
            spawned(fail()).await
        }
    };
    Policy::new().retries(1).retry_nested(true).call(body).await.unwrap_err();
    assert_eq!(count.load(Relaxed), 4);
}
