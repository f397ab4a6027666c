//! The adaptive limit and `max_rate` against real servers, on the real clock.

use std::sync::Mutex;

use axum::Router;
use axum::http::StatusCode;
use futures_util::future::join_all;
use resilient::reqwest_0_13::{Error, send};
use tokio::time::Instant;

use crate::http::{client, serve};
use crate::prelude::*;

#[cfg(all(feature = "pools", unix))]
#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn callers_get_most_of_what_a_slowed_pool_can_do_and_recover_with_it() {
    tokio::join!(slow_a_pool(secs(1)), slow_a_pool(secs(10)));
}

#[cfg(all(feature = "pools", unix))]
async fn slow_a_pool(timeout: Duration) {
    use std::ops::Range;

    use sqlx::{Connection, Executor, PgConnection, PgPool};
    use tokio::time::sleep_until;

    const POOL: u32 = 10;
    const CALLS_PER_SECOND: u32 = 75;
    const FAST: &str = "SELECT pg_sleep(0.1)";
    const SLOW: &str = "SELECT pg_sleep(0.2)";
    const TROUBLE: Range<Duration> = secs(3)..secs(21);
    const END: Duration = secs(26);

    #[resilient(timeout = timeout, retries = 3, breaker = name)]
    async fn query(
        name: &'static str,
        timeout: Duration,
        pool: &PgPool,
        start: Instant,
    ) -> sqlx::Result<()> {
        let mut connection = pool.acquire().await?;
        let sql = if TROUBLE.contains(&start.elapsed()) { SLOW } else { FAST };
        connection.execute(sql).await.map(drop)
    }

    let (name, cluster) = (fresh_name(), postgres::Cluster::start());
    let options = sqlx::pool::PoolOptions::new().min_connections(POOL).max_connections(POOL);
    let pool: PgPool = options.connect(&cluster.url()).await.unwrap();
    let mut spare = PgConnection::connect(&cluster.url()).await.unwrap();
    let start = Instant::now();

    let calls = (0..CALLS_PER_SECOND * END.as_secs() as u32).map(|number| {
        let (pool, arrived) = (pool.clone(), secs(1) * number / CALLS_PER_SECOND);
        tokio::spawn(async move {
            sleep_until(start + arrived).await;
            (arrived, query(name, timeout, &pool, start).await.ok().map(|()| start.elapsed()))
        })
    });
    // Timed outside the pool and during the trouble, so that it slows with a busy machine too.
    let capacity = async {
        sleep_until(start + TROUBLE.start).await;
        let (began, mut queries) = (Instant::now(), 0);
        while start.elapsed() < TROUBLE.end {
            spare.execute(SLOW).await.unwrap();
            queries += 1;
        }
        f64::from(POOL * queries) / began.elapsed().as_secs_f64()
    };
    let (calls, capacity) = tokio::join!(join_all(calls), capacity);
    let calls: Vec<_> = calls.into_iter().map(Result::unwrap).collect();

    let answers = calls.iter().filter_map(|call| call.1).filter(|at| TROUBLE.contains(at)).count();
    let share = answers as f64 / (capacity * (TROUBLE.end - TROUBLE.start).as_secs_f64());
    let later: Vec<_> = calls.iter().filter(|call| call.0 >= TROUBLE.end + secs(2)).collect();
    let recovered = later.iter().filter(|call| call.1.is_some()).count();
    let last_failure = calls.iter().rfind(|call| call.1.is_none()).map(|call| call.0);
    println!(
        "timeout {timeout:?}: callers got {:.1}% of {capacity:.1} queries a second; the last call to fail arrived {:.2?} \
         after the trouble; from 2 s after it, {recovered} of {} succeeded",
        100.0 * share,
        last_failure.unwrap_or_default().saturating_sub(TROUBLE.end),
        later.len(),
    );
    assert!(capacity < f64::from(CALLS_PER_SECOND), "the pool was never overloaded");
    assert!(share >= 0.9);
    assert!(100 * recovered >= 99 * later.len());
}

/// A token bucket that holds one second of its quota.
async fn serve_with_quota(per_second: f64) -> String {
    let bucket = Arc::new(Mutex::new((per_second, Instant::now())));
    serve(Router::new().fallback(move || async move {
        let (tokens, filled) = &mut *bucket.lock().unwrap();
        let now = Instant::now();
        *tokens = per_second.min(*tokens + per_second * (now - *filled).as_secs_f64());
        *filled = now;
        if *tokens < 1.0 {
            return Err((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]));
        }
        *tokens -= 1.0;
        Ok("within the quota")
    }))
    .await
}

#[tokio::test]
async fn a_burst_is_spread_over_a_server_s_quota_and_no_wait_is_a_timeout() {
    #[resilient(timeout = "1s", breaker = "quota")]
    async fn get(client: &reqwest::Client, url: &str) -> Result<String, Error> {
        Ok(send(client.get(url)).await?.text().await?)
    }

    let _guard = isolate();
    let breaker = configured("quota", BreakerConfig::new().max_rate(50, secs(1)));
    let (client, url) = (client(), serve_with_quota(50.0).await);
    let start = Instant::now();
    let results = join_all((0..200).map(|_| get(&client, &url))).await;
    let (took, total) = (start.elapsed(), breaker.stats().total());
    let succeeded = results.iter().flatten().count();
    println!(
        "{succeeded} of 200 succeeded in {took:.2?}; {} got a 429 and {} timed out",
        total.ignored(),
        total.timed_out()
    );
    assert_eq!((succeeded, total.timed_out()), (200, 0));
    // The bucket would forgive a faster start, so the lower bound checks the spacing.
    assert!((ms(199 * 20)..secs(5)).contains(&took));
}

#[tokio::test]
#[ignore = "takes 20 s: use .ci/run"]
async fn callers_get_most_of_what_an_overloaded_server_can_do() {
    tokio::join!(overload_a_server(secs(1)), overload_a_server(secs(10)));
}

/// Four workers can answer 50 calls a second. After 3 s at 25, callers ask for 100.
async fn overload_a_server(timeout: Duration) {
    let workers = Arc::new(tokio::sync::Semaphore::new(4));
    // In a task of its own, the work goes on even if the caller hangs up.
    let work = move || {
        tokio::spawn(async move {
            let _worker = workers.acquire().await;
            sleep(ms(80)).await;
        })
    };
    let url = serve(Router::new().fallback(async move || work().await.unwrap())).await;
    let (policy, client) =
        (resilient::Policy::new().timeout(timeout).retries(3).breaker(fresh_name()), client());
    let (start, trouble) = (Instant::now(), secs(3)..secs(21));
    let arrivals =
        (0..75).map(|index| ms(40 * index)).chain((0..1_800).map(|index| ms(3_000 + 10 * index)));
    let calls = arrivals.map(|arrives| {
        let (policy, client, url) = (policy.clone(), client.clone(), url.clone());
        tokio::spawn(async move {
            tokio::time::sleep_until(start + arrives).await;
            policy.call(|| send(client.get(&url))).await.ok().map(|_| start.elapsed())
        })
    });
    let answers = join_all(calls)
        .await
        .into_iter()
        .flatten()
        .flatten()
        .filter(|at| trouble.contains(at))
        .count();
    println!("timeout {timeout:?}: callers got {:.1}% of 50 calls a second", answers as f64 / 9.0);
    assert!(answers >= 810);
}
