//! Decisions that need a queue, a fleet or an adaptive limit to be in one exact state.

use std::time::Duration;

use super::super::fixtures::{CALL, REQUEST, departure, none_uncounted};
use super::*;
use crate::breaker::settings::BreakerConfig;

const NOW: Tick = Tick(100 * SECOND);

fn scheduler(config: BreakerConfig) -> Scheduler {
    let mut scheduler = Scheduler::default();
    scheduler.configure(
        &config.shown.settings(),
        Mode::Automatic,
        Some(Sharing { members: 4, gets_passes: false }),
        Tick(0),
    );
    scheduler
}

fn ten_a_second() -> BreakerConfig {
    BreakerConfig::classic().max_rate(10, Duration::from_secs(1))
}

fn ask(scheduler: &mut Scheduler, request: Applicant, ahead: usize) -> Decision {
    let ticket = scheduler.arrive(request, false, 0, NOW);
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

fn wait_ms(milliseconds: u64) -> Decision {
    Decision::Wait(NOW.after(milliseconds * MILLISECOND))
}

/// An idle scheduler with an adaptive limit, and that limit.
fn overloaded(config: BreakerConfig) -> (Scheduler, u64) {
    let mut scheduler = scheduler(config.adaptive(true));
    for index in 0..9 {
        let sample = Sample {
            reply: Reply::TimedOut,
            sent: Tick(0),
            ran: SECOND,
            waited: 0,
            time_limit: SECOND,
        };
        let end = Departure {
            sample: Some(sample),
            ..departure(granted(&mut scheduler, CALL), Disposal::GiveBack)
        };
        scheduler.leave(end, none_uncounted(), Tick(NOW.0 - (8 - index) * SECOND));
    }
    let limit = scheduler.limit().unwrap();
    (scheduler, limit)
}

#[test]
fn a_call_behind_a_queue_is_refused_for_the_tightest_limit() {
    let (mut scheduler, limit) =
        overloaded(BreakerConfig::classic().max_concurrent(99).max_wait(Duration::ZERO));
    assert_eq!(ask(&mut scheduler, CALL, 1), Decision::Refused(Refusal::Overloaded { limit }));
    let (mut scheduler, _) =
        overloaded(BreakerConfig::classic().max_concurrent(1).max_wait(Duration::ZERO));
    assert_eq!(
        ask(&mut scheduler, CALL, 1),
        Decision::Refused(Refusal::Full { max_concurrent: 1 })
    );
}

#[test]
fn only_a_nested_attempt_that_needs_no_token_goes_past_the_queue() {
    let mut with_slots = scheduler(BreakerConfig::classic().max_concurrent(9));
    let nested = inside(granted(&mut with_slots, CALL));
    assert!(matches!(ask(&mut with_slots, nested, 1), Decision::Granted(_)));

    let mut with_tokens = scheduler(ten_a_second().burst(9));
    let nested = inside(granted(&mut with_tokens, CALL));
    assert_eq!(ask(&mut with_tokens, nested, 1), wait_ms(100));
}

#[test]
fn nothing_is_granted_at_the_deadline() {
    let mut scheduler = scheduler(BreakerConfig::classic().max_concurrent(9));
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
        let share =
            crate::breaker::membership::Share { of_rate: 0.8, of_cost: 0.8, ..Default::default() };
        scheduler.quotas.as_mut().unwrap().set_share(share, Tick(0));
        let again = ten_a_second().shared(true).max_rate(tokens, Duration::from_secs(1)).probes(9);
        scheduler.configure(
            &again.shown.settings(),
            Mode::Automatic,
            Some(Sharing { members: 4, gets_passes: false }),
            Tick(0),
        );
        granted(&mut scheduler, CALL);
        assert_eq!(ask(&mut scheduler, CALL, 0), wait_ms(interval));
    }
}

#[test]
fn under_a_shared_rate_a_call_waits_if_the_whole_rate_would_serve_it_in_time() {
    let mut scheduler = scheduler(ten_a_second().shared(true));
    assert_eq!(ask(&mut scheduler, CALL, 49), wait_ms(1_000), "when it looks for a sleeper");
    assert_eq!(
        ask(&mut scheduler, CALL, 50),
        Decision::Refused(Refusal::NoToken { wait: 20 * SECOND })
    );
}
