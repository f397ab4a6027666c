//! What generated code needs. None of it is public API.

#![allow(missing_docs)]

mod argument;
mod judge;
mod returns;
#[cfg(feature = "stale")]
mod stale;

pub use argument::{Argument, CloneArgument, Repeatable};
pub use judge::{ByClassify, ByDefault, ByDeref, Delegate, Judge, record_if, retry_if};
pub use returns::{Answer, Answers, Fallible, Returns, TakesError, returns};

pub use crate::call::Call;
pub use crate::fallback::On;
pub use crate::plan::Plan;
pub use crate::site::Site;
