//! Sends each attempt to a replica that will answer. `pool` decides, and `search` finds one that has room.

mod breaks;
mod health;
mod lease;
mod members;
mod names;
mod pool;
mod rejections;
mod rest;
mod sampling;
mod search;
pub(crate) mod stats;

use std::fmt::{self, Display};
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;

use self::lease::Lease;
use self::members::{Members, Named};
use self::names::{label, plain_name, stable_hash};
use self::search::Search;
use crate::base::time::Tick;
use crate::breaker::settings::BreakerConfig;
use crate::outcome::config_error::ConfigError;
use crate::outcome::error::Error;

/// Several hosts that can each answer a call. Clones are cheap, and share everything.
///
/// ```
/// use resilient::{Replicas, resilient};
///
/// #[resilient(timeout = "1s", retries = 2)]
/// async fn search(hosts: &Replicas<u16>) -> std::io::Result<String> {
///     let port = hosts.pick()?;
///     Ok(format!("asked {} on port {}", port.name(), *port))
/// }
///
/// let hosts = Replicas::new("search", [("a", 7001), ("b", 7002)]).standby([("far", 7003)]);
/// ```
///
/// The attempt around a pick reports its latency and its verdict to that replica. A retry or a hedge goes to
/// one that the call has not tried, with no backoff. One that throttles rests. One that keeps failing, gives far more
/// errors than the others or is far slower gets only a sample now and then.
pub struct Replicas<T>(Arc<Members<T>>);

/// A replica that was picked, which derefs to its value. It counts as load until it is dropped and its attempt has ended.
pub struct Replica<T> {
    member: Arc<Named<T>>,
    _lease: Arc<Lease>,
}

impl<T> Replicas<T> {
    /// `name` is for logs and errors. Each member is a name and any value. Of members with one name, the last stands.
    pub fn new(
        name: impl Into<String>,
        members: impl IntoIterator<Item = (impl Display, T)>,
    ) -> Self {
        let replicas = Self(Arc::new(Members::new(name.into())));
        replicas.set(members);
        replicas
    }

    /// Replaces the standbys, which take traffic in proportion as the others fail, and retries that have tried all the others.
    #[must_use]
    pub fn standby(self, members: impl IntoIterator<Item = (impl Display, T)>) -> Self {
        self.replace(members, true);
        self
    }

    /// Replaces the members, but not the standbys. One whose name stays gets the new value, and keeps its
    /// history. An attempt that is running keeps the value that it picked.
    pub fn set(&self, members: impl IntoIterator<Item = (impl Display, T)>) {
        self.replace(members, false);
    }

    fn replace(&self, new: impl IntoIterator<Item = (impl Display, T)>, is_standby: bool) {
        let by_name = new.into_iter().map(|(name, value)| (name.to_string(), value));
        self.0.replace(by_name.collect(), is_standby);
    }

    /// Gives one member limits of its own: `max_concurrent`, `max_rate`, `max_cost` or `learn_quota`.
    ///
    /// They are those of the [breaker](crate::breaker()) named `set/member`, so a file can give them too, and they last
    /// for as long as the process. The member need not have joined yet. That breaker opens only if it is forced open.
    ///
    /// ```
    /// # use resilient::{BreakerConfig, Replicas};
    /// # let minute = std::time::Duration::from_secs(60);
    /// let models = Replicas::new("models", [("east", "https://east.internal"), ("west", "https://west.internal")]);
    /// models.configure("east", BreakerConfig::new().max_cost(60_000, minute))?;
    /// # Ok::<(), resilient::ConfigError>(())
    /// ```
    ///
    /// Of a name such as `https://host`, the host is used. A name with a path or a password is an error, since a
    /// breaker's name is logged.
    pub fn configure(
        &self,
        member: impl Display,
        config: BreakerConfig,
    ) -> Result<(), ConfigError> {
        let (set, member) = (&self.0.set, member.to_string());
        let name = plain_name(&member);
        let range = "a plain name or a host, with no path, query or password";
        ConfigError::unless(name.is_some(), "member", label(&member, 0), range)
            .map_err(|error| error.of("set of replicas", &set.name))?;
        set.registry
            .breaker(&format!("{}/{}", set.name, name.unwrap_or_default()))
            .configure(config)
    }

    /// The replica that should answer soonest, by its latency and the attempts that it has in flight.
    ///
    /// If all are failing it gives the least bad. The error is [`Open`](crate::ErrorKind::Open) for an empty set, and
    /// [`Busy`](crate::ErrorKind::Busy) if no member has room under its [limits](Self::configure), or all have asked for a
    /// pause. A call that has retries then waits, and picks again. Outside an attempt, a pick only counts as load.
    #[track_caller]
    pub fn pick(&self) -> Result<Replica<T>, Error> {
        Search::new(&self.0, None, Location::caller()).pick()
    }

    /// Like [`pick`](Self::pick), but it waits for the first member with room under its [limits](Self::configure).
    ///
    /// It reserves the attempt's [`cost`](macro@crate::resilient#cost-tenant) there, which [`spent`](crate::spent)
    /// corrects. It waits as a call does for a breaker's quota, by priority and tenant, and the attempt's `timeout` does not
    /// run meanwhile. It also waits for up to 10 s if all members have asked for a pause, and for 1 s if there are none.
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Replica<T>, Error>> {
        let location = Location::caller();
        async move { Search::new(&self.0, None, location).acquire().await }
    }

    /// The same replica for the same key, in every process whose members have the same names. The key goes
    /// elsewhere while that replica is bad, or has half as much again as the mean load.
    #[track_caller]
    pub fn pick_for(&self, key: impl Display) -> Result<Replica<T>, Error> {
        Search::new(&self.0, Some(stable_hash(&key.to_string())), Location::caller()).pick()
    }

    /// How many members and standbys are not known to be failing, for a readiness check. After 10 s with no pick
    /// it counts them all, so that a process that was taken out of service gets the traffic to find out.
    pub fn available(&self) -> usize {
        self.0.set.pool.lock().available(Tick::now())
    }
}

impl<T> Clone for Replicas<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Replicas<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicas").field("name", &self.0.set.name).finish_non_exhaustive()
    }
}

impl<T> Replica<T> {
    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.member.name
    }
}

impl<T> Deref for Replica<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.member.value
    }
}

impl<T> fmt::Debug for Replica<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").finish_non_exhaustive()
    }
}
