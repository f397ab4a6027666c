//! Sends each attempt to a replica that will answer. `pool` decides, and this file shares it between threads.

mod health;
mod lease;
mod pool;
pub(crate) mod stats;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use self::lease::{Lease, Set};
use self::pool::{Pool, Wish, mix};
use crate::base::sync::{Mutex, RwLock};
use crate::base::time::Tick;
use crate::context::feedback::Feedback;
use crate::context::picks;
use crate::outcome::error::{Error, Name, Refusal, Stop};
use crate::registry;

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
/// one that the call has not tried, with no backoff. One that keeps failing, or is far slower than the
/// others, gets only a sample now and then.
pub struct Replicas<T> {
    set: Arc<Set>,
    /// In the pool's order. It is locked before the pool.
    members: Arc<RwLock<Vec<Arc<Named<T>>>>>,
}

struct Named<T> {
    name: String,
    value: T,
}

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
        let pool = Mutex::new(Pool::new(fastrand::Rng::with_seed(fastrand::u64(..)), Tick::now()));
        let set = Arc::new(Set { name: Arc::new(name.into()), pool });
        registry::current().add_replica_set(&set);
        let replicas = Self { set, members: Arc::default() };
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
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut new: BTreeMap<_, _> =
            new.into_iter().map(|(name, value)| (name.to_string(), value)).collect();
        // Declared before the locks, so that the user's values are dropped after them.
        let old;
        let (mut members, mut stays) = (self.members.write(), Vec::new());
        let mut pool = self.set.pool.lock();
        old = std::mem::take(&mut *members);
        for (member, known) in old.iter().zip(&pool.members) {
            let next = if known.is_standby == is_standby {
                new.remove_entry(&member.name).map(|(name, value)| Arc::new(Named { name, value }))
            } else {
                Some(member.clone())
            };
            stays.push(next.is_some());
            members.extend(next);
        }
        let joining = Vec::from_iter(new.keys().map(|name| {
            let id = NEXT_ID.fetch_add(1, Relaxed);
            (id, stable_hash(name), stats::label(name, id))
        }));
        members.extend(new.into_iter().map(|(name, value)| Arc::new(Named { name, value })));
        pool.change(&stays, joining, is_standby, Tick::now());
    }

    /// The replica that should answer soonest, by its latency and the attempts that it has in flight.
    ///
    /// If all are failing it gives the least bad. Only an empty set is an error, of the kind
    /// [`Open`](crate::ErrorKind::Open). Outside an attempt, a pick only counts as load.
    pub fn pick(&self) -> Result<Replica<T>, Error> {
        self.pick_with(None)
    }

    /// The same replica for the same key, in every process whose members have the same names. The key goes
    /// elsewhere while that replica is bad, or has half as much again as the mean load.
    pub fn pick_for(&self, key: impl Display) -> Result<Replica<T>, Error> {
        self.pick_with(Some(stable_hash(&key.to_string())))
    }

    /// How many members and standbys are not known to be failing, for a readiness check. After 10 s with no pick
    /// it counts them all, so that a process that was taken out of service gets the traffic to find out.
    pub fn available(&self) -> usize {
        self.set.pool.lock().available(Tick::now())
    }

    fn pick_with(&self, key: Option<u64>) -> Result<Replica<T>, Error> {
        let (tried, now) = (picks::tried(), Tick::now());
        let members = self.members.read();
        let mut pool = self.set.pool.lock();
        let Some(index) = pool.pick(Wish { key, tried: tried.as_deref() }, now) else {
            // This error is `not_applied`, and must not be taken for an earlier write's.
            Feedback::of_refusal().send();
            return Err(Error::new(
                Stop::Refused(Refusal::NoReplicas),
                Some(Name::Shared(self.set.name.clone())),
            ));
        };
        let (id, member) = (pool.members[index].id, members[index].clone());
        let has_another =
            tried.map(|tried| pool.members.iter().any(|it| it.id != id && !tried.contains(&it.id)));
        drop((pool, members));
        let lease = Arc::new(Lease {
            set: self.set.clone(),
            id,
            index,
            started: now,
            has_answered: false.into(),
        });
        if let Some(has_another) = has_another {
            picks::add(lease.clone(), id, has_another);
        }
        Ok(Replica { member, _lease: lease })
    }
}

/// Unlike std's hashers, it is the same in every process and every release.
fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(1, |hash, byte| mix(hash ^ u64::from(byte)))
}

impl<T> Clone for Replicas<T> {
    fn clone(&self) -> Self {
        Self { set: self.set.clone(), members: self.members.clone() }
    }
}

impl<T> fmt::Debug for Replicas<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicas").field("name", &self.set.name).finish_non_exhaustive()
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
