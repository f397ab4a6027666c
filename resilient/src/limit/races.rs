//! loom runs the limiter through its interleavings. `.ci/run` has the command.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::sync::Arc;

use super::desk::{Patience, Place, Request, Standing};
use super::limiter::{Entry, Limiter, Progress, Waiter};
use crate::base::races::{both, explore};
use crate::base::time::Tick;
use crate::breaker::config::BreakerConfig;
use crate::breaker::state::Mode;
use crate::outcome::priority::Priority;

const NOW: Tick = Tick(1 << 40);

fn places(count: u32) -> BreakerConfig {
    BreakerConfig::new().max_concurrent(count).max_wait(Duration::from_secs(9))
}

fn limiter(config: &BreakerConfig) -> Arc<Limiter> {
    let limiter = Arc::new(Limiter::new());
    limiter.configure(config, Mode::Automatic, None, NOW);
    limiter
}

fn enter(limiter: &Limiter, patience: Patience) -> Entry<'_> {
    let request = Request {
        priority: Priority::Normal,
        standing: Standing::Call,
        deadline: Tick::NEVER,
        patience,
    };
    limiter.enter(request, || 0, NOW)
}

fn take(limiter: &Limiter) -> Option<Place> {
    if let Entry::Granted(place) = enter(limiter, Patience::NowOrNever) {
        Some(place)
    } else {
        None
    }
}

fn queue(limiter: &Limiter) -> Waiter<'_> {
    let Entry::Queued(waiter) = enter(limiter, Patience::WillWait) else {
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
fn gets_in_despite(waiter: &Waiter<'_>, other: loom::thread::JoinHandle<()>) {
    let task = std::sync::Arc::new(Task::default());
    let is_in =
        || matches!(waiter.poll(&Waker::from(task.clone()), || 0, NOW), Progress::Over(Ok(_)));
    let at_once = is_in();
    other.join().unwrap();
    assert!(at_once || (task.0.load(Relaxed) && is_in()));
}

#[test]
fn no_place_or_turn_is_given_twice_or_lost() {
    for config in [places(1), BreakerConfig::new().max_rate(1, Duration::from_secs(1))] {
        explore(move || {
            let limiter = limiter(&config);
            let taken = both(&limiter, |limiter, _| {
                take(limiter).into_iter().for_each(|place| limiter.cancel(place, NOW));
                take(limiter)
            });
            let held: Vec<_> = taken.into_iter().flatten().collect();
            assert_eq!(held.len(), 1);
            limiter.leave(held[0], None, NOW);
            assert_eq!(limiter.load().in_flight, 0);
        });
    }
}

#[test]
fn a_place_that_comes_free_wakes_its_waiter() {
    explore(|| {
        let limiter = limiter(&places(1));
        let (held, waiter, theirs) = (take(&limiter).unwrap(), queue(&limiter), limiter.clone());
        gets_in_despite(&waiter, loom::thread::spawn(move || _ = theirs.leave(held, None, NOW)));
    });
}

#[test]
fn a_higher_limit_wakes_a_waiter() {
    explore(|| {
        let limiter = limiter(&places(1));
        let (_held, waiter, theirs) = (take(&limiter), queue(&limiter), limiter.clone());
        let raise = move || {
            theirs.configure(&places(2), Mode::Automatic, None, NOW);
            theirs.wake_all();
        };
        gets_in_despite(&waiter, loom::thread::spawn(raise));
    });
}

#[test]
fn a_waiter_that_is_dropped_as_it_is_woken_wakes_the_next() {
    explore(|| {
        let limiter = limiter(&places(1));
        let (held, first, second) = (take(&limiter).unwrap(), queue(&limiter), queue(&limiter));
        let task = std::sync::Arc::new(Task::default());
        let poll = || second.poll(&Waker::from(task.clone()), || 0, NOW);
        poll();
        let theirs = limiter.clone();
        let other = loom::thread::spawn(move || _ = theirs.leave(held, None, NOW));
        drop(first);
        other.join().unwrap();
        assert!(task.0.load(Relaxed) && matches!(poll(), Progress::Over(Ok(_))));
    });
}
