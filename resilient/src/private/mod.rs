//! What generated code needs. None of it is public API.

#![allow(missing_docs)]

mod argument;
mod coalesce;
mod conversion;
mod judge;
mod keeper;
mod labelled;
mod returns;
#[cfg(feature = "stale")]
mod stale;
mod text;
mod used_up;

pub use argument::{Argument, CloneArgument, Repeatable, clone_argument};
pub use coalesce::{CloneKeyPart, ClonesErrors, KeepsErrors, KeyPart};
pub use conversion::{Conversion, Converts, DoesNotConvert};
pub use judge::{
    ByClassify, ByDefault, ByDeref, ByLesson, BySources, Delegate, Judge, record_if, retry_if,
};
pub use keeper::{IsSend, MayNotBeSend};
pub use labelled::{IsError, IsNoError, Labelled};
pub use returns::{Answer, Answers, Fallible, Returns, TakesError, never, returns};
pub use text::{Text, texts};
pub use used_up::{Lender, LendsNothing, Rewinds};

pub use inventory::submit;

pub use crate::__list_site as list_site;

/// Only a file needs the list.
#[cfg(feature = "serde")]
#[doc(hidden)]
#[macro_export]
macro_rules! __list_site {
    ($site:ident) => {
        $crate::__private::submit!($crate::__private::Listed(&$site));
    };
}

#[cfg(not(feature = "serde"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __list_site {
    ($site:ident) => {};
}

pub use crate::call::Call;
pub use crate::call::keep::{KeepAll, KeepNothing};
pub use crate::call::name::Naming;
pub use crate::call::plan::{Plan, limit};
pub use crate::call::setup::Setup;
pub use crate::call::share::Share;
#[cfg(feature = "serde")]
pub use crate::call::site::Listed;
pub use crate::call::site::Site;
pub use crate::call::until::Until;
pub use crate::outcome::call::OutcomeKind;
pub use crate::outcome::recognize::Known;
pub use crate::registry::tuning::{Declared, Given};
