//! Three servers: one is killed, one turns slow, and both come back.
//!
//! `cargo run --example replicas`. It takes about 26 s.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use resilient::reqwest_0_13::{Error, send};
use resilient::{Replicas, resilient};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{Instant, interval, sleep};

#[resilient(timeout = "1s", retries = 2)]
async fn search(client: &reqwest::Client, hosts: &Replicas<SocketAddr>) -> Result<String, Error> {
    let host = hosts.pick()?;
    Ok(send(client.get(format!("http://{}", *host))).await?.text().await?)
}

const NAMES: [&str; 3] = ["a", "b", "c"];
static DELAYS_MS: [AtomicU64; 3] = [const { AtomicU64::new(10) }; 3];

/// It answers with its name, until the sender is dropped.
async fn start(
    index: usize,
    address: SocketAddr,
) -> std::io::Result<(SocketAddr, oneshot::Sender<()>)> {
    let (listener, (alive, killed)) = (TcpListener::bind(address).await?, oneshot::channel());
    let address = listener.local_addr()?;
    let app = axum::Router::new().fallback(move || async move {
        sleep(Duration::from_millis(DELAYS_MS[index].load(Relaxed))).await;
        NAMES[index]
    });
    tokio::spawn(
        axum::serve(listener, app).with_graceful_shutdown(async { _ = killed.await }).into_future(),
    );
    Ok((address, alive))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
    let [(a, alive), (b, _b), (c, _c)] =
        [start(0, any_port).await?, start(1, any_port).await?, start(2, any_port).await?];
    let (hosts, mut alive) =
        (Replicas::new("search", NAMES.into_iter().zip([a, b, c])), Some(alive));
    let (client, results) =
        (reqwest::Client::builder().no_proxy().build()?, Arc::new(Mutex::new(Vec::new())));
    let noted = results.clone();
    tokio::spawn(async move {
        let mut arrivals = interval(Duration::from_secs(1) / 300);
        loop {
            arrivals.tick().await;
            let (client, hosts, noted, start) =
                (client.clone(), hosts.clone(), noted.clone(), Instant::now());
            tokio::spawn(async move {
                let answer = search(&client, &hosts).await.unwrap_or_default();
                noted.lock().unwrap().push((start.elapsed(), answer));
            });
        }
    });

    println!("  s      a     b     c  failed     p99");
    for second in 1..=26 {
        match second {
            4 => {
                println!("a is killed");
                drop(alive.take());
            }
            8 => {
                println!("b turns 30 times slower");
                DELAYS_MS[1].store(300, Relaxed);
            }
            13 => {
                println!("both come back");
                alive = Some(start(0, a).await?.1);
                DELAYS_MS[1].store(10, Relaxed);
            }
            _ => {}
        }
        sleep(Duration::from_secs(1)).await;
        let mut ended = std::mem::take(&mut *results.lock().unwrap());
        ended.sort();
        let count = |name| ended.iter().filter(|(_, answer)| answer == name).count();
        let shares = NAMES.map(|name| format!("{:>5}%", 100 * count(name) / ended.len().max(1)));
        let p99 = ended.get(ended.len() * 99 / 100).map_or(0, |(time, _)| time.as_millis());
        println!("{second:>3} {}  {:>6} {p99:>4} ms", shares.concat(), count(""));
    }
    Ok(())
}
