//! For those who write an integration. The library's own use nothing else that an application lacks.
//!
//! | To | Use |
//! |---|---|
//! | run a client's requests through a [`Policy`](crate::Policy) | [`Request`], [`Protocol`], [`exchange`] |
//! | judge an error by those inside it | [`chain`], [`first_known`], [`verdict_on`] |
//! | make a type that is [`Classify`](crate::Classify) known inside anyhow | [`known!`] |
//! | keep state that an isolated test must not share | [`state`] |
//!
//! HTTP and gRPC have a module of their own, `http`, behind the feature `http-1`.

mod request;

use std::sync::Arc;

pub use self::request::{Protocol, Request};
#[doc(inline)]
pub use crate::__known as known;
pub use crate::context::write::exchange;
pub use crate::outcome::recognize::{first_known, verdict_on};
pub use crate::outcome::text::chain;
use crate::registry;

/// Makes these errors known inside anyhow and the like, and to [`write`](crate::write()), as the derive does.
///
/// Each is [`Classify`](crate::Classify) and an `Error`. Unlike [`recognize`](crate::recognize()), it is an item,
/// so a library can use it with no call at start-up.
#[doc(hidden)]
#[macro_export]
macro_rules! __known {
    ($($error:ty),* $(,)?) => {$(
        $crate::__private::submit!($crate::__private::Known::of::<$error>());
    )*};
}

/// The process's one value of this type. A test that is isolated has its own, as it has its own breakers.
pub fn state<T: Default + Send + Sync + 'static>() -> Arc<T> {
    let (registry, new) = (registry::current(), Arc::<T>::default());
    let mut all = registry.extensions.write();
    let found = all.iter().find_map(|value| value.clone().downcast().ok());
    found.unwrap_or_else(|| {
        all.push(new.clone());
        new.clone()
    })
}
