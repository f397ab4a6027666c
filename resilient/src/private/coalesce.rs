//! What `coalesce` asks of a function's types.

use std::borrow::Cow;
use std::hash::Hash;

use super::returns::Returns;
use crate::call::share::Copier;
use crate::coalesce::key::Key;

/// An argument, to be copied into the key. Method lookup tries the inherent `own`s, which look through a borrow,
/// before the trait's.
pub struct KeyPart<'a, T: ?Sized>(pub &'a T);

impl<T: ?Sized> KeyPart<'_, &T> {
    pub fn own(self) -> Key
    where
        T: Comparable,
    {
        T::to_key(self.0)
    }
}

impl<T: ToOwned + ?Sized> KeyPart<'_, Cow<'_, T>> {
    pub fn own(self) -> Key
    where
        T: Comparable,
    {
        T::to_key(self.0)
    }
}

pub trait CloneKeyPart<T: ?Sized> {
    fn own(self) -> Key
    where
        T: Comparable;
}

impl<T: ?Sized> CloneKeyPart<T> for KeyPart<'_, T> {
    fn own(self) -> Key
    where
        T: Comparable,
    {
        self.0.to_key()
    }
}

#[diagnostic::on_unimplemented(
    message = "`coalesce` compares every argument, but can't compare `{Self}`",
    label = "this needs `Clone`, `Eq` and `Hash`, and `Send` and `Sync`",
    note = "derive those (or add them as bounds, with `'static`, if it is generic), or implement `Eq` and `Hash` by an id in it",
    note = "only if any of its values gives the same answer, as with a program's one pool, name the argument in `coalesce(skip(..))`"
)]
pub trait Comparable {
    fn to_key(&self) -> Key;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Hash + Eq + Send + Sync + 'static> + ?Sized> Comparable for T {
    fn to_key(&self) -> Key {
        Key::of(self.to_owned())
    }
}

#[diagnostic::on_unimplemented(
    message = "`coalesce` gives each caller a clone of the value, but can't share `{Self}`",
    label = "its value needs `Clone`, and `Send` and `Sync`",
    note = "derive `Clone` (or add `Clone + Send + Sync + 'static`, if it is generic), or return it in an `Arc`"
)]
pub trait Shareable: Sized {
    fn copier() -> Copier<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Shareable for T {
    fn copier() -> Copier<Self> {
        Copier::new()
    }
}

impl<R, T, E> Returns<R, T, E> {
    pub fn values(&self) -> Copier<T>
    where
        T: Shareable,
    {
        T::copier()
    }
}

/// Picked by method resolution, if the error allows it.
pub trait ClonesErrors<E> {
    fn __errors(&self) -> Option<Copier<E>>;
}

impl<R, T, E: Shareable> ClonesErrors<E> for Returns<R, T, E> {
    fn __errors(&self) -> Option<Copier<E>> {
        Some(E::copier())
    }
}

pub trait KeepsErrors<E> {
    fn __errors(&self) -> Option<Copier<E>> {
        None
    }
}

impl<R, T, E> KeepsErrors<E> for &Returns<R, T, E> {}
