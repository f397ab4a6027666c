//! A run that other calls wait for, as the calls nested in it see it. They tell it what is holding it up.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Context, with_thread};
use crate::base::sync::Mutex;
use crate::base::time::Tick;

#[derive(Debug, Default)]
pub(crate) struct Run(Mutex<Told>);

#[derive(Debug, Default)]
struct Told {
    /// Each with the number of calls that it holds up.
    obstacles: BTreeMap<Obstacle, usize>,
    /// The number of the oldest run whose result a nested call has taken.
    oldest_source: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    /// A limit, or an open breaker. A call that is nested in a permit of `lender`, which is a breaker's id, could get past.
    Breaker { lender: Option<u64> },
    /// The wait before a retry.
    Backoff { until: Tick },
    /// Another run, by its address.
    Run(usize),
}

impl Run {
    pub(crate) fn as_obstacle(&self) -> Obstacle {
        Obstacle::Run(std::ptr::from_ref(self).addr())
    }

    pub(crate) fn obstacles(&self) -> Vec<Obstacle> {
        self.0.lock().obstacles.keys().copied().collect()
    }

    pub(crate) fn note_source(&self, number: u64) {
        let mut told = self.0.lock();
        told.oldest_source = Some(told.oldest_source.map_or(number, |it| it.min(number)));
    }

    pub(crate) fn oldest_source(&self) -> Option<u64> {
        self.0.lock().oldest_source
    }
}

/// The runs that a call made here is nested in.
pub(crate) fn around() -> Vec<Arc<Run>> {
    with_thread(|thread| {
        let details = thread.stack.iter().filter_map(|context| context.details.0.as_ref());
        let mut all: Vec<_> = details.flat_map(|details| &details.runs).cloned().collect();
        // An inherited future that is awaited in place lists the runs around it once more.
        all.sort_unstable_by_key(Arc::as_ptr);
        all.dedup_by(|one, other| Arc::ptr_eq(one, other));
        all
    })
}

/// Until it is dropped, the runs around a call know what that call is waiting for.
#[derive(Debug, Default)]
pub(crate) struct HeldUp(Vec<(Arc<Run>, Obstacle)>);

impl HeldUp {
    pub(crate) fn by(obstacles: &[Obstacle]) -> Self {
        let mut told = Vec::new();
        for run in around() {
            for obstacle in obstacles {
                *run.0.lock().obstacles.entry(*obstacle).or_default() += 1;
                told.push((run.clone(), *obstacle));
            }
        }
        Self(told)
    }

    /// `is_nested` says that the call is nested in a permit of that breaker already.
    pub(crate) fn by_breaker(id: u64, is_nested: bool) -> Self {
        Self::by(&[Obstacle::Breaker { lender: (!is_nested).then_some(id) }])
    }
}

impl Drop for HeldUp {
    fn drop(&mut self) {
        for (run, obstacle) in &self.0 {
            let obstacles = &mut run.0.lock().obstacles;
            match obstacles.get_mut(obstacle) {
                Some(calls) if *calls > 1 => *calls -= 1,
                _ => drop(obstacles.remove(obstacle)),
            }
        }
    }
}

impl Context {
    /// An observer for the attempts of this run.
    pub(crate) fn of_run(run: Arc<Run>) -> Self {
        let mut context = Self::observer();
        context.details().runs.push(run);
        context
    }
}
