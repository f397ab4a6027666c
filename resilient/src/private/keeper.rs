//! Chooses, by method resolution, whether a function can keep its result across an await.

use super::returns::Returns;
use crate::call::keep::{KeepAll, KeepNothing};

pub trait IsSend<T, E> {
    #[inline]
    fn __keeper(&self) -> KeepAll<T, E> {
        KeepAll::default()
    }
}

impl<R, T: Send, E: Send> IsSend<T, E> for Returns<R, T, E> {}

pub trait MayNotBeSend {
    #[inline]
    fn __keeper(&self) -> KeepNothing {
        KeepNothing
    }
}

impl<R, T, E> MayNotBeSend for &Returns<R, T, E> {}
