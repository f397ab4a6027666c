//! Callers ask a server for twice what it can do, through a classic breaker and through the default one.
//!
//! `cargo run --example overload`. To try a longer timeout, add its seconds, as in `-- 10`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use resilient::reqwest_0_13::{Error, send};
use resilient::{Breaker, BreakerConfig, resilient};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

#[resilient(timeout = side.timeout, retries = 3, breaker = side.breaker.clone())]
async fn order(side: &Side) -> Result<String, Error> {
    Ok(send(side.client.get(&side.url)).await?.text().await?)
}

const WORKERS: u32 = 4;
const WORK_MS: u32 = 80;
const CAPACITY: u32 = WORKERS * 1_000 / WORK_MS;

/// Calls a second, and for how many seconds.
const LOAD: [(u32, usize); 3] = [(CAPACITY / 2, 3), (CAPACITY * 2, 18), (CAPACITY / 2, 5)];

/// Each side has a server of its own, so that neither suffers from the other's queue.
struct Side {
    breaker: Breaker,
    timeout: Duration,
    client: reqwest::Client,
    url: String,
    answers: AtomicU32,
}

impl Side {
    async fn start(name: &str, config: BreakerConfig) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            breaker: Breaker::new(name, config)?,
            timeout: Duration::from_secs(std::env::args().nth(1).map_or(Ok(1), |it| it.parse())?),
            client: reqwest::Client::builder().no_proxy().build()?,
            url: server().await?,
            answers: AtomicU32::new(0),
        }))
    }

    async fn call(self: Arc<Self>) {
        if order(&self).await.is_ok() {
            self.answers.fetch_add(1, Relaxed);
        }
    }

    fn describe(&self, answers: u32) -> String {
        let stats = self.breaker.stats();
        let state = stats.limit().map_or(stats.state().to_string(), |n| format!("limit {n}"));
        format!("{answers:>3} {:<14} {state:<9}", "#".repeat(answers.div_ceil(4) as usize))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let sides = [
        Side::start("classic", BreakerConfig::classic()).await?,
        Side::start("default", BreakerConfig::new()).await?,
    ];

    println!("The server has {WORKERS} workers, and can answer {CAPACITY} calls a second.\n");
    println!("  s  calls   {:<28}   answers by default", "answers with `classic()`");
    let (start, mut totals, mut possible) = (Instant::now(), [0; 2], 0);
    let seconds = LOAD.into_iter().flat_map(|(calls, seconds)| std::iter::repeat_n(calls, seconds));
    for (second, calls) in (0..).zip(seconds) {
        // Callers arrive whether or not the earlier ones have been answered.
        for call in 1..=calls {
            for side in &sides {
                tokio::spawn(side.clone().call());
            }
            sleep_until(
                start + Duration::from_secs(second) + Duration::from_secs(1) * call / calls,
            )
            .await;
        }
        let answers = sides.each_ref().map(|side| side.answers.swap(0, Relaxed));
        let [classic, default] = [0, 1].map(|side| sides[side].describe(answers[side]));
        println!("{:>3}  {calls:>5}   {classic}   {}", second + 1, default.trim_end());
        if calls > CAPACITY {
            totals = [0, 1].map(|side| totals[side] + answers[side]);
            possible += CAPACITY;
        }
    }
    let [classic, default] = totals.map(|total| format!("{total} ({}%)", 100 * total / possible));
    println!(
        "\nOf {possible} answers possible under overload: classic {classic}, default {default}."
    );
    Ok(())
}

async fn server() -> anyhow::Result<String> {
    let workers = Arc::new(Semaphore::new(WORKERS as usize));
    let app = axum::Router::new().fallback(move || async move {
        // In a task of its own, the work goes on even if the caller hangs up.
        let work = tokio::spawn(async move {
            let _worker = workers.acquire().await;
            sleep(Duration::from_millis(WORK_MS.into())).await;
            "two teas"
        });
        work.await.unwrap_or_default()
    });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}
