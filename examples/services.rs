//! A deadline and "do not retry" cross three processes:
//!
//! ```text
//! this program --HTTP--> front --HTTP--> middle --gRPC--> leaf
//! ```
//!
//! `cargo run --features grpc --example services`
//!
//! The leaf speaks gRPC's standard health service, whose generated code needs no `protoc`.

use std::process::Stdio;
use std::time::Duration;

use axum::response::{AppendHeaders, IntoResponse};
use resilient::reqwest_0_13::{self, send};
use resilient::{Classify, StaleCache, axum_0_8, deadline, report, resilient, tonic_0_14};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

const LIMIT: Duration = Duration::from_secs(10);

/// Each service prints a line for each request, which the parent process collects.
fn note_request(service: &str) {
    println!("{service} {}", deadline::remaining().unwrap_or_default().as_millis());
}

async fn serve_http(listener: TcpListener, app: axum::Router) -> anyhow::Result<()> {
    Ok(axum::serve(listener, app.layer(axum_0_8::ServerLayer::new(LIMIT).trust_callers())).await?)
}

static LAST_ANSWER: StaleCache<(), String> = StaleCache::new(1, Duration::from_secs(60));

#[resilient(timeout = "2s", retries = 3, backoff = "20ms", breaker = "middle")]
#[fallback(stale = LAST_ANSWER, key = ())]
async fn ask_middle(
    client: &reqwest::Client,
    address: &str,
) -> Result<String, reqwest_0_13::Error> {
    Ok(send(client.get(format!("http://{address}/"))).await?.text().await?)
}

async fn front(listener: TcpListener, middle: String) -> anyhow::Result<()> {
    let client = http_client()?;
    let handler = move || async move {
        note_request("front");
        let (answer, report) = report(ask_middle(&client, &middle)).await;
        let stale = report.stale_age().map(|age| ("x-stale-ms", age.as_millis().to_string()));
        (AppendHeaders(stale), answer)
    };
    serve_http(listener, axum::Router::new().fallback(handler)).await
}

#[derive(thiserror::Error, Debug, Classify)]
#[classify(delegate)]
enum LeafError {
    #[error("the leaf failed")]
    Failed(#[from] Status),
    #[error(transparent)]
    Stopped(#[from] resilient::Error),
}

impl IntoResponse for LeafError {
    fn into_response(self) -> axum::response::Response {
        match self {
            Self::Failed(status) if status.code() == tonic::Code::DeadlineExceeded => {
                axum::http::StatusCode::GATEWAY_TIMEOUT.into_response()
            }
            Self::Failed(_) => axum::http::StatusCode::BAD_GATEWAY.into_response(),
            Self::Stopped(error) => error.into_response(),
        }
    }
}

#[resilient(timeout = "2s", retries = 3, backoff = "20ms", breaker = "leaf")]
async fn ask_leaf(channel: &Channel) -> Result<&'static str, LeafError> {
    let mut client = HealthClient::with_interceptor(channel.clone(), tonic_0_14::propagate);
    Ok(client.check(HealthCheckRequest::default()).await?.get_ref().status().as_str_name())
}

async fn middle(listener: TcpListener, leaf: String) -> anyhow::Result<()> {
    let channel = Channel::from_shared(format!("http://{leaf}"))?
        .connect_timeout(Duration::from_millis(250))
        .connect_lazy();
    let handler = move || async move {
        note_request("middle");
        ask_leaf(&channel).await
    };
    serve_http(listener, axum::Router::new().fallback(handler)).await
}

struct Leaf {
    mood: String,
}

#[tonic::async_trait]
impl Health for Leaf {
    type WatchStream = tonic::codegen::BoxStream<HealthCheckResponse>;

    async fn check(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        note_request("leaf");
        match self.mood.as_str() {
            "failing" => Err(Status::unavailable("try again")),
            "hanging" => std::future::pending().await,
            _ => Ok(Response::new(HealthCheckResponse { status: 1 })),
        }
    }

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::unimplemented("use Check"))
    }
}

async fn leaf(listener: TcpListener, mood: String) -> anyhow::Result<()> {
    let mut server = tonic::transport::Server::builder().layer(tonic_0_14::ServerLayer::new(LIMIT));
    let incoming = tonic::transport::server::TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(server.add_service(HealthServer::new(Leaf { mood })).serve_with_incoming(incoming).await?)
}

fn http_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_millis(250)).build()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Ok([service, address, setting]) =
        <[String; 3]>::try_from(std::env::args().skip(1).collect::<Vec<_>>())
    else {
        return direct().await;
    };
    let listener = TcpListener::bind(address).await?;
    println!("{}", listener.local_addr()?);
    // The parent holds the other end of stdin, so no service outlives it.
    tokio::spawn(async {
        let _ = tokio::io::stdin().read_u8().await;
        std::process::exit(0)
    });
    match service.as_str() {
        "front" => front(listener, setting).await,
        "middle" => middle(listener, setting).await,
        _ => leaf(listener, setting).await,
    }
}

/// Starts this program again as one of the services, and gives its address.
async fn start(
    arguments: [&str; 3],
    notes: &mpsc::UnboundedSender<String>,
) -> anyhow::Result<(Child, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let address = lines
        .next_line()
        .await?
        .ok_or_else(|| anyhow::anyhow!("{} did not start", arguments[0]))?;
    let notes = notes.clone();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            let _ = notes.send(line);
        }
    });
    Ok((child, address))
}

async fn direct() -> anyhow::Result<()> {
    let (sender, mut notes) = mpsc::unbounded_channel();
    let (mut leaf, leaf_address) = start(["leaf", "127.0.0.1:0", "healthy"], &sender).await?;
    let (_middle, middle_address) =
        start(["middle", "127.0.0.1:0", &leaf_address], &sender).await?;
    let (_front, front_address) = start(["front", "127.0.0.1:0", &middle_address], &sender).await?;

    println!("One request with a deadline of 1 s. Each hop has `retries = 3`.\n");
    println!("{:<10}{:<24}{:<24}{:<24}answer", "leaf is", "front saw", "middle saw", "leaf saw");
    let client = http_client()?;
    for mood in ["healthy", "failing", "hanging", "killed", "restarted"] {
        if mood != "healthy" {
            let _ = leaf.kill().await;
        }
        if !matches!(mood, "healthy" | "killed") {
            (leaf, _) = start(["leaf", &leaf_address, mood], &sender).await?;
        }
        let request = send(client.get(format!("http://{front_address}/")));
        let response = deadline::within(Duration::from_secs(1), request).await??;
        let stale =
            response.headers().get("x-stale-ms").map(|age| format!(", x-stale-ms: {age:?}"));

        tokio::time::sleep(Duration::from_millis(300)).await;
        let notes: Vec<String> = std::iter::from_fn(|| notes.try_recv().ok()).collect();
        let [front, middle, leaf] = ["front ", "middle ", "leaf "].map(|service| {
            match notes.iter().filter_map(|note| note.strip_prefix(service)).collect::<Vec<_>>()[..]
            {
                [] => "nothing".to_owned(),
                [left] => format!("1 request, {left} ms left"),
                ref all => format!("{} requests", all.len()),
            }
        });
        println!(
            "{mood:<10}{front:<24}{middle:<24}{leaf:<24}{}{}",
            response.text().await?,
            stale.unwrap_or_default()
        );
    }
    Ok(())
}
