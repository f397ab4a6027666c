//! The verdict on an error of any type.

use std::ops::Deref;

use crate::outcome::classify::{Classify, UNKNOWN};
use crate::outcome::recognize::first_known_inside;
use crate::outcome::verdict::Verdict;
use crate::outcome::verdict::{Health, Retry};

/// Picks a way to classify an error by autoref: `(&&&&Judge(error)).verdict()` takes the first of
/// the traits below that the type allows.
pub struct Judge<'a, E>(pub &'a E);

pub trait ByClassify {
    fn verdict(&self) -> Verdict;

    #[inline]
    fn delegated(&self) -> Verdict {
        self.verdict()
    }
}

impl<E: Classify> ByClassify for &&&Judge<'_, E> {
    #[inline]
    fn verdict(&self) -> Verdict {
        self.0.classify()
    }
}

pub trait ByDeref {
    fn verdict(&self) -> Verdict;

    #[inline]
    fn delegated(&self) -> Verdict {
        self.verdict()
    }
}

impl<E: Deref<Target: Classify>> ByDeref for &&Judge<'_, E> {
    #[inline]
    fn verdict(&self) -> Verdict {
        E::Target::classify(self.0)
    }
}

pub trait BySources {
    fn verdict(&self) -> Verdict;
}

impl<E: std::error::Error> BySources for &Judge<'_, E> {
    fn verdict(&self) -> Verdict {
        self.0.source().and_then(first_known_inside).unwrap_or(UNKNOWN)
    }
}

pub trait ByDefault<E> {
    #[inline]
    fn verdict(&self) -> Verdict {
        UNKNOWN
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
    label = "this type does not implement `resilient::Classify`",
    note = "implement `Classify` for it, or replace `delegate` with `healthy`, `failure` or `ignored`"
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
