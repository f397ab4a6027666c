//! An injected fault, between an attempt's timeout and its body.

use std::task::{Context, Poll, ready};

use super::{Call, log};
use crate::base::time::Tick;
use crate::base::timer::Timer;
use crate::breaker::Breaker;
use crate::registry::faults::{self, FaultKind, Injected};

/// Boxed, because few attempts have a fault.
#[derive(Default)]
pub(super) struct Injection(Option<Box<Active>>);

struct Active {
    /// The body does not start before this.
    delayed_until: Tick,
    timer: Timer,
    fate: Fate,
}

/// If several faults meet, the last of these wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Runs,
    LosesItsReply,
    Fails,
    Struck,
}

impl Call<'_> {
    /// The faults that strike an attempt that starts now.
    pub(super) fn injection(&self, now: Tick) -> Injection {
        let mut injection = Injection::default();
        let (function, breaker) = (&self.setup.function, self.breaker.map(Breaker::name));
        let name = function.name.map(String::as_str);
        for fault in faults::aimed_at(name, breaker) {
            if !self.can_meet(&fault) || !fault.strikes(now) {
                continue;
            }
            #[cfg(feature = "fleet")]
            self.breaker.into_iter().for_each(|breaker| breaker.note_injected(now));
            let active = injection.0.get_or_insert_with(|| {
                let (delayed_until, timer) = (now, Timer::default());
                Box::new(Active { delayed_until, timer, fate: Fate::Runs })
            });
            match fault.kind() {
                FaultKind::Delay(delay) => active.delayed_until = active.delayed_until.after(delay),
                FaultKind::Hang => active.delayed_until = Tick::NEVER,
                FaultKind::Failure => active.fate = Fate::Fails,
                FaultKind::LostReply => active.fate = active.fate.max(Fate::LosesItsReply),
            }
        }
        injection
    }

    fn can_meet(&self, fault: &Injected) -> bool {
        let can = self.setup.can_return_our_error
            || matches!(fault.kind(), FaultKind::Delay(_) | FaultKind::Hang);
        if !can && fault.is_first_to_skip(self.setup.function.name()) {
            log!(
                WARN,
                self,
                "an injected failure skips this function, which can't return it: give its error `From<resilient::Error>`, or add a fallback"
            );
        }
        can
    }
}

impl Injection {
    /// Gives `None` if the fault has ended the attempt.
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        let Some(active) = &mut self.0 else { return body(cx).map(Some) };
        if Tick::now() < active.delayed_until {
            ready!(active.timer.poll_until(active.delayed_until, cx));
        }
        active.delayed_until = Tick(0);
        match active.fate {
            Fate::Runs => return body(cx).map(Some),
            Fate::LosesItsReply => drop(ready!(body(cx))),
            Fate::Fails | Fate::Struck => {}
        }
        active.fate = Fate::Struck;
        Poll::Ready(None)
    }

    pub(super) fn has_struck(&self) -> bool {
        self.0.as_ref().is_some_and(|active| active.fate == Fate::Struck)
    }
}
