//! Who is woken, and what is given back, when no runtime polls the waiters in order.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::task::Wake;
use std::time::Duration;

use super::*;
use crate::limit::desk::{Patience, Standing};
use crate::outcome::priority::Priority;

const NOW: Tick = Tick(0);

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn limiter(config: BreakerConfig) -> Limiter {
    let limiter = Limiter::new();
    assert!(!limiter.has_limits());
    limiter.configure(&config.max_wait(Duration::from_secs(9)), Mode::Automatic, Some(2), NOW);
    limiter
}

fn enter(limiter: &Limiter) -> Entry<'_> {
    let (priority, standing, patience) = (Priority::Normal, Standing::Call, Patience::WillWait);
    limiter.enter(Request { priority, standing, deadline: Tick::NEVER, patience }, || 0, NOW)
}

fn granted(limiter: &Limiter) -> Place {
    let Entry::Granted(place) = enter(limiter) else { panic!("not granted") };
    place
}

fn queued(limiter: &Limiter) -> Waiter<'_> {
    let Entry::Queued(waiter) = enter(limiter) else { panic!("not queued") };
    waiter
}

#[test]
fn a_free_place_is_for_the_first_waiter_whoever_is_polled_first() {
    let limiter = limiter(BreakerConfig::new().max_concurrent(1));
    let (place, first, second) = (granted(&limiter), queued(&limiter), queued(&limiter));
    limiter.leave(place, None, NOW);
    assert!(matches!(second.poll(Waker::noop(), || 0, NOW), Progress::Until(_)));
    let Progress::Over(Ok(place)) = first.poll(Waker::noop(), || 0, NOW) else { panic!() };

    drop((first, second));
    limiter.leave(place, None, NOW);
    granted(&limiter);
}

#[test]
fn wake_all_reaches_those_behind_the_first() {
    let limiter = limiter(BreakerConfig::new().max_concurrent(1));
    let (_place, waiters) = (granted(&limiter), [queued(&limiter), queued(&limiter)]);
    let wakes = Arc::new(Wakes::default());
    for waiter in &waiters {
        waiter.poll(&wakes.clone().into(), || 0, NOW);
    }
    limiter.wake_all();
    assert_eq!(wakes.0.load(Relaxed), 2);
}

#[test]
fn a_cancelled_attempt_gives_back_its_place_and_its_turn() {
    let config = BreakerConfig::new().max_concurrent(1).max_rate(1, Duration::from_secs(1));
    let limiter = limiter(config);
    limiter.cancel(granted(&limiter), NOW);
    granted(&limiter);
}

#[test]
#[cfg(feature = "fleet")]
fn the_fleet_hears_of_each_arrival_and_its_share_spaces_the_turns() {
    let limiter = limiter(BreakerConfig::new().max_rate(1, Duration::from_secs(1)).shared(true));
    limiter.set_share(0.25, NOW);
    let (_place, waiter) = (granted(&limiter), queued(&limiter));
    let turn = Tick(4 * crate::base::time::SECOND);
    assert!(matches!(waiter.poll(Waker::noop(), || 0, NOW), Progress::Until(at) if at == turn));
    assert_eq!(limiter.arrivals(), 2);
}
