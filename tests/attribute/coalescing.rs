//! What goes into the key of `coalesce`, on every kind of function.

#![deny(warnings, unused_results, unused_qualifications, clippy::pedantic)]

use std::borrow::Cow;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::{BoxFuture, join_all};

use crate::prelude::*;

/// A number that no other run has.
async fn run() -> io::Result<u32> {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    yield_now().await;
    Ok(RUNS.fetch_add(1, Relaxed))
}

/// For each call, the first of them that has its result.
async fn groups(calls: impl IntoIterator<Item: Future<Output = io::Result<u32>>>) -> Vec<usize> {
    let all: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    all.iter().map(|own| all.iter().position(|other| other == own).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn every_argument_is_compared_by_what_it_holds() {
    #[resilient(retries = 1, coalesce)]
    async fn search(
        text: &str,
        user: Option<&str>,
        tags: &[&str],
        (page, sort): (u8, &str),
        note: Cow<'_, str>,
        #[cfg(any())] absent: f64,
        _unused: String,
    ) -> io::Result<u32> {
        run().await
    }

    let call = |changed: usize| async move {
        let [text, user, tag, sort, note, unused] =
            [1, 2, 3, 4, 5, 6].map(|at| (at == changed).to_string());
        search(&text, Some(&user), &[&tag], (u8::from(changed == 7), &sort), note.into(), unused)
            .await
    };
    assert_eq!(groups([0, 1, 2, 3, 4, 5, 6, 7, 0].map(call)).await, [0, 1, 2, 3, 4, 5, 6, 7, 0]);
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Session(u32);

impl Session {
    #[resilient(timeout = "1s", coalesce)]
    async fn by_reference(&self) -> io::Result<u32> {
        run().await
    }

    #[resilient(retries = 1, coalesce, fallback = Ok(self.0))]
    async fn owned(self) -> io::Result<u32> {
        run().await
    }

    #[resilient(coalesce)]
    async fn counted(self: Arc<Self>) -> io::Result<u32> {
        run().await
    }

    #[resilient(coalesce(skip(self)))]
    fn for_anybody(&self) -> BoxFuture<'_, io::Result<u32>> {
        Box::pin(async move { run().await })
    }
}

#[async_trait::async_trait]
trait Store {
    async fn get(&self, id: &str, range: (u8, u8)) -> io::Result<u32>;
}

#[async_trait::async_trait]
impl Store for Session {
    #[resilient(retries = 1, hedge = "1s", coalesce)]
    async fn get(&self, id: &str, (from, to): (u8, u8)) -> io::Result<u32> {
        run().await
    }
}

#[tokio::test(start_paused = true)]
async fn self_is_part_of_the_key_unless_it_is_skipped() {
    let users = || [1, 2, 1].map(Session);
    assert_eq!(groups(users().iter().map(Session::by_reference)).await, [0, 1, 0]);
    assert_eq!(groups(users().map(Session::owned)).await, [0, 1, 0]);
    assert_eq!(groups(users().map(Arc::new).map(Session::counted)).await, [0, 1, 0]);
    assert_eq!(groups(users().iter().map(|user| user.get("a", (1, 2)))).await, [0, 1, 0]);
    assert_eq!(groups([2, 3, 2].map(|to| Session(1).get("a", (1, to)))).await, [0, 1, 0]);
    assert_eq!(groups(users().iter().map(Session::for_anybody)).await, [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn type_parameters_are_part_of_the_key() {
    trait Table {
        #[resilient(coalesce)]
        async fn count() -> io::Result<u32> {
            run().await
        }
    }

    impl Table for u8 {}
    impl Table for u16 {}

    #[resilient(coalesce(skip(pool)))]
    async fn rows<T, const PAGE: u8>(pool: &T) -> io::Result<u32> {
        let _ = pool;
        run().await
    }

    let (a, b, c) = tokio::try_join!(u8::count(), u16::count(), u8::count()).unwrap();
    assert!(a != b && a == c);
    let (a, b, c, d) = tokio::try_join!(
        rows::<u8, 1>(&0),
        rows::<u16, 1>(&0),
        rows::<u8, 2>(&0),
        rows::<u8, 1>(&9)
    )
    .unwrap();
    assert!(a != b && a != c && a == d);
}

#[tokio::test(start_paused = true)]
async fn functions_with_one_name_share_nothing() {
    #[resilient(name = "twin", coalesce)]
    async fn one() -> io::Result<u32> {
        run().await
    }

    #[resilient(name = "twin", coalesce)]
    async fn other() -> io::Result<u32> {
        run().await
    }

    let (one, other) = tokio::try_join!(one(), other()).unwrap();
    assert_ne!(one, other);
}

#[tokio::test(start_paused = true)]
async fn an_error_or_a_skipped_argument_need_not_be_send_and_a_value_may_be_opaque() {
    #[resilient(coalesce(skip(local)))]
    async fn local(local: Rc<u8>) -> Result<impl Display + Clone, Rc<u8>> {
        run().await.map_err(|_| local)
    }

    #[resilient(retries = 1, coalesce, borrow(text))]
    async fn boxed(text: String) -> Result<u32, Box<dyn std::error::Error>> {
        Ok(run().await? + u32::from(text.is_empty()))
    }

    let (one, other) = tokio::try_join!(local(Rc::new(1)), local(Rc::new(2))).unwrap();
    assert_eq!(one.to_string(), other.to_string());
    let spawned = tokio::spawn(async { boxed("a".into()).await.is_ok() });
    assert!(spawned.await.unwrap());
}
