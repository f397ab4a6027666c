//! A payment to a bank and a row in PostgreSQL, failed and hung up on at every step.

use std::sync::Mutex;

use axum::Router;
use axum::http::StatusCode;
use resilient::axum_0_8::ServerLayer;
use resilient::reqwest_0_13::send;
use resilient::write;
use resilient_workspace::postgres::Cluster;
use sqlx::{Executor, PgPool};
use tokio::sync::Notify;

use crate::http::{client, serve};
use crate::postgres::admin;
use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Quote,
    /// The bank has the money, and has not answered yet.
    Charge,
    Begin,
    Insert,
    Commit,
    Receipt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    Fails,
    /// For longer than the function's timeout.
    Stalls,
    HangUp,
    /// The step takes longer than the layer's limit.
    LimitPasses,
}

/// The trouble comes once, the first time that its step is reached.
struct Run {
    order: i32,
    step: Step,
    trouble: Mutex<Option<Trouble>>,
    hang_up: Notify,
    charges: AtomicUsize,
    attempts: AtomicUsize,
    pool: PgPool,
}

impl Run {
    /// Returns whether the step is to fail.
    async fn reach(&self, step: Step) -> bool {
        let trouble = self.trouble.lock().unwrap().take_if(|_| step == self.step);
        match trouble {
            Some(Trouble::Stalls) => sleep(secs(2)).await,
            Some(Trouble::LimitPasses) => sleep(ms(520)).await,
            Some(Trouble::HangUp) => {
                self.hang_up.notify_one();
                sleep(ms(300)).await;
            }
            Some(Trouble::Fails) | None => {}
        }
        trouble == Some(Trouble::Fails)
    }

    /// A step fails by losing its connection.
    async fn reach_in(&self, step: Step, connection: &mut sqlx::PgConnection) {
        if self.reach(step).await {
            connection.execute("SELECT pg_terminate_backend(pg_backend_pid())").await.unwrap_err();
        }
    }

    async fn add_row(&self) -> sqlx::Result<()> {
        let mut connection = self.pool.acquire().await?;
        self.reach_in(Step::Begin, &mut connection).await;
        let mut tx = sqlx::Connection::begin(&mut *connection).await?;
        self.reach_in(Step::Insert, &mut tx).await;
        sqlx::query("INSERT INTO orders VALUES ($1)").bind(self.order).execute(&mut *tx).await?;
        write(async {
            tx.commit().await?;
            // As if the reply to the commit were slow, or lost.
            let is_lost = self.reach(Step::Commit).await;
            if is_lost {
                Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into())
            } else {
                Ok(())
            }
        })
        .await
    }

    #[resilient(timeout = "1s", retries = 3, breaker = "orders")]
    async fn check_out(&self, bank: &str) -> anyhow::Result<()> {
        self.attempts.fetch_add(1, Relaxed);
        send(client().get(format!("{bank}/quote"))).await?;
        send(client().post(format!("{bank}/charge"))).await?;
        self.add_row().await?;
        send(client().get(format!("{bank}/receipt"))).await?;
        Ok(())
    }

    #[resilient(timeout = "1s", retries = 3, breaker = "db")]
    async fn transact(&self) -> sqlx::Result<()> {
        self.attempts.fetch_add(1, Relaxed);
        self.add_row().await
    }

    async fn rows(&self) -> i64 {
        let count = sqlx::query_scalar("SELECT count(*) FROM orders WHERE id = $1");
        count.bind(self.order).fetch_one(&self.pool).await.unwrap()
    }
}

async fn database() -> (Cluster, PgPool) {
    let cluster = Cluster::start();
    admin(&cluster).await.batch_execute("CREATE TABLE orders (id int)").await.unwrap();
    let pool = sqlx::pool::PoolOptions::new().min_connections(3).connect(&cluster.url()).await;
    (cluster, pool.unwrap())
}

fn run(pool: &PgPool, step: Step, trouble: Trouble) -> Arc<Run> {
    Arc::new(Run {
        order: step as i32 * 10 + trouble as i32,
        step,
        trouble: Mutex::new(Some(trouble)),
        hang_up: Notify::new(),
        charges: AtomicUsize::new(0),
        attempts: AtomicUsize::new(0),
        pool: pool.clone(),
    })
}

async fn bank(run: Arc<Run>) -> String {
    let handler = move |uri: axum::http::Uri| async move {
        let step = match uri.path() {
            "/quote" => Step::Quote,
            "/charge" => Step::Charge,
            _ => Step::Receipt,
        };
        run.charges.fetch_add((step == Step::Charge).into(), Relaxed);
        if run.reach(step).await { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
    };
    serve(Router::new().fallback(handler)).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_checkout_never_charges_twice_and_a_hang_up_leaves_no_charge_without_its_row() {
    use {Step::*, Trouble::*};

    let (_cluster, pool) = database().await;
    for step in [Quote, Charge, Begin, Insert, Commit, Receipt] {
        for trouble in [Fails, Stalls, HangUp, LimitPasses] {
            let (_guard, run) = (isolate(), run(&pool, step, trouble));
            // The handler holds this until it has ended or been dropped.
            let (running, mut ended) = tokio::sync::mpsc::channel::<()>(1);
            let (bank, state) =
                (bank(run.clone()).await, Arc::new(Mutex::new(Some((run.clone(), running)))));
            let handler = move || async move {
                let (run, _running) = state.lock().unwrap().take().unwrap();
                run.check_out(&bank).await.map_err(|_| StatusCode::BAD_GATEWAY)
            };
            let layer = ServerLayer::new(if trouble == LimitPasses { ms(500) } else { secs(10) });
            let shop = serve(Router::new().fallback(handler).layer(layer)).await;

            let status = tokio::select! {
                response = client().post(shop).send() => Some(response.unwrap().status().as_u16()),
                () = run.hang_up.notified() => None,
            };
            ended.recv().await;

            let expected = match (step, trouble) {
                (Quote, Fails | Stalls) => (Some(200), 1, 1),
                (Quote, HangUp) => (None, 0, 0),
                (Quote, LimitPasses) => (Some(502), 0, 0),
                (_, HangUp) => (None, 1, 1),
                (_, LimitPasses) => (Some(504), 1, 1),
                (Charge | Begin | Insert, _) => (Some(502), 1, 0),
                (Commit | Receipt, _) => (Some(502), 1, 1),
            };
            assert_eq!(
                (status, run.charges.load(Relaxed), run.rows().await),
                expected,
                "{step:?} {trouble:?}"
            );
        }
    }
}

/// The shop has a runtime of its own, which ends as a process's does.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_shop_that_is_stopped_after_a_hang_up_has_the_row_only_if_it_drains() {
    let (cluster, pool) = database().await;
    for drains in [false, true] {
        let run = run(&pool, Step::Charge, Trouble::HangUp);
        let (bank, database) = (bank(run.clone()).await, cluster.url());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (stop, told_to_stop) = tokio::sync::oneshot::channel::<()>();
        let (shop, order) = (tokio::runtime::Runtime::new().unwrap(), run.order);
        let main = async move {
            let pool = PgPool::connect(&database).await.unwrap();
            let check_out = async move || {
                send(client().post(format!("{bank}/charge"))).await.unwrap();
                sqlx::query("INSERT INTO orders VALUES ($1)")
                    .bind(order)
                    .execute(&pool)
                    .await
                    .unwrap();
            };
            let routes = Router::new().fallback(check_out).layer(ServerLayer::new(secs(10)));
            listener.set_nonblocking(true).unwrap();
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes)
                .with_graceful_shutdown(async { _ = told_to_stop.await })
                .await
                .unwrap();
            if drains {
                resilient::drain().await;
            }
        };
        let process = tokio::task::spawn_blocking(move || shop.block_on(main));

        tokio::select! {
            response = client().post(url).send() => panic!("{response:?}"),
            () = run.hang_up.notified() => drop(stop),
        }
        process.await.unwrap();
        assert_eq!((run.charges.load(Relaxed), run.rows().await), (1, drains.into()));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_transaction_is_retried_before_its_commit_and_never_after() {
    let (_cluster, pool) = database().await;
    for (step, attempts) in [(Step::Begin, 2), (Step::Insert, 2), (Step::Commit, 1)] {
        for trouble in [Trouble::Fails, Trouble::Stalls] {
            let (_guard, run) = (isolate(), run(&pool, step, trouble));
            let is_ok = run.transact().await.is_ok();
            let got = (is_ok, run.attempts.load(Relaxed), run.rows().await);
            assert_eq!(got, (attempts == 2, attempts, 1), "{step:?} {trouble:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: set POSTGRES_BIN, or use .ci/run"]
async fn a_commit_that_the_server_fails_is_retried_only_if_it_was_rolled_back() {
    #[resilient(timeout = "1s", retries = 3)]
    async fn transact(pool: &PgPool, trouble: i32, attempts: &Attempts) -> sqlx::Result<()> {
        let mut tx = pool.begin().await?;
        let id = if attempts.start() == 1 { trouble } else { 0 };
        sqlx::query("INSERT INTO orders VALUES ($1)").bind(id).execute(&mut *tx).await?;
        if id == 3 {
            // Each transaction reads what the other writes, and the rival commits first.
            let skew = "INSERT INTO orders SELECT 0 WHERE (SELECT count(*) FROM orders) >= 0";
            tx.execute(skew).await?;
            pool.execute(skew).await?;
        }
        write(tx.commit()).await
    }

    let cluster = Cluster::start();
    let schema = "CREATE TABLE orders (id int);
        CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.id = 1 THEN PERFORM pg_sleep(2); END IF;
            IF NEW.id = 2 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON orders INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION trouble();
        ALTER ROLE test SET default_transaction_isolation = serializable";
    admin(&cluster).await.batch_execute(schema).await.unwrap();
    let pool = PgPool::connect(&cluster.url()).await.unwrap();
    for (trouble, is_ok, runs) in [(3, true, 2), (2, false, 1), (1, false, 1)] {
        let attempts = Attempts::default();
        let result = transact(&pool, trouble, &attempts).await;
        assert_eq!((result.is_ok(), attempts.count()), (is_ok, runs), "{trouble}: {result:?}");
    }
}
