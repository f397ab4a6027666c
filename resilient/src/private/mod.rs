//! What generated code needs. None of it is public API.

#![allow(missing_docs)]

mod argument;
mod judge;
mod labelled;
mod returns;
#[cfg(feature = "stale")]
mod stale;

pub use argument::{Argument, CloneArgument, Repeatable, clone_argument};
pub use judge::{ByClassify, ByDefault, ByDeref, Delegate, Judge, classified, record_if, retry_if};
pub use labelled::{IsError, IsNoError, Labelled};
pub use returns::{Answer, Answers, Fallible, Returns, TakesError, never, returns};

pub use inventory::submit;

pub use crate::call::Call;
pub use crate::call::admit::Admitted;
pub use crate::call::settle::Step;
pub use crate::call::until::Until;
pub use crate::outcome::ending::EndingKind;
pub use crate::outcome::recognize::Known;
pub use crate::site::Site;
pub use crate::site::plan::Plan;
pub use crate::site::setup::Setup;
