//! A gateway spreads three tenants' calls over three deployments of a model, which have unequal quotas.
//! Part-way, one deployment's key is revoked, and another starts to throttle.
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
use resilient::{BreakerConfig, Policy, Replicas};
use tokio::net::TcpListener;
use tokio::time::{Instant, interval, sleep};

const SECOND: Duration = Duration::from_secs(1);
const MOST_TOKENS: u64 = 60;

/// Each deployment's tokens in a second.
const DEPLOYMENTS: [(&str, u64); 3] = [("east", 600), ("west", 1_200), ("north", 4_200)];
/// Each tenant's calls in a second. A call takes 35 tokens on average.
const TENANTS: [(&str, u32); 3] = [("docs", 5), ("search", 5), ("noisy", 80)];

/// From these seconds on, west answers 401, and north has half of its quota.
const REVOKED_AT: u32 = 6;
const HALVED_AT: u32 = 13;

#[derive(Clone)]
struct Gateway {
    policy: Policy,
    client: reqwest::Client,
    models: Replicas<String>,
}

/// Reserves the most that an answer can take, and corrects that once it has ended. A byte is a token.
async fn complete(
    State(gateway): State<Gateway>,
    Path(tenant): Path<String>,
) -> Result<Body, Error> {
    let Gateway { policy, client, models } = gateway;
    let open = move || {
        let (client, models) = (client.clone(), models.clone());
        async move {
            let response = send(client.post(&*models.acquire().await?)).await?;
            let mut tokens = 0;
            let count = move |text: &Bytes| {
                tokens += text.len() as u64;
                resilient::spent(tokens);
            };
            Ok::<_, Error>(response.bytes_stream().map_err(Error::from).inspect_ok(count))
        }
    };
    Ok(Body::from_stream(policy.tenant(tenant).cost(MOST_TOKENS).stream(open).opened().await?))
}

/// For each deployment and tenant, the tokens and the errors of the present second.
type Tally = Arc<Mutex<BTreeMap<&'static str, (u64, u32)>>>;

fn note(tally: &Tally, name: &'static str, tokens: Option<u64>) {
    let mut tally = tally.lock().unwrap();
    let (sum, errors) = tally.entry(name).or_default();
    (*sum, *errors) = (*sum + tokens.unwrap_or(0), *errors + u32::from(tokens.is_none()));
}

struct Deployment {
    name: &'static str,
    quota: u64,
    start: Instant,
    served: Mutex<Vec<(Instant, u64)>>,
    tally: Tally,
}

async fn model(State(deployment): State<Arc<Deployment>>) -> Response {
    let Deployment { name, quota, start, served, tally } = &*deployment;
    let (words, mut served) = (fastrand::u64(2..=MOST_TOKENS / 5), served.lock().unwrap());
    served.retain(|(at, _)| at.elapsed() < SECOND);
    let is_halved = *name == "north" && start.elapsed() >= HALVED_AT * SECOND;
    let quota = if is_halved { quota / 2 } else { *quota };
    if *name == "west" && start.elapsed() >= REVOKED_AT * SECOND {
        note(tally, name, None);
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if served.iter().map(|(_, tokens)| tokens).sum::<u64>() + 5 * words > quota {
        note(tally, name, None);
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after-ms", "200")]).into_response();
    }
    served.push((Instant::now(), 5 * words));
    note(tally, name, Some(5 * words));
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

async fn make_calls(
    tenant: &'static str,
    calls: u32,
    request: reqwest::RequestBuilder,
    tally: Tally,
) {
    let mut arrivals = interval(SECOND / calls);
    while let Some(request) = request.try_clone() {
        arrivals.tick().await;
        let tally = tally.clone();
        tokio::spawn(async move {
            let answer = async { request.send().await?.error_for_status()?.text().await }.await;
            note(&tally, tenant, answer.ok().map(|text| text.len() as u64));
        });
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (tally, start, mut urls) = (Tally::default(), Instant::now(), Vec::new());
    for (name, quota) in DEPLOYMENTS {
        let deployment =
            Deployment { name, quota, start, served: Mutex::default(), tally: tally.clone() };
        urls.push((
            name,
            serve(Router::new().fallback(model).with_state(deployment.into())).await?,
        ));
    }

    let models = Replicas::new("models", urls);
    for (name, quota) in DEPLOYMENTS {
        models.configure(name, BreakerConfig::new().max_cost(quota, SECOND).max_wait(SECOND))?;
    }
    let client = reqwest::Client::builder().no_proxy().build()?;
    let policy = Policy::new().timeout(5 * SECOND).retries(2).idempotent(true).breaker("models");
    let gateway = Gateway { policy, client: client.clone(), models };
    let url = serve(Router::new().route("/{tenant}", post(complete)).with_state(gateway)).await?;

    for (tenant, calls) in TENANTS {
        tokio::spawn(make_calls(
            tenant,
            calls,
            client.post(format!("{url}/{tenant}")),
            tally.clone(),
        ));
    }
    let names = [DEPLOYMENTS.map(|it| it.0), TENANTS.map(|it| it.0)].concat();
    println!("Each cell is tokens, and errors. The deployments' quotas are {DEPLOYMENTS:?}.\n");
    println!("  s {}", String::from_iter(names.iter().map(|name| format!("{name:>12}"))));
    for second in 1..=20 {
        sleep(SECOND).await;
        let tally = std::mem::take(&mut *tally.lock().unwrap());
        let cells = names.iter().map(|name| tally.get(name).copied().unwrap_or_default());
        let row =
            String::from_iter(cells.map(|(tokens, errors)| format!("{tokens:>8} {errors:>3}")));
        println!("{second:>3} {row}");
        match second {
            REVOKED_AT => println!("    west's key is revoked"),
            HALVED_AT => println!("    north halves its quota, and throttles the rest"),
            _ => {}
        }
    }
    println!();
    for replica in resilient::snapshot().replicas() {
        println!(
            "{}: {}",
            replica.name(),
            if replica.is_rejecting() { "set aside" } else { "in service" }
        );
    }
    Ok(())
}
