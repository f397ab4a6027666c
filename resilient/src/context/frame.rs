//! All that an attempt shows to the calls nested in it, and learns from them.

use super::holds::{self, Hold};
use super::inbox::{self, Heard};
use super::notes::Notes;
use super::time_left;
use super::writes::Visibility;
use crate::base::time::Tick;

#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) deadline: Tick,
    pub(crate) notes: Notes,
    pub(crate) heard: Option<Heard>,
}

impl Frame {
    /// The frame is in place while `code` polls or drops the attempt's body.
    #[inline(always)] // With a guard each, since the compiler would not inline one that drops all four.
    pub(crate) fn enter<R>(
        &mut self,
        hold: Option<Hold>,
        visibility: impl Fn() -> Visibility + Copy,
        code: impl FnOnce() -> R,
    ) -> R {
        // First, since the notes may report a write as they are put away.
        let _listening = inbox::listen(&mut self.heard, visibility);
        let _notes = self.notes.open(visibility);
        let _hold = holds::show(hold);
        let _deadline = time_left::show(self.deadline);
        code()
    }
}
