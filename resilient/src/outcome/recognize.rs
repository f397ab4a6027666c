//! Finds the errors that have a verdict in a chain of sources, as inside anyhow.

use std::any::{Any, TypeId};
use std::error::Error as StdError;
use std::fmt::{self, Write};
use std::io;
use std::sync::Arc;

use super::classify::Classify;
use super::error::Error;
use super::text::{Link, chain, with_sources};
use super::verdict::Verdict;
use crate::base::sync::RwLock;

/// Gives the verdict on one type, as a link and as any value. The derive and each integration submit theirs, and the
/// linker collects them.
#[doc(hidden)]
pub struct Known(pub fn(&Link) -> Option<Verdict>, pub fn(&dyn Any) -> Option<Verdict>);

inventory::collect!(Known);

impl Known {
    pub const fn of<E: Classify + StdError + 'static>() -> Self {
        Self(by_classify::<E>, if_it_is::<E>)
    }
}

inventory::submit!(Known::of::<Error>());

/// Like `Known`, for a verdict that `recognize` was given.
trait Taught: Send + Sync {
    fn on_link(&self, link: &Link) -> Option<Verdict>;
    fn on_value(&self, error: &dyn Any) -> Option<Verdict>;
}

struct Lesson<E>(Box<dyn Fn(&E) -> Verdict + Send + Sync>);

impl<E: StdError + 'static> Taught for Lesson<E> {
    fn on_link(&self, link: &Link) -> Option<Verdict> {
        downcast(link).map(&self.0)
    }

    fn on_value(&self, error: &dyn Any) -> Option<Verdict> {
        error.downcast_ref().map(&self.0)
    }
}

type Recognizer = Arc<dyn Taught>;

type Recognizers = Arc<[(TypeId, Recognizer)]>;

/// Replaced whole, so that users' code runs with no lock held, and a look allocates nothing.
static TAUGHT: RwLock<Option<Recognizers>> = RwLock::new(None);

fn by_lessons(ask: impl Fn(&dyn Taught) -> Option<Verdict>) -> Option<Verdict> {
    let taught = TAUGHT.read().clone()?;
    taught.iter().find_map(|(_, recognizer)| ask(&**recognizer))
}

/// What `recognize` has taught of this very error, and not of its sources.
pub(crate) fn taught(error: &Link) -> Option<Verdict> {
    by_lessons(|lesson| lesson.on_link(error))
}

/// The verdict that a call gives this error: what [`recognize`] has taught of its type, or else its own.
pub fn verdict_on<E: Classify + ?Sized>(error: &E) -> Verdict {
    error.as_std_error().and_then(taught).unwrap_or_else(|| error.classify())
}

/// Gives errors of type `E` a verdict: when a function returns one, inside anyhow, eyre, `Box<dyn Error>` or
/// `io::Error`, under `#[classify(delegate)]`, and when a [`write`](crate::write()) fails with one.
///
/// A type that derives [`Classify`](macro@crate::Classify) needs no such call. Use this for a type
/// from another crate, a generic type, or one whose `Classify` is written by hand.
///
/// ```
/// use resilient::{Classify, Verdict};
/// use std::num::ParseIntError;
///
/// resilient::recognize(|_: &ParseIntError| Verdict::healthy());
///
/// let error = anyhow::Error::new("x".parse::<u8>().unwrap_err()).context("reading the quantity");
/// assert!(error.classify().is_healthy());
/// ```
///
/// It holds for the whole process, so call it at start-up. It takes precedence over a built-in or
/// derived verdict, and a second call for the same type replaces the first. A function whose error type is
/// a type parameter, or has a lifetime, is judged by that error's sources.
pub fn recognize<E: StdError + 'static>(verdict: impl Fn(&E) -> Verdict + Send + Sync + 'static) {
    let lesson: (TypeId, Recognizer) = (TypeId::of::<E>(), Arc::new(Lesson(Box::new(verdict))));
    let mut taught = TAUGHT.write();
    let others = taught.iter().flat_map(|all| all.iter()).filter(|it| it.0 != TypeId::of::<E>());
    let all = others.cloned().chain([lesson]).collect();
    let replaced = taught.replace(all);
    // The old closure's destructor is the user's code, which never runs under a lock.
    drop(taught);
    drop(replaced);
}

/// `Box` and `Arc` pass `source` on, so a chain never shows the error that they hold.
fn downcast<E: StdError + 'static>(link: &Link) -> Option<&E> {
    link.downcast_ref()
        .or_else(|| link.downcast_ref::<Box<E>>().map(Box::as_ref))
        .or_else(|| link.downcast_ref::<Arc<E>>().map(Arc::as_ref))
}

pub(crate) fn by_classify<E: Classify + StdError + 'static>(link: &Link) -> Option<Verdict> {
    downcast(link).map(E::classify)
}

pub(crate) fn if_it_is<E: Classify + 'static>(error: &dyn Any) -> Option<Verdict> {
    error.downcast_ref().map(E::classify)
}

/// The verdict on an error of a known type, for generic code that can't ask for `Classify`.
pub(crate) fn by_type(error: &dyn Any) -> Option<Verdict> {
    by_lessons(|lesson| lesson.on_value(error))
        .or_else(|| inventory::iter::<Known>().find_map(|known| known.1(error)))
        .or_else(|| if_it_is::<io::Error>(error))
        .or_else(|| if_it_is::<Box<dyn StdError>>(error))
        .or_else(|| if_it_is::<Box<dyn StdError + Send + Sync>>(error))
        .or_else(|| error.downcast_ref::<anyhow::Error>().map(|error| error.classify()))
}

/// The verdict on the outermost error in this chain that has one.
pub fn first_known(error: &Link) -> Option<Verdict> {
    first_known_from(error, true)
}

/// The same, from the source of an error that has no verdict.
pub(crate) fn first_known_inside(source: &Link) -> Option<Verdict> {
    first_known_from(source, false)
}

fn first_known_from(error: &Link, is_outermost: bool) -> Option<Verdict> {
    chain(error).enumerate().find_map(|(depth, link)| {
        let by_ours = || inventory::iter::<Known>().find_map(|known| known.0(link));
        taught(link).or_else(by_ours).or_else(|| {
            let error_of_io = downcast::<io::Error>(link)?;
            inside(error_of_io).or_else(|| {
                // A client that we don't know may have been refused after its request was applied,
                // as on the way to a redirect's target.
                let verdict = by_kind(error_of_io.kind());
                let is_certain =
                    verdict.not_applied && is_outermost && chain(error).take(depth).all(is_context);
                Some(Verdict { not_applied: is_certain, ..verdict })
            })
        })
    })
}

/// A known error inside decides. Otherwise its kind does:
///
/// | Kind | Verdict |
/// |---|---|
/// | `NotFound`, `AlreadyExists`, `PermissionDenied`, `InvalidInput`, `Unsupported`, `IsADirectory`, `NotADirectory`, `DirectoryNotEmpty` | healthy |
/// | `ConnectionRefused`, `AddrNotAvailable` | a failure worth retrying, and not applied |
/// | any other | a failure worth retrying |
impl Classify for io::Error {
    fn as_std_error(&self) -> Option<&Link> {
        Some(self)
    }

    fn classify(&self) -> Verdict {
        inside(self).unwrap_or_else(|| by_kind(self.kind()))
    }
}

/// The verdict on a known error that this one carries. `source` skips that payload.
fn inside(error: &io::Error) -> Option<Verdict> {
    first_known(error.get_ref()?)
}

fn by_kind(kind: io::ErrorKind) -> Verdict {
    use io::ErrorKind as Kind;

    match kind {
        Kind::ConnectionRefused | Kind::AddrNotAvailable => {
            Verdict::failure().retry().not_applied()
        }
        Kind::NotFound
        | Kind::AlreadyExists
        | Kind::PermissionDenied
        | Kind::InvalidInput
        | Kind::Unsupported
        | Kind::IsADirectory
        | Kind::NotADirectory
        | Kind::DirectoryNotEmpty => Verdict::healthy(),
        _ => Verdict::failure().retry(),
    }
}

macro_rules! classify_by_chain {
    ($($object:ty),*) => {$(
        /// The outermost known error in the chain decides; with none, it is a failure worth retrying.
        impl Classify for $object {
            fn log_text(&self) -> Option<String> {
                Some(with_sources(self))
            }

            fn classify(&self) -> Verdict {
                first_known(self).unwrap_or(Verdict::unknown())
            }
        }
    )*};
}

classify_by_chain!(dyn StdError, dyn StdError + Send, dyn StdError + Send + Sync);

/// Whether the link only adds a message. anyhow's and eyre's types for that are private. Should
/// their `Debug` change, a write loses a retry, and is still not repeated.
fn is_context(link: &Link) -> bool {
    debug_starts_with(link, "Error { context: ") || debug_starts_with(link, "Error { msg: ")
}

/// Identifies a type that cannot be named. It formats no more than the prefix.
fn debug_starts_with(value: &Link, prefix: &str) -> bool {
    struct Unmatched<'a>(&'a str);

    impl Write for Unmatched<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            if text.starts_with(self.0) {
                self.0 = "";
                return Err(fmt::Error);
            }
            self.0 = self.0.strip_prefix(text).ok_or(fmt::Error)?;
            Ok(())
        }
    }

    let mut unmatched = Unmatched(prefix);
    let _ = write!(unmatched, "{value:?}");
    unmatched.0.is_empty()
}
