//! The keys for workers, batches and slow tails, on the kinds of function that they are for.

use std::sync::Arc;
use std::time::Duration;

use resilient::Cause;
use tokio::sync::Notify;

use crate::prelude::*;

#[derive(Clone)]
struct Worker {
    shutdown: Arc<Notify>,
}

impl Worker {
    #[resilient(persist = true, backoff_factor = 3, jitter = false, reuse(seen), retry_until = shutdown.notified(), on_retry = |cause, wait| {
        seen.push((matches!(cause, Cause::Failed(fault) if *fault == DOWN), wait));
    })]
    async fn run(
        &self,
        shutdown: Arc<Notify>,
        seen: &mut Vec<(bool, Duration)>,
    ) -> Result<(), Fault> {
        if resilient::attempt().unwrap().number() == 3 {
            self.shutdown.notify_one();
        }
        Err(DOWN)
    }

    #[resilient(hedge = "10ms", budget = false, timeout = "1s", borrow(name))]
    #[fallback(Ok(String::new()), on = not_applied)]
    async fn read(&self, name: String, suffix: String) -> Result<String, Fault> {
        let attempt = resilient::attempt().unwrap();
        tokio::time::sleep(ms(if attempt.is_hedge() { 5 } else { 500 })).await;
        Ok(format!("{name}{suffix}{}", attempt.number()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_is_told_of_each_retry_and_returns_its_last_result_at_shutdown() {
    let (worker, mut seen, clock) =
        (Worker { shutdown: Arc::default() }, Vec::new(), Attempts::default());
    assert_eq!(send(worker.run(worker.shutdown.clone(), &mut seen)).await, Err(DOWN));
    assert_eq!(
        (seen, clock.elapsed_ms()),
        ([100, 300, 900].map(|wait| (true, ms(wait))).into(), 400)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hedge_has_its_own_copy_of_the_arguments() {
    let (worker, clock) = (Worker { shutdown: Arc::default() }, Attempts::default());
    assert_eq!(
        (send(worker.read("a".into(), "b".into())).await.unwrap(), clock.elapsed_ms()),
        ("ab2".into(), 15)
    );
}
