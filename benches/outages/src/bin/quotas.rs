//! A quota of tokens, and an unknown quota, beside governor and leaky-bucket, on tokio's paused clock.
//!
//! The peers are told the first quota, and charge each estimate. They wait up to 5 s, as we do.

#[allow(dead_code)]
#[path = "../../../../tests/support/simulation/quota.rs"]
mod quota;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{Quota, RateLimiter};
use quota::{Case, Counting, Shares, run, run_resilient};
use tokio::time::{Instant, sleep, timeout};

const SEED: u64 = 1;

#[derive(Clone)]
struct Paused(Instant);

impl Clock for Paused {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

async fn behind<F: Future<Output = ()> + Send>(
    case: Case,
    acquire: impl Fn(u64) -> F + Clone + Send + 'static,
) -> Shares {
    run(case, SEED, |provider, work| {
        let acquire = acquire.clone();
        async move {
            if timeout(Duration::from_secs(5), acquire(work.estimate)).await.is_ok() {
                provider.ask(work).await;
            }
        }
    })
    .await
}

async fn governor(case: Case) -> Shares {
    let count = |count: u64| NonZeroU32::new(count as u32).unwrap();
    let quota = Quota::with_period(Duration::from_secs_f64(case.per / case.quota)).unwrap();
    let clock = Paused(Instant::now());
    let limiter = Arc::new(RateLimiter::direct_with_clock(
        quota.allow_burst(count(case.quota as u64)),
        clock,
    ));
    behind(case, move |estimate| {
        let limiter = limiter.clone();
        async move {
            while let Err(early) = limiter.check_n(count(estimate)).unwrap() {
                sleep(early.wait_time_from(limiter.clock().now())).await;
            }
        }
    })
    .await
}

async fn leaky_bucket(case: Case) -> Shares {
    let (quota, step) = (case.quota as usize, Duration::from_secs_f64(case.per / 20.0));
    let limiter = Arc::new(
        leaky_bucket::RateLimiter::builder()
            .max(quota)
            .initial(quota)
            .refill(quota / 20)
            .interval(step)
            .build(),
    );
    behind(case, move |estimate| limiter.clone().acquire_owned(estimate as usize)).await
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    println!(
        "| % of the quota used, and % of attempts throttled | resilient | governor | leaky-bucket |\n|---|--:|--:|--:|"
    );
    for (name, case) in [
        ("tokens, counted in a sliding window", Case::TOKENS),
        ("tokens, counted in a bucket", Case { counting: Counting::Bucket, ..Case::TOKENS }),
        ("unknown, counted in a bucket", Case::UNKNOWN),
        ("unknown, counted in fixed windows", Case { counting: Counting::Fixed, ..Case::UNKNOWN }),
    ] {
        let all = runtime.block_on(async {
            [run_resilient(case, SEED).await, governor(case).await, leaky_bucket(case).await]
        });
        let cells = all.map(|it| {
            format!("{:.0}, {:.1}", 100.0 * it.of_quota_used, 100.0 * it.of_attempts_throttled)
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}
