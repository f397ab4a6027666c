//! diesel-async on PostgreSQL.

use diesel::prelude::{ExpressionMethods, QueryDsl, QueryResult};
use diesel::result::Error;
use diesel_async::pooled_connection::deadpool::Pool;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager as Manager, bb8};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use resilient::{diesel_2, resilient, write};
use resilient_workspace::postgres::Cluster;

use crate::prelude::*;

diesel::table! {
    stock (id) {
        id -> Integer,
        left -> Integer,
    }
}

pub async fn start() -> (Cluster, Pool<AsyncPgConnection>) {
    let cluster = Cluster::start();
    let pool = Pool::builder(Manager::new(cluster.url())).max_size(8).build().unwrap();
    let tables = r#"CREATE TABLE stock (id int PRIMARY KEY, "left" int NOT NULL); INSERT INTO stock VALUES (1, 10), (2, 10)"#;
    run(&pool, tables).await;
    (cluster, pool)
}

pub async fn run(pool: &Pool<AsyncPgConnection>, sql: &str) {
    pool.get().await.unwrap().batch_execute(sql).await.unwrap();
}

pub async fn left(connection: &mut AsyncPgConnection, item: i32) -> QueryResult<i32> {
    stock::table.find(item).select(stock::left).first(connection).await
}

async fn take(connection: &mut AsyncPgConnection, item: i32) -> QueryResult<usize> {
    diesel::update(stock::table.find(item))
        .set(stock::left.eq(stock::left - 1))
        .execute(connection)
        .await
}

#[derive(Debug, thiserror::Error, Classify)]
#[classify(delegate)]
enum ShopError {
    #[error(transparent)]
    Pool(#[from] diesel_async::pooled_connection::deadpool::PoolError),
    #[error(transparent)]
    Query(#[from] Error),
    #[error(transparent)]
    Stopped(#[from] resilient::Error),
}

#[resilient(timeout = "5s", retries = 3, backoff = "1ms", breaker = &db.breaker)]
async fn in_an_enum(
    db: &Watched,
    pool: &Pool<AsyncPgConnection>,
    item: i32,
) -> Result<i32, ShopError> {
    db.attempt();
    Ok(left(&mut *pool.get().await?, item).await?)
}

#[resilient(timeout = "5s", retries = 3, backoff = "1ms", breaker = &db.breaker)]
async fn directly(db: &Watched, connection: &mut AsyncPgConnection, sql: &str) -> QueryResult<()> {
    db.attempt();
    write(connection.batch_execute(sql)).await
}

#[tokio::test]
async fn a_missing_row_and_a_conflict_are_one_healthy_attempt_however_they_are_returned() {
    #[resilient(timeout = "5s", retries = 3, breaker = &db.breaker, idempotent = true)]
    async fn add(db: &Watched, pool: &Pool<AsyncPgConnection>) -> anyhow::Result<usize> {
        db.attempt();
        let row = (stock::id.eq(1), stock::left.eq(0));
        Ok(diesel::insert_into(stock::table).values(row).execute(&mut pool.get().await?).await?)
    }

    let ((_cluster, pool), db) = (start().await, Watched::new());
    assert!(matches!(in_an_enum(&db, &pool, 7).await, Err(ShopError::Query(Error::NotFound))));
    assert!(add(&db, &pool).await.unwrap_err().to_string().contains("duplicate key"));
    directly(&db, &mut pool.get().await.unwrap(), "SELECT no_such_column").await.unwrap_err();
    assert_eq!(db.counts(), (3, [3, 0, 0]));
}

#[tokio::test]
async fn a_serialization_failure_is_retried_in_a_statement_and_at_the_commit() {
    /// The first attempt loses to another transaction, which takes this item.
    #[resilient(timeout = "5s", retries = 3, breaker = &db.breaker)]
    async fn race(db: &Watched, pool: &Pool<AsyncPgConnection>, theirs: i32) -> anyhow::Result<()> {
        let (mut ours, mut other, is_first) =
            (pool.get().await?, pool.get().await?, db.attempt() == 1);
        let mut transaction = ours.build_transaction().serializable();
        let work = transaction.run(async |connection| {
            left(connection, 2).await?;
            if is_first {
                other
                    .batch_execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM stock")
                    .await?;
            }
            if is_first && theirs == 1 {
                take(&mut other, 1).await?;
                other.batch_execute("COMMIT").await?;
            }
            take(connection, 1).await?;
            if is_first {
                take(&mut other, 2).await?;
                other.batch_execute("COMMIT").await?;
            }
            Ok(())
        });
        Ok(diesel_2::commit(work).await?)
    }

    let (_cluster, pool) = start().await;
    for (theirs, expected) in [(1, 8), (2, 7)] {
        let db = Watched::new();
        race(&db, &pool, theirs).await.unwrap();
        assert_eq!(db.counts(), (2, [1, 0, 1]));
        assert_eq!(left(&mut pool.get().await.unwrap(), 1).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_procedure_that_commits_and_then_deadlocks_is_not_called_again() {
    let ((_cluster, pool), db) = (start().await, Watched::new());
    let procedure = r#"CREATE PROCEDURE take() LANGUAGE plpgsql AS $$ BEGIN
        UPDATE stock SET "left" = "left" - 1; COMMIT; RAISE deadlock_detected; END $$"#;
    run(&pool, procedure).await;
    let connection = &mut *pool.get().await.unwrap();
    directly(&db, connection, "CALL take()").await.unwrap_err();
    assert_eq!(left(connection, 1).await, Ok(9));
}

#[tokio::test]
async fn a_dead_server_opens_the_breaker_through_either_pool() {
    #[resilient(timeout = "5s", retries = 3, backoff = "1ms", breaker = &db.breaker)]
    async fn through_bb8(db: &Watched, pool: &bb8::Pool<AsyncPgConnection>) -> anyhow::Result<i32> {
        Ok(left(&mut *pool.get().await?, 1).await?)
    }

    let ((cluster, pool), db, other) = (start().await, Watched::new(), Watched::new());
    let bb8 = bb8::Pool::builder()
        .connection_timeout(ms(300))
        .build_unchecked(Manager::new(cluster.url()));
    let mut connection = AsyncPgConnection::establish(&cluster.url()).await.unwrap();
    assert_eq!(
        (in_an_enum(&db, &pool, 1).await.unwrap(), through_bb8(&other, &bb8).await.unwrap()),
        (10, 10)
    );
    cluster.kill();

    let lost = left(&mut connection, 1).await.unwrap_err().classify();
    let refused = AsyncPgConnection::establish(&cluster.url()).await.err().unwrap().classify();
    assert_eq!(
        (lost, refused),
        (Verdict::failure().retry(), Verdict::failure().retry().not_applied())
    );
    db.opens(async || in_an_enum(&db, &pool, 1).await).await;
    other.opens(async || through_bb8(&other, &bb8).await).await;

    db.breaker.set_mode(resilient::Mode::ForcedOpen);
    let refusal = directly(&db, &mut connection, "SELECT 1").await.unwrap_err();
    assert_eq!(refusal.classify(), Verdict::ignored().not_applied());
    assert!(matches!(refusal, Error::QueryBuilderError(ours) if ours.is::<resilient::Error>()));
}

#[tokio::test]
async fn a_rejected_login_is_a_failure_that_is_not_retried() {
    let (cluster, _) = start().await;
    let error =
        AsyncPgConnection::establish(&cluster.url().replace("test@", "nobody@")).await.err();
    assert_eq!(error.unwrap().classify(), Verdict::failure().not_applied());
}

mod recipe {
    use super::{QueryResult, isolate, left, run, secs, sleep, start, take};

    manual!("A diesel-async transaction");

    /// The first attempt takes the row's lock and then stalls: for item 1 in the client, and for item 2 in the server.
    async fn take_from_stock(connection: &mut AsyncPgConnection, item: i32) -> QueryResult<()> {
        left(connection, item).await?;
        take(connection, item).await?;
        match (resilient::attempt().unwrap().number(), item) {
            (1, 1) => sleep(secs(60)).await,
            (1, _) => connection.batch_execute("SELECT pg_sleep(60)").await?,
            _ => {}
        }
        Ok(())
    }

    #[tokio::test]
    async fn the_lock_of_an_attempt_that_timed_out_does_not_block_its_retry() {
        let (_isolated, (_cluster, pool)) = (isolate(), start().await);
        // With idle connections ahead of it, the pool never looks at the one that was abandoned.
        let warm = (0..8).map(|_| run(&pool, "SELECT pg_sleep(0.2)"));
        futures_util::future::join_all(warm).await;
        for item in [1, 2] {
            reserve(&pool, item).await.unwrap();
            assert_eq!(left(&mut pool.get().await.unwrap(), item).await, Ok(9));
        }
        assert!(reserve(&pool, 3).await.unwrap_err().is::<diesel::result::Error>());
    }
}
