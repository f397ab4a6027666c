//! One quota and one switch for many processes, on Redis or Valkey.
//!
//! A task in the background does all the talking, and calls only read what it has left for them.
//! Without Redis, each member carries on alone.
//!
//! ```no_run
//! use resilient::{BreakerConfig, Mode, fleet::Fleet};
//! use std::time::Duration;
//!
//! # async fn start() -> Result<(), Box<dyn std::error::Error>> {
//! let fleet = Fleet::join("redis://cache.internal", "checkout", 50)?;
//! let quota = BreakerConfig::new().max_rate(50, Duration::from_secs(1)).shared(true);
//! resilient::breaker("github").configure(quota)?;
//!
//! fleet.set_mode("orders", Mode::ForcedOpen, Duration::from_secs(600)).await?;
//! println!("{}", fleet.snapshot().await?);
//! # Ok(()) }
//! ```

mod connection;
mod error;
mod format;
mod member;
mod opening;
mod part;
mod share;
mod snapshot;
mod store;
mod task;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use self::connection::ANSWER_TIMEOUT;
pub use self::error::FleetError;
use self::format::{LONGEST_NAME, LONGEST_OVERRIDE};
use self::member::Member;
pub use self::snapshot::FleetSnapshot;
use self::store::Store;
use self::task::{Reply, Request, Task};
use crate::breaker::state::Mode;
use crate::registry;

/// This process's membership of a fleet. It leaves when the last clone is dropped.
#[derive(Clone, Debug)]
#[must_use = "keep it, or the process leaves the fleet at once"]
pub struct Fleet {
    requests: mpsc::Sender<Request>,
    /// Whether the first round is over.
    has_begun: watch::Receiver<bool>,
    _membership: Arc<()>,
}

impl Fleet {
    /// Joins the fleet of this name. It returns at once, whether or not Redis is there. Call it
    /// inside a tokio runtime. A process is in one fleet at a time.
    ///
    /// Until the fleet has been counted, a shared rate is divided by `expected_members`.
    pub fn join(
        url: impl redis::IntoConnectionInfo,
        name: &str,
        expected_members: u32,
    ) -> Result<Self, FleetError> {
        check_name("fleet", name)?;
        if expected_members == 0 {
            return Err(FleetError("`expected_members` is 0, but must be at least 1".into()));
        }
        let client = redis::Client::open(url).map_err(|_| {
            FleetError("the URL is not one that the `redis` crate takes: write redis://host:port, or turn on its TLS for rediss://".into())
        })?;
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| FleetError("join the fleet inside a tokio runtime".into()))?;
        let _membership = claim_membership()?;

        // From the system, since processes that start together may seed a simpler generator alike.
        let random = RandomState::new().hash_one(());
        let member = Member::new(registry::current(), expected_members);
        let task = Task::new(
            format!("{}-{random:016x}", std::process::id()),
            member,
            Store::new(client, name),
            random,
        );
        let (sender, requests) = mpsc::channel(16);
        let (begins, has_begun) = watch::channel(false);
        runtime.spawn(task.run(requests, begins));
        Ok(Self { requests: sender, has_begun, _membership })
    }

    /// Overrides a named breaker on every member, and on those that join, for at most a week.
    ///
    /// `Mode::Automatic` lifts it. A mode that code or a file holds is not undone. After an error the
    /// mode may or may not have been stored, and it is safe to try again.
    ///
    /// After the first exchange with Redis, it takes a second at most. It is an error if no member has used this name and some use one that is nearly
    /// the same. The mode is stored even so, in case the name is right.
    pub async fn set_mode(
        &self,
        breaker: &str,
        mode: Mode,
        lasting: Duration,
    ) -> Result<(), FleetError> {
        check_name("breaker", breaker)?;
        if lasting > LONGEST_OVERRIDE || (lasting.as_millis() == 0 && mode != Mode::Automatic) {
            return Err(FleetError(format!(
                "`lasting` is {lasting:?}, but must be from 1ms to a week"
            )));
        }
        self.ask(|reply| Request::SetMode { breaker: breaker.into(), mode, lasting, reply }).await
    }

    /// Every member's named breakers, as of the last second. It has the time limit of `set_mode`.
    pub async fn snapshot(&self) -> Result<FleetSnapshot, FleetError> {
        self.ask(Request::Snapshot).await
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, FleetError> {
        // Connecting has limits of its own, and over a long link it takes more than a second.
        self.has_begun.clone().wait_for(|it| *it).await.map_err(|_| FleetError::stopped())?;
        let (reply, answer) = oneshot::channel();
        let asking = async {
            self.requests.send(request(reply)).await.map_err(|_| FleetError::stopped())?;
            answer.await.map_err(|_| FleetError::stopped())?
        };
        let late = |_| FleetError(format!("Redis has not answered within {ANSWER_TIMEOUT:?}"));
        timeout(ANSWER_TIMEOUT, asking).await.map_err(late)?
    }
}

/// A second member in one process would count its breakers twice, and undo the first one's overrides.
fn claim_membership() -> Result<Arc<()>, FleetError> {
    let (registry, claim) = (registry::current(), Arc::new(()));
    let mut current = registry.membership.write();
    if current.strong_count() > 0 {
        return Err(FleetError(
            "this process is already in a fleet: clone that `Fleet`, or drop it first".into(),
        ));
    }
    *current = Arc::downgrade(&claim);
    Ok(claim)
}

fn check_name(kind: &str, name: &str) -> Result<(), FleetError> {
    if name.trim().is_empty() || name.len() > LONGEST_NAME {
        return Err(FleetError(format!(
            "a {kind}'s name must be from 1 to {LONGEST_NAME} bytes, and not blank"
        )));
    }
    Ok(())
}
