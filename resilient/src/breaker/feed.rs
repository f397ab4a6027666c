//! Changes of state, as log events and as a stream.

use std::sync::Arc;

use tokio::sync::broadcast;
use tokio::time::Instant;
use tracing::Level;

use super::circuit::machine::Change;
use super::state::{Reason, State};
use crate::outcome::error::Name;

const BACKLOG: usize = 1024;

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
    pub(crate) fn subscribe(&self) -> broadcast::Receiver<Transition> {
        self.0.subscribe()
    }

    pub(crate) fn publish(
        &self,
        breaker: Name,
        key: Option<Arc<str>>,
        logged_key: Option<&str>,
        change: Change,
    ) {
        let keyed = key.is_some();
        let _ = self.0.send(Transition { breaker: breaker.clone(), key, change });

        macro_rules! log {
            ($level:expr) => {
                tracing::event!(
                    target: "resilient",
                    $level,
                    breaker = breaker.as_str(),
                    key = logged_key,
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
