//! `coalesce` in front of a real PostgreSQL, which counts the queries itself.

use futures_util::future::join_all;
use resilient_workspace::postgres::Cluster;
use sqlx::PgPool;
use tokio::time::Instant;

use crate::postgres::admin;
use crate::prelude::*;

const CALLERS: i64 = 200;

/// It waits while the test holds lock 1.
async fn query(pool: &PgPool, id: i64) -> sqlx::Result<i64> {
    let sql = "SELECT $1 + 0 * nextval('queries') FROM pg_advisory_xact_lock_shared(1)";
    sqlx::query_scalar(sql).bind(id).fetch_one(pool).await
}

#[resilient(timeout = "30s", retries = 3, breaker = "db", coalesce(skip(pool)))]
async fn shared(pool: &PgPool, id: i64) -> sqlx::Result<i64> {
    query(pool, id).await
}

#[resilient(timeout = "30s", retries = 3, breaker = "db")]
async fn unshared(pool: &PgPool, id: i64) -> sqlx::Result<i64> {
    query(pool, id).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_key_makes_one_query_and_other_keys_wait_for_nothing() {
    const POOL: u32 = 20;
    let (_guard, cluster) = (isolate(), Cluster::start());
    let admin = admin(&cluster).await;
    admin.batch_execute("CREATE SEQUENCE queries").await.unwrap();
    let pool =
        sqlx::pool::PoolOptions::new().max_connections(POOL).connect_lazy(&cluster.url()).unwrap();
    let count = async |sql| admin.query_one(sql, &[]).await.unwrap().get::<_, i64>(0);
    let breaker = configured("db", BreakerConfig::new().adaptive(false));

    for (is_shared, keys, queries) in
        [(false, 1, 200), (false, 200, 200), (true, 200, 200), (true, 1, 1)]
    {
        admin.batch_execute("SELECT setval('queries', 1), pg_advisory_lock(1)").await.unwrap();
        let call = |id| {
            let pool = pool.clone();
            tokio::spawn(async move {
                if is_shared { shared(&pool, id).await } else { unshared(&pool, id).await }
            })
        };
        let calls = Vec::from_iter((0..CALLERS).map(|caller| call(caller % keys)));
        // Every query has begun before any has ended, so none has waited for another.
        let blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        eventually("the queries have begun", async || {
            count(blocked).await == queries.min(POOL.into())
        })
        .await;
        assert_eq!(breaker.stats().in_flight() as i64, queries);

        let start = Instant::now();
        admin.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
        for (caller, answer) in (0..).zip(join_all(calls).await) {
            assert_eq!(answer.unwrap().unwrap(), caller % keys);
        }
        println!("coalesce {is_shared}, {keys} keys: the last answer after {:?}", start.elapsed());
        assert_eq!(count("SELECT last_value - 1 FROM queries").await, queries);
    }
}
