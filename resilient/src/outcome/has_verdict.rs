//! The errors that a policy can judge.

use std::error::Error as StdError;
use std::ops::Deref;

use super::classify::Classify;
use super::recognize::verdict_on;
use super::verdict::Verdict;

/// An error that a [`Policy`](crate::Policy) can judge: one that is [`Classify`], or anyhow's or eyre's.
///
/// `How` is inferred. It lets the two implementations exist side by side.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which errors count against the breaker",
    label = "this type needs `resilient::Classify`",
    note = "add `#[derive(resilient::Classify)]` to it or, if the type is not yours, use `Policy::call_with`"
)]
pub trait HasVerdict<How> {
    #[doc(hidden)]
    fn __verdict(&self) -> Verdict;
    #[doc(hidden)]
    fn __log_text(&self) -> Option<String> {
        None
    }
}

#[doc(hidden)]
pub enum Labelled {}
#[doc(hidden)]
pub enum Chained {}

#[diagnostic::do_not_recommend]
impl<E: Classify> HasVerdict<Labelled> for E {
    fn __verdict(&self) -> Verdict {
        verdict_on(self)
    }

    fn __log_text(&self) -> Option<String> {
        self.log_text()
    }
}

/// The `AsRef` leaves out a `Box`, which is `Classify` already.
#[diagnostic::do_not_recommend]
impl<E> HasVerdict<Chained> for E
where
    E: Deref<Target = dyn StdError + Send + Sync> + AsRef<dyn StdError>,
{
    fn __verdict(&self) -> Verdict {
        (**self).classify()
    }

    fn __log_text(&self) -> Option<String> {
        (**self).log_text()
    }
}
