//! The crate that `.ci/consumer` builds around the manual's hyper client and server.

#![deny(warnings)]

mod client;
mod server;

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use resilient::{BreakerConfig, deadline, resilient};
use tokio::time::{sleep, timeout};

static RUNS: AtomicU32 = AtomicU32::new(0);
static FINISHED: AtomicU32 = AtomicU32::new(0);

async fn handle(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    RUNS.fetch_add(1, Relaxed);
    let mut response = Response::new(deadline::remaining().unwrap().as_millis().to_string().into());
    match request.uri().path() {
        "/failing" => *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR,
        "/slow" => {
            resilient::write(async { std::io::Result::Ok(()) }).await.unwrap();
            sleep(Duration::from_secs(1)).await;
            FINISHED.fetch_add(1, Relaxed);
        }
        _ => {}
    }
    Ok(response)
}

#[resilient(timeout = "3s", retries = 3, breaker = "peer")]
async fn ask(method: Method, url: &str) -> anyhow::Result<u32> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let request = Request::builder().method(method).uri(url).body(Full::default())?;
    let body = client::send(&client, request).await?.into_body().collect().await?;
    Ok(String::from_utf8(body.to_bytes().into())?.parse()?)
}

#[tokio::main]
async fn main() {
    resilient::breaker("inbound").configure(BreakerConfig::new().max_concurrent(1)).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let url = |path| format!("http://{address}/{path}");
    tokio::spawn(server::serve(listener, handle));

    let left = ask(Method::GET, &url("")).await.unwrap();
    assert!(left <= 2_980, "the deadline goes down, less the margin: {left}");
    RUNS.store(0, Relaxed);

    for (method, runs) in [(Method::GET, 4), (Method::POST, 1)] {
        ask(method, &url("failing")).await.unwrap_err();
        assert_eq!(RUNS.swap(0, Relaxed), runs, "only a read is repeated");
    }

    timeout(Duration::from_millis(500), ask(Method::POST, &url("slow"))).await.unwrap_err();
    ask(Method::POST, &url("")).await.expect("a write that was shed is sent again");
    assert!(resilient::breaker("inbound").stats().total().refused() > 0);
    resilient::drain().await;
    assert_eq!(
        (RUNS.load(Relaxed), FINISHED.load(Relaxed)),
        (2, 1),
        "a hang-up cuts no write in half"
    );
    println!("hyper: ok");
}
