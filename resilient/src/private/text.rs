//! The text of an error of any type.

use std::error::Error as StdError;
use std::fmt::{Debug, Display};
use std::ops::Deref;

use crate::outcome::classify::Classify;
use crate::outcome::text;

/// Picks by autoref, as `Judge` does: `(&&&&&Text(error)).text()` is the fullest that the type allows, and
/// `(&&Text(error)).own_text()` is what its `Classify` gives.
pub struct Text<'a, E: ?Sized>(pub &'a E);

macro_rules! ways {
    ($($name:ident::$method:ident for [$($refs:tt)*] if [$($bound:tt)*]: |$error:pat_param| $text:expr;)*) => {
        /// To be imported with a glob.
        pub mod texts {
            $(pub use super::$name as _;)*
        }

        $(
            pub trait $name {
                fn $method(&self) -> Option<String>;
            }

            impl<E: ?Sized + $($bound)*> $name for $($refs)* Text<'_, E> {
                fn $method(&self) -> Option<String> {
                    let $error = self.0;
                    $text
                }
            }
        )*
    };
}

ways! {
    OfError::text for [&&&&] if [StdError]: |error| Some(text::with_sources(error));
    OfTarget::text for [&&&] if [Deref<Target: StdError>]: |error| Some(text::with_sources(&**error));
    OfDisplay::text for [&&] if [Display]: |error| Some(text::of(error));
    OfDebug::text for [&] if [Debug]: |error| Some(text::of(format_args!("{error:?}")));
    OfAnything::text for [] if []: |_| None;
    OfClassify::own_text for [&] if [Classify]: |error| error.log_text();
    OfOthers::own_text for [] if []: |_| None;
}
