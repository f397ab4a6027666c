//! A client keeps answering while its dependency fails, hangs, dies and comes back.
//!
//! `cargo run --example outage`

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use resilient::reqwest_0_13::{Error, send};
use resilient::{BreakerConfig, report, resilient};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, interval, sleep};

#[resilient(timeout = "1s", retries = 3, breaker = "orders")]
#[fallback(Ok("your order will show here shortly".into()))]
async fn order(client: &reqwest::Client, url: &str) -> Result<String, Error> {
    Ok(send(client.get(url)).await?.text().await?)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Healthy,
    Flaky,
    Hanging,
    Stopped,
}

const SECONDS: [(Phase, u32); 5] = [
    (Phase::Healthy, 3),
    (Phase::Flaky, 4),
    (Phase::Hanging, 6),
    (Phase::Stopped, 4),
    (Phase::Healthy, 7),
];

static REACHED_SERVER: AtomicU32 = AtomicU32::new(0);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // The defaults would work too, but these fit the story into 24 seconds.
    let config =
        BreakerConfig::classic().window(Duration::from_secs(10)).cooldown(Duration::from_secs(3));
    let breaker = resilient::breaker("orders");
    breaker.configure(config)?;
    let mut transitions = resilient::transitions();
    tokio::spawn(async move {
        while let Some(change) = transitions.recv().await {
            println!("     -- {} -> {} ({})", change.from(), change.to(), change.reason());
        }
    });

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let phase = watch::Sender::new(Phase::Healthy);
    tokio::spawn(server(listener, phase.subscribe()));

    // Fifty callers a second, whether or not the earlier ones have finished.
    let client = reqwest::Client::builder().no_proxy().build()?;
    let (finished, mut answers) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut arrivals = interval(Duration::from_millis(20));
        loop {
            let arrived = arrivals.tick().await;
            let (client, url, finished) = (client.clone(), url.clone(), finished.clone());
            tokio::spawn(async move {
                let (result, report) = report(order(&client, &url)).await;
                finished.send((result.map(|_| report.fell_back()).ok(), arrived.elapsed()))
            });
        }
    });

    println!("  s  phase    breaker    fresh  fallbacks  errors  reached server      p99");
    let start = Instant::now();
    let phases = SECONDS.into_iter().flat_map(|(phase, seconds)| (0..seconds).map(move |_| phase));
    for (second, now) in (1..).zip(phases) {
        phase.send_replace(now);
        tokio::time::sleep_until(start + Duration::from_secs(second)).await;

        let mut calls: Vec<_> = std::iter::from_fn(|| answers.try_recv().ok()).collect();
        calls.sort_by_key(|(_, took)| *took);
        let p99 = calls
            .get(calls.len() * 99 / 100)
            .map_or("-".into(), |(_, took)| format!("{} ms", took.as_millis()));
        let [fresh, fallbacks, errors] = [Some(false), Some(true), None]
            .map(|kind| calls.iter().filter(|(fell_back, _)| *fell_back == kind).count());
        let (now, state, reached) =
            (format!("{now:?}"), breaker.state(), REACHED_SERVER.swap(0, Relaxed));
        println!(
            "{second:>3}  {now:<7}  {state:<9}  {fresh:>5}  {fallbacks:>9}  {errors:>6}  {reached:>14}  {p99:>7}"
        );
    }
    Ok(())
}

/// The dependency: a real server, which really stops listening.
async fn server(listener: TcpListener, mut phase: watch::Receiver<Phase>) -> anyhow::Result<()> {
    let address = listener.local_addr()?;
    let mut seen = phase.clone();
    let app = axum::Router::new().fallback(move || async move {
        REACHED_SERVER.fetch_add(1, Relaxed);
        sleep(Duration::from_millis(5)).await;
        let now =
            seen.wait_for(|now| *now != Phase::Hanging).await.map_or(Phase::Stopped, |now| *now);
        let fails = now == Phase::Stopped || (now == Phase::Flaky && fastrand::u8(..100) < 10);
        if fails { Err(StatusCode::SERVICE_UNAVAILABLE) } else { Ok("two teas") }
    });

    let mut stopping = phase.clone();
    let stopped = async move { drop(stopping.wait_for(|now| *now == Phase::Stopped).await) };
    axum::serve(listener, app.clone()).with_graceful_shutdown(stopped).await?;
    phase.wait_for(|now| *now != Phase::Stopped).await?;
    Ok(axum::serve(TcpListener::bind(address).await?, app).await?)
}
