//! What generated code needs. None of it is public API.

use std::future::Pending;
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;

pub use crate::call::{Call, Ended};
pub use crate::fallback::On;
pub use crate::plan::Plan;
pub use crate::site::Site;
use crate::verdict::Health;
use crate::{Cause, Classify, Error, Verdict};

/// Sees through aliases, which the macro cannot.
#[diagnostic::on_unimplemented(
    message = "`#[resilient]` needs a function that returns a `Result`, not `{Self}`",
    label = "change this to `Result<{Self}, E>`"
)]
pub trait Fallible<T, E>: Sized {
    fn into_result(self) -> Result<T, E>;
    fn from_result(result: Result<T, E>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E> Fallible<T, E> for Result<T, E> {
    #[inline]
    fn into_result(self) -> Self {
        self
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
        output.map(R::into_result)
    }

    #[inline]
    pub fn result(&self, result: Result<T, E>) -> R
    where
        R: Fallible<T, E>,
    {
        R::from_result(result)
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

    /// For a function that has no limit and no breaker, or whose fallbacks answer for all of them.
    #[inline]
    pub fn never_stopped(&self) -> fn(Error) -> E {
        |error| unreachable!("a fallback should have answered: {error}")
    }

    #[inline]
    pub fn with_cause<A>(
        &self,
        call: &Call<'_>,
        ended: Ended<T, E>,
        fallback: impl FnOnce(Cause<T, E>) -> A,
    ) -> A {
        fallback(Cause::of(ended, call))
    }

    #[inline]
    pub fn answer<How, Later>(&self, answer: impl Answers<R, How, Later>) -> Answer<R, Later> {
        answer.split()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot report a timeout or an open breaker",
    label = "this error type needs `From<resilient::Error>`",
    note = "implement `From<resilient::Error>` for it, or add `map_err = |error| ..`, or add a `#[fallback(..)]` without `on`"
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

/// An argument, for one more attempt. Method lookup tries the inherent `again`s, which reborrow,
/// before the trait's, which clones.
pub struct Argument<'a, T>(pub &'a mut T);

impl<'a, T: ?Sized> Argument<'a, &mut T> {
    #[inline]
    pub fn again(self) -> &'a mut T {
        self.0
    }
}

impl<'a, T: ?Sized> Argument<'a, Option<&mut T>> {
    #[inline]
    pub fn again(self) -> Option<&'a mut T> {
        self.0.as_deref_mut()
    }
}

impl<'a, T: ?Sized> Argument<'a, Pin<&mut T>> {
    #[inline]
    pub fn again(self) -> Pin<&'a mut T> {
        self.0.as_mut()
    }
}

pub trait CloneArgument<T> {
    fn again(self) -> T
    where
        T: Repeatable;
}

impl<T> CloneArgument<T> for Argument<'_, T> {
    #[inline]
    fn again(self) -> T
    where
        T: Repeatable,
    {
        self.0.repeat()
    }
}

#[diagnostic::on_unimplemented(
    message = "each attempt needs its own copy of this argument, but `{Self}` is not `Clone`",
    label = "retries and fallbacks start from the arguments as they were passed",
    note = "take it by reference, make it `Clone`, or add `borrow(its_name)` so that the body sees a `&{Self}`"
)]
pub trait Repeatable {
    fn repeat(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Repeatable for T {
    #[inline]
    fn repeat(&self) -> Self {
        self.clone()
    }
}

/// Picks a way to classify an error by autoref: `(&&&Judge(error)).verdict()` takes the first of
/// the traits below that the type allows.
pub struct Judge<'a, E>(pub &'a E);

pub trait ByClassify {
    fn verdict(&self) -> Verdict;

    #[inline]
    fn delegated(&self) -> Verdict {
        self.verdict()
    }
}

impl<E: Classify> ByClassify for &&Judge<'_, E> {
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

impl<E: Deref<Target: Classify>> ByDeref for &Judge<'_, E> {
    #[inline]
    fn verdict(&self) -> Verdict {
        E::Target::classify(self.0)
    }
}

pub trait ByDefault<E> {
    #[inline]
    fn verdict(&self) -> Verdict {
        crate::classify::UNKNOWN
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
    Verdict { retry, ..verdict }
}

#[inline]
pub fn record_if(verdict: Verdict, record: bool) -> Verdict {
    let health = if record { Health::Failure } else { Health::Healthy };
    Verdict { health, peer_expired: verdict.peer_expired && record, ..verdict }
}

#[cfg(feature = "stale")]
impl<R, T: Clone + Send + Sync + 'static, E> Returns<R, T, E> {
    pub fn update_stale<'a, K: std::hash::Hash + Eq + Send + Sync + 'static>(
        &self,
        cache: &'a crate::StaleCache<K, T>,
        key: K,
        call: &Call<'_>,
        ended: &Ended<T, E>,
    ) -> Option<Stale<'a, K, T>> {
        cache.update(key, call, ended).map(|key| Stale(cache, key))
    }
}

/// Where to look for a stale answer, if no earlier fallback gives one.
#[cfg(feature = "stale")]
pub struct Stale<'a, K, T>(&'a crate::StaleCache<K, T>, K);

#[cfg(feature = "stale")]
impl<K, T> Stale<'_, K, T>
where
    K: std::hash::Hash + Eq + Send + Sync + 'static,
    T: Clone + Send + Sync + 'static,
{
    pub fn answer(self, call: &mut Call<'_>, on: On) -> Option<T> {
        self.0.answer(&self.1, call, on)
    }
}
