//! Names, counts and log events for each function.

use std::io;

use crate::prelude::*;

struct Users;
struct Carts<T>(T);

trait Store {
    async fn put(&self) -> io::Result<()>;
}

impl Users {
    #[resilient(timeout = "1s")]
    async fn get(&self) -> io::Result<()> {
        std::future::pending().await
    }
}

impl<T> Carts<T> {
    #[resilient(timeout = "1s")]
    async fn get(&self) -> io::Result<()> {
        std::future::pending().await
    }
}

impl Store for Carts<fn() -> Vec<u8>> {
    #[resilient(timeout = "1s")]
    async fn put(&self) -> io::Result<()> {
        std::future::pending().await
    }
}

mod elsewhere {
    impl super::Users {
        #[resilient::resilient(timeout = "1s")]
        pub async fn list(&self) -> std::io::Result<()> {
            std::future::pending().await
        }
    }
}

#[resilient(name = "load_cart", timeout = "1s", retries = 1, jitter = false, breaker = "carts")]
#[fallback(Ok(()), on = open)]
async fn load(secret: &str, delay: Duration, kind: Option<io::ErrorKind>) -> io::Result<()> {
    sleep(delay).await;
    kind.map_or(Ok(()), |kind| Err(io::Error::new(kind, secret)))
}

#[tokio::test(start_paused = true)]
async fn an_error_names_its_function_with_the_type() {
    let _guard = isolate();
    let hang = || std::future::pending::<io::Result<()>>();
    let policy = Policy::new().timeout(secs(1));
    for (result, name) in [
        (Users.get().await, Some("runtime::functions::Users::get")),
        (Carts(1).get().await, Some("runtime::functions::Carts::get")),
        (Carts(Vec::new as fn() -> Vec<u8>).put().await, Some("runtime::functions::Carts::put")),
        (Users.list().await, Some("runtime::functions::elsewhere::Users::list")),
        (load("", secs(9), None).await, Some("load_cart")),
        (policy.clone().name("search").call(hang).await, Some("search")),
        (policy.call(hang).await, None),
    ] {
        assert_eq!(result.unwrap_err().downcast::<resilient::Error>().unwrap().function(), name);
    }
    assert_eq!(resilient::snapshot().functions().count(), 6);
}

#[tokio::test(start_paused = true)]
async fn each_call_is_counted_once_by_how_it_ended() {
    let (_guard, breaker) = (isolate(), resilient::breaker("carts"));
    breaker.configure(BreakerConfig::new().max_concurrent(1)).unwrap();
    for (delay, kind) in
        [(0, None), (0, Some(io::ErrorKind::NotFound)), (0, Some(io::ErrorKind::Other)), (9, None)]
    {
        drop(load("", secs(delay), kind).await);
    }
    drop(deadline::within(ms(10), load("", secs(9), None)).await);
    let dropped = tokio::time::timeout(ms(10), load("", secs(9), None));
    drop(tokio::join!(dropped, load("", secs(0), None)));
    breaker.set_mode(Mode::ForcedOpen);
    load("", secs(0), None).await.unwrap();

    let snapshot = resilient::snapshot();
    let (name, s) = snapshot.functions().next().unwrap();
    let endings = [
        s.succeeded(),
        s.healthy_error(),
        s.failed(),
        s.timed_out(),
        s.deadline_exceeded(),
        s.dropped(),
        s.busy(),
        s.open(),
    ];
    assert_eq!((name, endings, s.calls()), ("load_cart", [1; 8], 8));
    assert_eq!([s.retries(), s.attempt_timeouts(), s.fallbacks(), s.hedges()], [2, 2, 1, 0]);
    assert!(snapshot.to_string().lines().any(|line| line.starts_with("load_cart  1")));
}

#[tokio::test(start_paused = true)]
async fn the_log_says_which_function_times_out_and_why_it_retries_but_holds_no_secret() {
    let (_guard, logs) = (isolate(), Logs::capture());
    drop(load("hunter2", secs(9), None).await);
    drop(load("hunter2", secs(0), Some(io::ErrorKind::Other)).await);
    let (timeouts, retries, ends) =
        (logs.with("timed out"), logs.with("retrying"), logs.with("giving up"));
    assert!(
        matches!(&timeouts[..], [first, second] if first.contains("WARN") && second.contains("DEBUG"))
    );
    assert!(
        timeouts[0].contains(r#"function="load_cart""#) && timeouts[0].ends_with("limit_ms=1000")
    );
    for lines in [retries, ends] {
        assert!(lines[0].contains(r#"cause="timeout""#) && lines[1].contains(r#"cause="failure""#));
    }
    assert_eq!(logs.with("hunter2"), [""; 0]);
}
