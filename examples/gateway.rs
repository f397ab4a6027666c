//! A gateway shares a model's quota of tokens among one noisy tenant and two quiet ones.
//!
//! `cargo run --example gateway`. It takes about 20 s.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::{StreamExt, TryStreamExt, stream};
use resilient::reqwest_0_13::{Error, send};
use resilient::{BreakerConfig, Policy};
use tokio::net::TcpListener;
use tokio::time::{Instant, interval, sleep};

const QUOTA: u64 = 2_000;
const SECOND: Duration = Duration::from_secs(1);
const MOST_TOKENS: u64 = 60;

/// Each tenant's calls in a second.
const TENANTS: [(&str, u32); 3] = [("docs", 4), ("search", 4), ("noisy", 80)];

#[derive(Clone)]
struct Gateway {
    policy: Policy,
    client: reqwest::Client,
    model: String,
}

/// Reserves the most that an answer can take, and corrects that once it has ended. A byte is a token.
async fn complete(
    State(gateway): State<Gateway>,
    Path(tenant): Path<String>,
) -> Result<Body, Error> {
    let Gateway { policy, client, model } = gateway;
    let open = move || {
        let request = client.post(&model);
        async {
            let mut tokens = 0;
            let count = move |text: &Bytes| {
                tokens += text.len() as u64;
                resilient::spent(tokens);
            };
            Ok::<_, Error>(
                send(request).await?.bytes_stream().map_err(Error::from).inspect_ok(count),
            )
        }
    };
    Ok(Body::from_stream(policy.tenant(tenant).cost(MOST_TOKENS).stream(open).opened().await?))
}

/// What the model has served, and how many requests it has turned away.
type Books = Arc<Mutex<(Vec<(Instant, u64)>, u32)>>;

async fn model(State(books): State<Books>) -> Response {
    let (words, (served, throttled)) =
        (fastrand::u64(2..=MOST_TOKENS / 5), &mut *books.lock().unwrap());
    served.retain(|(at, _)| at.elapsed() < SECOND);
    if served.iter().map(|(_, tokens)| tokens).sum::<u64>() + 5 * words > QUOTA {
        *throttled += 1;
        return StatusCode::TOO_MANY_REQUESTS.into_response();
    }
    served.push((Instant::now(), 5 * words));
    let word = async |_| {
        sleep(Duration::from_millis(3)).await;
        Ok::<_, Infallible>("word ")
    };
    Body::from_stream(stream::iter(0..words).then(word)).into_response()
}

async fn serve(app: Router) -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    resilient::breaker("model")
        .configure(BreakerConfig::new().max_cost(QUOTA, SECOND).max_wait(2 * SECOND))?;
    let (books, client) = (Books::default(), reqwest::Client::builder().no_proxy().build()?);
    let gateway = Gateway {
        policy: Policy::new().timeout(5 * SECOND).retries(2).idempotent(true).breaker("model"),
        client: client.clone(),
        model: serve(Router::new().fallback(model).with_state(books.clone())).await?,
    };
    let url = serve(Router::new().route("/{tenant}", post(complete)).with_state(gateway)).await?;

    // Each tenant's tokens and refusals in the present second.
    let tally = Arc::new(Mutex::new(BTreeMap::<&str, (usize, u32)>::new()));
    for (tenant, calls) in TENANTS {
        let (client, url, tally) = (client.clone(), format!("{url}/{tenant}"), tally.clone());
        tokio::spawn(async move {
            let mut arrivals = interval(SECOND / calls);
            loop {
                arrivals.tick().await;
                let (request, tally) = (client.post(&url), tally.clone());
                tokio::spawn(async move {
                    let answer =
                        async { request.send().await?.error_for_status()?.text().await }.await;
                    let mut tally = tally.lock().unwrap();
                    let (tokens, refused) = tally.entry(tenant).or_default();
                    answer.map_or_else(|_| *refused += 1, |text| *tokens += text.len());
                });
            }
        });
    }

    println!("The model allows {QUOTA} tokens a second. Each cell is tokens, and calls refused.\n");
    println!("  s {}    all", TENANTS.map(|(tenant, _)| format!("{tenant:>12}")).concat());
    for second in 1..=20 {
        sleep(SECOND).await;
        let tally = std::mem::take(&mut *tally.lock().unwrap());
        let cells = TENANTS.map(|(tenant, _)| tally.get(tenant).copied().unwrap_or_default());
        let all: usize = cells.iter().map(|(tokens, _)| tokens).sum();
        println!(
            "{second:>3} {} {all:>6}",
            cells.map(|(tokens, refused)| format!("{tokens:>8} {refused:>3}")).concat()
        );
    }
    println!("\nThe model answered 429 to {} requests.", books.lock().unwrap().1);
    Ok(())
}
