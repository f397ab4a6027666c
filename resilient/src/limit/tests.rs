//! Who is woken, and what is given back, when no runtime polls the waiters in order.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::task::Wake;
use std::time::Duration;

use super::fixtures::{Config, call, departure, none_uncounted};
use super::request::Stage;
use super::*;

const NOW: Tick = Tick(0);

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn limiter(config: Config) -> Limiter {
    let limiter = Limiter::default();
    assert!(!limiter.wants_arrival(NOW));
    limiter.configure(&config.max_wait(Duration::from_secs(9)).limits, config.fleet(2, false), NOW);
    limiter
}

fn enter(limiter: &Limiter) -> Arrival<'_> {
    limiter.arrive(call(), none_uncounted, NOW).0
}

fn granted(limiter: &Limiter) -> Slot {
    let Arrival::Granted(Some(slot)) = enter(limiter) else { panic!("not granted") };
    slot
}

fn queued(limiter: &Limiter) -> Waiter<'_> {
    let Arrival::Queued(waiter) = enter(limiter) else { panic!("not queued") };
    waiter
}

#[test]
fn a_free_slot_is_for_the_first_waiter_whoever_is_polled_first() {
    let limiter = limiter(Config::new().max_concurrent(1));
    let (slot, mut first, mut second) = (granted(&limiter), queued(&limiter), queued(&limiter));
    limiter.leave(departure(slot, Stage::Over), none_uncounted, NOW);
    assert!(matches!(second.poll(Waker::noop(), none_uncounted, NOW), Decision::Wait(_)));
    let Decision::Granted(slot) = first.poll(Waker::noop(), none_uncounted, NOW) else { panic!() };

    drop((first, second));
    limiter.leave(departure(slot, Stage::Over), none_uncounted, NOW);
    granted(&limiter);
}

#[test]
fn wake_all_reaches_those_behind_the_first() {
    let limiter = limiter(Config::new().max_concurrent(1));
    let (_slot, mut waiters) = (granted(&limiter), [queued(&limiter), queued(&limiter)]);
    let wakes = Arc::new(Wakes::default());
    for waiter in &mut waiters {
        waiter.poll(&wakes.clone().into(), none_uncounted, NOW);
    }
    limiter.wake_all();
    assert_eq!(wakes.0.load(Relaxed), 2);
}

#[test]
fn a_cancelled_attempt_gives_back_its_slot_and_its_token() {
    let config = Config::new().max_concurrent(1).max_rate(1, Duration::from_secs(1));
    let limiter = limiter(config);
    limiter.leave(departure(granted(&limiter), Stage::Unused), none_uncounted, NOW);
    granted(&limiter);
}

#[test]
#[cfg(feature = "fleet")]
fn the_fleet_hears_of_each_arrival_and_its_share_spaces_the_tokens() {
    let limiter = limiter(Config::new().max_rate(1, Duration::from_secs(1)).shared(true));
    let share = quota::sharing::Share { of_rate: 0.25, of_cost: 0.25, ..Default::default() };
    limiter.set_share(share, NOW);
    let (_slot, mut waiter) = (granted(&limiter), queued(&limiter));
    let turn = Tick(4 * crate::base::time::SECOND);
    assert!(
        matches!(waiter.poll(Waker::noop(), none_uncounted, NOW), Decision::Wait(at) if at == turn)
    );
    assert_eq!(limiter.arrivals().calls, 2);
}
