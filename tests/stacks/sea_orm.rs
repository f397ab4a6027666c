//! sea-orm on PostgreSQL.

use resilient::{resilient, write};
use resilient_workspace::postgres::Cluster;
use sea_orm::ActiveValue::Set;
use sea_orm::{
    ActiveModelTrait, ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DbErr,
    EntityTrait, IsolationLevel, TransactionError, TransactionTrait,
};

use crate::prelude::*;

pub mod stock {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "stock")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i32,
        pub left: i32,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub async fn start() -> (Cluster, DatabaseConnection) {
    let (cluster, _) = crate::diesel_async::start().await;
    let mut options = ConnectOptions::new(cluster.url());
    options.acquire_timeout(secs(1)).max_connections(4);
    (cluster, Database::connect(options).await.unwrap())
}

pub fn row(id: i32, left: i32) -> stock::ActiveModel {
    stock::ActiveModel { id: Set(id), left: Set(left) }
}

#[resilient(timeout = "5s", retries = 3, backoff = "1ms", breaker = &db.breaker)]
async fn update(db: &Watched, pool: &DatabaseConnection, id: i32) -> Result<stock::Model, DbErr> {
    db.attempt();
    row(id, 5).update(pool).await
}

#[tokio::test]
async fn a_missing_row_and_a_conflict_are_one_healthy_attempt_however_they_are_returned() {
    #[resilient(timeout = "5s", retries = 3, breaker = &db.breaker, idempotent = true)]
    async fn add(db: &Watched, pool: &DatabaseConnection) -> anyhow::Result<stock::Model> {
        db.attempt();
        Ok(row(1, 0).insert(pool).await?)
    }

    #[resilient(timeout = "5s", retries = 3, breaker = &db.breaker, idempotent = true)]
    async fn add_in_a_closure(
        db: &Watched,
        pool: &DatabaseConnection,
    ) -> Result<stock::Model, TransactionError<DbErr>> {
        db.attempt();
        pool.transaction(|transaction| Box::pin(row(1, 0).insert(transaction))).await
    }

    let ((_cluster, pool), db) = (start().await, Watched::new());
    assert_eq!(update(&db, &pool, 7).await, Err(DbErr::RecordNotUpdated));
    assert!(add(&db, &pool).await.unwrap_err().to_string().contains("duplicate key"));
    assert!(add_in_a_closure(&db, &pool).await.unwrap_err().to_string().contains("duplicate key"));
    assert_eq!(db.counts(), (3, [3, 0, 0]));
}

#[tokio::test]
async fn a_serialization_failure_at_the_commit_is_retried() {
    #[resilient(timeout = "5s", retries = 3, breaker = &db.breaker)]
    async fn race(db: &Watched, pool: &DatabaseConnection) -> Result<(), DbErr> {
        let begin = || pool.begin_with_config(Some(IsolationLevel::Serializable), None);
        let ours = begin().await?;
        stock::Entity::find().all(&ours).await?;
        ours.execute_unprepared(r#"UPDATE stock SET "left" = "left" - 1 WHERE id = 1"#).await?;
        if db.attempt() == 1 {
            let other = begin().await?;
            stock::Entity::find().all(&other).await?;
            row(2, 0).update(&other).await?;
            other.commit().await?;
        }
        write(ours.commit()).await
    }

    let ((_cluster, pool), db) = (start().await, Watched::new());
    race(&db, &pool).await.unwrap();
    assert_eq!(db.counts(), (2, [1, 0, 1]));
    assert_eq!(stock::Entity::find_by_id(1).one(&pool).await.unwrap().unwrap().left, 9);
}

#[tokio::test]
async fn a_dead_server_opens_the_breaker() {
    let ((cluster, pool), db) = (start().await, Watched::new());
    update(&db, &pool, 1).await.unwrap();
    cluster.kill();
    db.opens(async || update(&db, &pool, 1).await).await;
    db.breaker.set_mode(resilient::Mode::ForcedOpen);
    assert_eq!(
        update(&db, &pool, 1).await.unwrap_err().classify(),
        Verdict::ignored().not_applied()
    );
}
