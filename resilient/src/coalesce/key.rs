//! What makes two calls equal.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use once_cell::sync::Lazy;

/// Where a call is made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// It differs for each function, and for each choice of that function's type parameters.
    pub(crate) code: TypeId,
    /// The address of the function's record, which differs in each isolated test.
    pub(crate) record: usize,
    /// Another breaker, or another `key` of it, stands for another dependency.
    pub(crate) breaker: Option<u64>,
}

/// Anything that can be compared, with its type hidden: one argument, or all of them and their `Origin`.
#[doc(hidden)]
#[derive(Clone)]
pub struct Key {
    pub(super) hash: u64,
    parts: Arc<dyn Parts>,
}

impl Key {
    pub(crate) fn of(parts: impl Hash + Eq + Send + Sync + 'static) -> Self {
        static HASHER: Lazy<RandomState> = Lazy::new(RandomState::new);
        Self { hash: HASHER.hash_one(&parts), parts: Arc::new(parts) }
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Eq for Key {}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.parts.equals(Parts::as_any(&*other.parts))
    }
}

trait Parts: Send + Sync {
    fn as_any(&self) -> &dyn Any;
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<P: Eq + Send + Sync + 'static> Parts for P {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
