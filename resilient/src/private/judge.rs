//! The verdict on an error of any type.

use std::error::Error as StdError;
use std::ops::Deref;

use crate::outcome::classify::Classify;
use crate::outcome::recognize::{first_known_inside, taught, verdict_on};
use crate::outcome::verdict::{Health, Retry, Verdict};

/// Picks a way to classify an error by autoref: `(&&&&&Judge(error)).verdict()` takes the first of
/// the imported traits below that the type allows.
pub struct Judge<'a, E>(pub &'a E);

macro_rules! ways {
    ($($(#[$doc:meta])* $name:ident for [$($refs:tt)*] if [$($bound:tt)*]: |$error:ident| $verdict:expr;)*) => {$(
        $(#[$doc])*
        pub trait $name {
            fn verdict(&self) -> Verdict;

            #[inline]
            fn delegated(&self) -> Verdict {
                self.verdict()
            }
        }

        impl<E: $($bound)*> $name for $($refs)* Judge<'_, E> {
            #[inline]
            fn verdict(&self) -> Verdict {
                let $error = self.0;
                $verdict
            }
        }
    )*};
}

ways! {
    ByClassify for [&&&&] if [Classify]: |error| verdict_on(error);
    ByDeref for [&&&] if [Deref<Target: Classify>]: |error| verdict_on(&**error);
    /// The choice of a method ignores lifetimes, so this would be taken, and then rejected, for a type that is not
    /// `'static`. The macros import it only if the type shows no lifetime. `Unpin` leaves out the type parameters of
    /// an `impl`, which they can't see.
    ByLesson for [&&] if [StdError + Unpin + 'static]: |error| taught(error).unwrap_or_else(|| by_sources(error));
    BySources for [&] if [StdError]: |error| by_sources(error);
}

fn by_sources(error: &dyn StdError) -> Verdict {
    error.source().and_then(first_known_inside).unwrap_or(Verdict::unknown())
}

pub trait ByDefault<E> {
    #[inline]
    fn verdict(&self) -> Verdict {
        Verdict::unknown()
    }

    /// `#[classify(delegate)]` has no default. Whatever gets this far fails the bound.
    fn delegated(&self) -> Verdict
    where
        E: Delegate;
}

impl<E> ByDefault<E> for Judge<'_, E> {
    fn delegated(&self) -> Verdict
    where
        E: Delegate,
    {
        self.0.delegate()
    }
}

#[diagnostic::on_unimplemented(
    message = "`delegate` can't ask `{Self}` for a verdict",
    label = "this type is neither an `Error` nor `resilient::Classify`",
    note = "implement one of them for it, or replace `delegate` with `healthy`, `failure` or `ignored`"
)]
pub trait Delegate {
    fn delegate(&self) -> Verdict;
}

#[diagnostic::do_not_recommend]
impl<E: Classify> Delegate for E {
    fn delegate(&self) -> Verdict {
        self.classify()
    }
}

#[inline]
pub fn retry_if(verdict: Verdict, retry: bool) -> Verdict {
    if retry { verdict.retry() } else { Verdict { retry: Retry::No, ..verdict } }
}

#[inline]
pub fn record_if(verdict: Verdict, record: bool) -> Verdict {
    Verdict { health: if record { Health::RecordedFailure } else { Health::Healthy }, ..verdict }
}
