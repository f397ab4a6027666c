//! Finds a type with `#[derive(Classify)]` in a chain of errors, if it is an error at all.

use std::any::Any;
use std::error::Error as StdError;
use std::marker::PhantomData;

use crate::outcome::classify::Classify;
use crate::outcome::recognize::{Link, by_classify, if_it_is};
use crate::outcome::verdict::Verdict;

/// The derive cannot see which traits a type has, so `(&Labelled::<T>::TYPE).find(link)` picks
/// [`IsError`] by autoref if it can.
pub struct Labelled<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Labelled<T> {
    pub const TYPE: Self = Self(PhantomData);
}

pub trait IsError {
    fn find(&self, link: &Link) -> Option<Verdict>;
    fn find_value(&self, error: &dyn Any) -> Option<Verdict>;
}

impl<T: Classify + StdError + 'static> IsError for Labelled<T> {
    fn find(&self, link: &Link) -> Option<Verdict> {
        by_classify::<T>(link)
    }

    fn find_value(&self, error: &dyn Any) -> Option<Verdict> {
        if_it_is::<T>(error)
    }
}

pub trait IsNoError {
    fn find(&self, _: &Link) -> Option<Verdict> {
        None
    }

    fn find_value(&self, _: &dyn Any) -> Option<Verdict> {
        None
    }
}

impl<T: ?Sized> IsNoError for &Labelled<T> {}
