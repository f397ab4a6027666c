//! Injected faults, for unit tests and for drills.
//!
//! A fault applies to each attempt, inside its timeout. So retries, the breaker and fallbacks meet it
//! as they would a real one.
//!
//! ```
//! use resilient::chaos::{self, Fault};
//!
//! #[resilient::resilient(timeout = "1s", retries = 3, breaker = "orders")]
//! async fn total() -> std::io::Result<u32> { Ok(42) }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let guard = chaos::inject("orders", Fault::failure().times(2));
//! assert_eq!((total().await.unwrap(), guard.struck()), (42, 2));
//! # }
//! ```

use std::fmt;
use std::sync::Arc;

pub use crate::registry::faults::Fault;
use crate::registry::faults::Injected;
use crate::registry::{Registry, current};

/// Injects a fault until the guard is dropped.
///
/// `name` is a breaker's, a named policy's, or a function's or any end of that, such as `Carts::load`.
/// The fault strikes all that match. Under `testing::isolate`, it strikes only that test's calls.
pub fn inject(name: impl AsRef<str>, fault: Fault) -> FaultGuard {
    let (home, name) = (current(), name.as_ref());
    tracing::warn!(target: "resilient", name, %fault, "injecting a fault");
    let guard = FaultGuard { injected: home.faults.add(name, fault), home };
    if let Some(similar) = guard.unknown_name().and_then(|name| guard.home.likely_target(name)) {
        tracing::warn!(target: "resilient", name, similar, "nothing of this name has been called yet: is it misspelt?");
    }
    guard
}

/// Ends the fault when dropped. An attempt that it has already struck stays struck.
#[must_use = "bind it, as in `let _guard = inject(..);`, or the fault ends at once"]
pub struct FaultGuard {
    home: Arc<Registry>,
    injected: Arc<Injected>,
}

impl FaultGuard {
    /// How many attempts the fault has struck.
    pub fn struck(&self) -> u64 {
        self.injected.struck()
    }

    /// The name that it was given, while nothing of that name has been called. It may be misspelt.
    pub fn unknown_name(&self) -> Option<&str> {
        self.injected.is_unknown_in(&self.home).then_some(&self.injected.target)
    }
}

impl Drop for FaultGuard {
    fn drop(&mut self) {
        self.home.faults.remove(&self.injected);
        if let Some(name) = self.unknown_name() {
            let similar = self.home.likely_target(name);
            tracing::warn!(target: "resilient", name, similar, "a fault has ended, and nothing of its name was called: is it misspelt?");
        }
    }
}

impl fmt::Debug for FaultGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FaultGuard").field(&self.injected).finish()
    }
}
