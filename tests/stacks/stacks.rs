//! ORMs, SDKs and actix-web, against real servers on loopback. Run `source .ci/install` first.

#![cfg(unix)]

/// The Rust under this heading of the manual.
macro_rules! manual {
    ($heading:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $heading, ".rs"));
    };
}

mod actix;
mod checkout;
mod diesel_async;
mod guide;
mod s3;
mod sea_orm;
mod seaweed;
mod unknown_sdk;

mod prelude {
    pub use resilient::{Breaker, BreakerConfig, Classify, State, Verdict};
    pub use resilient_workspace::{fresh_name, isolate, ms, secs};
    pub use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    pub use tokio::time::sleep;

    /// A dependency, and the attempts that were made on it.
    pub struct Watched {
        pub breaker: Breaker,
        attempts: AtomicU32,
    }

    impl Watched {
        pub fn new() -> Self {
            Self { breaker: resilient::breaker(fresh_name()), attempts: AtomicU32::new(0) }
        }

        /// Gives the attempt's number, from 1.
        pub fn attempt(&self) -> u32 {
            self.attempts.fetch_add(1, Relaxed) + 1
        }

        /// Its attempts, and how many of them were healthy, failed and ignored.
        pub fn counts(&self) -> (u32, [u64; 3]) {
            let total = self.breaker.stats().total();
            (self.attempts.load(Relaxed), [total.succeeded(), total.failed(), total.ignored()])
        }

        /// Makes calls, twenty at a time, until the breaker is open.
        pub async fn opens<T, E>(&self, call: impl AsyncFn() -> Result<T, E>) {
            for _ in 0..20 {
                let results = futures_util::future::join_all((0..20).map(|_| call())).await;
                assert!(results.iter().all(Result::is_err));
                if self.breaker.state() != State::Closed {
                    return;
                }
            }
            panic!("it has not opened: {:?}", self.counts());
        }
    }

    /// object_store needs reqwest's TLS, which needs a provider even for plain HTTP.
    #[allow(
        deprecated,
        reason = "no test makes a TLS connection, and ring builds much faster than its successor"
    )]
    pub fn choose_tls() {
        _ = rustls::crypto::ring::default_provider().install_default();
    }

    pub fn client() -> reqwest::Client {
        choose_tls();
        reqwest::Client::builder().no_proxy().build().unwrap()
    }
}
