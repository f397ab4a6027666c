//! Decisions that need a queue, a fleet or an adaptive limit to be in one exact state.

use std::time::Duration;

use super::super::fixtures::{CALL, REQUEST, departure, none_uncounted};
use super::*;
use crate::breaker::settings::BreakerConfig;

const NOW: Tick = Tick(100 * SECOND);

fn scheduler(config: BreakerConfig) -> Scheduler {
    let mut scheduler = Scheduler::default();
    scheduler.configure(&config.shown.settings(), Mode::Automatic, Some(4), Tick(0));
    scheduler
}

fn ten_a_second() -> BreakerConfig {
    BreakerConfig::new().max_rate(10, Duration::from_secs(1))
}

fn ask(scheduler: &mut Scheduler, request: Applicant, ahead: usize) -> Decision {
    let ticket = scheduler.arrive(request, false, NOW);
    scheduler.decide(&ticket, ahead, 0, NOW)
}

fn granted(scheduler: &mut Scheduler, request: Applicant) -> Slot {
    match ask(scheduler, request, 0) {
        Decision::Granted(slot) => slot,
        other => panic!("{other:?}"),
    }
}

/// A request from inside the attempt that has this slot.
fn inside(_: Slot) -> Applicant {
    Applicant { parent: Some(Arc::default()), ..CALL }
}

fn give_back(scheduler: &mut Scheduler, slot: Slot, request: Option<&Applicant>) {
    let lender = request.and_then(|request| request.parent.as_ref()).map(|parent| parent.id());
    let departure = Departure { lender, ..departure(slot, Disposal::GiveBack) };
    scheduler.leave(departure, none_uncounted(), NOW);
}

fn wait_ms(milliseconds: u64) -> Decision {
    Decision::Wait(NOW.after(milliseconds * MILLISECOND))
}

/// An idle scheduler with an adaptive limit, and that limit.
fn overloaded(config: BreakerConfig) -> (Scheduler, u64) {
    let mut scheduler = scheduler(BreakerConfig::new().adaptive(true));
    let slots = [(); 40].map(|()| granted(&mut scheduler, CALL));
    for (second, slot) in (0..).zip(slots) {
        let reply = if second % 2 == 0 { Reply::Late } else { Reply::After(SECOND - 1) };
        let sample = Some(Sample { reply, time_limit: SECOND });
        scheduler.learn(Some(slot), sample, none_uncounted(), Tick(second * SECOND));
    }
    slots.into_iter().for_each(|slot| give_back(&mut scheduler, slot, None));
    scheduler.configure(&config.adaptive(true).shown.settings(), Mode::Automatic, None, NOW);
    let limit = scheduler.limit().unwrap();
    (scheduler, limit)
}

#[test]
fn the_adaptive_limit_starts_from_the_attempts_that_were_in_flight() {
    let (_, limit) = overloaded(BreakerConfig::new());
    assert!((4..40).contains(&limit), "{limit}");
}

#[test]
fn nested_attempts_beside_their_caller_count_toward_the_adaptive_limit() {
    let (mut scheduler, limit) = overloaded(BreakerConfig::new());
    let nested = inside(granted(&mut scheduler, CALL));
    let admitted =
        (0..99).filter(|_| matches!(ask(&mut scheduler, nested.clone(), 0), Decision::Granted(_)));
    assert_eq!(admitted.count(), limit as usize);
}

#[test]
fn a_call_behind_a_queue_is_refused_for_the_tightest_limit() {
    let (mut scheduler, limit) = overloaded(BreakerConfig::new().max_concurrent(99));
    assert_eq!(ask(&mut scheduler, CALL, 1), Decision::Refused(Refusal::Overloaded { limit }));
    let (mut scheduler, _) = overloaded(BreakerConfig::new().max_concurrent(1));
    assert_eq!(
        ask(&mut scheduler, CALL, 1),
        Decision::Refused(Refusal::Full { max_concurrent: 1 })
    );
}

#[test]
fn only_a_nested_attempt_that_needs_no_token_goes_past_the_queue() {
    let mut with_slots = scheduler(BreakerConfig::new().max_concurrent(9));
    let nested = inside(granted(&mut with_slots, CALL));
    assert!(matches!(ask(&mut with_slots, nested, 1), Decision::Granted(_)));

    let mut with_tokens = scheduler(ten_a_second().burst(9));
    let nested = inside(granted(&mut with_tokens, CALL));
    assert_eq!(ask(&mut with_tokens, nested, 1), wait_ms(100));
}

#[test]
fn nothing_is_granted_at_the_deadline() {
    let mut scheduler = scheduler(BreakerConfig::new().max_concurrent(9));
    let decision =
        ask(&mut scheduler, Applicant { request: Request { deadline: NOW, ..REQUEST }, ..CALL }, 0);
    assert_eq!(decision, Decision::Refused(Refusal::Full { max_concurrent: 9 }));
}

#[test]
fn a_shared_rate_starts_at_an_even_part() {
    for (config, interval) in [(ten_a_second(), 100), (ten_a_second().shared(true), 400)] {
        let mut scheduler = scheduler(config);
        granted(&mut scheduler, CALL);
        assert_eq!(ask(&mut scheduler, CALL, 0), wait_ms(interval));
    }
}

#[test]
#[cfg(feature = "fleet")]
fn the_fleet_s_share_stands_until_the_rate_changes() {
    for (tokens, interval) in [(10, 125), (20, 200)] {
        let mut scheduler = scheduler(ten_a_second().shared(true));
        scheduler.set_share(0.8, Tick(0));
        let again = ten_a_second().shared(true).max_rate(tokens, Duration::from_secs(1)).probes(9);
        scheduler.configure(&again.shown.settings(), Mode::Automatic, Some(4), Tick(0));
        granted(&mut scheduler, CALL);
        assert_eq!(ask(&mut scheduler, CALL, 0), wait_ms(interval));
    }
}

#[test]
fn under_a_shared_rate_a_call_waits_if_the_whole_rate_would_serve_it_in_time() {
    let mut scheduler = scheduler(ten_a_second().shared(true));
    assert_eq!(ask(&mut scheduler, CALL, 49), wait_ms(5_000));
    assert_eq!(
        ask(&mut scheduler, CALL, 50),
        Decision::Refused(Refusal::NoToken { wait: 20 * SECOND })
    );
}

#[test]
fn a_slot_that_is_added_is_numbered_and_counted_like_any_other() {
    let mut scheduler = scheduler(BreakerConfig::new().max_concurrent(9));
    let stream = Departure {
        slot: None,
        lender: None,
        as_lender: None,
        sample: None,
        disposal: Disposal::Keep,
    };
    let kept = |it: &mut Scheduler| it.leave(stream, none_uncounted(), NOW).0.unwrap();
    let slots =
        [granted(&mut scheduler, CALL), kept(&mut scheduler), granted(&mut scheduler, CALL)];
    assert_eq!((slots.map(|slot| slot.0.get()), scheduler.slots_taken()), ([1, 2, 3], 3));
}

#[test]
fn nested_attempts_that_have_ended_no_longer_count() {
    let (mut scheduler, limit) = overloaded(BreakerConfig::new());
    let nested = inside(granted(&mut scheduler, CALL));
    for _ in 0..2 {
        let slots: Vec<_> = (0..limit).map(|_| granted(&mut scheduler, nested.clone())).collect();
        slots.into_iter().for_each(|slot| give_back(&mut scheduler, slot, Some(&nested)));
    }
}
