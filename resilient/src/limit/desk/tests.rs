//! Decisions that need a queue, a fleet or an adaptive limit to be in one exact state.

use std::time::Duration;

use super::super::adaptive::Reply;
use super::*;
use crate::base::time::MILLISECOND;

const NOW: Tick = Tick(100 * SECOND);
const CALL: Request = Request {
    priority: Priority::Normal,
    standing: Standing::Call,
    deadline: Tick::NEVER,
    patience: Patience::WillWait,
};

fn desk(config: BreakerConfig) -> Desk {
    let mut desk = Desk::default();
    desk.configure(&config, Mode::Automatic, Some(4), Tick(0));
    desk
}

fn ten_a_second() -> BreakerConfig {
    BreakerConfig::new().max_rate(10, Duration::from_secs(1))
}

fn ask(desk: &mut Desk, request: Request, ahead: usize) -> Decision {
    let ticket = desk.arrive(request, NOW);
    desk.decide(&ticket, ahead, 0, NOW)
}

fn granted(desk: &mut Desk, request: Request) -> Place {
    match ask(desk, request, 0) {
        Decision::Granted(place) => place,
        other => panic!("{other:?}"),
    }
}

fn inside(place: Place) -> Request {
    Request { standing: Standing::Inside(place.number().unwrap()), ..CALL }
}

fn wait_ms(milliseconds: u64) -> Decision {
    Decision::Wait(NOW.after(milliseconds * MILLISECOND))
}

/// An idle desk with an adaptive limit, and that limit.
fn overloaded(config: BreakerConfig) -> (Desk, u32) {
    let mut desk = desk(BreakerConfig::new().adaptive(true));
    let places = [(); 40].map(|()| granted(&mut desk, CALL));
    for (second, place) in (0..).zip(places) {
        let reply = if second % 2 == 0 { Reply::Late } else { Reply::After(SECOND - 1) };
        desk.learn(place, Sample { reply, time_limit: SECOND }, Tick(second * SECOND));
    }
    places.into_iter().for_each(|place| desk.give_back(place));
    desk.configure(&config.adaptive(true), Mode::Automatic, None, NOW);
    let limit = desk.limit().unwrap();
    (desk, limit)
}

#[test]
fn the_adaptive_limit_starts_from_the_attempts_that_were_in_flight() {
    let (_, limit) = overloaded(BreakerConfig::new());
    assert!((4..40).contains(&limit), "{limit}");
}

#[test]
fn nested_attempts_beside_their_caller_count_toward_the_adaptive_limit() {
    let (mut desk, limit) = overloaded(BreakerConfig::new());
    let nested = inside(granted(&mut desk, CALL));
    let admitted = (0..99).filter(|_| matches!(ask(&mut desk, nested, 0), Decision::Granted(_)));
    assert_eq!(admitted.count(), limit as usize);
}

#[test]
fn a_call_behind_a_queue_is_refused_for_the_tightest_limit() {
    let (mut desk, limit) = overloaded(BreakerConfig::new().max_concurrent(99));
    assert_eq!(ask(&mut desk, CALL, 1), Decision::Refused(Refusal::Overloaded { limit }));
    let (mut desk, _) = overloaded(BreakerConfig::new().max_concurrent(1));
    assert_eq!(ask(&mut desk, CALL, 1), Decision::Refused(Refusal::Full { max_concurrent: 1 }));
}

#[test]
fn only_a_nested_attempt_that_needs_no_turn_goes_past_the_queue() {
    let mut with_places = desk(BreakerConfig::new().max_concurrent(9));
    let nested = inside(granted(&mut with_places, CALL));
    assert!(matches!(ask(&mut with_places, nested, 1), Decision::Granted(_)));

    let mut with_turns = desk(ten_a_second().burst(9));
    let nested = inside(granted(&mut with_turns, CALL));
    assert_eq!(ask(&mut with_turns, nested, 1), wait_ms(5_000));
}

#[test]
fn nothing_is_granted_at_the_deadline() {
    let mut desk = desk(BreakerConfig::new().max_concurrent(9));
    let decision = ask(&mut desk, Request { deadline: NOW, ..CALL }, 0);
    assert_eq!(decision, Decision::Refused(Refusal::Full { max_concurrent: 9 }));
}

#[test]
fn a_shared_rate_starts_at_an_even_part() {
    for (config, interval) in [(ten_a_second(), 100), (ten_a_second().shared(true), 400)] {
        let mut desk = desk(config);
        granted(&mut desk, CALL);
        assert_eq!(ask(&mut desk, CALL, 0), wait_ms(interval));
    }
}

#[test]
fn under_a_shared_rate_a_call_waits_if_the_whole_rate_would_serve_it_in_time() {
    let mut desk = desk(ten_a_second().shared(true));
    assert_eq!(ask(&mut desk, CALL, 49), wait_ms(5_000));
    assert_eq!(ask(&mut desk, CALL, 50), Decision::Refused(Refusal::NoTurn { wait: 20 * SECOND }));
}

#[test]
#[cfg(any(feature = "stream", feature = "tonic-0_14"))]
fn a_place_that_is_added_is_numbered_and_counted_like_any_other() {
    let mut desk = desk(BreakerConfig::new().max_concurrent(9));
    let places = [granted(&mut desk, CALL), desk.add_place(), granted(&mut desk, CALL)];
    assert_eq!((places, desk.in_flight()), ([0, 1, 2].map(|number| Place::Own { number }), 3));
}

#[test]
fn nested_attempts_that_have_ended_no_longer_count() {
    let (mut desk, limit) = overloaded(BreakerConfig::new());
    let nested = inside(granted(&mut desk, CALL));
    for _ in 0..2 {
        let places: Vec<_> = (0..limit).map(|_| granted(&mut desk, nested)).collect();
        places.into_iter().for_each(|place| desk.give_back(place));
    }
}
