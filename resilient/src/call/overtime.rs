//! A running call follows its caller's deadline when that moves later, as it does when a server gives
//! a handler that has written more time.

use super::attempt::Attempt;
use super::{Call, Owner};
use crate::base::time::Tick;
use crate::context::findings::Effect;
use crate::context::time_left;

impl<'a> Call<'a> {
    /// Returns whether the call's deadline has moved.
    #[inline]
    pub(super) fn follow_caller(&mut self, attempt: &Attempt<'a>) -> bool {
        time_left::deadline() > self.deadline
            && self.deadline_owner == Owner::Caller
            && self.extend(attempt)
    }

    #[cold]
    fn extend(&mut self, attempt: &Attempt<'a>) -> bool {
        let has_written = attempt.has_written() || self.effect() >= Effect::OfKeyedWrite;
        // Its fallback can answer now, while the server's caller is still listening.
        let can_answer = self.setup.plan.falls_back_on_deadline && !has_written;
        // With no deadline at all, the call has only been moved out of its caller.
        let follows = time_left::deadline() != Tick::NEVER && !can_answer;
        if follows {
            (self.deadline, self.deadline_owner) = Self::earliest_deadline(self.setup);
        }
        follows
    }
}
