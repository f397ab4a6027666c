//! Seeing what the breakers and budgets do.

mod snapshot;
mod transitions;

pub use snapshot::{Snapshot, snapshot};
pub(crate) use transitions::Feed;
pub use transitions::{Transition, Transitions, transitions};
