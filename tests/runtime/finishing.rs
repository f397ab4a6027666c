//! `finishing` and `drain`.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use resilient::{drain, finishing, write};
use tokio::time::timeout;

use crate::prelude::*;

#[derive(Clone, Default)]
struct Shop(Arc<Mutex<Vec<&'static str>>>);

impl Shop {
    async fn step(&self, name: &'static str) -> Result<(), Fault> {
        sleep(ms(100)).await;
        self.0.lock().unwrap().push(name);
        Ok(())
    }

    async fn check_out(self) -> Result<(), Fault> {
        self.step("quote").await?;
        write(self.step("charge")).await?;
        Policy::new().timeout(secs(1)).call(|| self.step("row")).await
    }

    fn done(&self) -> String {
        self.0.lock().unwrap().join(" ")
    }
}

#[tokio::test(start_paused = true)]
async fn drain_waits_for_a_dropped_future_only_if_it_had_written_and_only_for_its_limit() {
    for (dropped_at, limit, done, drained_at) in [
        (50, 1_000, "", 50),
        (150, 1_000, "quote charge row", 300),
        (150, 120, "quote charge", 270),
        (999, 10, "quote charge row", 300),
    ] {
        let (_guard, shop, clock) = (isolate(), Shop::default(), Attempts::default());
        _ = timeout(ms(dropped_at), finishing(ms(limit), shop.clone().check_out())).await;
        drain().await;
        assert_eq!((&*shop.done(), clock.elapsed_ms()), (done, drained_at));
    }
}

#[tokio::test(start_paused = true)]
async fn it_outlives_a_deadline_or_a_call_around_it_which_is_not_run_again() {
    let (_guard, shop) = (isolate(), Shop::default());
    let job = || finishing(secs(1), shop.clone().check_out());
    deadline::within(ms(250), job()).await.unwrap_err();
    drain().await;
    Policy::new().timeout(ms(250)).retries(3).call(job).await.unwrap_err();
    drain().await;
    assert_eq!(shop.done(), "quote charge row quote charge row");
}

#[tokio::test(start_paused = true)]
async fn drain_waits_for_one_that_is_dropped_a_moment_later_and_not_for_ever_for_one_that_never_is()
{
    let (_guard, shop, clock) = (isolate(), Shop::default(), Attempts::default());
    tokio::spawn(timeout(ms(160), finishing(secs(1), shop.clone().check_out())));
    sleep(ms(150)).await;
    drain().await;
    assert_eq!((&*shop.done(), clock.elapsed_ms()), ("quote charge row", 300));

    let _parked = started(finishing(secs(1), write(after(ms(1), Ok(()))))).await;
    drain().await;
    assert_eq!(clock.elapsed_ms(), 1_300);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_inherits_from_it_counts_even_before_it_has_written() {
    for dropped_at in [50, 150, 999] {
        let (_guard, shop) = (isolate(), Shop::default());
        let (inner, outer) = (shop.clone(), shop.clone());
        let job = finishing(secs(1), async move {
            tokio::spawn(deadline::inherit(inner.check_out())).await.unwrap()?;
            outer.step("receipt").await
        });
        tokio::spawn(timeout(ms(dropped_at), job));
        sleep(ms(20)).await;
        drain().await;
        assert_eq!(shop.done(), "quote charge row receipt", "{dropped_at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_local_from_outside_is_lost_and_the_log_says_so() {
    tokio::task_local!(static USER: &'static str);
    let (_guard, logs, shop) = (isolate(), Logs::capture(), Shop::default());
    let handler = |shop: Shop| async move {
        write(shop.step("charge")).await?;
        shop.step(USER.get()).await
    };
    _ = timeout(ms(50), finishing(secs(1), USER.scope("inside", handler(shop.clone())))).await;
    drain().await;
    assert!(logs.with("").is_empty());
    _ = timeout(ms(50), USER.scope("outside", finishing(secs(1), handler(shop.clone())))).await;
    drain().await;
    assert_eq!(shop.done(), "charge inside charge");
    assert_eq!(logs.with("It has no task-locals there").len(), 1);
}

#[test]
fn a_runtime_that_ends_without_drain_says_so() {
    let (_guard, logs) = (isolate(), Logs::capture());
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime
        .block_on(async { drop(started(finishing(secs(1), write(after(ms(9), Ok(()))))).await) });
    drop(runtime);
    assert_eq!(logs.with("await `resilient::drain()`").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_task_keeps_its_priority_and_the_longest_limit_is_no_panic() {
    let (_guard, breaker) = (isolate(), owned(BreakerConfig::new().max_concurrent(5)));
    let _busy = [(); 4].map(|()| breaker.try_acquire().unwrap());
    let (tell, told) = tokio::sync::oneshot::channel();
    let mut job = Some(finishing(Duration::MAX, async move {
        write(after(ms(9), Ok(()))).await.unwrap();
        tell.send(breaker.try_acquire().is_ok())
    }));
    let low = Policy::new().priority(resilient::Priority::Low).timeout(ms(1));
    low.call(|| job.take().unwrap().map(Ok::<_, Fault>)).await.unwrap_err();
    drain().await;
    assert_eq!(told.await, Ok(false));
}
