//! Runs each recipe in docs/recipes.md, with stubs for the work that it leaves out.

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::future::try_join_all;
use resilient::{Classify, Policy, resilient};
use resilient_workspace::{ms, secs};
use tokio::time::{Instant, sleep};

macro_rules! recipe {
    ($heading:literal) => {
        use super::*;

        include!(concat!(env!("OUT_DIR"), "/", $heading, ".rs"));
    };
}

mod worker {
    use tokio::sync::watch;

    recipe!("Keep a worker connected, and shut it down gracefully");

    async fn consume(_: &watch::Receiver<bool>) -> io::Result<()> {
        Err(ErrorKind::ConnectionReset.into())
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_on_until_it_is_asked_to_stop() {
        let (stop, receiver) = watch::channel(false);
        let worker = tokio::spawn(worker(receiver));
        sleep(secs(600)).await;
        assert!(!worker.is_finished());
        stop.send(true).unwrap();
        assert!(tokio::time::timeout(ms(1), worker).await.unwrap().unwrap().is_err());
    }
}

mod consumer {
    use std::cell::RefCell;
    use std::collections::VecDeque;

    recipe!("Consume a queue");

    struct Job {
        number: u32,
        down: std::ops::Range<Instant>,
    }

    #[derive(Default)]
    struct Queue {
        ready: RefCell<VecDeque<Job>>,
        acknowledged: RefCell<Vec<u32>>,
        returned: RefCell<Vec<u32>>,
    }

    impl Queue {
        async fn receive(&self) -> Option<Job> {
            self.ready.borrow_mut().pop_front()
        }

        async fn acknowledge(&self, job: Job) {
            assert!(!job.down.contains(&Instant::now()));
            self.acknowledged.borrow_mut().push(job.number);
        }

        async fn give_back(&self, job: Job) {
            sleep(ms(2)).await;
            self.returned.borrow_mut().push(job.number);
            self.ready.borrow_mut().push_back(job);
        }
    }

    async fn deliver(job: &Job) -> io::Result<()> {
        sleep(ms(10)).await;
        if job.down.contains(&Instant::now()) {
            Err(ErrorKind::ConnectionReset.into())
        } else {
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn every_job_is_acknowledged_once_and_an_outage_does_not_make_it_spin() {
        for begins in [ms(0), ms(300)] {
            let (_guard, queue) = (resilient_workspace::isolate(), Queue::default());
            let down = Instant::now() + begins..Instant::now() + secs(20);
            let jobs = (0..100).map(|number| Job { number, down: down.clone() });
            queue.ready.borrow_mut().extend(jobs);
            consume(&queue).await;
            let mut acknowledged = queue.acknowledged.take();
            acknowledged.sort();
            assert_eq!(acknowledged, Vec::from_iter(0..100));
            assert!((10..25).contains(&queue.returned.borrow().len()), "{:?}", queue.returned);
        }
    }
}

mod token {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    recipe!("Refresh a token");

    static IS_FRESH: AtomicBool = AtomicBool::new(false);

    async fn refresh_token() {
        IS_FRESH.store(true, Relaxed);
    }

    async fn send_payment(cents: u32) -> Result<(), BankError> {
        let is_fresh = IS_FRESH.load(Relaxed);
        sleep(ms(5)).await;
        match cents {
            0 => Err(BankError::Unavailable),
            _ if is_fresh => Ok(()),
            _ => Err(BankError::TokenExpired),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn every_payment_in_flight_gets_its_retry() {
        try_join_all((1..=100).map(pay)).await.unwrap();
    }
}

#[cfg(feature = "pools")]
mod read_replicas {
    use resilient::Replicas;
    use sqlx::AnyPool;

    recipe!("Read replicas with sqlx");

    #[tokio::test]
    async fn every_read_is_served_while_one_replica_is_dead() {
        sqlx::any::install_default_drivers();
        let dead = format!("postgres://127.0.0.1:{}/shop", resilient_workspace::free_port());
        let readers = readers([&dead, "sqlite::memory:"], "sqlite::memory:").unwrap();
        for _ in 0..100 {
            assert_eq!(answer(&readers).await.unwrap(), 42);
        }
        assert_eq!(readers.available(), 2);
    }
}

#[cfg(feature = "grpc")]
mod grpc_replicas {
    use resilient::Replicas;
    use tonic::Status;
    use tonic::transport::server::TcpIncoming;
    use tonic::transport::{Channel, Server, Uri};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    recipe!("Replicas of a gRPC service");

    #[tokio::test]
    async fn every_call_is_served_while_one_replica_is_dead() {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let ports = [resilient_workspace::free_port(), incoming.local_addr().unwrap().port()];
        let (_reporter, health) = tonic_health::server::health_reporter();
        tokio::spawn(Server::builder().serve_with_incoming(health, incoming));
        let channels =
            channels(ports.map(|port| format!("http://127.0.0.1:{port}").parse().unwrap()).into());
        for _ in 0..100 {
            assert_eq!(check(&channels).await.unwrap(), 1);
        }
    }
}

mod dns {
    use std::net::SocketAddr;

    use resilient::Replicas;

    recipe!("Replicas from DNS");

    #[tokio::test(start_paused = true)]
    async fn a_look_up_replaces_the_members_and_a_failed_one_keeps_them() {
        let hosts = Replicas::new("search", [("old", SocketAddr::from(([127, 0, 0, 1], 1)))]);
        for name in ["127.0.0.1:2", "no port"] {
            tokio::time::timeout(secs(60), follow_dns(name, hosts.clone())).await.unwrap_err();
            assert_eq!(hosts.pick().unwrap().name(), "127.0.0.1:2");
        }
    }
}

mod stream {
    use futures_util::{Stream, StreamExt, TryStreamExt};

    recipe!("Resume a stream");

    struct Event {
        id: u64,
    }

    async fn events_after(last: u64) -> io::Result<impl Stream<Item = io::Result<Event>>> {
        Ok(futures_util::stream::iter(last + 1..=5).then(move |id| async move {
            if id == last + 3 { std::future::pending().await } else { Ok(Event { id }) }
        }))
    }

    #[tokio::test(start_paused = true)]
    async fn each_event_comes_once_through_every_stall() {
        let mut seen = Vec::new();
        follow_feed(|event| seen.push(event.id)).await.unwrap();
        assert_eq!(seen, [1, 2, 3, 4, 5]);
    }
}

mod relay {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use axum::Router;
    use axum::body::Body;
    use axum::http::StatusCode;
    use axum::http::header::CONTENT_TYPE;
    use axum::response::{IntoResponse, Response};
    use futures_util::{StreamExt, TryStreamExt, stream};
    use resilient::axum_0_8::ServerLayer;
    use resilient::reqwest_0_13::{Error, send};

    recipe!("Relay a model's events");

    async fn serve(app: Router) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        url
    }

    /// The model sends an event after each of these waits. Gives what the client gets, and how often the model was asked.
    async fn ask(status: u16, waits_ms: &'static [u64]) -> (u16, Option<String>, u32) {
        let (asked, client) =
            (Arc::new(AtomicU32::new(0)), reqwest::Client::builder().no_proxy().build().unwrap());
        let counted = asked.clone();
        let model = move || async move {
            counted.fetch_add(1, Relaxed);
            let events = stream::iter(waits_ms)
                .then(|wait| sleep(ms(*wait)))
                .map(|()| io::Result::Ok("data: a\n\n"));
            (StatusCode::from_u16(status).unwrap(), Body::from_stream(events))
        };
        let (url, own) = (serve(Router::new().fallback(model)).await, client.clone());
        let handler = move |prompt| relay(model_policy(secs(9), secs(1)), own, url, prompt);
        let url = serve(Router::new().fallback(handler).layer(ServerLayer::new(ms(2_500)))).await;
        let response = client.post(url).body("hello").send().await.unwrap();
        (response.status().as_u16(), response.text().await.ok(), asked.load(Relaxed))
    }

    #[tokio::test]
    async fn thinking_is_waited_for_a_stall_is_noticed_and_a_503_is_passed_on() {
        let (thinks, stalls, is_down) = tokio::join!(
            ask(200, &[1_500, 400, 400, 400, 400]),
            ask(200, &[0, 60_000]),
            ask(503, &[])
        );
        assert_eq!(thinks, (200, Some("data: a\n\n".repeat(5)), 1));
        assert_eq!((stalls, is_down), ((200, None, 1), (503, Some(String::new()), 3)));
    }
}
