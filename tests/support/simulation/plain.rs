//! What people write when they have no library: tokio's `timeout` in a loop, with our default backoff.

use std::time::Duration;

use tokio::time::{sleep, timeout};

#[derive(Clone, Copy, Debug)]
pub struct PlainLoop {
    pub timeout: Duration,
    pub retries: u32,
}

impl PlainLoop {
    /// `None` if the last attempt timed out.
    ///
    /// Retries must not multiply, so a loop that `has_loops_inside` retries only its own timeouts.
    pub async fn call<E, F: Future<Output = Result<(), E>>>(
        self,
        has_loops_inside: bool,
        attempt: impl Fn() -> F,
    ) -> Option<Result<(), E>> {
        let mut backoff = Duration::from_millis(100);
        for _ in 0..self.retries {
            match timeout(self.timeout, attempt()).await {
                Ok(result) if result.is_ok() || has_loops_inside => return Some(result),
                _ => {}
            }
            sleep(backoff.mul_f64(fastrand::f64())).await;
            backoff = (2 * backoff).min(Duration::from_secs(10));
        }
        timeout(self.timeout, attempt()).await.ok()
    }
}
