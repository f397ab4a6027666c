//! The record of what an attempt has written. Pure: the random number is an argument.
//!
//! A write counts from the moment that it begins, and is taken back only on proof that it was not
//! applied. So a timeout, a drop or a panic needs no handling: the write simply stays counted.

use std::num::NonZeroU64;

use crate::outcome::verdict::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    /// A request with an `Idempotency-Key`, which the nearest call that retries may repeat.
    Keyed,
    /// A PUT or a DELETE. Any call may repeat it, but it has changed something.
    Repeatable,
}

const KINDS: usize = Kind::Repeatable as usize + 1;

/// One write's random id. The lowest two bits are its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Write(NonZeroU64);

impl Write {
    pub(super) fn new(kind: Kind, random: u64) -> Self {
        let id = (random | 4) & !3 | kind as u64;
        Self(NonZeroU64::new(id).unwrap_or(NonZeroU64::MIN))
    }
}

/// A set of writes, as the sum of the ids of each kind.
///
/// A count would not do. A shared future may begin a write in one attempt and take it back in another,
/// where it would cancel a write of that attempt's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Writes([u64; KINDS]);

impl Writes {
    pub(super) fn of(Write(id): Write) -> Self {
        Self(std::array::from_fn(|kind| if id.get() & 3 == kind as u64 { id.get() } else { 0 }))
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|kind| self.0[kind].wrapping_add(other.0[kind])))
    }

    pub(super) fn negated(self) -> Self {
        Self(self.0.map(u64::wrapping_neg))
    }

    pub(crate) fn has(self, kind: Kind) -> bool {
        self.0[kind as usize] != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }
}

/// What a call's callers see of the writes in its attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visibility {
    Unchanged,
    /// The call has retries, so it alone may repeat a keyed write.
    KeyedAsPlain,
    /// The call is `idempotent = true`.
    Hidden,
}

/// How a write failed, which says how to tell whether the attempt's error is that write's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Its own error is `not_applied`. The attempt's verdict must agree, before anything else happens.
    #[default]
    Step,
    /// The verdict on its error is marked.
    Request,
    /// A request that got a 4xx. An `idempotent = false` body may read the reason, and then return
    /// an error of its own.
    RejectedRequest,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WriteLog {
    pub(crate) writes: Writes,
    /// Under `idempotent = false`, the write that the attempt as a whole is for its callers.
    pub(crate) own: Option<Write>,
    /// The part of `writes` that the call's caller has been told of.
    passed_on: Writes,
    /// The write that failed last, how it failed, and whether nothing has happened since.
    failed: Option<Write>,
    failure: Failure,
    failed_just_now: bool,
    /// Whether it has begun anything but a read, even if that was taken back.
    pub(crate) bars_hedges: bool,
}

impl WriteLog {
    pub(super) fn add(&mut self, writes: Writes) {
        self.writes = self.writes.plus(writes);
    }

    pub(super) fn note_failure(&mut self, write: Write, failure: Failure) {
        (self.failed, self.failure, self.failed_just_now) = (Some(write), failure, true);
    }

    /// Something else has happened, so the attempt's error may no longer be the failed write's.
    pub(super) fn age(&mut self) {
        self.failed_just_now = false;
    }

    /// For an attempt whose error is `not_applied`: takes back the write that the error came from.
    pub(crate) fn take_back_failed(&mut self, verdict: Verdict) {
        let is_its_error = match self.failure {
            Failure::Step => self.failed_just_now,
            Failure::Request => verdict.is_on_a_write,
            Failure::RejectedRequest => verdict.is_on_a_write || self.own.is_some(),
        };
        if let Some(write) = self.failed.take_if(|_| is_its_error) {
            self.add(Writes::of(write).negated());
        }
    }

    /// What has changed since this was last called, as the caller is to see it.
    pub(super) fn take_news(&mut self, visibility: Visibility) -> Writes {
        let news = self.writes.plus(std::mem::replace(&mut self.passed_on, self.writes).negated());
        match visibility {
            Visibility::Unchanged => news,
            Visibility::KeyedAsPlain => {
                let Writes([plain, keyed, repeatable]) = news;
                Writes([plain.wrapping_add(keyed), 0, repeatable])
            }
            Visibility::Hidden => Writes::default(),
        }
    }
}
