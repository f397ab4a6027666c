//! An error that has no verdict may be a "not found".

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use tokio::task::JoinSet;

use crate::prelude::*;

/// As an ORM's: the library knows nothing of it.
#[derive(Debug, thiserror::Error)]
enum OrmError {
    #[error("record not found")]
    NotFound,
    #[error("the connection is closed")]
    Closed,
}

#[derive(Clone)]
struct Database {
    breaker: Breaker,
    latency: Duration,
    is_down: Arc<AtomicBool>,
}

impl Database {
    fn new(config: BreakerConfig, latency: Duration) -> Self {
        Self {
            breaker: Breaker::new(fresh_name(), config).unwrap(),
            latency,
            is_down: Arc::default(),
        }
    }

    #[resilient(timeout = "1s", retries = 3, breaker = &self.breaker)]
    async fn find(&self, exists: bool) -> anyhow::Result<()> {
        sleep(self.latency).await;
        match (self.is_down.load(Relaxed), exists) {
            (true, _) => Err(OrmError::Closed.into()),
            (false, false) => Err(OrmError::NotFound.into()),
            (false, true) => Ok(()),
        }
    }

    /// Asks so many times a second, until what it gives is dropped.
    fn traffic(&self, per_second: u64, exists: bool) -> JoinSet<()> {
        let database = self.clone();
        JoinSet::from_iter([async move {
            loop {
                let database = database.clone();
                tokio::spawn(async move { database.find(exists).await });
                sleep(ms(1_000 / per_second)).await;
            }
        }])
    }

    /// How long it takes to open, if that is under `limit`.
    async fn opens_after(&self, limit: Duration) -> Option<u64> {
        let clock = Attempts::default();
        let opens = async {
            while self.breaker.state() == State::Closed {
                sleep(ms(1)).await;
            }
        };
        tokio::time::timeout(limit, opens).await.ok().map(|()| clock.elapsed_ms())
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_asks_for_missing_rows_locks_no_customer_out() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let database = Database::new(BreakerConfig::new(), ms(rng.u64(1..150)));
        database.find(true).await.unwrap();
        let _misses = database.traffic(200, false);
        for _ in 0..12 {
            let steady = [200, 1_000, 4_000, 10_000].get(seed as usize).copied();
            sleep(ms(steady.unwrap_or_else(|| rng.u64(200..=10_000)))).await;
            database.find(true).await.unwrap();
        }
        assert_eq!(database.breaker.stats().total().refused(), 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_such_errors_opens_a_busy_breaker_within_five_seconds() {
    for (per_second, calm) in [(10, 40), (50, 1), (500, 5)] {
        let database = Database::new(BreakerConfig::new(), ms(5));
        let _customers = database.traffic(per_second, true);
        sleep(secs(calm)).await;
        database.is_down.store(true, Relaxed);
        let took = database.opens_after(secs(5)).await;
        assert!(took.is_some_and(|took| took >= 2_900), "{per_second}: {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_breaker_waits_for_ten_times_its_usual_gap() {
    let database = Database::new(BreakerConfig::new(), ms(5));
    let (customers, _misses) = (database.traffic(1, true), database.traffic(100, false));
    sleep(ms(40_500)).await;
    drop(customers);
    let took = database.opens_after(secs(20)).await;
    assert!(took.is_some_and(|took| (9_000..11_000).contains(&took)), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn they_are_plain_failures_with_no_success_yet_or_where_failures_are_given_a_number() {
    let new = BreakerConfig::new;
    for (config, has_succeeded, opens) in [
        (new(), false, true),
        (new().failure_rate(0.95), true, true),
        (new().consecutive_failures(40), true, true),
        (BreakerConfig::classic(), true, true),
        (new().no_consecutive_failures().min_calls(5), true, false),
    ] {
        let database = Database::new(config.clone(), ms(1));
        feed(&database.breaker, if has_succeeded { "S" } else { "" });
        let _misses = database.traffic(200, false);
        assert_eq!(database.opens_after(secs(1)).await.is_some(), opens, "{config:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn failures_that_have_a_verdict_open_it_as_ever_but_not_when_they_are_few_among_misses() {
    let database = Database::new(BreakerConfig::new(), ms(0));
    feed(&database.breaker, "S");
    let policy = Policy::new().breaker(&database.breaker);
    for _ in 0..50 {
        policy
            .call(|| async { Err::<(), _>(anyhow::Error::new(OrmError::NotFound)) })
            .await
            .unwrap_err();
        feed(&database.breaker, "F");
    }
    feed(&database.breaker, &"F".repeat(38));
    assert_eq!(database.breaker.state(), State::Closed);
    feed(&database.breaker, "F");
    assert_eq!(reason(&database.breaker), Some(Reason::ConsecutiveFailures));
}

#[tokio::test(start_paused = true)]
async fn misses_do_not_keep_it_open_after_a_real_outage() {
    let database = Database::new(BreakerConfig::new(), ms(5));
    let (_customers, _misses) = (database.traffic(1, true), database.traffic(200, false));
    sleep(secs(20)).await;
    database.is_down.store(true, Relaxed);
    database.opens_after(secs(20)).await.unwrap();
    sleep(secs(20)).await;
    database.is_down.store(false, Relaxed);
    sleep(secs(3)).await;
    assert_eq!(database.breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn nor_do_misses_that_begin_during_an_outage_whose_failures_have_verdicts() {
    let database = Database::new(BreakerConfig::new(), ms(5));
    let customers = database.traffic(1, true);
    sleep(ms(30_500)).await;
    drop(customers);
    feed(&database.breaker, &"F".repeat(40));
    let _misses = database.traffic(200, false);
    for _ in 0..5 {
        sleep(ms(2_030)).await;
        database.find(true).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_logs_its_type_and_how_to_teach_it() {
    let (logs, database) = (Logs::capture(), Database::new(BreakerConfig::new(), ms(1)));
    call(&database.breaker, ms(1), Err(DOWN)).await.unwrap_err();
    for _ in 0..3 {
        database.find(false).await.unwrap_err();
        sleep(secs(60)).await;
    }
    let [line] = &logs.with("no verdict")[..] else { panic!("{:?}", logs.with("")) };
    for part in ["WARN", "Database::find", "anyhow::Error", "resilient::recognize"] {
        assert!(line.contains(part), "{line}");
    }
    assert!(logs.with("record not found").is_empty());
}
