//! A server-sent event stream that stalls or breaks, resumed with `Last-Event-ID`.

use std::io;
use std::pin::pin;

use axum::body::Body;
use axum::http::HeaderMap;
use futures_util::{Stream, StreamExt, stream};
use resilient::reqwest_0_13::Error;
use resilient::{Breaker, ErrorKind};

use crate::prelude::*;

const EVENTS: usize = 6;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Stalls,
    Breaks,
}

/// `strikes` is given the connection's number and the count of events that it has sent. Trouble comes
/// in the middle of an event. Gives the URL and the count of connections.
async fn serve(
    events: usize,
    trouble: Trouble,
    strikes: impl Fn(usize, usize) -> bool + Copy + Send + Sync + 'static,
) -> (String, Arc<AtomicUsize>) {
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    let handler = move |headers: HeaderMap| async move {
        let connection = counter.fetch_add(1, Relaxed);
        let last: usize = headers["last-event-id"].to_str().unwrap().parse().unwrap();
        let halves = (last + 1..=events).flat_map(|id| [(id, true), (id, false)]);
        let chunks = stream::iter(halves).then(move |(id, is_first_half)| async move {
            sleep(ms(1)).await;
            match trouble {
                _ if is_first_half => Ok(format!("id: {id}\nda")),
                _ if !strikes(connection, id - last - 1) => Ok("ta: news\n\n".to_owned()),
                Trouble::Stalls => std::future::pending().await,
                Trouble::Breaks => Err(io::Error::other("the server broke off")),
            }
        });
        ([("content-type", "text/event-stream")], Body::from_stream(chunks))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = axum::Router::new().route("/", axum::routing::get(handler));
    tokio::spawn(async { axum::serve(listener, app).await });
    (url, connections)
}

/// The ids of the events after `last`.
async fn open(url: &str, last: usize) -> Result<impl Stream<Item = Result<usize, Error>>, Error> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let response = client.get(url).header("last-event-id", last).send().await?;
    let mut text = String::new();
    Ok(response.error_for_status()?.bytes_stream().flat_map(move |chunk| {
        let mut ids = Vec::new();
        match chunk {
            Ok(bytes) => text.push_str(std::str::from_utf8(&bytes).unwrap()),
            Err(error) => ids.push(Err(error.into())),
        }
        while let Some((event, rest)) = text.split_once("\n\n") {
            let id = event.strip_prefix("id: ").and_then(|id| id.strip_suffix("\ndata: news"));
            ids.push(Ok(id.unwrap().parse().unwrap()));
            text = rest.to_owned();
        }
        stream::iter(ids)
    }))
}

fn follow(url: &str, breaker: &Breaker) -> impl Stream<Item = Result<usize, Error>> {
    let policy = Policy::new().timeout(ms(400)).retries(2).backoff(ms(20)).jitter(false);
    policy.breaker(breaker).resume(0, move |last| open(url, last), |last, id| *last = *id)
}

#[tokio::test]
async fn it_resumes_from_trouble_at_any_event_with_none_lost_or_repeated() {
    let _guard = isolate();
    for trouble in [Trouble::Stalls, Trouble::Breaks] {
        for at in 0..EVENTS {
            let (url, connections) =
                serve(EVENTS, trouble, move |connection, sent| (connection, sent) == (0, at)).await;
            let breaker = Breaker::new("feed", BreakerConfig::new().max_concurrent(1)).unwrap();
            let (mut events, mut ids) = (pin!(follow(&url, &breaker)), Vec::new());
            // After every poll, so also while it stalls and while it waits to reconnect.
            let mut watched = stream::poll_fn(|cx| {
                let polled = events.poll_next_unpin(cx);
                let has_ended = matches!(polled, std::task::Poll::Ready(None));
                let rival = breaker.try_acquire().map(drop).map_err(|error| error.kind());
                let expected = if has_ended { Ok(()) } else { Err(ErrorKind::Busy) };
                assert_eq!(rival, expected, "{trouble:?} at {at}");
                polled
            });
            while let Some(id) = watched.next().await {
                ids.push(id.unwrap());
            }
            assert_eq!(ids, Vec::from_iter(1..=EVENTS), "{trouble:?} at {at}");
            assert_eq!((connections.load(Relaxed), breaker.stats().total().failed()), (2, 1));
        }
    }
}

#[tokio::test]
async fn a_stream_that_keeps_stalling_opens_the_breaker() {
    let _guard = isolate();
    let (url, connections) = serve(100, Trouble::Stalls, |_, sent| sent == 1).await;
    let breaker = Breaker::new("feed", BreakerConfig::classic().min_calls(6)).unwrap();
    let ids: Vec<_> = follow(&url, &breaker).map(Result::ok).collect().await;
    assert_eq!(ids, [Some(1), Some(2), Some(3), None]);
    assert_eq!((breaker.state(), connections.load(Relaxed)), (State::Open, 3));
}
