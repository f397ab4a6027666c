//! Chains of real services, over every mix of the two protocols.

use std::sync::Mutex;

use axum::http::StatusCode;
use resilient::axum_0_8::ServerLayer;
use resilient::reqwest_0_13::{self, send};
use tonic::{Code, Status};

use crate::prelude::*;
use crate::{grpc, http};

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Http,
    Grpc,
}

const BOTH: [Protocol; 2] = [Protocol::Http, Protocol::Grpc];

#[derive(Clone)]
pub enum Peer {
    Http(reqwest::Client, String),
    Grpc(tonic::transport::Channel, String),
}

#[derive(Debug, thiserror::Error, Classify)]
#[classify(delegate)]
#[error("")]
pub enum Failure {
    Http(#[from] reqwest_0_13::Error),
    Grpc(#[from] Status),
    Stopped(#[from] resilient::Error),
    #[classify(failure, retry)]
    Down,
}

impl Failure {
    fn is_timeout(&self) -> bool {
        match self {
            Self::Http(error) => error.status() == Some(StatusCode::GATEWAY_TIMEOUT),
            Self::Grpc(status) => status.code() == Code::DeadlineExceeded,
            Self::Stopped(_) | Self::Down => false,
        }
    }
}

impl Peer {
    /// A peer's failure becomes a fresh, retryable one, so that only the layer can carry the mark.
    pub async fn start<F>(
        protocol: Protocol,
        handler: impl Fn() -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        use axum::response::IntoResponse;
        match protocol {
            Protocol::Http => {
                let respond = |failure| match failure {
                    Failure::Stopped(error) => error.into_response(),
                    other if other.is_timeout() => StatusCode::GATEWAY_TIMEOUT.into_response(),
                    _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                };
                let app = axum::Router::new()
                    .fallback(move || async move { handler().await.map_err(respond) });
                Self::Http(
                    http::client(),
                    http::serve(app.layer(ServerLayer::new(secs(60)).trust_callers())).await,
                )
            }
            Protocol::Grpc => {
                let respond = |failure| match failure {
                    Failure::Stopped(error) => error.into(),
                    other if other.is_timeout() => Status::deadline_exceeded(""),
                    _ => Status::unavailable(""),
                };
                let url = grpc::serve(move || {
                    let answer = handler();
                    Box::pin(async move { answer.await.map_err(respond) })
                });
                let url = url.await;
                Self::Grpc(grpc::channel(&url), url)
            }
        }
    }

    pub fn url(&self) -> &str {
        let (Self::Http(_, url) | Self::Grpc(_, url)) = self;
        url
    }

    async fn once(&self) -> Result<(), Failure> {
        match self {
            Self::Http(client, url) => Ok(send(client.get(url)).await.map(drop)?),
            Self::Grpc(channel, _) => Ok(grpc::check(channel).await?),
        }
    }

    #[resilient(timeout = "20s", retries = 3, backoff = "1ms", breaker = "peers", key = self.url())]
    async fn call(self) -> Result<(), Failure> {
        self.once().await
    }

    /// A service that calls this one.
    async fn behind(
        self,
        protocol: Protocol,
        on_request: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::start(protocol, move || {
            let (next, on_request) = (self.clone(), on_request.clone());
            async move {
                on_request();
                next.call().await
            }
        })
        .await
    }
}

#[tokio::test]
async fn three_hops_that_each_retry_send_four_requests_to_a_failing_leaf() {
    for mix in 0..8 {
        let (_guard, requests) = (isolate(), Arc::new(AtomicUsize::new(0)));
        let protocols = [0, 1, 2].map(|hop| BOTH[mix >> hop & 1]);
        let counted = requests.clone();
        let leaf = Peer::start(protocols[0], move || {
            counted.fetch_add(1, Relaxed);
            async { Err(Failure::Down) }
        });
        let front = leaf.await.behind(protocols[1], || {}).await.behind(protocols[2], || {}).await;
        front.call().await.unwrap_err();
        assert_eq!(requests.load(Relaxed), 4, "{protocols:?}");
    }
}

/// Notes that no time is left when it is dropped.
struct Witness(Arc<Mutex<Vec<Duration>>>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.lock().unwrap().push(Duration::ZERO);
    }
}

#[tokio::test]
async fn the_time_left_shrinks_at_each_hop_and_the_leaf_s_handler_is_dropped() {
    for protocols in [[BOTH[0]; 3], [BOTH[1]; 3], [BOTH[0], BOTH[1], BOTH[0]]] {
        let (_guard, seen) = (isolate(), Arc::new(Mutex::new(vec![secs(1)])));
        let (for_hops, for_leaf) = (seen.clone(), seen.clone());
        let note = move || for_hops.lock().unwrap().push(deadline::remaining().unwrap());
        let note_at_leaf = note.clone();
        let leaf = Peer::start(protocols[0], move || {
            let (note, witness) = (note_at_leaf.clone(), Witness(for_leaf.clone()));
            async move {
                let _witness = witness;
                note();
                std::future::pending().await
            }
        });
        let front =
            leaf.await.behind(protocols[1], note.clone()).await.behind(protocols[2], note).await;
        deadline::within(secs(1), front.call()).await.unwrap().unwrap_err();

        eventually("the leaf's handler is dropped", async || seen.lock().unwrap().len() == 5).await;
        let seen = seen.lock().unwrap();
        assert!(seen.is_sorted_by(|earlier, later| earlier > later), "{protocols:?}: {seen:?}");
    }
}

#[tokio::test]
async fn a_middle_service_s_fallback_answers_in_time() {
    #[resilient(timeout = "20s", retries = 3, fallback = Ok(()))]
    async fn with_fallback(leaf: Peer) -> Result<(), Failure> {
        leaf.once().await
    }

    // One leaf obeys deadlines, and one accepts the connection and says nothing.
    let (_silent, url) = http::listen().await;
    for leaf in
        [Peer::start(Protocol::Grpc, std::future::pending).await, Peer::Http(http::client(), url)]
    {
        for protocol in BOTH {
            let leaf = leaf.clone();
            let middle = Peer::start(protocol, move || with_fallback(leaf.clone())).await;
            // With the default margin, a busy test machine could be late by itself. The paused-clock
            // tests pin the margin; here the answer must be the fallback's, whenever it is read.
            #[expect(clippy::async_yields_async)]
            let sent = deadline::within(ms(500), async { deadline::inherit(middle.once()) });
            sent.await.unwrap().await.unwrap();
        }
    }
}

#[tokio::test]
async fn tiny_deadlines_do_not_open_a_healthy_dependency_s_breaker() {
    for protocol in BOTH {
        let _guard = isolate();
        let leaf = Peer::start(protocol, async || {
            sleep(ms(100)).await;
            Ok(())
        });
        let leaf = leaf.await;
        let breaker = resilient::breaker("peers").for_key(leaf.url());
        let middle = leaf.behind(protocol, || {}).await;
        middle.once().await.unwrap();
        for limit in (1..=50).cycle().take(150) {
            drop(deadline::within(ms(limit), middle.once()).await);
        }
        let total = breaker.stats().total();
        assert_eq!((breaker.state(), total.failed()), (State::Closed, 0), "{protocol:?}");
        assert!(total.cut_short() >= 20, "{total:?}");
    }
}
