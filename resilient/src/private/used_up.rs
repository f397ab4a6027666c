//! Refuses a `&mut` argument that a retry would find used.
//!
//! The macro can't see through an alias or a bound, so the compiler decides. Method lookup walks down
//! a chain of `Deref`s, and stops at the first `kind` whose `impl` fits the type. Each of those gives
//! `UsedUp`, whose `check` has a bound that nothing meets. Only the last, which fits every type, passes.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;

use tokio::sync::{broadcast, mpsc, oneshot, watch};

#[diagnostic::on_unimplemented(
    message = "a retry would find this `&mut {Self}` as the failed attempt left it",
    label = "what one attempt reads from it is gone, and what it writes is still there",
    note = "make or open it inside the body, and return the result",
    note = "or, if the body rewinds it or carries on from where it was, add `reuse(its_name)`"
)]
pub trait Rewinds {}

pub struct UsedUp<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> UsedUp<T> {
    pub fn check(self)
    where
        T: Rewinds,
    {
    }
}

pub struct Fresh;

impl Fresh {
    #[inline]
    pub fn check(self) {}
}

/// Types that are used up, and that have no trait to say so.
pub trait Container {}

impl<T> Container for Vec<T> {}
impl<T> Container for VecDeque<T> {}
impl<T> Container for std::sync::mpsc::Receiver<T> {}
impl<T> Container for mpsc::Receiver<T> {}
impl<T> Container for mpsc::UnboundedReceiver<T> {}
impl<T> Container for broadcast::Receiver<T> {}
impl<T> Container for oneshot::Receiver<T> {}
impl<T> Container for watch::Receiver<T> {}

macro_rules! chain {
    ($last:ident) => {
        pub struct $last<T: ?Sized>(PhantomData<T>);

        impl<T: ?Sized> $last<T> {
            #[inline]
            pub fn kind(&self) -> Fresh {
                Fresh
            }
        }
    };
    ($link:ident: $bound:path, $next:ident $($rest:tt)*) => {
        pub struct $link<T: ?Sized>(PhantomData<T>);

        impl<T: ?Sized + $bound> $link<T> {
            pub fn kind(&self) -> UsedUp<T> {
                UsedUp(PhantomData)
            }
        }

        impl<T: ?Sized> Deref for $link<T> {
            type Target = $next<T>;

            #[inline]
            fn deref(&self) -> &$next<T> {
                &$next(PhantomData)
            }
        }

        chain!($next $($rest)*);
    };
}

chain!(
    Lent: Container,
    Reader: std::io::Read,
    Writer: std::io::Write,
    AsyncReader: tokio::io::AsyncRead,
    AsyncWriter: tokio::io::AsyncWrite,
    FuturesReader: futures_io::AsyncRead,
    FuturesWriter: futures_io::AsyncWrite,
    Text: std::fmt::Write,
    Items: Iterator,
    AsyncItems: futures_core::Stream,
    Harmless
);

/// Finds what an argument lends mutably. Method lookup tries the inherent `lent`s before the trait's.
pub struct Lender<'a, T>(pub &'a T);

macro_rules! lenders {
    ($($lender:ty),*) => {$(
        impl<T: ?Sized> Lender<'_, $lender> {
            #[inline]
            pub fn lent(self) -> Lent<T> {
                Lent(PhantomData)
            }
        }
    )*};
}

lenders!(&mut T, Option<&mut T>, Pin<&mut T>);

pub trait LendsNothing: Sized {
    #[inline]
    fn lent(self) -> Lent<()> {
        Lent(PhantomData)
    }
}

impl<T> LendsNothing for Lender<'_, T> {}
