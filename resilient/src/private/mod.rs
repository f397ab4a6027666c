//! What generated code needs. None of it is public API.

#![allow(missing_docs)]

mod argument;
mod conversion;
mod judge;
mod labelled;
mod returns;
#[cfg(feature = "stale")]
mod stale;
mod used_up;

pub use argument::{Argument, CloneArgument, Repeatable, clone_argument};
pub use conversion::{Conversion, Converts, DoesNotConvert};
pub use judge::{ByClassify, ByDefault, ByDeref, Delegate, Judge, classified, record_if, retry_if};
pub use labelled::{IsError, IsNoError, Labelled};
pub use returns::{Answer, Answers, Fallible, Returns, TakesError, never, returns};
pub use used_up::{Lender, LendsNothing, Rewinds};

pub use inventory::submit;
#[cfg(feature = "serde")]
pub use linkme;

pub use crate::__list_site as list_site;

/// Only a file needs the list.
#[cfg(feature = "serde")]
#[doc(hidden)]
#[macro_export]
macro_rules! __list_site {
    ($site:ident) => {
        // linkme allows two of clippy's lints, which the user may forbid. What clippy builds never runs.
        #[cfg(not(clippy))]
        #[$crate::__private::linkme::distributed_slice($crate::__private::RESILIENT_SITES)]
        #[linkme(crate = $crate::__private::linkme)]
        static LISTED: &$crate::__private::Site = &$site;
    };
}

#[cfg(not(feature = "serde"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __list_site {
    ($site:ident) => {};
}

pub use crate::call::Call;
pub use crate::call::admit::Admitted;
pub use crate::call::settle::Step;
pub use crate::call::until::Until;
pub use crate::outcome::ending::EndingKind;
pub use crate::outcome::recognize::Known;
pub use crate::registry::tuning::{Declared, Given};
#[cfg(feature = "serde")]
pub use crate::site::RESILIENT_SITES;
pub use crate::site::Site;
pub use crate::site::name::Naming;
pub use crate::site::plan::Plan;
pub use crate::site::setup::Setup;
