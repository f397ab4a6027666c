//! An error's sources, and its text for the log.

use std::error::Error as StdError;
use std::fmt::{Display, Write};
use std::sync::Arc;

/// One error in a chain.
pub type Link = dyn StdError + 'static;

/// An error and its sources, from the outermost. It ends after 64, since nothing stops a chain from being a loop.
pub fn chain(error: &Link) -> impl Iterator<Item = &Link> {
    fn unshared(link: &Link) -> &Link {
        link.downcast_ref::<Arc<dyn StdError + Send + Sync>>().map_or(link, |shared| &**shared)
    }
    std::iter::successors(Some(unshared(error)), |&link| link.source().map(unshared)).take(64)
}

/// Unlike `to_string`, it does not panic if the value's `Display` fails.
pub(crate) fn of(value: impl Display) -> String {
    let mut text = String::new();
    let _ = write!(text, "{value}");
    text
}

/// Its message and those of its sources, where the reason usually is. Many errors quote their source,
/// which is then not repeated.
pub(crate) fn with_sources(error: &(impl StdError + ?Sized)) -> String {
    let sources = error.source().into_iter().flat_map(chain).map(of);
    sources
        .fold(of(error), |text, next| if text.contains(&next) { text } else { text + ": " + &next })
}
