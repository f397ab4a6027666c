//! The contexts that a thread is polling, the innermost last.

use std::ops::{Deref, DerefMut};

use super::{Context, Details};

/// Its entries outlast their use, so that entering a context only writes a few fields.
pub(super) struct Stack {
    entries: Vec<Context>,
    depth: usize,
}

impl Stack {
    pub(super) const EMPTY: Self = Self { entries: Vec::new(), depth: 0 };

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.depth == 0
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.depth >= self.entries.len()
    }

    pub(super) fn grow(&mut self) {
        self.entries.push(Context::observer());
    }

    /// It must not be full. It has the context's details until `pop`.
    #[inline]
    pub(super) fn push(&mut self, context: &mut Context) {
        let entry = &mut self.entries[self.depth];
        (entry.deadline, entry.breaker) = (context.deadline, context.breaker);
        (entry.call_deadline, entry.can_retry) = (context.call_deadline, context.can_retry);
        (entry.priority, entry.tenant, entry.scope) =
            (context.priority, context.tenant, context.scope);
        (entry.cost, entry.has_cost) = (context.cost, context.has_cost);
        std::mem::swap(&mut entry.details, &mut context.details);
        self.depth += 1;
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Box<Details>> {
        self.depth -= 1;
        self.entries[self.depth].details.0.take()
    }

    #[cold]
    pub(super) fn free_unused(&mut self) {
        self.entries.truncate(self.depth);
        self.entries.shrink_to_fit();
    }
}

impl Deref for Stack {
    type Target = [Context];

    #[inline]
    fn deref(&self) -> &[Context] {
        &self.entries[..self.depth]
    }
}

impl DerefMut for Stack {
    fn deref_mut(&mut self) -> &mut [Context] {
        &mut self.entries[..self.depth]
    }
}
