//! Traits, and other attributes on the same function.

use std::rc::Rc;

use async_trait::async_trait;

use crate::prelude::*;

#[derive(Clone, Debug, Default)]
struct Store {
    runs: u8,
}

trait Native {
    async fn save(&mut self, value: String) -> io::Result<String>;

    #[resilient(retries = 1)]
    async fn ping(&mut self) -> io::Result<()> {
        flaky().await
    }
}

impl Native for Store {
    #[resilient(timeout = "1s", retries = 1)]
    async fn save(&mut self, value: String) -> io::Result<String> {
        flaky().await.map(|()| value)
    }
}

#[tokio::test(start_paused = true)]
async fn async_functions_in_traits_are_retried() {
    assert_eq!(send(Store::default().save("a".into())).await.unwrap(), "a");
    send(Store::default().ping()).await.unwrap();
}

struct Token;

#[async_trait]
trait Boxed: Send + Sync {
    async fn add(&mut self, mut batch: Vec<u8>, pair: (u8, u32), token: Token) -> io::Result<u8>;
    async fn name(&self, prefix: &str) -> io::Result<&str>;
    async fn consume(self: Box<Self>) -> io::Result<u8>;

    #[resilient(timeout = "1s")]
    #[fallback(Ok(id))]
    async fn hang(&self, id: u8) -> io::Result<u8> {
        std::future::pending().await
    }
}

#[async_trait]
impl Boxed for Store {
    #[resilient(timeout = "1s", retries = retries)]
    async fn add(
        &mut self,
        mut batch: Vec<u8>,
        (extra, retries): (u8, u32),
        _: Token,
    ) -> io::Result<u8> {
        self.runs += batch.drain(..).sum::<u8>() + extra;
        flaky().await?;
        Ok(self.runs)
    }

    #[tracing::instrument]
    #[resilient(retries = u32::from(self.runs))]
    #[fallback(Self::no_name)]
    async fn name(&self, prefix: &str) -> io::Result<&str> {
        flaky().await.map(|()| "store")
    }

    #[resilient(retries = 1)]
    #[tracing::instrument]
    async fn consume(mut self: Box<Self>) -> io::Result<u8> {
        self.runs += 1;
        flaky().await.map(|()| self.runs)
    }
}

impl Store {
    async fn no_name(&self, _: &str) -> io::Result<&str> {
        Ok("unknown")
    }
}

#[async_trait(?Send)]
trait Local {
    #[resilient(timeout = "1s", retries = 1)]
    async fn get(&self, value: Rc<u8>) -> io::Result<u8> {
        flaky().await.map(|()| *value)
    }
}

impl Local for Store {}

#[tokio::test(start_paused = true)]
async fn under_async_trait_the_body_is_protected_and_not_just_its_creation() {
    let mut store: Box<dyn Boxed> = Box::new(Store::default());
    assert_eq!(store.add(vec![1, 2], (10, 1), Token).await.unwrap(), 26);
    assert_eq!(store.name("").await.unwrap(), "store");
    assert_eq!(store.hang(4).await.unwrap(), 4);
    assert_eq!(store.consume().await.unwrap(), 27);
    assert_eq!(Store::default().get(Rc::new(5)).await.unwrap(), 5);
}

impl Store {
    #[tracing::instrument]
    #[resilient(retries = 1)]
    async fn above(&mut self, id: u8) -> io::Result<()> {
        self.runs += 1;
        tracing::info!("working");
        flaky().await
    }

    #[resilient(retries = 1)]
    #[tracing::instrument]
    async fn below(&mut self, id: u8) -> io::Result<()> {
        self.runs += 1;
        tracing::info!("working");
        flaky().await
    }
}

#[tokio::test(start_paused = true)]
async fn instrument_above_spans_each_attempt_and_below_the_whole_call() {
    let logs = Logs::capture();
    Store::default().above(7).await.unwrap();
    Store::default().below(7).await.unwrap();
    let lines = logs.with("working");
    let spans: Vec<_> = lines.iter().map(|line| line.split_once("}: ").unwrap().0).collect();
    let retry = |name| {
        format!(r#"retry{{function="attribute::traits::Store::{name}" attempt=2 cause="failure""#)
    };
    assert_eq!(
        spans,
        [
            " INFO above{self=Store { runs: 0 } id=7",
            &format!(" INFO {}}}:above{{self=Store {{ runs: 1 }} id=7", retry("above")),
            " INFO below{self=Store { runs: 0 } id=7",
            &format!(" INFO below{{self=Store {{ runs: 0 }} id=7}}:{}", retry("below")),
        ]
    );
}
