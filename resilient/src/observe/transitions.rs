//! Changes of state, as log events and as a stream.

use std::sync::Arc;

use tokio::sync::broadcast::{self, error::RecvError, error::TryRecvError};
use tokio::time::Instant;
use tracing::Level;

use crate::breaker::Change;
use crate::error::Name;
use crate::{Reason, State, registry};

const BACKLOG: usize = 1024;

/// Listens to every breaker's transitions from now on.
///
/// One breaker's transitions come in order, each `from` being the `to` before it. A listener never
/// slows a call: one that falls 1,024 behind loses the oldest. A breaker has no timer of its own, so
/// the end of a cooldown is announced when it is next used or looked at.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let mut transitions = resilient::transitions();
/// tokio::spawn(async move {
///     while let Some(change) = transitions.recv().await {
///         println!("{} is now {}: {}", change.breaker(), change.to(), change.reason());
///     }
/// });
/// # }
/// ```
pub fn transitions() -> Transitions {
    Transitions { receiver: registry::current(|registry| registry.feed.0.subscribe()), missed: 0 }
}

/// The receiver that [`transitions`] returns.
#[derive(Debug)]
pub struct Transitions {
    receiver: broadcast::Receiver<Transition>,
    missed: u64,
}

impl Transitions {
    /// Waits for the next transition. Cancelling it loses none.
    ///
    /// The process-wide stream never ends. One from an isolated test ends with its breakers.
    pub async fn recv(&mut self) -> Option<Transition> {
        loop {
            match self.receiver.recv().await {
                Err(RecvError::Lagged(missed)) => self.missed += missed,
                received => return received.ok(),
            }
        }
    }

    /// The next transition, if one is waiting.
    pub fn try_recv(&mut self) -> Option<Transition> {
        loop {
            match self.receiver.try_recv() {
                Err(TryRecvError::Lagged(missed)) => self.missed += missed,
                received => return received.ok(),
            }
        }
    }

    /// How many transitions this listener has lost by falling behind.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

/// One breaker's change of state.
#[derive(Clone, Debug)]
pub struct Transition {
    breaker: Name,
    key: Option<Arc<str>>,
    change: Change,
}

impl Transition {
    /// The breaker's name.
    pub fn breaker(&self) -> &str {
        self.breaker.as_str()
    }

    /// The key, for a keyed breaker.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The state before.
    pub fn from(&self) -> State {
        self.change.from
    }

    /// The state after.
    pub fn to(&self) -> State {
        self.change.to
    }

    /// Why.
    pub fn reason(&self) -> Reason {
        self.change.reason
    }

    /// When, on tokio's clock.
    pub fn at(&self) -> Instant {
        self.change.at.instant()
    }
}

#[derive(Clone)]
pub(crate) struct Feed(broadcast::Sender<Transition>);

impl Default for Feed {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

impl Feed {
    pub(crate) fn publish(&self, breaker: Name, key: Option<Arc<str>>, change: Change) {
        // The key comes from an argument, which may be a secret, so the log says only that it has one.
        let keyed = key.is_some();
        let _ = self.0.send(Transition { breaker: breaker.clone(), key, change });

        macro_rules! log {
            ($level:expr) => {
                tracing::event!(
                    target: "resilient",
                    $level,
                    breaker = breaker.as_str(),
                    from = %change.from,
                    to = %change.to,
                    reason = %change.reason,
                    calls = change.window.calls,
                    failed = change.window.failed,
                    slow = change.window.slow,
                    keyed,
                    "breaker changed state"
                )
            };
        }
        // An operator's order reaches every key at once, and the named breaker's line reports it.
        if keyed && matches!(change.reason, Reason::ModeChanged | Reason::Reset) {
            log!(Level::DEBUG);
        } else if change.to == State::Open {
            log!(Level::WARN);
        } else {
            log!(Level::INFO);
        }
    }
}
