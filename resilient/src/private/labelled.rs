//! Finds a type with `#[derive(Classify)]` as a value, and in a chain of errors if it is an error at all.

use std::any::Any;
use std::error::Error as StdError;
use std::marker::PhantomData;

use crate::outcome::classify::Classify;
use crate::outcome::recognize::{by_classify, if_it_is};
use crate::outcome::text::Link;
use crate::outcome::verdict::Verdict;

/// The derive cannot see which traits a type has, so `(&Labelled::<T>::TYPE).find(link)` picks
/// [`IsError`] by autoref if it can.
pub struct Labelled<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Labelled<T> {
    pub const TYPE: Self = Self(PhantomData);
}

impl<T: Classify + 'static> Labelled<T> {
    pub fn find_value(error: &dyn Any) -> Option<Verdict> {
        if_it_is::<T>(error)
    }
}

pub trait IsError<T> {
    fn find(&self, link: &Link) -> Option<Verdict>;
    fn as_link<'a>(&self, error: &'a T) -> Option<&'a Link>;
}

impl<T: Classify + StdError + 'static> IsError<T> for Labelled<T> {
    fn find(&self, link: &Link) -> Option<Verdict> {
        by_classify::<T>(link)
    }

    fn as_link<'a>(&self, error: &'a T) -> Option<&'a Link> {
        Some(error)
    }
}

pub trait IsNoError<T: ?Sized> {
    fn find(&self, _: &Link) -> Option<Verdict> {
        None
    }

    fn as_link<'a>(&self, _: &'a T) -> Option<&'a Link> {
        None
    }
}

impl<T: ?Sized> IsNoError<T> for &Labelled<T> {}
