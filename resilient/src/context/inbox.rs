//! Where nested calls and writes report to whatever is polling them.

use std::cell::{Cell, RefCell};
use std::task::Poll;

use super::findings::Findings;
use super::writes::{Failure, Kind, Record, Visibility, Write, Writes};

thread_local! {
    static INBOX: Cell<Inbox> = const { Cell::new(Inbox::NobodyListens) };
    /// Apart from the inbox, so that a healthy call never copies it.
    static HEARD: RefCell<Option<Heard>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, PartialEq)]
enum Inbox {
    NobodyListens,
    Empty,
    Full,
}

/// All that one listener has been told. A healthy read has nothing, so it is kept as an `Option`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Heard {
    pub(crate) findings: Findings,
    pub(crate) record: Record,
}

#[cold]
fn tell(news: impl FnOnce(&mut Heard)) {
    if INBOX.get() != Inbox::NobodyListens {
        INBOX.set(Inbox::Full);
        HEARD.with_borrow_mut(|heard| news(heard.get_or_insert_default()));
    }
}

impl Findings {
    pub(crate) fn send(self) {
        tell(|heard| {
            heard.findings = heard.findings.with(self);
            heard.record.age();
        });
    }
}

impl Write {
    /// From now on, every attempt around this one counts as having written.
    pub(crate) fn begin(kind: Kind) -> Self {
        let write = Self::new(kind, fastrand::u64(..));
        tell(|Heard { record, .. }| {
            record.add(Writes::of(write));
            record.age();
            record.bars_hedges = true;
        });
        write
    }

    /// It is certain that it was not applied.
    pub(crate) fn take_back(self) {
        tell(|heard| heard.record.add(Writes::of(self).negated()));
    }

    /// The attempt's verdict may yet say that it was not applied.
    pub(crate) fn fail(self, failure: Failure) {
        tell(|heard| heard.record.note_failure(self, failure));
    }
}

/// For a request that may be repeated, but not run twice at once.
#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13"))]
pub(crate) fn bar_hedges() {
    tell(|heard| heard.record.bars_hedges = true);
}

pub(super) fn note_call_id_read() {
    tell(|heard| heard.record.read_call_id = true);
}

impl Record {
    /// Tells the listener further out. Unlike findings, writes don't wait for the end of their call:
    /// a hedge or a server has to know of one that is still in flight.
    pub(crate) fn pass_on(&mut self, visibility: Visibility) {
        if std::mem::take(&mut self.read_call_id) {
            Write::begin(Kind::Plain);
        }
        let news = self.take_news(visibility);
        if self.bars_hedges && visibility != Visibility::Hidden {
            tell(|Heard { record, .. }| {
                record.add(news);
                record.bars_hedges = true;
            });
        }
    }
}

/// Until the guard is dropped, what is sent joins `kept`, which is aged first: its owner has waited
/// since it last listened.
#[inline]
pub(crate) fn listen<V: Fn() -> Visibility>(
    kept: &mut Option<Heard>,
    visibility: V,
) -> Listening<'_, V> {
    let outer = INBOX.replace(Inbox::Empty);
    if kept.is_some() || outer == Inbox::Full {
        swap_in(kept);
    }
    Listening { outer, kept, visibility }
}

/// Meanwhile `kept` has what the outer listener has heard.
pub(crate) struct Listening<'a, V: Fn() -> Visibility> {
    outer: Inbox,
    kept: &'a mut Option<Heard>,
    visibility: V,
}

#[cold]
fn swap_in(kept: &mut Option<Heard>) {
    if let Some(Heard { findings, record }) = kept {
        *findings = findings.aged();
        record.age();
    }
    INBOX.set(Inbox::Full);
    *kept = HEARD.replace(*kept);
}

#[cold]
fn swap_out(kept: &mut Option<Heard>, visibility: Visibility) {
    *kept = HEARD.replace(*kept);
    if let Some(heard) = kept {
        heard.record.pass_on(visibility);
    }
}

impl<V: Fn() -> Visibility> Drop for Listening<'_, V> {
    #[inline]
    fn drop(&mut self) {
        if INBOX.replace(self.outer) == Inbox::Full {
            swap_out(self.kept, (self.visibility)());
        }
    }
}

/// What has been reported from inside a future that is no attempt. Its own listener hears it all too.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overheard {
    pub(crate) findings: Findings,
    pub(crate) writes: Writes,
}

impl Overheard {
    pub(crate) fn during<T>(&mut self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        let mut heard = None;
        let listening = listen(&mut heard, || Visibility::Unchanged);
        let polled = poll();
        drop(listening);
        if let Some(Heard { findings, record }) = heard {
            findings.send();
            self.findings = self.findings.with(findings);
            self.writes = self.writes.plus(record.writes);
        }
        polled
    }
}
