//! Quotes a piece of the input in an error, which may well be logged.

use std::fmt;

const MOST_CHARACTERS: usize = 64;

/// Shows text in quotes: all of it if it is short, or else its start and its length.
pub(super) struct Echo<'a>(pub(super) &'a str);

impl fmt::Display for Echo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(text) = self;
        match text.char_indices().nth(MOST_CHARACTERS) {
            Some((cut, _)) => write!(f, "{:?}... ({} bytes)", &text[..cut], text.len()),
            None => write!(f, "{text:?}"),
        }
    }
}
