//! A real request on loopback, with and without the attribute.

use std::error::Error;
use std::time::Instant;

use resilient::resilient;
use resilient_benches::{current_thread, median};

async fn bare(client: &reqwest::Client, url: &str) -> Result<String, Box<dyn Error>> {
    Ok(client.get(url).send().await?.text().await?)
}

#[resilient(timeout = "1s", retries = 3, breaker = "http")]
async fn guarded(client: &reqwest::Client, url: &str) -> Result<String, Box<dyn Error>> {
    bare(client, url).await
}

async fn microseconds(request: impl Future<Output = Result<String, Box<dyn Error>>>) -> f64 {
    let start = Instant::now();
    request.await.unwrap();
    start.elapsed().as_secs_f64() * 1e6
}

fn main() {
    current_thread().block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(async || "ok")).into_future(),
        );

        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let (mut without, mut with) = (Vec::new(), Vec::new());
        for _ in 0..20_000 {
            without.push(microseconds(bare(&client, &url)).await);
            with.push(microseconds(guarded(&client, &url)).await);
        }
        println!(
            "A loopback HTTP call takes {:.2} µs bare, and {:.2} µs with the attribute.",
            median(without),
            median(with)
        );
    });
}
