//! All that an attempt shows to the calls nested in it, and learns from them.

use super::findings::{self, Findings};
use super::holds::{self, Hold};
use super::notes::Notes;
use super::time_left;
use crate::base::time::Tick;

#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) deadline: Tick,
    pub(crate) notes: Notes,
    pub(crate) findings: Option<Findings>,
}

impl Frame {
    /// The frame is in place, for polling or dropping the attempt's body, until the guard is dropped.
    #[inline]
    pub(crate) fn enter(&mut self, hold: Option<Hold>) -> impl Sized {
        (
            time_left::show(self.deadline),
            holds::show(hold),
            self.notes.open(),
            findings::listen(&mut self.findings),
        )
    }
}
