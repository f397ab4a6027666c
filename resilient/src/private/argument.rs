//! Arguments whose types the macro cannot see through.

use std::pin::Pin;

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

/// For an argument that something else borrows meanwhile.
#[inline]
pub fn clone_argument<T: Repeatable>(argument: &T) -> T {
    argument.repeat()
}

#[diagnostic::on_unimplemented(
    message = "each attempt needs its own copy of this argument, but `{Self}` is not `Clone`",
    label = "retries and fallbacks start from the arguments as they were passed",
    note = "take it by reference, make it `Clone` (`+ Clone`, if it is generic), or add `borrow(its_name)` so that the body sees a `&{Self}`"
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
