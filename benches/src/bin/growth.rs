//! The time for each name, key, nested call and waiter, at a usual number of them and at ten times that.

use std::time::{Duration, Instant};

use resilient::{Breaker, BreakerConfig, Policy, Verdict};
use resilient_benches::stacks::Fault;
use resilient_benches::{current_thread, median};

fn use_once(breaker: &Breaker) {
    breaker.try_acquire().unwrap().record(Verdict::healthy());
}

/// Names last as long as the process, so each round makes up its own.
fn names(count: usize, round: usize) {
    let name = |kind, number| format!("{kind}-{count}-{round}-{number}");
    for number in 0..count {
        resilient::breaker(name("configured", number)).configure(BreakerConfig::new()).unwrap();
    }
    (0..count).for_each(|number| use_once(&resilient::breaker(name("only-used", number))));
}

fn keys(count: usize, _: usize) {
    let breaker = Breaker::new("keys", BreakerConfig::new().max_keys(u32::MAX)).unwrap();
    (0..count).for_each(|key| use_once(&breaker.for_key(key)));
}

fn nested_calls(count: usize, _: usize) {
    let inner = Policy::new().retries(1).backoff(Duration::ZERO).budget("ample");
    resilient::budget("ample").configure(resilient::BudgetConfig::new().ratio(2.0)).unwrap();
    let failing =
        || inner.call_with(|_| Verdict::failure().retry(), || async { Err::<(), _>(Fault::Down) });
    let side_by_side = || async {
        Ok::<_, Fault>(futures_util::future::join_all((0..count).map(|_| failing())).await)
    };
    current_thread()
        .block_on(Policy::new().call_with(|_| Verdict::healthy(), side_by_side))
        .unwrap();
}

fn waiters(count: usize, _: usize) {
    let config = BreakerConfig::new().max_concurrent(2).max_wait(Duration::from_secs(999));
    let policy = std::sync::Arc::new(Policy::new().breaker(Breaker::new("queue", config).unwrap()));
    current_thread().block_on(async {
        let held = [(); 2].map(|()| {
            policy.call_with(|_| Verdict::healthy(), std::future::pending::<Result<(), ()>>)
        });
        let mut held = Box::pin(futures_util::future::join_all(held));
        assert!(futures_util::poll!(held.as_mut()).is_pending());
        let wait = |policy: std::sync::Arc<Policy>| async move {
            policy.call_with(|_| Verdict::healthy(), || async { Ok::<_, ()>(()) }).await.unwrap();
        };
        let waiters: tokio::task::JoinSet<_> = (0..count).map(|_| wait(policy.clone())).collect();
        // The runtime's queue is in order, so this runs once they are all waiting.
        tokio::spawn(async {}).await.unwrap();
        drop(held);
        waiters.join_all().await;
    });
}

/// It takes a count and the round's number.
type Work = fn(usize, usize);

fn main() {
    println!("| µs each | usual number | at that | at ten times that |\n|---|--:|--:|--:|");
    let kinds: [(_, _, Work); 4] = [
        ("names", 200, names),
        ("keys", 10_000, keys),
        ("failing calls in one attempt", 10_000, nested_calls),
        ("waiters", 10_000, waiters),
    ];
    for (kind, usual, work) in kinds {
        let [few, many] = [usual, usual * 10].map(|count| {
            let time = |round| {
                let start = Instant::now();
                work(count, round);
                start.elapsed().as_secs_f64() * 1e6 / count as f64
            };
            median((0..5).map(time).collect())
        });
        println!("| {kind} | {usual} | {few:.1} | {many:.1} |");
    }
}
