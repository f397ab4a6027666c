//! An error's text, for the log.

use std::error::Error as StdError;
use std::fmt::{Display, Write};

use super::recognize::chain;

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

/// `Classify::log_text`, for a type that is an `Error`.
macro_rules! log_text_with_sources {
    () => {
        fn log_text(&self) -> Option<String> {
            Some($crate::outcome::text::with_sources(self))
        }
    };
}

pub(crate) use log_text_with_sources;
