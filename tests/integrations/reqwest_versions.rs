//! reqwest's own errors, for each version that has a feature.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};

use crate::http::{listen, serve};
use crate::prelude::*;

/// A bank that applies each payment, and then redirects.
async fn bank(location: String) -> (String, Arc<AtomicUsize>) {
    let payments = Arc::new(AtomicUsize::new(0));
    let counted = payments.clone();
    let pay = move || async move {
        counted.fetch_add(1, Relaxed);
        (StatusCode::SEE_OTHER, [("location", location)])
    };
    (serve(Router::new().route("/", post(pay)).route("/receipt", get("paid"))).await, payments)
}

fn closed_port() -> String {
    format!("http://127.0.0.1:{}/", free_port())
}

#[derive(Clone, Copy, Debug)]
enum Break {
    CloseConnection,
    ResetStream,
}

/// An HTTP/2 server that breaks off in the middle of its first answer's body.
async fn breaking_http2(how: Break, seen_headers: tokio::sync::oneshot::Receiver<()>) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        let (_, mut respond) = connection.accept().await.unwrap().unwrap();
        let mut body = respond.send_response(axum::http::Response::new(()), false).unwrap();
        body.send_data("[1,".into(), false).unwrap();
        tokio::select!(_ = connection.accept() => {}, _ = seen_headers => {});
        match how {
            Break::CloseConnection => drop(connection),
            Break::ResetStream => {
                body.send_reset(h2::Reason::INTERNAL_ERROR);
                connection.accept().await;
            }
        }
    });
    url
}

macro_rules! for_version {
    ($module:ident, $reqwest:ident) => {
        mod $module {
            use ::$reqwest::{Client, ClientBuilder, Response};
            use resilient::$module::{DirectClient, Error, send};

            use super::*;

            fn builder() -> ClientBuilder {
                Client::builder().no_proxy()
            }

            #[resilient(retries = 3, backoff = "1ms", idempotent = false, retry_if = |_| true)]
            async fn write<T>(attempt: &impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
                attempt().await
            }

            #[tokio::test]
            async fn a_payment_whose_redirect_leads_nowhere_is_made_once() {
                let client = builder().build().unwrap();
                for location in [closed_port(), "ftp://127.0.0.1/".into()] {
                    let (url, payments) = bank(location).await;
                    write(&async || Ok(send(client.post(&url)).await?)).await.unwrap_err();
                    write(&async || Ok(client.post(&url).send().await?)).await.unwrap_err();
                    assert_eq!(payments.load(Relaxed), 2);
                }
            }

            #[tokio::test]
            async fn send_follows_redirects_and_a_direct_client_never_does() {
                let (client, (url, _)) =
                    (builder().build().unwrap(), bank("/receipt".into()).await);
                assert_eq!(send(client.post(&url)).await.unwrap().text().await.unwrap(), "paid");
                let direct = DirectClient::build(builder()).unwrap();
                for request in [direct.post(&url), client.post(&url)] {
                    assert_eq!(direct.send(request).await.unwrap().status(), StatusCode::SEE_OTHER);
                }
            }

            #[tokio::test]
            async fn only_a_direct_client_knows_that_a_refused_request_was_not_applied() {
                let direct = DirectClient::build(builder()).unwrap();
                let verdict = |sent: Result<Response, Error>| verdict_on(sent.unwrap_err());
                assert_eq!(verdict(direct.send(direct.post(closed_port())).await), UNREACHED);
                assert_eq!(verdict(send(direct.post(closed_port())).await), LOST);
                assert_eq!(
                    verdict(send(direct.post("no url")).await),
                    Verdict::ignored().not_applied()
                );
            }

            #[tokio::test]
            async fn a_404_is_healthy_inside_anyhow() {
                let response =
                    builder().build().unwrap().get(serve(Router::new()).await).send().await;
                let error = response.unwrap().error_for_status().unwrap_err();
                assert_eq!(verdict_on(error), Verdict::healthy());
            }

            #[tokio::test]
            async fn an_http2_body_that_breaks_off_is_a_failure_worth_retrying() {
                for how in [Break::CloseConnection, Break::ResetStream] {
                    let (seen_headers, break_off) = tokio::sync::oneshot::channel();
                    let client = builder().http2_prior_knowledge().build().unwrap();
                    let response = send(client.get(breaking_http2(how, break_off).await)).await;
                    seen_headers.send(()).unwrap();
                    let error = response.unwrap().json::<Vec<u8>>().await.unwrap_err();
                    assert_eq!(verdict_on(error), LOST, "{how:?}");
                }
            }
        }
    };
}

for_version!(reqwest_0_13, reqwest);
#[cfg(feature = "older")]
for_version!(reqwest_0_12, reqwest_0_12);

#[tokio::test]
async fn an_upload_whose_own_source_fails_is_not_the_peer_s_failure() {
    let url = serve(Router::new().fallback(async |body: String| body)).await;
    let unreadable = futures_util::stream::iter([Ok("a"), Err(std::io::Error::other("bad disk"))]);
    let upload = crate::http::client().post(url).body(reqwest::Body::wrap_stream(unreadable));
    assert_eq!(verdict_on(upload.send().await.unwrap_err()), Verdict::ignored());
}
