//! What is kept for each annotated function and each named `Policy`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::sync::Lazy;

use super::tuning::{Declared, Tuning};
use crate::base::counters::{Counters, Spread};
use crate::base::sync::RwLock;
use crate::base::throttle::Throttle;
use crate::outcome::call::OutcomeKind;

/// A function and a policy may have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    Attribute,
    Policy,
}

/// The first eight are how a call ended.
#[derive(Clone, Copy)]
pub(crate) enum CallEvent {
    Succeeded,
    HealthyError,
    Failed,
    TimedOut,
    DeadlineExceeded,
    Open,
    Busy,
    Dropped,
    AttemptTimedOut,
    Retried,
    Hedged,
    Shared,
    FellBack,
}

pub(crate) const CALL_EVENTS: usize = CallEvent::FellBack as usize + 1;

impl From<OutcomeKind> for CallEvent {
    #[inline]
    fn from(ending: OutcomeKind) -> Self {
        match ending {
            OutcomeKind::Answered => Self::Succeeded,
            OutcomeKind::HealthyError => Self::HealthyError,
            OutcomeKind::Failure | OutcomeKind::NotApplied => Self::Failed,
            OutcomeKind::Timeout => Self::TimedOut,
            OutcomeKind::Deadline => Self::DeadlineExceeded,
            OutcomeKind::Open => Self::Open,
            OutcomeKind::Busy => Self::Busy,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Function {
    /// `None` for the one that all unnamed policies share, which nothing reads.
    pub(crate) name: Option<&'static String>,
    pub(crate) counts: Counters<CALL_EVENTS>,
    /// Spares a call the lock while there is no tuning.
    is_tuned: AtomicBool,
    tuning: RwLock<Tuning>,
    /// The keys of the newest policy of this name.
    pub(crate) declared: RwLock<Option<Declared>>,
    pub(crate) timeout_warnings: Throttle,
    pub(crate) failure_warnings: Throttle,
    pub(crate) plan_warnings: Throttle,
}

impl Function {
    fn new(name: Option<&'static String>) -> Self {
        Self {
            name,
            counts: Counters::new(Spread::PerThread),
            is_tuned: AtomicBool::new(false),
            tuning: RwLock::default(),
            declared: RwLock::default(),
            timeout_warnings: Throttle::new(),
            failure_warnings: Throttle::new(),
            plan_warnings: Throttle::new(),
        }
    }

    pub(crate) fn unnamed() -> Arc<Self> {
        static UNNAMED: Lazy<Arc<Function>> = Lazy::new(|| Arc::new(Function::new(None)));
        UNNAMED.clone()
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name.map_or("Policy", String::as_str)
    }

    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    pub(crate) fn count(&self, event: CallEvent) {
        self.counts.increment(event as usize);
    }

    #[inline]
    pub(crate) fn is_tuned(&self) -> bool {
        self.is_tuned.load(Relaxed)
    }

    pub(crate) fn tuning(&self) -> Tuning {
        *self.tuning.read()
    }

    #[cfg(feature = "serde")]
    pub(crate) fn tune(&self, tuning: Tuning) {
        let mut current = self.tuning.write();
        *current = tuning;
        self.is_tuned.store(tuning != Tuning::default(), Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Functions(RwLock<BTreeMap<(Origin, &'static str), Arc<Function>>>);

impl Functions {
    pub(crate) fn get_or_create(&self, origin: Origin, name: &str) -> Arc<Function> {
        let known = self.0.read().get(&(origin, name)).cloned();
        known.unwrap_or_else(|| {
            let name = intern(name);
            let new = || Arc::new(Function::new(Some(name)));
            self.0.write().entry((origin, name)).or_insert_with(new).clone()
        })
    }

    pub(crate) fn all(&self) -> Vec<(Origin, Arc<Function>)> {
        self.0.read().iter().map(|((origin, _), function)| (*origin, function.clone())).collect()
    }
}

/// Names live for good, so that an error holds one without a reference count.
fn intern(name: &str) -> &'static String {
    static NAMES: RwLock<BTreeSet<&'static String>> = RwLock::new(BTreeSet::new());
    let (mut names, name) = (NAMES.write(), name.to_owned());
    let interned = names.get(&name).copied().unwrap_or_else(|| Box::leak(Box::new(name)));
    names.insert(interned);
    interned
}

/// Whether `end` is the whole name, or its last parts.
#[cfg(any(feature = "chaos", feature = "serde"))]
pub(crate) fn ends_with(name: &str, end: &str) -> bool {
    name.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with("::"))
}

/// The whole name, and each run of its last parts.
#[cfg(any(feature = "chaos", feature = "serde"))]
pub(crate) fn ends(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices("::").map(|(at, _)| &name[at + 2..]).chain([name])
}
