//! The middleware for actix-web, on the paused clock.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use actix_web::dev::{Service, ServiceResponse};
use actix_web::middleware::Condition;
use actix_web::test::{TestRequest, init_service, read_body};
use actix_web::web::{self, Bytes};
use actix_web::{App, HttpResponse};
use futures_util::{StreamExt, stream};
use resilient::actix_web_4::ServerLayer;
use resilient::{Policy, Priority, deadline, write};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{Instant, pause, timeout};

use crate::prelude::*;

fn get(path: &str) -> TestRequest {
    TestRequest::get().uri(path)
}

fn header<'a>(response: &'a HttpResponse, name: &str) -> Option<&'a str> {
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

/// What the client would get.
fn sent(result: actix_web::Result<ServiceResponse>) -> HttpResponse {
    result.map_or_else(HttpResponse::from_error, |response| response.into_parts().1)
}

#[actix_web::test]
async fn only_a_trusted_caller_shortens_the_deadline() {
    pause();
    let layer = ServerLayer::new(secs(10));
    for (layer, expected) in [(layer.clone(), "Some(10s)"), (layer.trust_callers(), "Some(480ms)")]
    {
        let left = async || format!("{:?}", deadline::remaining());
        let app = init_service(App::new().wrap(layer).route("/", web::to(left))).await;
        let request = get("/").insert_header(("x-envoy-expected-rq-timeout-ms", "500"));
        assert_eq!(read_body(app.call(request.to_request()).await.unwrap()).await, expected);
    }
}

#[actix_web::test]
async fn at_the_limit_the_caller_gets_a_504_and_only_a_handler_that_has_written_goes_on() {
    let _isolated = isolate();
    pause();
    for has_written in [false, true] {
        let finished = Rc::new(Cell::new(false));
        let seen = finished.clone();
        let handler = move || {
            let finished = finished.clone();
            async move {
                if has_written {
                    write(async { io::Result::Ok(()) }).await.unwrap();
                }
                sleep(ms(1_500)).await;
                finished.set(true);
                ""
            }
        };
        let app =
            init_service(App::new().wrap(ServerLayer::new(secs(1))).route("/", web::to(handler)))
                .await;
        assert_eq!(sent(app.call(get("/").to_request()).await).status(), 504);
        resilient::drain().await;
        assert_eq!(seen.get(), has_written);
    }
}

#[actix_web::test]
async fn its_own_error_is_judged_by_its_status_or_as_ours() {
    use actix_web::error::{Error, ErrorInternalServerError, ErrorNotFound};

    #[resilient::resilient(retries = 3)]
    async fn fail(attempts: &Cell<u32>, make: fn() -> Error) -> actix_web::Result<()> {
        attempts.set(attempts.get() + 1);
        Err(make())
    }

    let _isolated = isolate();
    pause();
    resilient::breaker("off").set_mode(resilient::Mode::ForcedOpen);
    let cases: [(fn() -> Error, u32); 3] = [
        (|| ErrorNotFound(""), 1),
        (|| ErrorInternalServerError(""), 4),
        (|| resilient::breaker("off").try_acquire().unwrap_err().into(), 1),
    ];
    for (make, expected) in cases {
        let attempts = Cell::new(0);
        fail(&attempts, make).await.unwrap_err();
        assert_eq!(attempts.get(), expected);
    }
}

#[actix_web::test]
async fn our_error_is_a_response_and_a_handler_that_gave_up_is_marked() {
    async fn refused() -> Result<&'static str, resilient::Error> {
        resilient::breaker("off").set_mode(resilient::Mode::ForcedOpen);
        resilient::breaker("off").try_acquire().map(|_| "")
    }

    /// It has waited out a peer's delay, again and again.
    async fn relaying() -> HttpResponse {
        let verdict = Verdict::failure().retry_after(secs(1));
        _ = Policy::new().retries(1).call_with(|_| verdict, || async { Err::<(), ()>(()) }).await;
        let mut response = resilient::actix_web_4::response(resilient::http::relay(verdict));
        let mark = "x-resilient-not-applied".try_into().unwrap();
        response.headers_mut().insert(mark, "true".try_into().unwrap());
        response.headers_mut().insert("x-own".try_into().unwrap(), "kept".try_into().unwrap());
        response
    }

    let _isolated = isolate();
    pause();
    let app = App::new().wrap(ServerLayer::new(secs(10)).trust_callers());
    let app =
        init_service(app.route("/refused", web::to(refused)).route("/relaying", web::to(relaying)))
            .await;
    let names = ["retry-after", "x-should-retry", "x-resilient-not-applied", "x-own"];
    for (path, expected) in [
        ("/refused", [Some("1"), None, None, None]),
        ("/relaying", [None, Some("false"), None, Some("kept")]),
    ] {
        let response = sent(app.call(get(path).to_request()).await);
        assert_eq!(
            (response.status().as_u16(), names.map(|it| header(&response, it))),
            (503, expected)
        );
    }
}

#[actix_web::test]
async fn a_stream_holds_its_slot_until_it_ends_and_what_is_shed_meanwhile_is_marked() {
    pause();
    let breaker = Breaker::new("inbound", BreakerConfig::new().max_concurrent(1)).unwrap();
    let parts = || stream::iter(["a", "b"]).map(|part| io::Result::Ok(Bytes::from(part)));
    let app = App::new().wrap(ServerLayer::new(secs(10)).shed(&breaker));
    let app = init_service(
        app.route("/", web::to(move || async move { HttpResponse::Ok().streaming(parts()) })),
    )
    .await;

    let open = app.call(get("/").to_request()).await.unwrap();
    let shed = app.call(get("/").to_request()).await.unwrap().into_parts().1;
    assert_eq!(
        (shed.status().as_u16(), header(&shed, "x-resilient-not-applied")),
        (503, Some("true"))
    );
    assert_eq!(read_body(open).await, "ab");
    let stats = breaker.stats();
    assert_eq!(
        (stats.in_flight(), stats.total().succeeded(), stats.total().cut_short()),
        (0, 1, 0)
    );
}

#[actix_web::test]
async fn the_priority_is_read_from_the_request() {
    pause();
    let config = BreakerConfig::new().max_concurrent(1).max_wait(secs(5));
    let layer = ServerLayer::new(secs(10)).shed(Breaker::new("inbound", config).unwrap());
    let layer = layer
        .priority(|request| if request.path() == "/high" { Priority::High } else { Priority::Low });
    let start = Instant::now();
    let slow =
        move || async move { (sleep(secs(1)).await, start.elapsed().as_secs().to_string()).1 };
    let app = init_service(App::new().wrap(layer).default_service(web::to(slow))).await;
    let ask = async |path| read_body(app.call(get(path).to_request()).await.unwrap()).await;
    let ended = futures_util::future::join_all(["/low", "/low", "/high"].map(ask)).await;
    assert_eq!(ended, ["1", "3", "2"]);
}

/// The share of its capacity that it answers in a minute, to callers who wait a second and ask for three times that.
async fn share_answered(seed: u64, has_layer: bool) -> f64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let (workers, work) = (random.usize(4..=16), ms(random.u64(20..=100)));
    let capacity = workers as f64 / work.as_secs_f64();
    let pool = std::sync::Arc::new(Semaphore::new(workers));
    // As with a database, a query that was sent runs although its caller has gone.
    let handler = move || {
        let pool = pool.clone();
        async move {
            let query = async move { drop((pool.acquire().await, sleep(work).await)) };
            spawn_local(query).await.map(|()| "").unwrap()
        }
    };
    let layer =
        ServerLayer::new(secs(10)).shed(Breaker::new("inbound", BreakerConfig::new()).unwrap());
    let app = App::new().wrap(Condition::new(has_layer, layer)).route("/", web::to(handler));
    let (app, answered) = (Rc::new(init_service(app).await), Rc::new(Cell::new(0)));
    let (start, mut due) = (Instant::now(), 0.0);
    while due < 65.0 {
        let is_overload = due >= 5.0;
        due += -(1.0 - random.f64()).ln() / (capacity * if is_overload { 3.0 } else { 0.5 });
        tokio::time::sleep_until(start + secs(1).mul_f64(due)).await;
        let (app, answered) = (app.clone(), answered.clone());
        spawn_local(async move {
            let response = timeout(secs(1), app.call(get("/").to_request())).await;
            let is_answered = matches!(response, Ok(Ok(response)) if response.status() == 200);
            answered.set(answered.get() + u32::from(is_answered && is_overload));
        });
    }
    f64::from(answered.get()) / (capacity * 60.0)
}

#[actix_web::test]
async fn asked_for_three_times_its_capacity_it_answers_most_of_it() {
    let _isolated = isolate();
    pause();
    assert!(share_answered(0, false).await < 0.1);
    for seed in 0..4 {
        fastrand::seed(seed);
        let share = share_answered(seed, true).await;
        println!("seed {seed}: {share:.3}");
        assert!(share >= 0.85, "seed {seed}: {share}");
    }
}
