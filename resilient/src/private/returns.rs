//! The function's return type, and what must agree with it: closures, conversions and fallbacks.

use std::future::Pending;
use std::marker::PhantomData;
use std::time::Duration;

use crate::call::keep::Keep;
use crate::call::{Call, Output};
use crate::outcome::cause::Cause;
use crate::outcome::error::Error;
use crate::outcome::verdict::Verdict;

/// Sees through aliases, which the macro cannot.
#[diagnostic::on_unimplemented(
    message = "`#[resilient]` needs a function that returns a `Result`, not `{Self}`",
    label = "change this to `Result<{Self}, E>`"
)]
pub trait Fallible<T, E>: Sized {
    fn into_result(self) -> Result<T, E>;
    fn into_output(output: Option<Self>) -> Output<T, E>;
    fn from_result(result: Result<T, E>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E> Fallible<T, E> for Result<T, E> {
    #[inline]
    fn into_result(self) -> Self {
        self
    }

    #[inline]
    fn into_output(output: Option<Self>) -> Option<Self> {
        output
    }

    #[inline]
    fn from_result(result: Self) -> Self {
        result
    }
}

/// Carries a function's return type `R` to the closures in its attribute, so that they need no
/// annotations.
pub struct Returns<R, T, E>(PhantomData<Produces<(R, T, E)>>);

/// Names a type without holding one, so it is `Send` whatever the type is.
type Produces<T> = fn() -> T;

#[inline]
pub fn returns<R>() -> Returns<R, (), ()> {
    Returns(PhantomData)
}

/// Gives a dead branch a type. Unlike a panic in its place, it does not look like the end of the code.
pub fn never<R>() -> R {
    unreachable!("this branch is only for the compiler")
}

impl<R> Returns<R, (), ()> {
    /// A method, so that the error for any other type can be placed on one token.
    #[inline]
    pub fn of<T, E>(self) -> Returns<R, T, E>
    where
        R: Fallible<T, E>,
    {
        Returns(PhantomData)
    }
}

impl<R, T, E> Returns<R, T, E> {
    #[inline]
    pub fn output(&self, output: Option<R>) -> Option<Result<T, E>>
    where
        R: Fallible<T, E>,
    {
        R::into_output(output)
    }

    #[inline]
    pub fn result(&self, result: Result<T, E>) -> R
    where
        R: Fallible<T, E>,
    {
        R::from_result(result)
    }

    /// Passes a fallback's result on.
    #[inline]
    pub fn answered(&self, call: &mut Call<'_>, result: R) -> R
    where
        R: Fallible<T, E>,
    {
        R::from_result(call.answered(None, result.into_result()))
    }

    #[inline]
    pub fn predicate<F: Fn(&E) -> bool>(&self, predicate: F) -> F {
        predicate
    }

    #[inline]
    pub fn classifier<F: Fn(&Result<T, E>) -> Verdict>(&self, classify: F) -> F {
        classify
    }

    #[inline]
    pub fn observer<F: FnMut(Cause<&T, &E>, Duration)>(&self, on_retry: F) -> F {
        on_retry
    }

    #[inline]
    pub fn may_wait<K: Keep<T, E>>(&self, call: &mut Call<'_>, _kept: &K) {
        call.may_wait(K::CAN_KEEP);
    }

    #[inline]
    pub fn keep(&self, kept: &mut impl Keep<T, E>, output: Output<T, E>) {
        kept.put(output);
    }

    #[inline]
    pub fn take(&self, kept: &mut impl Keep<T, E>) -> Option<Output<T, E>> {
        kept.take()
    }

    pub fn notify(
        &self,
        call: &Call<'_>,
        output: &Output<T, E>,
        mut on_retry: impl FnMut(Cause<&T, &E>, Duration),
    ) {
        let (cause, wait) = call.coming_retry(output);
        on_retry(cause, wait);
    }

    #[inline]
    pub fn mapper<F: FnOnce(Error) -> E>(&self, map_err: F) -> F {
        map_err
    }

    #[inline]
    pub fn convert(&self, error: Error) -> E
    where
        E: TakesError,
    {
        E::take(error)
    }

    #[inline]
    pub fn with_cause<A>(
        &self,
        call: &Call<'_>,
        output: Output<T, E>,
        fallback: impl FnOnce(Cause<T, E>) -> A,
    ) -> A {
        fallback(call.cause(output))
    }

    #[inline]
    pub fn answer<How, Later>(&self, answer: impl Answers<R, How, Later>) -> Answer<R, Later> {
        answer.split()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot report a timeout or an open breaker",
    label = "this error type can't hold a `resilient::Error`",
    note = "return one that can, such as `anyhow::Error`, or add a `#[fallback(..)]` without `on` (under `idempotent = false`, with `on = any`)",
    note = "for reqwest, return `resilient::reqwest_0_13::Error`; for redis, sqlx or tonic, turn on resilient's feature for that crate",
    note = "if the type is your own, implement `From<resilient::Error>` for it, or add `map_err = |error| ..`"
)]
pub trait TakesError {
    fn take(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> TakesError for E {
    #[inline]
    fn take(error: Error) -> Self {
        error.into()
    }
}

pub enum Answer<R, F> {
    Now(R),
    Later(F),
}

/// `How` lets the two implementations overlap, and inference picks the one that fits. If neither does,
/// there is one error only because both are blanket and `Later` is left unknown.
#[diagnostic::on_unimplemented(
    message = "this fallback gives `{Self}`, but the function returns `{R}`",
    label = "make it give `{R}`, or a future of that"
)]
pub trait Answers<R, How, Later> {
    fn split(self) -> Answer<R, Later>;
}

pub struct AtOnce;
pub struct Awaited;

#[diagnostic::do_not_recommend]
impl<T, E, A: Fallible<T, E>> Answers<Result<T, E>, AtOnce, Pending<Result<T, E>>> for A {
    #[inline]
    fn split(self) -> Answer<Result<T, E>, Pending<Result<T, E>>> {
        Answer::Now(self.into_result())
    }
}

#[diagnostic::do_not_recommend]
impl<R, F: Future<Output = R>> Answers<R, Awaited, F> for F {
    #[inline]
    fn split(self) -> Answer<R, F> {
        Answer::Later(self)
    }
}
