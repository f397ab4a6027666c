//! What an attempt holds of its breaker, for the calls nested in it to share.

use std::cell::Cell;

use crate::base::guard::OnDrop;

/// Attempts that are nested deeper than this many holds share nothing.
const MAX_HOLDS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub(crate) breaker: u64,
    pub(crate) place: u64,
    /// The half-open period, if the attempt is a probe.
    pub(crate) probe: Option<u64>,
}

thread_local! {
    static STACK: [Cell<Option<Hold>>; MAX_HOLDS] = const { [const { Cell::new(None) }; MAX_HOLDS] };
    static HEIGHT: Cell<usize> = const { Cell::new(0) };
}

/// Nested calls find this hold until the guard is dropped.
#[inline]
pub(crate) fn show(hold: Option<Hold>) -> impl Sized {
    #[cold]
    fn push(hold: Hold) {
        let below = HEIGHT.replace(HEIGHT.get() + 1);
        STACK.with(|stack| stack.get(below).map(|entry| entry.set(Some(hold))));
    }
    let outer = HEIGHT.get();
    if let Some(hold) = hold {
        push(hold);
    }
    OnDrop(move || HEIGHT.set(outer))
}

/// The nearest enclosing attempt's hold on this breaker.
pub(crate) fn on(breaker: u64) -> Option<Hold> {
    STACK.with(|stack| {
        let mut holds = stack.iter().take(HEIGHT.get()).rev().filter_map(Cell::get);
        holds.find(|hold| hold.breaker == breaker)
    })
}
