//! Puts a server's own requests under a breaker's limits.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;

use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::breaker::Breaker;
use crate::call::choice::AsBreaker;
use crate::call::permit::Permit;
use crate::context;

/// A request that waits this long to be polled starts the adaptive limit.
const SHORT_OF_CPU: Nanos = 20 * MILLISECOND;

/// The breaker that a server sheds its overload with. Give it to [`Inbound::shed`](super::Inbound::shed).
#[derive(Clone, Debug)]
pub struct Gate {
    breaker: Breaker,
    made_at: &'static Location<'static>,
}

impl Gate {
    /// It takes a name, or a `&Breaker`, that nothing else uses. Only its limits apply, so errors never open it.
    #[track_caller]
    pub fn new(breaker: impl AsBreaker) -> Self {
        let breaker = breaker.choice().into_breaker();
        breaker.mark_as_inbound();
        Self { breaker, made_at: Location::caller() }
    }

    /// Waits for a slot, for the caller and within the deadline of the present context. `None` is a refusal.
    pub(super) async fn admit(&self) -> Option<Permit> {
        self.breaker.note_use(self.made_at);
        let permit = {
            let mut acquiring = pin!(self.breaker.acquire_to_serve());
            let poll = poll_fn(|cx| {
                let polled = acquiring.as_mut().poll(cx);
                if polled.is_pending() {
                    context::gate::note_wait();
                }
                polled
            });
            poll.await.ok()?
        };
        // A runtime that is short of CPU has its queue ahead of the handler, where no limit would see it.
        // Going to the back of that queue makes it part of the request's latency, and of the load.
        let admitted = Tick::now();
        // Twice, since tokio resumes those that yield in reverse, and the last to come would see no queue.
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
        let now = Tick::now();
        if now.since(admitted) > SHORT_OF_CPU {
            self.breaker.note_short_of_cpu(now);
        }
        Some(permit)
    }
}
