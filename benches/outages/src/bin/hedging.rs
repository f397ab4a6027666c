//! What each crate's hedging does for a dependency where 3% of attempts take 50 times as long.
//!
//! It runs on the real clock, which is the only one that seatbelt shares with the others.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use layered::{Execute, Service as _, Stack as _};
use resilient::{Hedge, Policy};
use seatbelt::hedging::Hedging;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, ServiceExt};
use tower_resilience_hedge::HedgeLayer;

const CALLS: u32 = 10_000;
const GAP: Duration = Duration::from_millis(1);
/// Just above the slowest ordinary attempt: the best that a user could choose.
const DELAY: Duration = Duration::from_millis(14);

static ATTEMPTS: AtomicU64 = AtomicU64::new(0);
/// What every attempt's time is multiplied by.
static SLOWDOWN: AtomicU64 = AtomicU64::new(1);

async fn request((): ()) -> Result<(), Arc<io::Error>> {
    let mut rng = fastrand::Rng::with_seed(ATTEMPTS.fetch_add(1, Relaxed));
    let millis = rng.u64(8..=12) * if rng.f64() < 0.03 { 50 } else { 1 };
    sleep(Duration::from_millis(millis * SLOWDOWN.load(Relaxed))).await;
    Ok(())
}

async fn measure<F: Future<Output = bool>>(name: &str, call: impl Fn() -> F) {
    ATTEMPTS.store(0, Relaxed);
    let (start, call) = (Instant::now(), &call);
    let timed = |index| async move {
        sleep_until(start + GAP * index).await;
        let began = Instant::now();
        assert!(call().await);
        began.elapsed().as_secs_f64() * 1e3
    };
    let mut times = futures_util::future::join_all((0..CALLS).map(timed)).await;
    times.sort_by(f64::total_cmp);
    let (p50, p99) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    let extra = 100.0 * (ATTEMPTS.load(Relaxed) as f64 / f64::from(CALLS) - 1.0);
    println!("| {name} | {p50:.0} ms | {p99:.0} ms | {extra:.1}% |");
}

async fn measure_ours(name: &str, policy: Policy) {
    let attempt = || async { request(()).await.map_err(io::Error::other) };
    measure(name, || async { policy.call(attempt).await.is_ok() }).await;
}

async fn measure_all(breakers: [&'static str; 2]) {
    println!("| | p50 | p99 | Extra attempts |\n|---|---|---|---|");
    measure("no hedge", || async { request(()).await.is_ok() }).await;
    measure_ours("resilient, p95", Policy::new().breaker(breakers[0]).hedge(Hedge::P95)).await;
    measure_ours("resilient, 14 ms", Policy::new().breaker(breakers[1]).hedge(DELAY)).await;

    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let hedging = Hedging::layer("hedging", &context)
        .clone_input()
        .recovery_with(|_: &Result<(), Arc<io::Error>>, _| RecoveryInfo::never())
        .max_hedged_attempts(1)
        .hedging_delay(DELAY);
    let seatbelt = (hedging, Execute::new(request)).into_service();
    measure("seatbelt, 14 ms", || async { seatbelt.execute(()).await.is_ok() }).await;

    // This count includes the first attempt.
    let layer = HedgeLayer::builder().delay(DELAY).max_hedged_attempts(2).build();
    let tower = layer.layer(tower::service_fn(request));
    measure("tower-resilience, 14 ms", || async { tower.clone().oneshot(()).await.is_ok() }).await;
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(measure_all(["a", "b"]));
    println!("\nWith every attempt three times as slow:\n");
    SLOWDOWN.store(3, Relaxed);
    runtime.block_on(measure_all(["c", "d"]));
}
