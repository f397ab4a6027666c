//! `Policy::stream` and `Policy::resume`.

use std::cell::Cell;
use std::pin::pin;

use futures_util::{Stream, StreamExt, stream};

use crate::prelude::*;

type Item = Result<u32, Fault>;

/// Gives each item after its delay in milliseconds, and then ends.
async fn open(items: Vec<(u64, Item)>) -> Result<impl Stream<Item = Item>, Fault> {
    Ok(stream::iter(items).then(|(delay, item)| async move {
        sleep(ms(delay)).await;
        item
    }))
}

fn policy() -> Policy {
    Policy::new().timeout(secs(1)).retries(2).jitter(false)
}

async fn all(items: impl Stream<Item = Item>) -> Vec<Result<u32, Option<ErrorKind>>> {
    items.map(|item| item.clone().map_err(|_| stopped(item))).collect().await
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_retried_until_its_first_item_and_ends_after_an_error() {
    let attempts = Attempts::default();
    let items = policy().stream(|| match attempts.start() {
        1 => open(vec![(9_999, Ok(7))]),
        _ => open(vec![(0, Ok(1)), (0, Err(DOWN)), (0, Ok(2))]),
    });
    assert_eq!((all(items).await, attempts.starts_ms()), (vec![Ok(1), Err(None)], vec![0, 1_100]));
}

#[tokio::test(start_paused = true)]
async fn timeout_bounds_the_opening_and_each_wait_but_not_the_consumer() {
    let timed_out = Err(Some(ErrorKind::Timeout));
    let never = policy().stream(std::future::pending::<Result<stream::Empty<Item>, Fault>>);
    assert_eq!(all(never).await, [timed_out]);

    let items = policy().stream(|| open(vec![(900, Ok(1)), (900, Ok(2)), (1_001, Ok(3))]));
    let slowly = items.then(|item| async {
        sleep(secs(60)).await;
        item
    });
    assert_eq!(all(slowly).await, [Ok(1), Ok(2), timed_out]);
}

#[tokio::test(start_paused = true)]
async fn deadline_bounds_the_whole_stream() {
    let (clock, missed) = (Attempts::default(), Err(Some(ErrorKind::DeadlineExceeded)));
    let policy = policy().deadline(secs(2));
    let items = policy.stream(|| open(vec![(900, Ok(1)); 9]));
    assert_eq!((all(items).await, clock.elapsed_ms()), (vec![Ok(1), Ok(1), missed], 2_000));

    let mut always_ready = pin!(policy.resume((), |()| open(vec![(0, Ok(1)); 9]), |(), _| {}));
    assert_eq!(always_ready.next().await, Some(Ok(1)));
    advance(secs(2)).await;
    assert_eq!(all(always_ready).await, [missed]);
}

#[tokio::test(start_paused = true)]
async fn it_holds_its_place_until_it_ends_or_is_dropped() {
    for is_dropped in [true, false] {
        let (_guard, breaker) = (isolate(), owned(BreakerConfig::new().max_concurrent(1)));
        let mut items = Box::pin(policy().breaker(&breaker).stream(|| open(vec![(5, Ok(1))])));
        assert_eq!(items.next().await, Some(Ok(1)));
        assert_eq!(stopped(call(&breaker, ms(1), Ok(())).await), Some(ErrorKind::Busy));
        if is_dropped {
            advance(secs(60)).await;
            drop(items);
        } else {
            assert_eq!(items.next().await, None);
        }
        assert_eq!((breaker.stats().in_flight(), breaker.stats().total().failed()), (0, 0));
        assert_eq!(call(&breaker, ms(1), Ok(())).await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_item_is_a_success_and_a_later_stall_or_error_a_failure() {
    for ending in [(5_000, Ok(2)), (0, Err(DOWN))] {
        let (_guard, breaker) =
            (isolate(), owned(BreakerConfig::new().consecutive_failures(1).probes(1)));
        feed(&breaker, "F");
        advance(secs(10)).await;
        let script = || open(vec![(5, Ok(1)), ending.clone()]);
        let mut items = pin!(policy().breaker(&breaker).stream(script));
        assert_eq!((items.next().await, breaker.state()), (Some(Ok(1)), State::Closed));
        assert!(items.next().await.unwrap().is_err());
        assert_eq!(breaker.state(), State::Open);
    }
}

/// Each opening gives one item below `end`, and then breaks. From `end` on it only breaks.
async fn one_at_a_time(policy: Policy, end: u32) -> (Vec<u32>, Vec<u64>) {
    let attempts = Attempts::default();
    let reopen = |next| {
        attempts.start();
        open(vec![(0, if next < end { Ok(next) } else { Err(DOWN) }), (0, Err(DOWN))])
    };
    let items = all(policy.resume(0, reopen, |next, item| *next = item + 1)).await;
    assert_eq!(items.last(), Some(&Err(None)));
    (items.into_iter().flatten().collect(), attempts.starts_ms())
}

#[tokio::test(start_paused = true)]
async fn resume_backs_off_and_progress_restores_its_retries() {
    let expected = (vec![0, 1, 2, 3], vec![0, 100, 300, 700, 1_500, 3_100]);
    assert_eq!(one_at_a_time(policy(), 4).await, expected);
}

#[tokio::test(start_paused = true)]
async fn resume_is_paid_back_for_progress_and_obeys_idempotent_false() {
    let _guard = isolate();
    resilient::budget("few").configure(BudgetConfig::new().ratio(0.0).reserve(2)).unwrap();
    assert_eq!(one_at_a_time(policy().budget("few"), 9).await.0, Vec::from_iter(0..9));
    // Each reopening that gave an item was paid back. Only the last, which gave none, is waste.
    assert_eq!(resilient::budget("few").stats().total_denied(), 0);
    assert_eq!(one_at_a_time(policy().idempotent(false), 9).await.0, [0]);
}

#[tokio::test(start_paused = true)]
async fn it_keeps_its_place_while_it_waits_to_reopen() {
    for adaptive in [false, true] {
        let config = BreakerConfig::new().max_concurrent(1).adaptive(adaptive);
        let (_guard, breaker) = (isolate(), owned(config));
        let rival = async {
            sleep(ms(150)).await;
            stopped(call(&breaker, secs(9), Ok(())).await)
        };
        let ((items, _), rival) = tokio::join!(one_at_a_time(policy().breaker(&breaker), 3), rival);
        assert_eq!((items, rival), (vec![0, 1, 2], Some(ErrorKind::Busy)));

        let broken = || open(vec![(0, Err(DOWN))]);
        drop(started(all(policy().breaker(&breaker).stream(broken))).await);
        assert_eq!((breaker.stats().in_flight(), breaker.try_acquire().is_ok()), (0, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_has_given_an_item_is_not_reopened_whatever_its_error_says() {
    const UNSENT: Item = Err(Fault::Judged(Verdict::failure().retry().not_applied()));
    for (script, openings) in [(vec![(0, UNSENT)], 3), (vec![(0, Ok(1)), (0, UNSENT)], 1)] {
        let attempts = Attempts::default();
        let reopen = |()| {
            assert!(attempts.start() <= openings, "{script:?}");
            open(script.clone())
        };
        all(policy().idempotent(false).resume((), reopen, |(), _| {})).await;
        assert_eq!(attempts.count(), openings);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_its_consumer_drops_is_dropped_inside_its_attempt() {
    let seen = Cell::new(None);
    let mut items = Box::pin(policy().stream(|| async {
        let witness = OnDrop(|| seen.set(resilient::attempt().map(|attempt| attempt.number())));
        Ok(stream::repeat_with(move || -> Item {
            let _held = &witness;
            Ok(1)
        }))
    }));
    assert_eq!(items.next().await, Some(Ok(1)));
    drop(items);
    assert_eq!(seen.get(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_resumable_one_that_ends_cleanly_is_one_success_and_frees_its_slot() {
    for config in [BreakerConfig::new(), BreakerConfig::new().max_concurrent(1)] {
        let breaker = owned(config);
        let open = |()| async { Ok::<_, Fault>(futures_util::stream::iter([Ok(1), Ok(2)])) };
        for streams in 1..=3 {
            let items = Policy::new().breaker(&breaker).resume((), open, |_, _| ());
            assert_eq!(items.count().await, 2);
            let stats = breaker.stats();
            assert_eq!((stats.total().succeeded(), stats.in_flight()), (streams, 0));
        }
    }
}
