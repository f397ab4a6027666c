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
    /// Polls or drops the attempt's body with this frame in place.
    #[inline]
    pub(crate) fn enter<R>(&mut self, hold: Option<Hold>, act: impl FnOnce() -> R) -> R {
        let (result, sent) = {
            let _shown = (time_left::show(self.deadline), hold.map(holds::show), self.notes.open());
            findings::intercept(act)
        };
        if sent.is_some() || self.findings.is_some() {
            self.learn(sent);
        }
        result
    }

    /// Having been entered again, the body has waited on something since the earlier findings.
    #[cold]
    fn learn(&mut self, sent: Option<Findings>) {
        let earlier = self.findings.unwrap_or_default().aged();
        self.findings = Some(earlier.with(sent.unwrap_or_default()));
    }
}
