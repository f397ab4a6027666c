//! loom runs a flight through its interleavings. `.ci/run` has the command.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};

use super::ending::Ending;
use super::flight::{Looker, Seat, Turn};
use super::key::Key;
use super::standing::Standing;
use super::table::Table;
use crate::base::races::explore;
use crate::base::time::{Limit, Tick};

#[derive(Default)]
struct Bell(AtomicBool);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Caller {
    seat: Seat<'static>,
    bell: Arc<Bell>,
}

impl Caller {
    fn enter(table: &'static Table) -> Self {
        let key = Key::of(());
        let (timeout, deadline) = (Limit::NONE, Tick::NEVER);
        let standing = Standing { caller: Default::default(), timeout, deadline, too_old: 0 };
        Self { seat: table.enter(&key, standing), bell: Arc::default() }
    }

    fn waiting(table: &'static Table) -> Self {
        let caller = Self::enter(table);
        assert!(matches!(caller.look(), Turn::Wait(_)));
        caller
    }

    fn look(&self) -> Turn {
        let (waker, now) = (&Waker::from(self.bell.clone()), Tick(0));
        self.seat.look(&Looker {
            waker,
            now,
            is_in_doubt: false,
            runs_around: &[],
            is_nested_in: |_| false,
        })
    }

    fn was_woken(&self) -> bool {
        self.bell.0.load(Relaxed)
    }

    fn runs(&self) -> bool {
        matches!(self.look(), Turn::Run(_))
    }
}

/// Every seat must have been dropped when `model` returns.
fn with_table(model: fn(&'static Table)) {
    explore(move || {
        let table = Box::leak(Box::new(Table::new()));
        model(table);
        assert!(table.is_empty());
    });
}

#[test]
fn a_runner_and_its_heir_leave_at_once_and_the_other_waiter_takes_over() {
    with_table(|table| {
        let (runner, stays, heir) =
            (Caller::enter(table), Caller::waiting(table), Caller::waiting(table));
        let other = loom::thread::spawn(move || drop(runner));
        drop(heir);
        other.join().unwrap();
        assert!(stays.was_woken() && stays.runs());
    });
}

#[test]
fn of_a_waiter_and_a_newcomer_just_one_takes_over() {
    with_table(|table| {
        let (runner, waiter) = (Caller::enter(table), Caller::waiting(table));
        let other = loom::thread::spawn(move || drop(runner));
        let newcomer = Caller::enter(table);
        let ran_at_once = newcomer.runs();
        other.join().unwrap();
        assert_ne!(waiter.runs(), newcomer.runs());
        assert_eq!(waiter.runs(), waiter.was_woken());
        assert_eq!(newcomer.runs(), ran_at_once || newcomer.was_woken());
    });
}

#[test]
fn newcomers_do_not_wait_for_a_runner_that_has_left() {
    with_table(|table| {
        let runner = Caller::enter(table);
        let leaves = loom::thread::spawn(move || drop(runner));
        let comes = loom::thread::spawn(move || Caller::enter(table));
        let (one, other) = (Caller::enter(table), comes.join().unwrap());
        leaves.join().unwrap();
        assert_ne!(one.runs(), other.runs());
    });
}

#[test]
fn a_newcomer_gets_the_ending_or_runs_anew() {
    with_table(|table| {
        let runner = Caller::enter(table);
        let other = loom::thread::spawn(move || runner.seat.end(|| Ending::Wrote));
        let newcomer = Caller::enter(table);
        let has_waited = matches!(newcomer.look(), Turn::Wait(_));
        other.join().unwrap();
        assert_eq!(has_waited, newcomer.was_woken());
        assert!(matches!(newcomer.look(), Turn::Ended(_) | Turn::Run(_)));
    });
}
