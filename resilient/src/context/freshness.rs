//! Which shared runs are too old for a caller: those that began before its last write had ended, and those that an
//! earlier attempt of it has met.
//!
//! Runs are numbered in the order that they begin. A write is noted for its task, and not in a context, since a
//! handler that writes and then reads often has no call around the two.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::history::{each_attempts_history, each_history};
use super::with_thread;
use crate::base::sync::RwLock;

/// The number of the newest run, or zero in a program that shares none.
static NEWEST_RUN: AtomicU64 = AtomicU64::new(0);

/// Nothing tells us when a task ends, so tasks share a fixed number of places.
static LAST_WRITES: [RwLock<LastWrite>; 4096] =
    [const { RwLock::new(LastWrite { task: Task(0), run: 0, run_of_others: 0 }) }; 4096];

/// The newest run at the end of a write.
struct LastWrite {
    task: Task,
    run: u64,
    /// The same, for all the tasks that have lost this place. It errs towards sharing less.
    run_of_others: u64,
}

/// A hash of a task's id, or of its thread for a future that is in no task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Task(u64);

impl Task {
    fn current() -> Self {
        let id = tokio::task::try_id();
        let id = id.ok_or_else(|| with_thread(|thread| std::ptr::from_ref(thread).addr()));
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(id))
    }

    /// This one, and those that it has inherited from.
    pub(super) fn all_here() -> Vec<Self> {
        let mut all = Vec::new();
        Self::each_here(|task| all.extend(Some(task).filter(|task| !all.contains(task))));
        all
    }

    fn each_here(mut act: impl FnMut(Self)) {
        act(Self::current());
        with_thread(|thread| {
            let details = thread.stack.iter().filter_map(|context| context.details.0.as_ref());
            details.flat_map(|details| &details.tasks).copied().for_each(act);
        });
    }

    fn place(self) -> &'static RwLock<LastWrite> {
        &LAST_WRITES[self.0 as usize % LAST_WRITES.len()]
    }
}

pub(crate) fn number_for_a_run() -> u64 {
    NEWEST_RUN.fetch_add(1, SeqCst) + 1
}

#[cold]
pub(crate) fn note_end_of_write() {
    let newest = NEWEST_RUN.load(SeqCst);
    if newest == 0 {
        return;
    }
    Task::each_here(|task| {
        let mut last = task.place().write();
        if last.task != task {
            (last.task, last.run_of_others) = (task, last.run);
        }
        last.run = last.run.max(newest);
    });
}

/// Drop it when a write ends, in whatever way.
#[derive(Debug)]
pub(crate) struct EndOfWrite;

impl Drop for EndOfWrite {
    fn drop(&mut self) {
        note_end_of_write();
    }
}

/// The newest runs that a call's attempts have taken part in.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RunsMet {
    so_far: u64,
    in_earlier_attempts: u64,
}

impl RunsMet {
    /// For a future that runs elsewhere.
    pub(super) fn inherited() -> Self {
        Self { so_far: 0, in_earlier_attempts: met_in_earlier_attempts() }
    }

    /// A retry or a hedge would gain nothing by waiting for the same slow run again.
    pub(super) fn next_attempt(&mut self) {
        self.in_earlier_attempts = self.so_far;
    }
}

/// A call made here takes part in this run.
pub(crate) fn note_run(number: u64) {
    each_attempts_history(|it| it.runs_met.so_far = it.runs_met.so_far.max(number));
}

fn met_in_earlier_attempts() -> u64 {
    let mut newest = 0;
    each_history(|it| newest = newest.max(it.runs_met.in_earlier_attempts));
    newest
}

/// The number of the newest run that is too old for a call made here.
pub(crate) fn too_old() -> u64 {
    let mut too_old = met_in_earlier_attempts();
    Task::each_here(|task| {
        let last = task.place().read();
        too_old = too_old.max(if last.task == task { last.run } else { last.run_of_others });
    });
    too_old
}
