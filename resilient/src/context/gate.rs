//! Whether the request that is being served has waited at its server's gate.
//!
//! A gate's queue lets each request in as another ends. A dependency's breaker would take their calls for a batch's,
//! and make them wait out its outage, which would keep that queue full.

use std::mem::take;

use super::{Scope, with_details, with_thread};

#[allow(dead_code, reason = "only `http` uses it, which is a feature")]
pub(crate) fn note_wait() {
    with_details(|it| it == Scope::Observer, |it| it.has_waited_at_gate = true);
}

/// Only the first call to ask is told, since the handler may go on to run a batch of its own.
pub(crate) fn take_wait() -> bool {
    with_thread(|thread| {
        let mut all = thread.stack.iter_mut().filter_map(|it| it.details.0.as_mut());
        all.any(|details| take(&mut details.has_waited_at_gate))
    })
}
