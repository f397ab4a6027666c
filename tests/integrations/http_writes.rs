//! Which requests are writes, through `send` and through the middleware, against a real server.

use std::sync::Mutex;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use reqwest::RequestBuilder;
use resilient::reqwest_0_13::{DirectClient, Error, send};

use crate::http::{client, serve};
use crate::middleware;
use crate::prelude::*;

/// A status, and how many milliseconds it takes.
type Answer = (u16, u64);

struct Peer {
    url: String,
    keys: Arc<Mutex<Vec<String>>>,
}

impl Peer {
    /// Gives each request the next answer, and then the last one again. `/paid` is a redirect to `/`,
    /// and `/?retry` adds `x-should-retry: true`.
    async fn start(answers: &[Answer]) -> Self {
        let (keys, answers) = (Arc::new(Mutex::new(Vec::new())), answers.to_vec());
        let seen = keys.clone();
        let handler = move |method: Method, uri: Uri, headers: HeaderMap| async move {
            let key = headers.get("idempotency-key").map_or("", |key| key.to_str().unwrap());
            let earlier = seen.lock().unwrap().len();
            seen.lock().unwrap().extend((method != Method::HEAD).then(|| key.to_owned()));
            if uri.path() == "/paid" {
                return Redirect::to("/").into_response();
            }
            let (status, takes) = answers[earlier.min(answers.len() - 1)];
            sleep(ms(takes)).await;
            let retry =
                uri.query().filter(|it| *it == "retry").map(|_| [("x-should-retry", "true")]);
            (StatusCode::from_u16(status).unwrap(), retry, ()).into_response()
        };
        Self { url: serve(Router::new().fallback(handler)).await, keys }
    }

    fn keys(&self) -> Vec<String> {
        self.keys.lock().unwrap().clone()
    }

    fn post(&self, key: impl ToString) -> RequestBuilder {
        client().post(&self.url).header("Idempotency-Key", key.to_string())
    }
}

fn line() -> Policy {
    Policy::new().timeout(secs(1)).retries(3).backoff(ms(1))
}

#[derive(Clone, Copy, Debug)]
enum Through {
    Send,
    Middleware,
    /// A middleware with no retries, under a function that has them.
    Both,
}

const WAYS: [Through; 3] = [Through::Send, Through::Middleware, Through::Both];

/// The last status, or else the error's text.
async fn run(way: Through, policy: Policy, request: impl Fn() -> RequestBuilder) -> String {
    let layered = |policy| {
        let request = request().build().unwrap();
        async { anyhow::Ok(middleware::client(policy).execute(request).await?) }
    };
    let attempt = || async {
        let response = match way {
            Through::Send => send(request()).await?,
            _ => layered(Policy::new()).await?.error_for_status()?,
        };
        anyhow::Ok(response)
    };
    let verdict = |result: &anyhow::Result<_>| {
        result.as_ref().err().map_or(Verdict::healthy(), |error| error.classify())
    };
    let result = match way {
        Through::Middleware => layered(policy).await,
        _ => policy.call_with(verdict, attempt).await.or_else(resilient::Cause::into_result),
    };
    result.map_or_else(|error| error.to_string(), |response| response.status().to_string())
}

#[tokio::test]
async fn a_request_is_sent_again_only_if_that_cannot_repeat_a_write() {
    let (post, put) = (Method::POST, Method::PUT);
    for way in WAYS {
        for (method, path, header, answer, sent, last) in [
            (&post, "/", "accept", (200, 9_000), 1, "timed out"),
            (&post, "/", "accept", (503, 0), 1, "503"),
            (&Method::PATCH, "/", "accept", (503, 0), 1, "503"),
            (&post, "/#fragment", "accept", (429, 0), 4, "429"),
            (&post, "/?retry", "accept", (500, 0), 1, "500"),
            // The POST, and the GET that follows its redirect.
            (&post, "/paid", "accept", (429, 0), 2, "429"),
            (&post, "/", "idempotency-key", (503, 0), 4, "503"),
            (&post, "/", "idempotency-key", (409, 0), 1, "409"),
            (&put, "/", "accept", (502, 0), 4, "502"),
            (&put, "/", "if-none-match", (502, 0), 1, "502"),
            (&put, "/", "if-match", (502, 0), 1, "502"),
            (&Method::DELETE, "/", "if-unmodified-since", (502, 0), 1, "502"),
            (&Method::GET, "/", "if-none-match", (502, 0), 4, "502"),
        ] {
            let peer = Peer::start(&[answer]).await;
            let request = || client().request(method.clone(), format!("{}{path}", peer.url));
            let got = run(way, line(), || request().header(header, "*")).await;
            let case = format!("{way:?}: {method} {path} {header}: {got}");
            assert_eq!((peer.keys().len(), got.contains(last)), (sent, true), "{case}");
        }
    }
}

#[tokio::test]
async fn idempotent_overrides_what_the_request_says() {
    for way in WAYS {
        for (idempotent, status, sent) in [(true, 503, 4), (false, 429, 1)] {
            let peer = Peer::start(&[(status, 0)]).await;
            run(way, line().idempotent(idempotent), || client().post(&peer.url)).await;
            assert_eq!(peer.keys().len(), sent, "{way:?} {idempotent}");
        }
    }
}

#[tokio::test]
async fn a_read_that_fails_after_a_post_does_not_repeat_it() {
    let peer = Peer::start(&[(200, 0), (503, 0)]).await;
    let body = || async {
        send(client().post(&peer.url)).await?;
        send(client().head(&peer.url)).await
    };
    assert_eq!(line().call(body).await.unwrap_err().status().unwrap(), 503);
    assert_eq!(peer.keys().len(), 1);
}

#[tokio::test]
async fn a_post_is_retried_after_a_refused_connection_only_if_it_followed_no_redirect() {
    let url = format!("http://127.0.0.1:{}", free_port());
    let direct = DirectClient::build(reqwest::Client::builder().no_proxy()).unwrap();
    for (is_direct, sent) in [(true, 4), (false, 1)] {
        let attempts = Attempts::default();
        let body = || async {
            attempts.start();
            if is_direct {
                direct.send(direct.post(&url)).await
            } else {
                send(direct.post(&url)).await
            }
        };
        line().call(body).await.unwrap_err();
        assert_eq!(attempts.count(), sent);
    }
}

#[tokio::test]
async fn a_write_may_read_a_rejection_before_it_calls_it_not_applied() {
    for (policy, status, sent) in
        [(line().idempotent(false), 401, 4), (line().idempotent(false), 502, 1), (line(), 401, 1)]
    {
        let peer = Peer::start(&[(status, 0)]).await;
        let body = || async {
            send(client().post(&peer.url)).await.unwrap_err();
            sleep(ms(1)).await;
            Err::<(), _>(Fault::Judged(UNREACHED))
        };
        policy.call(body).await.unwrap_err();
        assert_eq!(peer.keys().len(), sent, "{status}");
    }
}

#[tokio::test]
async fn only_the_requests_own_verdict_can_call_it_not_applied() {
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    let direct = DirectClient::build(reqwest::Client::builder().no_proxy()).unwrap();
    for policy in [line(), line().idempotent(false)] {
        let peer = Peer::start(&[(503, 50)]).await;
        let beside_a_refusal = || async {
            let (refused, lost) =
                tokio::join!(direct.send(direct.post(&nowhere)), send(client().post(&peer.url)));
            refused.and(lost)
        };
        policy.call(beside_a_refusal).await.unwrap_err();
        assert_eq!(peer.keys().len(), 1);

        let trusting =
            |result: &Result<_, Error>| result.as_ref().unwrap_err().classify().not_applied();
        policy.call_with(trusting, || send(client().post(&peer.url))).await.unwrap_err();
        assert_eq!(peer.keys().len(), 1 + 4);
    }
}

#[tokio::test]
async fn a_keyed_retry_goes_to_no_other_host_and_may_change_only_its_query() {
    let banks = [Peer::start(&[(503, 0)]).await, Peer::start(&[(503, 0)]).await];
    let turns = Attempts::default();
    run(Through::Send, line(), || banks[turns.start() % 2].post("a")).await;
    assert_eq!(banks.each_ref().map(|bank| bank.keys().len()), [0, 1]);

    for (is_key_kept, sent) in [(true, 4), (false, 1)] {
        let peer = Peer::start(&[(502, 0)]).await;
        let signed = || {
            let turn = turns.start();
            let request = client().post(format!("{}/?time={turn}", peer.url));
            request.header("Idempotency-Key", if is_key_kept { 0 } else { turn })
        };
        run(Through::Send, line(), signed).await;
        assert_eq!(peer.keys().len(), sent);
    }
}

#[tokio::test]
async fn a_key_that_changes_between_attempts_is_not_sent() {
    for way in [Through::Send, Through::Both] {
        let (peer, keys) = (Peer::start(&[(503, 0)]).await, Attempts::default());
        let got = run(way, line(), || peer.post(keys.start())).await;
        assert_eq!(peer.keys(), ["1"]);
        assert!(
            got.contains("Idempotency-Key or its host differs") && !got.contains(&peer.url),
            "{got}"
        );

        for (policy, status) in [(line(), 429), (line().idempotent(true), 503)] {
            let peer = Peer::start(&[(status, 0)]).await;
            run(way, policy, || peer.post(keys.start())).await;
            assert_eq!(peer.keys().len(), 4, "{way:?} {status}");
        }
    }
}

#[tokio::test]
async fn a_retry_is_held_to_a_key_that_was_sent_from_further_in() {
    let (peer, keys, inner) = (Peer::start(&[(503, 20)]).await, Attempts::default(), Policy::new());
    let body = || async { resilient::report(inner.call(|| send(peer.post(keys.start())))).await.0 };
    line().call(body).await.unwrap_err();
    assert_eq!(peer.keys(), ["1"]);
}

#[tokio::test]
async fn a_body_may_send_several_keys_to_one_url() {
    let peer = Peer::start(&[(201, 0), (503, 0), (201, 0)]).await;
    let body = || async {
        for key in ["a", "b", "c"] {
            send(peer.post(key)).await?;
        }
        Ok::<_, Error>(())
    };
    line().call(body).await.unwrap();
    assert_eq!(peer.keys(), ["a", "b", "a", "b", "c"]);
}

#[tokio::test]
async fn a_retry_is_not_trusted_with_more_keys_than_can_be_kept() {
    for (keys, runs) in [(1_000, 2), (1_001, 1)] {
        let (peer, client) = (Peer::start(&[(201, 0)]).await, client());
        let attempts = Attempts::default();
        let body = || async {
            for key in 0..keys {
                send(client.post(&peer.url).header("Idempotency-Key", key)).await.unwrap();
            }
            attempts.fail(DOWN).await
        };
        Policy::new().retries(1).call(body).await.unwrap_err();
        assert_eq!(attempts.count(), runs);
    }
}

#[tokio::test]
async fn only_the_nearest_function_that_retries_repeats_a_keyed_request() {
    let (peer, outer) =
        (Peer::start(&[(503, 0)]).await, line().retry_nested(true).timeout(secs(20)));
    let (inner, innermost) = (line().retries(1), Policy::new().timeout(secs(9)));
    outer.call(|| inner.call(|| innermost.call(|| send(peer.post("a"))))).await.unwrap_err();
    assert_eq!(peer.keys(), ["a", "a"]);
}

#[tokio::test]
async fn a_conflict_on_a_repeat_means_that_the_first_is_still_running() {
    for way in [Through::Send, Through::Middleware] {
        let (_guard, peer) = (isolate(), Peer::start(&[(201, 9_000), (409, 0), (201, 0)]).await);
        assert_eq!(run(way, line().breaker("bank"), || peer.post("a")).await, "201 Created");
        assert_eq!(resilient::breaker("bank").stats().total().ignored(), 1);
    }
}

#[tokio::test]
async fn only_a_read_is_hedged() {
    for way in WAYS {
        for (method, key, idempotent, last) in [
            (Method::GET, "", None, "404"),
            (Method::DELETE, "", None, "204"),
            (Method::PUT, "", None, "204"),
            (Method::POST, "a", None, "204"),
            (Method::POST, "", Some(true), "404"),
        ] {
            let peer = Peer::start(&[(204, 600), (404, 0)]).await;
            let policy =
                idempotent.into_iter().fold(Policy::new().hedge(ms(150)), Policy::idempotent);
            let request = || client().request(method.clone(), &peer.url);
            let got = run(way, policy, || request().header("Idempotency-Key", key)).await;
            assert!(got.contains(last), "{way:?}: {method}: {got}");
        }
    }
}

#[tokio::test]
async fn a_404_to_a_repeated_delete_is_ok_only_if_the_earlier_one_may_have_been_applied() {
    let lost = (204, 9_000);
    for (method, answers, is_ok) in [
        (Method::DELETE, &[lost, (404, 0)][..], true),
        (Method::DELETE, &[(502, 0), (408, 0), (404, 0)], true),
        (Method::DELETE, &[(404, 0)], false),
        (Method::DELETE, &[(429, 0), (404, 0)], false),
        (Method::DELETE, &[(502, 0), (403, 0)], false),
        (Method::PUT, &[(502, 0), (404, 0)], false),
    ] {
        let peer = Peer::start(answers).await;
        let result = line().call(|| send(client().request(method.clone(), &peer.url))).await;
        assert_eq!((result.is_ok(), peer.keys().len()), (is_ok, answers.len()), "{answers:?}");
    }
}

#[tokio::test]
async fn so_is_one_that_an_outer_function_repeats_but_not_one_of_another_url() {
    for (path, is_ok) in [("a", true), ("b", false)] {
        let (peer, attempts) = (Peer::start(&[(204, 0), (404, 0)]).await, Attempts::default());
        let body = || async {
            let is_first = attempts.start() == 1;
            let url = format!("{}/{}", peer.url, if is_first { "a" } else { path });
            line().call(|| send(client().delete(&url))).await?;
            anyhow::ensure!(!is_first, "a later step has failed");
            Ok(())
        };
        assert_eq!((line().call(body).await.is_ok(), attempts.count()), (is_ok, 2));
    }
}

#[tokio::test]
async fn a_put_or_a_delete_is_repeated_and_still_reported() {
    for (method, status, sent, may_have_written) in [
        (Method::PUT, 200, 1, true),
        (Method::DELETE, 502, 4, true),
        (Method::PUT, 429, 4, false),
        (Method::GET, 502, 4, false),
    ] {
        for is_spawned in [false, true] {
            let peer = Peer::start(&[(status, 0)]).await;
            let body = || async {
                let sending = send(client().request(method.clone(), &peer.url));
                if is_spawned {
                    tokio::spawn(deadline::inherit(sending)).await.unwrap()
                } else {
                    sending.await
                }
            };
            let (_, report) = resilient::report(line().max_backoff(ms(1)).call(body)).await;
            assert_eq!(
                (peer.keys().len(), report.may_have_written()),
                (sent, may_have_written),
                "{method} {status}"
            );
        }
    }
}

#[tokio::test]
async fn a_future_that_is_dropped_after_a_delete_finishes_and_is_not_run_again() {
    let (_guard, peer) = (isolate(), Peer::start(&[(204, 0)]).await);
    let job = || {
        let (delete, post) = (client().delete(&peer.url), peer.post(""));
        resilient::finishing(secs(9), async {
            send(delete).await?;
            sleep(ms(1_200)).await;
            send(post).await
        })
    };
    line().call(job).await.unwrap_err();
    resilient::drain().await;
    assert_eq!(peer.keys().len(), 2);
}
