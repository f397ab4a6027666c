//! loom runs the limiter through its interleavings. `.ci/run` has the command.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::sync::Arc;

use super::fixtures::{Config, call, departure, none_uncounted};
use super::request::{Decision, Request, Stage, Wait};
use super::slots::Slot;
use super::{Arrival, Limiter, Waiter};
use crate::base::races::{both, explore};
use crate::base::time::Tick;
use crate::context::parent::Parent;

const NOW: Tick = Tick(1 << 40);

fn slots(count: u32) -> Config {
    Config::new().max_concurrent(count).max_wait(Duration::from_secs(9))
}

fn limiter(config: &Config) -> Arc<Limiter> {
    let limiter = Arc::new(Limiter::default());
    limiter.configure(&config.limits, None, NOW);
    limiter
}

fn enter(limiter: &Limiter, wait: Wait) -> Arrival<'_> {
    limiter.arrive(Request { wait, ..call() }, none_uncounted, NOW).0
}

fn take(limiter: &Limiter) -> Option<Slot> {
    if let Arrival::Granted(Some(slot)) = enter(limiter, Wait::Never) { Some(slot) } else { None }
}

fn queue(limiter: &Limiter) -> Waiter<'_> {
    let Arrival::Queued(waiter) = enter(limiter, Wait::WhileItHasTime) else {
        panic!("there was room")
    };
    waiter
}

#[derive(Default)]
struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: std::sync::Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Polls the waiter while `other` runs. If that did not get it in, it must have been woken.
fn gets_in_despite(waiter: &mut Waiter<'_>, other: loom::thread::JoinHandle<()>) {
    let task = std::sync::Arc::new(Task::default());
    let mut is_in = || {
        matches!(waiter.poll(&Waker::from(task.clone()), none_uncounted, NOW), Decision::Granted(_))
    };
    let at_once = is_in();
    other.join().unwrap();
    assert!(at_once || (task.0.load(Relaxed) && is_in()));
}

#[test]
fn no_slot_or_token_is_given_twice_or_lost() {
    for config in [slots(1), Config::new().max_rate(1, Duration::from_secs(1))] {
        explore(move || {
            let limiter = limiter(&config);
            let taken = both(&limiter, |limiter, _| {
                if let Some(slot) = take(limiter) {
                    limiter.leave(departure(slot, Stage::Unused), none_uncounted, NOW);
                }
                take(limiter)
            });
            let held: Vec<_> = taken.into_iter().flatten().collect();
            assert_eq!(held.len(), 1);
            limiter.leave(departure(held[0], Stage::Over), none_uncounted, NOW);
            assert_eq!(limiter.load(NOW).in_flight, 0);
        });
    }
}

#[test]
fn a_slot_that_comes_free_wakes_its_waiter() {
    explore(|| {
        let limiter = limiter(&slots(1));
        let (held, mut waiter, theirs) =
            (take(&limiter).unwrap(), queue(&limiter), limiter.clone());
        gets_in_despite(
            &mut waiter,
            loom::thread::spawn(move || {
                _ = theirs.leave(departure(held, Stage::Over), none_uncounted, NOW)
            }),
        );
    });
}

#[test]
fn a_higher_limit_wakes_a_waiter() {
    explore(|| {
        let limiter = limiter(&slots(1));
        let (_held, mut waiter, theirs) = (take(&limiter), queue(&limiter), limiter.clone());
        let raise = move || {
            theirs.configure(&slots(2).limits, None, NOW);
            theirs.wake_all();
        };
        gets_in_despite(&mut waiter, loom::thread::spawn(raise));
    });
}

#[test]
fn a_waiter_that_is_dropped_as_it_is_woken_wakes_the_next() {
    explore(|| {
        let limiter = limiter(&slots(1));
        let (held, first, mut second) = (take(&limiter).unwrap(), queue(&limiter), queue(&limiter));
        let task = std::sync::Arc::new(Task::default());
        let mut poll = || second.poll(&Waker::from(task.clone()), none_uncounted, NOW);
        poll();
        let theirs = limiter.clone();
        let other = loom::thread::spawn(move || {
            _ = theirs.leave(departure(held, Stage::Over), none_uncounted, NOW)
        });
        drop(first);
        other.join().unwrap();
        assert!(task.0.load(Relaxed) && matches!(poll(), Decision::Granted(_)));
    });
}

#[test]
fn a_loan_that_ends_wakes_the_next_nested_call_and_no_slot_is_lost() {
    explore(|| {
        let (limiter, parent) = (limiter(&slots(1)), std::sync::Arc::<Parent>::default());
        let (_own, theirs) = (take(&limiter).unwrap(), limiter.clone());
        let nested = || {
            let request = Request { parent: Some(parent.clone()), ..call() };
            limiter.arrive(request, none_uncounted, NOW).0
        };
        let (Arrival::Granted(Some(lent)), Arrival::Queued(mut waiter)) = (nested(), nested())
        else {
            panic!("one slot is lent once")
        };
        let end = departure(lent, Stage::Over);
        gets_in_despite(
            &mut waiter,
            loom::thread::spawn(move || _ = theirs.leave(end, none_uncounted, NOW)),
        );
        assert_eq!(limiter.load(NOW).in_flight, 1);
    });
}
