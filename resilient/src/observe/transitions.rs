//! Listening to the breakers' changes of state.

use tokio::sync::broadcast::{self, error::RecvError, error::TryRecvError};

use crate::breaker::feed::Transition;
use crate::registry;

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
    Transitions { receiver: registry::current().environment.feed.subscribe(), missed: 0 }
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
