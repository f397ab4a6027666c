//! Whether a function that never needs to return our error could, as an injected fault asks it to.

use std::marker::PhantomData;

use crate::outcome::error::Error;

/// Picks by autoref: `(&&Conversion::<R>::OF).is_possible()` takes the first trait that `R` allows.
pub struct Conversion<R>(PhantomData<fn() -> R>);

impl<R> Conversion<R> {
    pub const OF: Self = Self(PhantomData);
}

pub trait Converts<E> {
    fn is_possible(&self) -> bool {
        true
    }

    fn convert(&self, error: Error) -> E;
}

impl<T, E: From<Error>> Converts<E> for &Conversion<Result<T, E>> {
    fn convert(&self, error: Error) -> E {
        error.into()
    }
}

pub trait DoesNotConvert {
    fn is_possible(&self) -> bool {
        false
    }

    fn convert<E>(&self, error: Error) -> E {
        unreachable!("a fallback should have answered: {error}")
    }
}

impl<R> DoesNotConvert for Conversion<R> {}
