//! A policy on a tonic channel.

use std::convert::Infallible;
use std::sync::Mutex;

use axum::body::Bytes;
use axum::http;
use futures_util::{Stream, StreamExt, stream};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use resilient::tonic_0_14::{Client, ClientLayer};
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceExt, service_fn};

use crate::grpc::{channel, serve};
use crate::http::listen;
use crate::prelude::*;

type Request = http::Request<Body>;
type Reply = Result<http::Response<Body>, Status>;

fn policy() -> Policy {
    Policy::new().timeout(secs(20)).retries(3).backoff(ms(1)).breaker("grpc")
}

fn reads(policy: Policy) -> ClientLayer {
    ClientLayer::new(policy).idempotent(|_| true)
}

async fn check(client: Client<Channel>) -> Result<(), Status> {
    HealthClient::new(client).check(HealthCheckRequest::default()).await.map(drop)
}

fn body(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(frames.map(Ok::<_, Status>)))
}

fn trailers(code: Code) -> Frame<Bytes> {
    Frame::trailers(Status::new(code, "").into_http::<()>().into_parts().0.headers)
}

fn unavailable() -> Reply {
    Ok(Status::unavailable("").into_http())
}

async fn failing() -> (String, Arc<AtomicUsize>) {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let url = serve(move || {
        counted.fetch_add(1, Relaxed);
        assert!(deadline::remaining().unwrap() <= secs(20));
        Box::pin(async { Err(Status::unavailable("down")) })
    });
    (url.await, runs)
}

#[tokio::test]
async fn only_a_method_named_as_idempotent_is_retried() {
    let named =
        |policy| ClientLayer::new(policy).idempotent(|path| path == "/grpc.health.v1.Health/Check");
    for (layer, sent) in [
        (ClientLayer::new(policy()), 1),
        (named(policy()), 4),
        (named(policy().idempotent(false)), 1),
    ] {
        let (_guard, (url, runs)) = (isolate(), failing().await);
        let status = check(layer.layer(channel(&url))).await.unwrap_err();
        assert_eq!((status.message(), runs.load(Relaxed)), ("down", sent));
    }
}

#[tokio::test]
async fn three_services_and_a_function_above_them_send_four_requests() {
    #[resilient(retries = 3, backoff = "1ms")]
    async fn above(url: &str) -> Result<(), Status> {
        check(reads(policy()).layer(channel(url))).await
    }

    let (_guard, (mut url, runs)) = (isolate(), failing().await);
    for _ in 0..2 {
        let next = reads(policy().key(&url)).layer(channel(&url));
        url = serve(move || Box::pin(check(next.clone()))).await;
    }
    above(&url).await.unwrap_err();
    assert_eq!(runs.load(Relaxed), 4);
}

#[tokio::test]
async fn an_idempotent_call_survives_a_restart_of_the_server() {
    let (_guard, (listener, url)) = (isolate(), listen().await);
    let address = listener.local_addr().unwrap();
    let restarting = tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        drop((connection.accept().await.unwrap().unwrap(), connection, listener));
        sleep(ms(100)).await;
        let (_, health) = tonic_health::server::health_reporter();
        tokio::spawn(Server::builder().add_service(health).serve(address));
    });
    let policy = policy().retries(12).backoff(ms(20)).no_budget().jitter(false);
    check(reads(policy).layer(channel(&url))).await.unwrap();
    restarting.await.unwrap();
    assert!(resilient::breaker("grpc").stats().total().failed() >= 1);
}

#[tokio::test]
async fn a_server_stream_outlives_the_timeout_and_holds_its_place_but_ends_at_the_deadline() {
    let (_guard, (listener, url)) = (isolate(), listen().await);
    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(
        Server::builder().add_service(health).serve_with_incoming(TcpIncoming::from(listener)),
    );
    let layer = reads(policy().timeout(ms(500)).deadline(secs(3)));
    let mut client = HealthClient::new(layer.layer(channel(&url)));
    let mut updates = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(updates.message().await.unwrap().unwrap().status, 1);
    assert_eq!(resilient::breaker("grpc").stats().total().succeeded(), 1);
    sleep(ms(600)).await;
    reporter.set_service_status("", tonic_health::ServingStatus::NotServing).await;
    assert_eq!(updates.message().await.unwrap().unwrap().status, 2);
    assert_eq!(resilient::breaker("grpc").stats().in_flight(), 1);
    assert_eq!(updates.message().await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(resilient::breaker("grpc").stats().in_flight(), 0);
}

/// A real server that sends each request's body back as it comes.
async fn echo() -> String {
    let (listener, url) = listen().await;
    let echo = service_fn(async |request: Request| {
        Ok::<_, Infallible>(http::Response::new(request.into_body()))
    });
    tokio::spawn(
        Server::builder()
            .serve_with_incoming(echo, TcpIncoming::from(listener).with_nodelay(Some(true))),
    );
    url
}

#[tokio::test]
async fn a_two_way_call_gets_each_answer_before_it_sends_the_next_message() {
    let (_guard, (sender, mut receiver)) = (isolate(), tokio::sync::mpsc::unbounded_channel());
    let request = Request::new(body(stream::poll_fn(move |cx| receiver.poll_recv(cx))));
    let client = reads(policy().hedge(ms(0))).layer(channel(&echo().await));
    let mut answers = client.oneshot(request).await.unwrap().into_body();
    for message in ["one", "two", "three"] {
        sender.send(Frame::data(message.into())).unwrap();
        assert_eq!(answers.frame().await.unwrap().unwrap().into_data().unwrap(), message);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replayed_request_is_the_same_whichever_frame_the_first_attempt_failed_at() {
    let parts = ["a", "bb", "ccc", "dddd", "eeeee"];
    for (failing_at, ready) in (0..=6).flat_map(|at| (0..=5).map(move |ready| (at, ready))) {
        let _guard = isolate();
        let server = service_fn(move |request: Request| async move {
            let mut body = request.into_body();
            if resilient::attempt().unwrap().number() > 1 {
                return Ok(http::Response::new(Body::new(Full::new(
                    body.collect().await?.to_bytes(),
                ))));
            }
            for _ in 0..failing_at {
                body.frame().await;
            }
            // As a transport may, it goes on reading after the attempt is over.
            tokio::spawn(body.collect());
            unavailable()
        });
        let frames = stream::iter(parts).enumerate().then(move |(index, part)| async move {
            if index >= ready {
                sleep(ms(10)).await;
            }
            Frame::data(part.into())
        });
        let reply =
            reads(policy()).layer(server).oneshot(Request::new(body(frames))).await.unwrap();
        let received = reply.into_body().collect().await.unwrap().to_bytes();
        assert_eq!(received, parts.concat(), "failing at {failing_at} with {ready} ready");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_over_64_kib_is_sent_once_and_its_size_hint_is_kept() {
    for (size, hangs, sent) in [(65_536, false, 4), (65_537, false, 1), (65_537, true, 1)] {
        let (_guard, runs) = (isolate(), Arc::new(AtomicUsize::new(0)));
        let counted = runs.clone();
        let server = service_fn(move |request: Request| {
            counted.fetch_add(1, Relaxed);
            async move {
                assert_eq!(request.body().size_hint().exact(), Some(size as u64));
                assert_eq!(request.into_body().collect().await?.to_bytes().len(), size);
                if hangs { std::future::pending().await } else { unavailable() }
            }
        });
        let request = Request::new(Body::new(Full::new(Bytes::from(vec![0; size]))));
        drop(reads(policy().hedge(secs(1))).layer(server).oneshot(request).await);
        assert_eq!(runs.load(Relaxed), sent, "{size}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gigabyte_goes_through_with_at_most_the_replay_s_share_in_memory() {
    struct Chunk(Arc<[u8]>);

    impl AsRef<[u8]> for Chunk {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let (_guard, chunk) = (isolate(), Arc::<[u8]>::from(vec![0; 16_384]));
    let (watched, most) = (Arc::downgrade(&chunk), Arc::new(AtomicUsize::new(0)));
    let noted = most.clone();
    let frames = stream::iter(0..65_536).map(move |_| {
        noted.fetch_max(watched.strong_count(), Relaxed);
        Frame::data(Bytes::from_owner(Chunk(chunk.clone())))
    });
    let server = service_fn(async |request: Request| {
        let sizes = request.into_body().into_data_stream().map(|data| data.unwrap().len());
        assert_eq!(sizes.fold(0, async |sum, size| sum + size).await, 1 << 30);
        unavailable()
    });
    reads(policy()).layer(server).oneshot(Request::new(body(frames))).await.unwrap();
    assert_eq!(most.load(Relaxed), 5, "the source's own, and 64 KiB");
}

#[tokio::test(start_paused = true)]
async fn a_status_in_the_trailers_is_judged_and_not_retried() {
    for (messages, code, counts) in [
        (0, Code::Unavailable, (0, 1)),
        (0, Code::NotFound, (1, 0)),
        (1, Code::Ok, (1, 0)),
        (2, Code::Internal, (1, 1)),
    ] {
        let _guard = isolate();
        let server = service_fn(move |_: Request| async move {
            let data = (0..messages).map(|_| Frame::data("message".into()));
            Reply::Ok(http::Response::new(body(stream::iter(data.chain([trailers(code)])))))
        });
        let reply = reads(policy()).layer(server).oneshot(Request::default()).await.unwrap();
        let received = reply.into_body().collect().await.unwrap();
        assert_eq!(Status::from_header_map(received.trailers().unwrap()).unwrap().code(), code);
        let total = resilient::breaker("grpc").stats().total();
        assert_eq!((total.succeeded(), total.failed()), counts, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_sends_the_whole_request_and_a_request_s_own_timeout_covers_all_attempts() {
    let (_guard, start, seen) =
        (isolate(), tokio::time::Instant::now(), Arc::new(Mutex::new(vec![])));
    let noted = seen.clone();
    let server = service_fn(move |request: Request| {
        let noted = noted.clone();
        async move {
            let (head, body) = request.into_parts();
            let received = body.collect().await?.to_bytes();
            noted.lock().unwrap().push(format!("{:?} {received:?}", head.headers["grpc-timeout"]));
            std::future::pending::<Reply>().await
        }
    });
    let request =
        http::Request::builder()
            .header("grpc-timeout", "1S")
            .body(Body::new(Full::<Bytes>::from("get")));
    let call = reads(policy().hedge(ms(100))).layer(server).oneshot(request.unwrap());
    assert_eq!(
        (call.await.unwrap_err().code(), start.elapsed()),
        (Code::DeadlineExceeded, secs(1))
    );
    assert_eq!(*seen.lock().unwrap(), [r#""1S" b"get""#, r#""900000u" b"get""#]);
}

#[tokio::test(start_paused = true)]
async fn a_pushback_in_the_trailers_pauses_every_caller_under_max_rate() {
    let (_guard, config) = (isolate(), BreakerConfig::new().max_rate(100, secs(1)));
    let breaker = configured("grpc", config);
    let peer = service_fn(|_: Request| async {
        let mut trailers = trailers(Code::ResourceExhausted).into_trailers().unwrap();
        trailers.insert("grpc-retry-pushback-ms", 3_000.into());
        Reply::Ok(http::Response::new(body(stream::iter([Frame::trailers(trailers)]))))
    });
    let response = reads(policy()).layer(peer).oneshot(Request::default()).await.unwrap();
    response.into_body().collect().await.unwrap();
    assert_eq!(breaker.try_acquire().unwrap_err().retry_after(), Some(secs(3)));
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_meet_a_connection_being_recycled_are_served_once_and_seldom_fail() {
    let (served, (listener, url)) = (Arc::new(Mutex::new(vec![0; 4_000])), listen().await);
    let (counts, (_, health)) = (served.clone(), tonic_health::server::health_reporter());
    // A closing connection may deliver a call's headers alone, which no handler can act on.
    let count = move |request: Request| {
        let number: usize = request.headers()["number"].to_str().unwrap().parse().unwrap();
        let counts = counts.clone();
        request.map(|body| {
            Body::new(body.map_frame(move |frame| {
                counts.lock().unwrap()[number] +=
                    usize::from(frame.data_ref().is_some_and(|data| !data.is_empty()));
                frame
            }))
        })
    };
    let server = Server::builder()
        .max_connection_age(ms(200))
        .layer(tower::util::MapRequestLayer::new(count))
        .add_service(health);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))));

    let name = fresh_name();
    let client =
        ClientLayer::new(Policy::new().timeout(secs(20)).breaker(name)).layer(channel(&url));
    let call = |number: usize| {
        let (mut client, mut request) =
            (HealthClient::new(client.clone()), tonic::Request::new(HealthCheckRequest::default()));
        request.metadata_mut().insert("number", number.into());
        async move { client.check(request).await.is_err() }
    };
    let failed = stream::iter(0..4_000)
        .map(call)
        .buffer_unordered(32)
        .filter(|it| std::future::ready(*it))
        .count()
        .await;
    println!("{failed} of 4,000 calls failed");
    assert!(failed < 20 && resilient::breaker(name).stats().total().failed() <= failed as u64);
    let served = served.lock().unwrap();
    assert!(served.iter().all(|times| *times <= 1));
    assert!(served.iter().sum::<usize>() + failed >= 4_000);
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_unseen_even_as_a_write() {
    let ((listener, url), name) = (listen().await, fresh_name());
    let server = tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        let mut seen = Vec::new();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            seen.push(request.headers().contains_key("grpc-previous-rpc-attempts"));
            respond.send_reset(
                [h2::Reason::REFUSED_STREAM, h2::Reason::INTERNAL_ERROR]
                    [usize::from(seen.len() > 2)],
            );
        }
        seen
    });
    check(ClientLayer::new(policy().breaker(name)).layer(channel(&url))).await.unwrap_err();
    assert_eq!(
        (server.await.unwrap(), resilient::breaker(name).stats().total().failed()),
        (vec![false; 3], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_says_how_many_came_before_and_the_buffer_can_be_set() {
    for (buffer, expected) in
        [(None, &[None][..]), (Some(100_000), &[None, Some(1), Some(2), Some(3)])]
    {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let noted = seen.clone();
        let peer = service_fn(move |request: Request| {
            let earlier = request.headers().get("grpc-previous-rpc-attempts");
            noted
                .lock()
                .unwrap()
                .push(earlier.map(|it| it.to_str().unwrap().parse::<u32>().unwrap()));
            async { request.into_body().collect().await.and(unavailable()) }
        });
        let layer =
            buffer.into_iter().fold(reads(policy().breaker(fresh_name())), ClientLayer::buffer);
        let request = Request::new(Body::new(Full::new(Bytes::from(vec![0; 100_000]))));
        layer.layer(peer).oneshot(request).await.unwrap();
        assert_eq!(*seen.lock().unwrap(), expected);
    }
}

#[tokio::test]
async fn a_stream_that_passes_its_deadline_gives_the_error_once() {
    let ((listener, url), (_reporter, health)) =
        (listen().await, tonic_health::server::health_reporter());
    tokio::spawn(
        Server::builder().add_service(health).serve_with_incoming(TcpIncoming::from(listener)),
    );
    let mut client = HealthClient::new(reads(Policy::new().deadline(secs(1))).layer(channel(&url)));
    let updates = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    let codes: Vec<_> =
        updates.map(|update| update.err().map(|status| status.code())).collect().await;
    assert_eq!(codes, [None, Some(Code::DeadlineExceeded)]);
}
