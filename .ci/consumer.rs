//! The crate that `.ci/consumer` builds. It knows the library as `guard`, and has no `tracing`.

#![deny(warnings)]
#![forbid(unsafe_code)]

use std::sync::Mutex;

use guard::{Classify, ErrorKind, resilient};

#[derive(Debug, PartialEq, Classify)]
#[classify(crate = guard, failure, retry)]
enum Fault {
    Down,
    Stopped(ErrorKind),
}

impl From<guard::Error> for Fault {
    fn from(error: guard::Error) -> Self {
        Self::Stopped(error.kind())
    }
}

struct Client(u32);

impl Client {
    #[resilient(crate = guard, timeout = "1s", retries = 3, breaker = "orders")]
    #[fallback(Ok(0), on = open)]
    async fn third_time_lucky(&mut self, name: &str) -> Result<u32, Fault> {
        self.0 += 1;
        if self.0 < 3 { Err(Fault::Down) } else { Ok(self.0 + name.len() as u32) }
    }
}

/// The temporary in the last expression is dropped at a different point in each edition.
#[resilient(crate = guard, timeout = "10ms")]
async fn sleep_for(seconds: Mutex<u64>) -> Result<u64, Fault> {
    let wait = std::time::Duration::from_secs(*seconds.lock().unwrap());
    tokio::time::sleep(wait).await;
    Ok(*seconds.lock().unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    #[cfg(feature = "file")]
    toml::from_str::<guard::Config>("functions.sleep_for.timeout = '9ms'").unwrap().reload().unwrap();
    let task = tokio::spawn(async { Client(0).third_time_lucky("ab").await });
    assert_eq!(task.await.unwrap(), Ok(5));
    assert_eq!(sleep_for(Mutex::new(60)).await, Err(Fault::Stopped(ErrorKind::Timeout)));
    println!("{} works", env!("CARGO_PKG_NAME"));
}
