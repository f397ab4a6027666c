//! How nested calls and writes report to whatever is polling them.

use std::sync::Arc;

use super::feedback::Feedback;
use super::spawned::Spawned;
use super::writes::{Failure, Kind, Visibility, Write, WriteLog, Writes};
use super::{Context, Details, Scope, with_details};
use crate::base::sync::Mutex;

/// All that one attempt or observer has been told.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) feedback: Feedback,
    pub(crate) log: WriteLog,
    pub(super) spawned: Option<Arc<Mutex<Spawned>>>,
}

impl Report {
    /// Its owner has waited since it last listened.
    pub(super) fn age(&mut self) {
        self.feedback = self.feedback.aged();
        self.log.age();
        self.spawned.iter().for_each(|spawned| spawned.lock().age());
    }
}

#[cold]
fn tell(news: impl FnOnce(&mut Report)) {
    with_details(|scope| scope != Scope::Transparent, |details| news(&mut details.report));
}

impl Feedback {
    pub(crate) fn send(self) {
        tell(|report| {
            report.feedback = report.feedback.with(self);
            report.log.age();
        });
    }
}

impl Write {
    /// From now on, every attempt around this one counts as having written.
    pub(crate) fn begin(kind: Kind) -> Self {
        let write = Self::new(kind, fastrand::u64(..));
        tell(|Report { log, .. }| {
            log.add(Writes::of(write));
            log.age();
            log.bars_hedges = true;
        });
        write
    }

    /// It is certain that it was not applied.
    pub(crate) fn take_back(self) {
        tell(|report| report.log.add(Writes::of(self).negated()));
    }

    /// The attempt's verdict may yet say that it was not applied.
    pub(crate) fn fail(self, failure: Failure) {
        tell(|report| report.log.note_failure(self, failure));
    }
}

impl WriteLog {
    /// Tells the caller, and gives what was new. Unlike feedback, writes don't wait for the end of
    /// their call: a hedge or a server has to know of one that is still in flight.
    pub(crate) fn pass_up(&mut self, visibility: Visibility) -> Writes {
        let news = self.take_news(visibility);
        if self.bars_hedges && visibility != Visibility::Hidden {
            tell(|Report { log, .. }| {
                log.add(news);
                log.bars_hedges = true;
            });
        }
        news
    }
}

impl Details {
    /// Runs after each poll, once the caller's context is the innermost again.
    #[cold]
    pub(super) fn pass_up(&mut self, scope: Scope) {
        let Report { feedback, log, .. } = &mut self.report;
        if let Scope::Attempt(visibility) = scope {
            self.history.pass_up(visibility);
            log.pass_up(visibility);
            return;
        }
        let news = log.pass_up(Visibility::Unchanged);
        feedback.send();
        self.listeners.tell(|spawned| {
            spawned.writes = spawned.writes.plus(news);
            spawned.feedback = spawned.feedback.with(feedback.aged());
        });
    }
}

impl Context {
    pub(crate) fn report(&mut self) -> &mut Report {
        &mut self.details().report
    }

    /// What the calls nested in it have reported, wherever they ran.
    pub(crate) fn feedback(&self) -> Feedback {
        let own = self.details.0.as_ref().map(|details| details.report.feedback);
        own.unwrap_or_default().with(self.spawned().feedback)
    }

    pub(crate) fn log(&self) -> WriteLog {
        self.details.0.as_ref().map(|details| details.report.log).unwrap_or_default()
    }

    pub(crate) fn spawned(&self) -> Spawned {
        let spawned = self.details.0.as_ref().and_then(|details| details.report.spawned.as_ref());
        spawned.map(|spawned| *spawned.lock()).unwrap_or_default()
    }

    /// Whether a write has begun inside it, and has not been taken back.
    pub(crate) fn has_written(&self) -> bool {
        !self.log().writes.is_empty() || !self.spawned().writes.is_empty()
    }

    /// Whether it has written, or a future that inherited from it still could.
    pub(crate) fn may_write(&self) -> bool {
        // In this order, since a future reports its writes before it ends.
        self.spawned().running > 0 || self.has_written()
    }

    /// Makes room for the next attempt of the same call.
    #[cold]
    pub(crate) fn clear_report(&mut self) {
        let details = self.details();
        details.report = Report::default();
        details.parents.clear();
    }
}
