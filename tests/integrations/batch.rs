//! A batch over real sockets, to a server that is killed and started again.

use axum::Router;
use axum::routing::put;
use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, stream};
use resilient::reqwest_0_13::{Error, send};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Notify;

use crate::prelude::*;

const JOBS: usize = 2_000;

/// Ending its runtime closes the listener and every connection, as a killed process's would be.
async fn start_server(port: u16) -> Runtime {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.unwrap();
    let listener = runtime.spawn(TcpListener::bind(("127.0.0.1", port))).await.unwrap().unwrap();
    let app = Router::new().route("/", put(|| sleep(ms(50))));
    runtime.spawn(axum::serve(listener, app).into_future());
    runtime
}

/// The jobs that finish, 64 at a time, when the server is down for 3 s from the 500th on.
async fn finished(upload: impl AsyncFn(&reqwest::Client, &str) -> bool) -> usize {
    let (port, client, under_way) = (free_port(), reqwest::Client::new(), Notify::new());
    let (server, url) = (start_server(port).await, format!("http://127.0.0.1:{port}/"));
    let outage = async {
        under_way.notified().await;
        server.shutdown_background();
        sleep(secs(3)).await;
        start_server(port).await
    };
    let job = async |number| {
        if number == 500 {
            under_way.notify_one();
        }
        usize::from(upload(&client, &url).await)
    };
    let jobs = stream::iter(0..JOBS).map(job).buffer_unordered(64);
    let (finished, server) = tokio::join!(jobs.fold(0, async |sum, one| sum + one), outage);
    server.shutdown_background();
    finished
}

#[tokio::test]
#[ignore = "slow: use .ci/run"]
async fn it_finishes_as_many_jobs_as_with_backon() {
    #[resilient(timeout = "1s", retries = 3, breaker = "killed store")]
    async fn upload(client: &reqwest::Client, url: &str) -> Result<(), Error> {
        send(client.put(url)).await.map(drop)
    }

    let waits = ExponentialBuilder::new().with_min_delay(ms(100)).with_max_times(3);
    let ours = finished(async |client, url| upload(client, url).await.is_ok()).await;
    let theirs = finished(async |client, url| {
        (|| client.put(url).timeout(secs(1)).send()).retry(waits).await.is_ok()
    });
    let theirs = theirs.await;
    println!("of {JOBS} jobs, {ours} finished, and {theirs} with backon");
    assert!(theirs < JOBS && ours >= theirs, "{ours} against {theirs}");
}
