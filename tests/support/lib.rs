//! What the test binaries share.

mod logs;
mod member;
#[cfg(unix)]
pub mod mysql;
#[cfg(unix)]
pub mod pgbouncer;
#[cfg(unix)]
pub mod postgres;
// Private, since a glob import of it would hide the crate of the same name.
mod redis;

pub mod simulation;

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

pub use logs::Logs;
pub use member::Member;
use resilient::{Breaker, BreakerConfig, Classify, Error, ErrorKind, Verdict};
use tokio::time::Instant;

pub use self::redis::Redis;
#[cfg(feature = "hooks")]
pub use resilient::testing::isolate;

/// On the build that users ship, `.ci/shipped` gives each test a process of its own instead.
#[cfg(not(feature = "hooks"))]
pub fn isolate() -> impl Drop {
    OnDrop(|| ())
}

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// An error that carries its own verdict.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Judged(Verdict),
    Stopped(ErrorKind, Verdict),
}

pub const DOWN: Fault = Fault::Judged(Verdict::failure().retry());
pub const NOT_FOUND: Fault = Fault::Judged(Verdict::healthy());

impl Classify for Fault {
    fn classify(&self) -> Verdict {
        let (Self::Judged(verdict) | Self::Stopped(_, verdict)) = self;
        *verdict
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Fault {}

/// Its `Classify` is written by hand, so `resilient::write` has to be taught it.
pub fn recognize_faults() {
    resilient::recognize(Fault::classify);
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Stopped(error.kind(), error.classify())
    }
}

/// Why the library ended a call, if it did.
pub fn stopped<T>(result: Result<T, Fault>) -> Option<ErrorKind> {
    match result {
        Err(Fault::Stopped(kind, _)) => Some(kind),
        _ => None,
    }
}

/// Notes when each attempt starts.
pub struct Attempts {
    since: Instant,
    starts: RefCell<Vec<u64>>,
}

impl Default for Attempts {
    fn default() -> Self {
        Self { since: Instant::now(), starts: RefCell::default() }
    }
}

impl Attempts {
    /// Gives the number of this attempt, from 1.
    pub fn start(&self) -> usize {
        self.starts.borrow_mut().push(self.elapsed_ms());
        self.count()
    }

    pub async fn fail(&self, fault: Fault) -> Result<(), Fault> {
        self.start();
        Err(fault)
    }

    pub async fn hang(&self) -> Result<(), Fault> {
        self.start();
        std::future::pending().await
    }

    pub fn count(&self) -> usize {
        self.starts.borrow().len()
    }

    pub fn starts_ms(&self) -> Vec<u64> {
        self.starts.borrow().clone()
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.since.elapsed().as_millis() as u64
    }
}

/// Polls a future once, and hands it back still pending.
pub async fn started<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx).is_pending())).await);
    future
}

/// Runs its closure when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Compiles only if the future is `Send`.
pub fn send<F: Send>(future: F) -> F {
    future
}

/// A loopback port that nothing was listening on a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// For a test that needs new breakers or budgets many times, also where `isolate` does nothing.
pub fn fresh_name() -> &'static str {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("name {}", NEXT.fetch_add(1, Relaxed)).leak()
}

pub fn configured(name: &str, config: BreakerConfig) -> Breaker {
    let breaker = resilient::breaker(name);
    breaker.configure(config).unwrap();
    breaker
}

/// Records instant results: `S` a success, `F` a failure, `I` an ignored error.
pub fn feed(breaker: &Breaker, results: &str) {
    for result in results.chars() {
        breaker.try_acquire().unwrap().record(match result {
            'S' => Verdict::healthy(),
            'F' => Verdict::failure(),
            'I' => Verdict::ignored(),
            other => panic!("no such result: {other}"),
        });
    }
}

/// Every Rust block in the manual is a doctest, except those of the recipes and the guide, which have tests of their own.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/breakers.md")]
    mod breakers {}
    #[cfg(feature = "grpc")]
    #[doc = include_str!("../../docs/clients.md")]
    mod clients {}
    #[cfg(feature = "operate")]
    #[doc = include_str!("../../docs/settings.md")]
    mod settings {}
    #[cfg(feature = "fleet")]
    #[doc = include_str!("../../docs/fleet.md")]
    mod fleet {}
    #[doc = include_str!("../../docs/overload.md")]
    mod overload {}
    #[cfg(feature = "pools")]
    #[doc = include_str!("../../docs/pools.md")]
    mod pools {}
    #[doc = include_str!("../../docs/quotas.md")]
    mod quotas {}
    #[doc = include_str!("../../docs/replicas.md")]
    mod replicas {}
    #[doc = include_str!("../../docs/retries.md")]
    mod retries {}
    #[doc = include_str!("../../docs/shedding.md")]
    mod shedding {}
    #[cfg(feature = "grpc")]
    #[doc = include_str!("../../docs/services.md")]
    mod services {}
    #[doc = include_str!("../../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../../docs/verdicts.md")]
    mod verdicts {}
    #[doc = include_str!("../../docs/writes.md")]
    mod writes {}
}
