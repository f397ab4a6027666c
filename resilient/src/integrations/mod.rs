//! Other crates' types, one feature and one file each.

use crate::classify::Recognizer;

/// The errors that are recognized inside anyhow, eyre and `Box<dyn Error>`.
pub(crate) const KNOWN: &[Recognizer] = &[];
