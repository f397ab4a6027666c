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
    /// The frame is in place while `code` polls or drops the attempt's body.
    #[inline(always)] // With a guard each, since the compiler would not inline one that drops all four.
    pub(crate) fn enter<R>(&mut self, hold: Option<Hold>, code: impl FnOnce() -> R) -> R {
        let _findings = findings::listen(&mut self.findings);
        let _notes = self.notes.open();
        let _hold = holds::show(hold);
        let _deadline = time_left::show(self.deadline);
        code()
    }
}
