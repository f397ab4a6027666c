//! What `deadline::inherit` carries into a task, and back.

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
