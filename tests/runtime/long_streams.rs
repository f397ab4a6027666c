//! Streams that must outlive their connections, and whoever first polled them.

use futures_util::future::join_all;
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::prelude::*;

type Items = LocalBoxStream<'static, Result<(), Fault>>;

/// Gives each result after its wait, and then nothing more.
fn connection(script: Vec<(Duration, Result<(), Fault>)>) -> Items {
    stream::iter(script)
        .then(|(wait, result)| after(wait, result))
        .chain(stream::pending())
        .boxed_local()
}

fn feed_policy() -> Policy {
    Policy::new().retries(5).breaker(fresh_name())
}

/// Whether it is still going after this long.
async fn lives(policy: &Policy, length: Duration, open: impl Fn() -> Result<Items, Fault>) -> bool {
    let items = policy.resume((), |()| std::future::ready(open()), |(), ()| ());
    tokio::time::timeout(length, items.try_for_each(async |()| Ok(()))).await.is_err()
}

#[tokio::test(start_paused = true)]
async fn every_stream_outlives_a_restart_of_the_proxy() {
    for (streams, restart, is_quiet) in
        [(20, 2, false), (200, 2, false), (200, 60, false), (200, 2, true), (200, 60, true)]
    {
        let (policy, clock, restart) = (feed_policy(), Attempts::default(), secs(restart));
        let open = || match restart.checked_sub(ms(clock.elapsed_ms())) {
            Some(left) if !left.is_zero() => {
                Ok(connection(vec![(ms(0), Ok(())), (left, Err(DOWN))]))
            }
            _ if ms(clock.elapsed_ms()) < restart + ms(500) => Err(DOWN),
            _ => Ok(connection(if is_quiet { vec![] } else { vec![(ms(5), Ok(()))] })),
        };
        let alive = join_all((0..streams).map(|_| lives(&policy, secs(200), open))).await;
        assert_eq!(alive.iter().filter(|it| **it).count(), streams, "{restart:?} {is_quiet}");
    }
}

#[tokio::test(start_paused = true)]
async fn connections_that_last_may_be_reset_for_ever_at_no_cost() {
    for script in [vec![(secs(1), Ok(())), (secs(299), Err(DOWN))], vec![(secs(60), Err(DOWN))]] {
        let name = fresh_name();
        let (policy, open) = (feed_policy().breaker(name), || Ok(connection(script.clone())));
        assert!(
            join_all((0..120).map(|_| lives(&policy, secs(3_600), open)))
                .await
                .iter()
                .all(|it| *it)
        );
        let spent = resilient::budget(name).stats().total_retries();
        assert_eq!((resilient::breaker(name).stats().total().failed(), spent), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_sends_one_item_and_drops_is_backed_off_from() {
    let (attempts, policy) = (Attempts::default(), Policy::new().persist(true).jitter(false));
    let open = || {
        attempts.start();
        Ok(connection(vec![(ms(0), Ok(())), (ms(0), Err(DOWN))]))
    };
    assert!(lives(&policy, secs(600), open).await);
    assert_eq!(attempts.count(), 66);
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_no_part_of_a_connection_s_life() {
    let (attempts, policy) = (Attempts::default(), feed_policy().timeout(secs(30)));
    assert!(!lives(&policy, secs(3_600), || Ok((attempts.start(), connection(vec![])).1)).await);
    assert_eq!(attempts.count(), 6);
}

#[tokio::test(start_paused = true)]
async fn idle_timeout_bounds_each_wait_after_the_first_item() {
    let (clock, policy) =
        (Attempts::default(), Policy::new().timeout(secs(60)).idle_timeout(secs(2)));
    let items = policy.stream(async || Ok(connection(vec![(secs(50), Ok(())), (secs(1), Ok(()))])));
    let stops: Vec<_> = items.map(stopped).collect().await;
    assert_eq!((stops, clock.elapsed_ms()), (vec![None, None, Some(ErrorKind::Timeout)], 53_000));
}

#[tokio::test(start_paused = true)]
async fn opened_gives_the_error_or_a_stream_that_is_free_of_its_caller_s_deadline() {
    let policy = Policy::new().timeout(secs(9)).retries(1);
    let failing = policy.stream(async || Ok(connection(vec![(ms(1), Err(DOWN))])));
    assert_eq!(failing.opened().await.unwrap_err(), DOWN);

    let items = policy.stream(async || {
        Ok(connection(vec![(ms(1), Ok(())), (secs(5), Ok(())), (secs(5), Ok(()))]).take(3))
    });
    let items = deadline::within(secs(1), items.opened()).await.unwrap().unwrap();
    assert_eq!(items.collect::<Vec<_>>().await, [Ok(()), Ok(()), Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_takes_anyhow_s_errors() {
    let attempts = Attempts::default();
    let open = async || match attempts.start() {
        1 => Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into()),
        _ => anyhow::Ok(stream::iter([Ok(7)])),
    };
    assert_eq!(feed_policy().stream(open).try_collect::<Vec<_>>().await.unwrap(), [7]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_does_not_retry_after_a_nested_call_has_given_up() {
    let (attempts, inner) = (Attempts::default(), Policy::new().retries(3));
    let open = || async {
        inner.call(|| attempts.fail(DOWN)).await?;
        Ok(futures_util::stream::empty::<Result<(), Fault>>())
    };
    assert!(Policy::new().retries(3).stream(open).opened().await.is_err());
    assert_eq!(attempts.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_stream_s_peer_is_not_told_the_deadline_of_whoever_opens_it() {
    let open = || async { Ok(futures_util::stream::iter([Ok::<_, Fault>(deadline::remaining())])) };
    let mut items = Policy::new().deadline(secs(60)).stream(open);
    let first = deadline::within(secs(1), futures_util::StreamExt::next(&mut items)).await;
    assert_eq!(first.unwrap(), Some(Ok(Some(secs(60)))));
    assert!(Policy::new().idle_timeout(secs(0)).check().is_err());
}
