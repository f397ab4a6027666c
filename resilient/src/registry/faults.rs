//! The faults that have been injected, and which attempts they strike.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::Registry;
use super::function::{ends, ends_with};
use crate::base::spelling::nearest;
use crate::base::sync::RwLock;
use crate::base::time::{Nanos, Tick, nanos};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FaultKind {
    Delay(Nanos),
    Hang,
    Failure,
    LostReply,
}

/// What goes wrong, and for which attempts. By default it strikes every one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Fault {
    kind: FaultKind,
    rate: f64,
    times: u64,
    lasting: Nanos,
    seed: Option<u64>,
}

impl Fault {
    const fn of(kind: FaultKind) -> Self {
        Self { kind, rate: 1.0, times: u64::MAX, lasting: Nanos::MAX, seed: None }
    }

    /// The body starts this much later.
    pub fn delay(delay: Duration) -> Self {
        Self::of(FaultKind::Delay(nanos(delay)))
    }

    /// The body never starts, so only a time limit or the caller ends the attempt.
    pub const fn hang() -> Self {
        Self::of(FaultKind::Hang)
    }

    /// The attempt fails with [`ErrorKind::Injected`](crate::ErrorKind::Injected), and the body does not run.
    pub const fn failure() -> Self {
        Self::of(FaultKind::Failure)
    }

    /// The body runs, and then the attempt fails with [`ErrorKind::Injected`](crate::ErrorKind::Injected).
    pub const fn lost_reply() -> Self {
        Self::of(FaultKind::LostReply)
    }

    /// Strikes this share of attempts, from 0 to 1. Anything above is all, and anything else none.
    pub const fn rate(self, share: f64) -> Self {
        Self { rate: share, ..self }
    }

    /// Ends after it has struck this many attempts.
    pub const fn times(self, attempts: u64) -> Self {
        Self { times: attempts, ..self }
    }

    /// Ends this long after it was injected.
    pub fn lasting(self, time: Duration) -> Self {
        Self { lasting: nanos(time), ..self }
    }

    /// Makes `rate` choose the same attempts on every run.
    pub const fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            FaultKind::Delay(delay) => write!(f, "delay of {:?}", Duration::from_nanos(delay)),
            FaultKind::Hang => f.write_str("hang"),
            FaultKind::Failure => f.write_str("failure"),
            FaultKind::LostReply => f.write_str("lost reply"),
        }?;
        if self.rate >= 1.0 { Ok(()) } else { write!(f, " at a rate of {}", self.rate) }
    }
}

#[derive(Debug)]
pub(crate) struct Injected {
    pub(crate) target: String,
    pub(crate) fault: Fault,
    ends: Tick,
    progress: RwLock<Progress>,
}

#[derive(Debug)]
struct Progress {
    random: fastrand::Rng,
    struck: u64,
    skipped: BTreeSet<&'static str>,
}

impl Injected {
    pub(crate) fn kind(&self) -> FaultKind {
        self.fault.kind
    }

    pub(crate) fn strikes(&self, now: Tick) -> bool {
        let mut progress = self.progress.write();
        let strikes = now < self.ends
            && progress.struck < self.fault.times
            && progress.random.f64() < self.fault.rate;
        progress.struck += u64::from(strikes);
        strikes
    }

    pub(crate) fn struck(&self) -> u64 {
        self.progress.read().struck
    }

    /// Whether nothing of its name has been called. An owned breaker is in no registry, so there only a strike shows it.
    pub(crate) fn is_unknown_in(&self, registry: &Registry) -> bool {
        self.struck() == 0 && !registry.knows_target(&self.target)
    }

    pub(crate) fn is_first_to_skip(&self, function: &'static str) -> bool {
        self.progress.write().skipped.insert(function)
    }
}

/// In all registries. While it is zero, an attempt looks no further.
static INJECTED: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(crate) struct Faults(RwLock<Vec<Arc<Injected>>>);

impl Faults {
    pub(crate) fn add(&self, target: &str, fault: Fault) -> Arc<Injected> {
        let random = fault.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let progress = RwLock::new(Progress { random, struck: 0, skipped: BTreeSet::new() });
        let ends = Tick::now().after(fault.lasting);
        let injected = Arc::new(Injected { target: target.into(), fault, ends, progress });
        self.0.write().push(injected.clone());
        INJECTED.fetch_add(1, Relaxed);
        injected
    }

    pub(crate) fn remove(&self, injected: &Arc<Injected>) {
        self.0.write().retain(|other| !Arc::ptr_eq(other, injected));
        INJECTED.fetch_sub(1, Relaxed);
    }

    /// Those that may still strike.
    pub(crate) fn active(&self) -> Vec<Arc<Injected>> {
        let now = Tick::now();
        let is_active = |each: &&Arc<Injected>| now < each.ends && each.struck() < each.fault.times;
        self.0.read().iter().filter(is_active).cloned().collect()
    }
}

impl Registry {
    /// Whether a fault of this name would have struck any call so far.
    fn knows_target(&self, name: &str) -> bool {
        self.environment.known.contains(name)
            || self.functions.all().iter().any(|(_, it)| ends_with(it.name(), name))
    }

    pub(crate) fn likely_target(&self, name: &str) -> Option<String> {
        let functions = self.functions.all();
        let ends = functions.iter().flat_map(|(_, function)| ends(function.name()));
        self.environment.known.likely_meant(name).or_else(|| nearest(name, ends).map(str::to_owned))
    }
}

#[inline]
pub(crate) fn aimed_at(function: Option<&str>, breaker: Option<&str>) -> Vec<Arc<Injected>> {
    if INJECTED.load(Relaxed) == 0 {
        return Vec::new();
    }
    let mut faults = super::current().faults.active();
    faults.retain(|each| {
        breaker == Some(&each.target) || function.is_some_and(|name| ends_with(name, &each.target))
    });
    faults
}
