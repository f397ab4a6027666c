//! Where a call keeps its last result, while it waits to learn whether it may retry.
//!
//! A future that holds a result across an await is `Send` only if the result is. So each caller of the
//! executor chooses how much to keep.

use super::Output;

#[doc(hidden)]
pub trait Keep<T, E>: Default {
    const CAN_KEEP: bool;

    fn put(&mut self, output: Output<T, E>);
    /// `None` if nothing was put.
    fn take(&mut self) -> Option<Output<T, E>>;
}

#[doc(hidden)]
pub struct KeepAll<T, E>(Option<Box<Output<T, E>>>);

impl<T, E> Default for KeepAll<T, E> {
    #[inline]
    fn default() -> Self {
        Self(None)
    }
}

impl<T, E> Keep<T, E> for KeepAll<T, E> {
    const CAN_KEEP: bool = true;

    fn put(&mut self, output: Output<T, E>) {
        self.0 = Some(Box::new(output));
    }

    #[inline]
    fn take(&mut self) -> Option<Output<T, E>> {
        Some(*self.0.take()?)
    }
}

/// For a caller that never retries an `Ok`.
pub(crate) struct KeepErrors<E>(KeepAll<(), E>);

impl<E> Default for KeepErrors<E> {
    fn default() -> Self {
        Self(KeepAll::default())
    }
}

impl<T, E> Keep<T, E> for KeepErrors<E> {
    const CAN_KEEP: bool = true;

    fn put(&mut self, output: Output<T, E>) {
        self.0.put(output.and_then(Result::err).map(Err));
    }

    fn take(&mut self) -> Option<Output<T, E>> {
        self.0.take().map(|output| output.and_then(Result::err).map(Err))
    }
}

#[doc(hidden)]
#[derive(Default)]
pub struct KeepNothing;

impl<T, E> Keep<T, E> for KeepNothing {
    const CAN_KEEP: bool = false;

    fn put(&mut self, _: Output<T, E>) {}

    #[inline]
    fn take(&mut self) -> Option<Output<T, E>> {
        None
    }
}
