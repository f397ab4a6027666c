//! The manual's actix-web server, with a payment to a bank and a row in PostgreSQL. Its client resets at every step.

use std::sync::{Arc, Mutex};

use actix_web::{HttpResponse, web};
use diesel_async::pooled_connection::deadpool::Pool;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use resilient::reqwest_0_13::send;
use resilient::{diesel_2, resilient};
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;

use crate::diesel_async::{left, start};
use crate::prelude::*;

manual!("actix-web");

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

struct Order {
    id: i32,
    reset_at: Step,
    time_to_reset: Notify,
    charges: AtomicU32,
    bank: Mutex<String>,
    client: reqwest::Client,
    pool: Pool<AsyncPgConnection>,
}

impl Order {
    async fn reach(&self, step: Step) {
        if step == self.reset_at {
            self.time_to_reset.notify_one();
            // Longer than actix-web waits between its looks at a worker that is stopping.
            sleep(ms(1_200)).await;
        }
    }

    #[resilient(timeout = "5s", retries = 3)]
    async fn check_out(&self) -> anyhow::Result<()> {
        let bank = self.bank.lock().unwrap().clone();
        send(self.client.get(format!("{bank}/quote"))).await?;
        send(self.client.post(format!("{bank}/charge"))).await?;
        self.reach(Step::Begin).await;
        let mut connection = self.pool.get().await?;
        diesel_2::commit(connection.transaction(async |connection| {
            self.reach(Step::Insert).await;
            connection.batch_execute(&format!("INSERT INTO stock VALUES ({}, 1)", self.id)).await?;
            self.reach(Step::Commit).await;
            Ok(())
        }))
        .await?;
        send(self.client.get(format!("{bank}/receipt"))).await?;
        Ok(())
    }
}

async fn bank(order: web::Data<Order>, step: web::Path<String>) -> HttpResponse {
    let step = match step.as_str() {
        "quote" => Step::Quote,
        "charge" => Step::Charge,
        _ => Step::Receipt,
    };
    order.charges.fetch_add((step == Step::Charge).into(), Relaxed);
    order.reach(step).await;
    HttpResponse::Ok().finish()
}

async fn shop(order: web::Data<Order>) -> actix_web::Result<&'static str> {
    order.check_out().await.map(|()| "thanks").map_err(actix_web::error::ErrorInternalServerError)
}

/// The shop is told to stop straight after the reset. Gives the charges and the rows.
async fn reset(
    pool: &Pool<AsyncPgConnection>,
    id: i32,
    reset_at: Step,
    has_layer: bool,
) -> (u32, u32) {
    let order = web::Data::from(Arc::new(Order {
        id,
        reset_at,
        time_to_reset: Notify::new(),
        charges: AtomicU32::new(0),
        bank: Mutex::default(),
        client: client(),
        pool: pool.clone(),
    }));
    let data = order.clone();
    let routes = move |routes: &mut ServiceConfig| {
        routes
            .app_data(data.clone())
            .route("/orders", web::post().to(shop))
            .route("/{step}", web::to(bank));
    };
    let plain = |listener| {
        let routes = routes.clone();
        let server = HttpServer::new(move || App::new().configure(routes.clone()));
        server.workers(1).disable_signals().listen(listener).unwrap().run()
    };
    let [for_bank, for_shop] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    *order.bank.lock().unwrap() = format!("http://{}", for_bank.local_addr().unwrap());
    let address = for_shop.local_addr().unwrap();
    let customer = async {
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket
            .write_all(b"POST /orders HTTP/1.1\r\nhost: shop\r\ncontent-length: 0\r\n\r\n")
            .await
            .unwrap();
        order.time_to_reset.notified().await;
        socket.set_zero_linger().unwrap();
        drop(socket);
        sleep(ms(100)).await;
    };
    let shopping = async {
        if has_layer {
            return serve(for_shop, routes.clone(), customer).await.unwrap();
        }
        let long_enough = async { (customer.await, sleep(secs(2)).await) };
        tokio::select! { _ = plain(for_shop) => {}, _ = long_enough => {} }
    };
    let run = async {
        tokio::select! { _ = plain(for_bank) => {}, () = shopping => {} }
    };
    tokio::time::timeout(secs(30), run).await.unwrap();
    let mut connection = pool.get().await.unwrap();
    (order.charges.load(Relaxed), left(&mut connection, id).await.is_ok().into())
}

#[actix_web::test]
async fn a_reset_at_any_step_leaves_no_charge_without_its_row_even_as_the_server_stops() {
    let (_cluster, pool) = start().await;
    assert_eq!(
        reset(&pool, 100, Step::Charge, false).await,
        (1, 0),
        "a reset drops a plain handler"
    );
    assert_eq!(reset(&pool, 101, Step::Quote, true).await, (0, 0));
    for (id, step) in
        (102..).zip([Step::Charge, Step::Begin, Step::Insert, Step::Commit, Step::Receipt])
    {
        assert_eq!(reset(&pool, id, step, true).await, (1, 1), "{step:?}");
    }
}
