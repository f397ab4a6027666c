//! Clients that we did not write.

use tokio::process::Command;

use crate::hops::{Failure, Peer, Protocol};
use crate::prelude::*;

async fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn refusing(protocol: Protocol) -> Peer {
    let breaker =
        resilient::Breaker::new("db", BreakerConfig::new().min_calls(1).cooldown(secs(3_600)))
            .unwrap();
    feed(&breaker, "F");
    let refusal = breaker.try_acquire().unwrap_err();
    Peer::start(protocol, move || std::future::ready(Err(Failure::Stopped(refusal.clone())))).await
}

#[tokio::test]
#[ignore = "needs curl: use .ci/run"]
async fn curl_sees_the_503_and_retry_after() {
    let peer = refusing(Protocol::Http).await;
    let seen = run(
        "curl",
        &["-sS", "--noproxy", "*", "-w", " %{http_code} %header{retry-after}", peer.url()],
    )
    .await;
    assert_eq!(seen, "Service Unavailable 503 3600");
}

async fn grpcio(peer: &Peer, timeout: &str) -> String {
    let python =
        std::env::var("GRPCIO_PYTHON").expect("set GRPCIO_PYTHON to a Python that has grpcio");
    run(
        &python,
        &["tests/integrations/grpc_client.py", peer.url().trim_start_matches("http://"), timeout],
    )
    .await
}

#[tokio::test]
#[ignore = "needs Python's grpcio: set GRPCIO_PYTHON, or use .ci/run"]
async fn grpcio_sees_our_codes_and_has_its_deadline_honoured() {
    let refused = grpcio(&refusing(Protocol::Grpc).await, "30").await;
    assert!(refused.starts_with("UNAVAILABLE service unavailable"), "{refused}");

    let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let hanging = Peer::start(Protocol::Grpc, move || {
        let sender = sender.clone();
        async move {
            sender.send(deadline::remaining().unwrap()).unwrap();
            std::future::pending().await
        }
    });
    // The message is ours, so the answer came from the server and not from grpcio's own timer. From a second
    // up, grpcio rounds the time that it sends by as much as the server's whole margin.
    assert_eq!(grpcio(&hanging.await, "0.95").await, "DEADLINE_EXCEEDED deadline exceeded\n");
    assert!((ms(500)..=ms(950)).contains(&seen.recv().await.unwrap()));
}
