//! The DELETEs that a call has sent and that may have been applied, so that a repeat's 404 is no error. Pure.

use std::collections::BTreeSet;

/// Bounds the memory of a long call. Past this many, the 404 to a repeat stays an error.
const MAX_DELETES: usize = 10_000;

/// Each is the hash of a URL.
#[derive(Clone, Debug, Default)]
pub(super) struct Deletes {
    in_this_attempt: Vec<u64>,
    earlier: BTreeSet<u64>,
}

impl Deletes {
    /// Returns whether an earlier attempt may have applied it.
    pub(super) fn add(&mut self, url: u64) -> bool {
        if self.in_this_attempt.len() + self.earlier.len() < MAX_DELETES {
            self.in_this_attempt.push(url);
        }
        self.earlier.contains(&url)
    }

    pub(super) fn take_back(&mut self, url: u64) {
        if let Some(at) = self.in_this_attempt.iter().rposition(|sent| *sent == url) {
            self.in_this_attempt.swap_remove(at);
        }
    }

    pub(super) fn next_attempt(&mut self) {
        self.earlier.extend(self.in_this_attempt.drain(..));
    }
}
