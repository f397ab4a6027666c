//! Injected faults.

use std::cell::Cell;
use std::io;

use resilient::chaos::{Fault as Injected, inject};
use tokio::time::Instant;

use crate::prelude::*;

#[resilient(timeout = "1s", retries = 2, jitter = false, breaker = "orders")]
async fn order(runs: &Cell<u32>) -> io::Result<()> {
    runs.set(runs.get() + 1);
    Ok(())
}

fn kind(result: io::Result<()>) -> Option<ErrorKind> {
    Some(result.err()?.downcast::<resilient::Error>().unwrap().kind())
}

#[tokio::test(start_paused = true)]
async fn a_fault_meets_each_attempt_inside_its_timeout() {
    for (fault, ending, ran, took, failed) in [
        (Injected::failure(), Some(ErrorKind::Injected), 0, 300, 3),
        (Injected::failure().times(2), None, 1, 300, 2),
        (Injected::failure().lasting(ms(50)), None, 1, 100, 1),
        (Injected::failure().rate(f64::NAN), None, 1, 0, 0),
        (Injected::lost_reply(), Some(ErrorKind::Injected), 3, 300, 3),
        (Injected::hang(), Some(ErrorKind::Timeout), 0, 3_300, 3),
        (Injected::delay(Duration::MAX).times(1), None, 1, 1_100, 1),
        (Injected::delay(ms(400)), None, 1, 400, 0),
    ] {
        for name in ["orders", "order", "chaos::order"] {
            let (_world, runs, start) = (isolate(), Cell::new(0), Instant::now());
            let _guard = inject(name, fault);
            assert_eq!(
                (kind(order(&runs).await), runs.get(), start.elapsed()),
                (ending, ran, ms(took)),
                "{fault:?}"
            );
            let total = resilient::breaker("orders").stats().total();
            assert_eq!(total.failed(), failed, "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_shows_in_the_snapshot_and_ends_with_its_guard_or_its_test() {
    let (_world, runs) = (isolate(), Cell::new(0));
    let (guard, _other) =
        (inject("orders", Injected::failure()), inject("rder", Injected::hang().rate(0.5)));
    let snapshot = resilient::snapshot();
    assert_eq!(
        Vec::from_iter(snapshot.faults()),
        [("orders", "failure"), ("rder", "hang at a rate of 0.5")]
    );
    let inner = isolate();
    order(&runs).await.unwrap();
    drop((inner, guard));
    order(&runs).await.unwrap();
    assert_eq!(resilient::snapshot().faults().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_seed_strikes_the_same_share_of_attempts_on_every_run() {
    let run = async || {
        let (_world, policy, mut struck) = (isolate(), Policy::new().name("search"), vec![]);
        let _guard = inject("search", Injected::failure().rate(0.2).seed(7));
        for _ in 0..1_000 {
            struck.push(policy.call(|| async { io::Result::Ok(()) }).await.is_err());
        }
        struck
    };
    let first = run().await;
    assert!((160..240).contains(&first.iter().filter(|struck| **struck).count()));
    assert_eq!(first, run().await);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_does_not_repeat_a_write_and_is_a_failure_to_a_fallback() {
    #[resilient(retries = 3, idempotent = false)]
    #[fallback(Ok("not applied"), on = not_applied)]
    #[fallback(Ok("unsure"), on = failure)]
    async fn pay(runs: &Cell<u32>) -> Result<&'static str, ()> {
        runs.set(runs.get() + 1);
        Ok("paid")
    }

    let (_world, runs) = (isolate(), Cell::new(0));
    let _guard = inject("pay", Injected::lost_reply());
    assert_eq!((pay(&runs).await, runs.get()), (Ok("unsure"), 1));
}

#[tokio::test(start_paused = true)]
async fn only_a_function_with_no_way_to_return_a_failure_is_skipped_with_one_warning() {
    #[resilient(retries = 1)]
    async fn cannot() -> Result<(), ()> {
        Ok(())
    }
    #[resilient(retries = 1)]
    async fn can() -> io::Result<()> {
        Ok(())
    }

    let (_world, logs) = (isolate(), Logs::capture());
    let _guards = ["can", "cannot"].map(|name| inject(name, Injected::failure()));
    assert_eq!([cannot().await, cannot().await], [Ok(()); 2]);
    assert_eq!(kind(can().await), Some(ErrorKind::Injected));
    let warnings = logs.with("skips this function");
    assert!(matches!(&warnings[..], [only] if only.contains("::cannot")), "{warnings:?}");
}

#[tokio::test(start_paused = true)]
async fn a_hedge_outruns_an_injected_hang() {
    let (_world, start) = (isolate(), Instant::now());
    let _guard = inject("search", Injected::hang().times(1));
    Policy::new().name("search").hedge(ms(50)).call(|| async { io::Result::Ok(()) }).await.unwrap();
    assert_eq!(
        (start.elapsed(), resilient::snapshot().functions().next().unwrap().1.hedges()),
        (ms(50), 1)
    );
}
