//! A handler that has written is not cut in half. On the paused clock, without a socket.

use std::convert::Infallible;
use std::sync::Mutex;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use resilient::axum_0_8::ServerLayer;
use resilient::write;
use tower::{Layer, ServiceExt, service_fn};

use crate::http::TIMEOUT_MS;
use crate::prelude::*;

const LIMIT: Duration = ms(300);

#[derive(Clone, Default)]
struct Shop(Arc<Mutex<Vec<&'static str>>>);

impl Shop {
    async fn step(&self, name: &'static str, takes: u64) -> Result<(), Fault> {
        sleep(ms(takes)).await;
        self.0.lock().unwrap().push(name);
        Ok(())
    }

    async fn charge(&self) -> Result<(), Fault> {
        write(self.step("charge", 100)).await
    }

    #[resilient(timeout = "1s", retries = 3, breaker = "db")]
    #[fallback(Ok(()), on = open)]
    async fn add_row(&self, takes: u64) -> Result<(), Fault> {
        self.step("row", takes).await
    }

    #[resilient(timeout = "1s", retries = 3, breaker = "orders")]
    #[fallback(Ok(()))]
    async fn check_out(&self) -> Result<(), Fault> {
        self.charge().await?;
        self.add_row(250).await?;
        self.add_row(100).await
    }

    fn done(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}

#[derive(Clone, Copy, Debug)]
enum Caller {
    Waits,
    HangsUpAfter(u64),
    SendsDeadline(u64),
}

type Handler = fn(&Shop) -> BoxFuture<'_, Result<(), Fault>>;

/// The answer and when it came, and all that the handler ever did.
async fn serve(caller: Caller, handler: Handler) -> (Option<(u16, u64)>, Vec<&'static str>) {
    let (_guard, shop, clock) = (isolate(), Shop::default(), Attempts::default());
    let inner = service_fn(|_: Request<Body>| {
        let shop = shop.clone();
        async move {
            let result = handler(&shop).await.map_err(|_| StatusCode::BAD_GATEWAY);
            Ok::<_, Infallible>(result.into_response())
        }
    });
    let (deadline, patience) = match caller {
        Caller::Waits => (0, 9_999),
        Caller::HangsUpAfter(patience) => (0, patience),
        Caller::SendsDeadline(deadline) => (deadline, 9_999),
    };
    let request = Request::builder().header(TIMEOUT_MS, deadline).body(Body::empty()).unwrap();
    let served = ServerLayer::new(LIMIT).trust_callers().layer(inner).oneshot(request);
    let response = tokio::time::timeout(ms(patience), served).await.ok();
    let answer = response.map(|response| (response.unwrap().status().as_u16(), clock.elapsed_ms()));
    sleep(secs(60)).await;
    (answer, shop.done())
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_has_written_finishes_after_its_caller_has_its_answer() {
    let in_one_call: Handler = |shop| shop.check_out().boxed();
    let in_three: Handler = |shop| {
        Box::pin(async {
            shop.charge().await?;
            shop.add_row(250).await?;
            shop.add_row(100).await
        })
    };
    let hedged_and_streamed: Handler = |shop| {
        Box::pin(async {
            shop.charge().await?;
            let policy = Policy::new().timeout(secs(1));
            let (hedged, open) = (policy.clone().hedge(ms(900)), || async {
                Ok(stream::once(shop.step("row", 350)))
            });
            let (row, _) =
                tokio::join!(hedged.call(|| shop.step("row", 250)), policy.stream(open).count());
            row
        })
    };
    for handler in [in_one_call, in_three, hedged_and_streamed] {
        for (caller, answer) in [
            (Caller::Waits, Some((504, 300))),
            (Caller::HangsUpAfter(200), None),
            (Caller::SendsDeadline(200), Some((504, 190))),
        ] {
            assert_eq!(
                serve(caller, handler).await,
                (answer, vec!["charge", "row", "row"]),
                "{caller:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_in_flight_counts_and_a_read_does_not() {
    let hangs_up = Caller::HangsUpAfter(50);
    assert_eq!(serve(hangs_up, |shop| shop.charge().boxed()).await.1, ["charge"]);
    assert_eq!(serve(hangs_up, |shop| shop.add_row(100).boxed()).await.1, [""; 0]);
    assert_eq!(serve(Caller::Waits, |shop| shop.step("read", 301).boxed()).await.1, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_extra_time_is_the_layers_limit_once() {
    let logs = Logs::capture();
    let handler: Handler = |shop| {
        Box::pin(async {
            shop.charge().await?;
            shop.step("in time", 499).await?;
            assert_eq!(deadline::remaining(), Some(ms(1)));
            shop.step("too late", 2).await
        })
    };
    assert_eq!(serve(Caller::Waits, handler).await.1, ["charge", "in time"]);
    assert_eq!(logs.with("dropped a handler that had written").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_calls_own_limits_still_hold_and_a_read_still_falls_back_in_time() {
    #[resilient(timeout = "1s", fallback = Ok(()))]
    async fn suggest(shop: &Shop) -> Result<(), Fault> {
        shop.step("suggestions", 999).await
    }
    #[resilient(deadline = "250ms")]
    async fn bounded(shop: &Shop) -> Result<(), Fault> {
        shop.step("row", 260).await
    }

    let falls_back: Handler =
        |shop| Box::pin(async { shop.charge().await.and(suggest(shop).await) });
    assert_eq!(
        serve(Caller::SendsDeadline(200), falls_back).await,
        (Some((200, 180)), vec!["charge"])
    );
    let times_out: Handler =
        |shop| Box::pin(async { shop.charge().await.and(bounded(shop).await) });
    assert_eq!(serve(Caller::Waits, times_out).await, (Some((504, 300)), vec!["charge"]));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_after_its_write_is_not_polled_again() {
    let inner = service_fn(async |_: Request<Body>| -> Result<_, Infallible> {
        Shop::default().charge().await.unwrap();
        std::panic::resume_unwind(Box::new(()))
    });
    let served = ServerLayer::new(LIMIT).layer(inner).oneshot(Request::default());
    assert!(std::panic::AssertUnwindSafe(served).catch_unwind().await.is_err());
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_extra_time_does_not_carry_a_function_past_its_own_deadline() {
    let handler: Handler = |shop| {
        async {
            let late = async || shop.charge().await.and(shop.step("row", 9_000).await);
            let policy = Policy::new().deadline(ms(450));
            let ended = policy
                .call(|| async { anyhow::Ok(late().await.is_ok()) })
                .await
                .unwrap_err()
                .to_string();
            shop.step(ended.leak(), 0).await
        }
        .boxed()
    };
    assert_eq!(serve(Caller::Waits, handler).await.1, ["charge", "deadline of 450ms exceeded"]);
}
