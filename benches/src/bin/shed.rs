//! A real server with one worker thread, overloaded from a second process, behind each kind of protection.
//!
//! `cargo run --release --bin shed`. Name some protections to run only those.

use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::error_handling::HandleErrorLayer;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use little_loadshedder::{LoadShedLayer, LoadShedResponse};
use resilient::axum_0_8::ServerLayer;
use resilient_benches::multi_thread;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{BoxError, ServiceBuilder};

const PROTECTIONS: [&str; 4] = ["resilient", "none", "little-loadshedder", "load_shed"];

/// A handler computes for 5 ms, or holds one of four connections for 20 ms. Either way it can do 200 a second.
const CAPACITY: f64 = 200.0;
const POOL: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(1);

/// Seconds: calm, overloaded, and calm again.
const PHASES: [f64; 3] = [1.5, 10.0, 3.5];

fn app(protection: &str, computes: bool) -> Router {
    let pool = Arc::new(Semaphore::new(POOL));
    let usual = Duration::from_secs_f64(if computes { 1.0 } else { POOL as f64 } / CAPACITY);
    let work = move |Path(length): Path<f64>| async move {
        let (time, start) = (usual.mul_f64(length), Instant::now());
        if computes {
            while start.elapsed() < time {}
            return;
        }
        // As with a database, the work goes on when its caller has gone.
        let query = async move {
            let _connection = pool.acquire().await;
            sleep(time.saturating_sub(Duration::from_millis(1))).await;
        };
        tokio::spawn(query).await.unwrap();
    };
    let router = Router::new().route("/{length}", get(work));
    let refused = || StatusCode::SERVICE_UNAVAILABLE.into_response();
    let router = match protection {
        "resilient" => {
            router.layer(ServerLayer::new(Duration::from_secs(10)).shed("inbound").trust_callers())
        }
        "little-loadshedder" => {
            let answer = move |it| {
                if let LoadShedResponse::<Response>::Inner(it) = it { it } else { refused() }
            };
            let shedding = ServiceBuilder::new()
                .map_response(answer)
                .layer(LoadShedLayer::new(0.1, 4 * usual));
            Router::new()
                .fallback_service(shedding.map_err(|never: Infallible| never).service(router))
        }
        "load_shed" => {
            let handled = ServiceBuilder::new()
                .layer(HandleErrorLayer::new(move |_: BoxError| async move { refused() }));
            router.layer(
                handled
                    .load_shed()
                    .layer(GlobalConcurrencyLimitLayer::new(3 * if computes { 1 } else { POOL })),
            )
        }
        _ => router,
    };
    router.route("/health", get(async || ()))
}

async fn serve(app: Router) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4_096).unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    axum::serve(listener, app).await.unwrap();
}

#[derive(Clone, Copy)]
struct Call {
    due: f64,
    /// In usual lengths. `None` is the health route.
    length: Option<f64>,
    is_high: bool,
    /// In milliseconds, if it was answered in time.
    latency: Option<f64>,
}

fn call(due: f64, length: Option<f64>) -> Call {
    Call { due, length, is_high: false, latency: None }
}

fn load(protection: &str, handler: &str, mut calls: Vec<Call>) -> Vec<Call> {
    let program = std::env::current_exe().unwrap();
    let mut server = Command::new(program)
        .args(["serve", protection, handler])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    calls.sort_by(|a, b| a.due.total_cmp(&b.due));
    let ended = multi_thread(1).block_on(async {
        let client = reqwest::Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap();
        let (start, mut running) = (Instant::now(), JoinSet::new());
        for call in calls {
            sleep_until((start + Duration::from_secs_f64(call.due)).into()).await;
            let path = call.length.map_or("health".into(), |length| length.to_string());
            let priority = if call.is_high { "high" } else { "normal" };
            let (request, sent) = (
                client.get(format!("{url}/{path}")).header("x-resilient-priority", priority),
                Instant::now(),
            );
            running.spawn(async move {
                let Ok(response) = request.send().await else { return call };
                let is_ok = response.status() == StatusCode::OK;
                // A body that is read leaves the connection for the next call.
                drop(response.bytes().await);
                Call { latency: is_ok.then(|| sent.elapsed().as_secs_f64() * 1e3), ..call }
            });
        }
        running.join_all().await
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    ended
}

fn percentile(latencies: impl Iterator<Item = f64>, percent: usize) -> f64 {
    let mut sorted = Vec::from_iter(latencies);
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

fn answered<'a>(calls: impl Iterator<Item = &'a Call> + Clone) -> f64 {
    100.0 * calls.clone().filter_map(|call| call.latency).count() as f64 / calls.count() as f64
}

fn row(protection: &str, handler: &str) {
    let (overload, end) = (PHASES[0]..PHASES[0] + PHASES[1], PHASES.iter().sum());
    let gap = |due: &f64| 1.0 / CAPACITY / if overload.contains(due) { 3.0 } else { 0.5 };
    let arrivals =
        std::iter::successors(Some(0.0), |due| Some(due + gap(due))).take_while(|due| *due < end);
    let work = arrivals
        .enumerate()
        .map(|(index, due)| Call { is_high: index % 10 == 0, ..call(due, Some(1.0)) });
    let checks =
        (0..500).map(|index| call(overload.start + f64::from(index) * PHASES[1] / 500.0, None));
    let (work, checks): (Vec<_>, Vec<_>) = load(protection, handler, work.chain(checks).collect())
        .into_iter()
        .partition(|it| it.length.is_some());
    let during = || work.iter().filter(|call| overload.contains(&call.due));
    let calm = percentile(
        work.iter().filter(|call| call.due < overload.start).filter_map(|call| call.latency),
        50,
    );
    let last_failure = work
        .iter()
        .filter(|call| call.latency.is_none())
        .map(|call| call.due - overload.end)
        .fold(0.0, f64::max);

    // 70% of capacity, twice a second. One call in 20 is a hundred times as long as the others.
    let length = |index: u32| if index.is_multiple_of(20) { 100.0 } else { 1.0 } / 5.95;
    let bursts = load(
        protection,
        handler,
        (0..1_120).map(|index| call(f64::from(index / 70) / 2.0, Some(length(index)))).collect(),
    );
    println!(
        "| {handler} | {protection} | {:.0}% | {:.1}× | {:.0} ms | {:.1}% | {last_failure:.1} s | {:.1}% |",
        3.0 * answered(during()),
        percentile(during().filter_map(|call| call.latency), 50) / calm,
        percentile(checks.iter().map(|call| call.latency.unwrap_or(1e3)), 99),
        answered(during().filter(|call| call.is_high)),
        answered(bursts.iter()),
    );
}

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1));
    if let ["serve", protection, handler] = Vec::from_iter(words.iter().map(String::as_str))[..] {
        let runtime = multi_thread(1);
        let app = runtime.block_on(async { app(protection, handler == "computes") });
        return runtime.block_on(runtime.spawn(serve(app))).unwrap();
    }
    println!(
        "| Handler | Protection | Of capacity, in time | Median over the calm one | Health, p99 | `high` answered | Last failure after the end | Bursts answered |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for handler in ["computes", "waits"] {
        let chosen = PROTECTIONS
            .into_iter()
            .filter(|it| words.is_empty() || words.contains(&it.to_string()));
        chosen.for_each(|protection| row(protection, handler));
    }
}
