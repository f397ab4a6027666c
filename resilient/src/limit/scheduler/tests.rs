//! Decisions that need a queue, a fleet or an adaptive limit to be in one exact state.

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::limit::adaptive::Sign;
use crate::limit::adaptive::round::Sample;
use crate::limit::fixtures::{Config, call, departure, none_uncounted, slots};

const NOW: Tick = Tick(100 * SECOND);

fn scheduler(config: Config) -> Scheduler {
    let mut scheduler = Scheduler::default();
    scheduler.configure(&config.limits, config.fleet(4, false), Tick(0));
    scheduler
}

fn ten_a_second() -> Config {
    Config::new().max_rate(10, Duration::from_secs(1))
}

fn ask(scheduler: &mut Scheduler, request: Request, ahead: usize) -> Decision {
    let mut ticket = scheduler.arrive(request, NOW);
    scheduler.decide(&mut ticket, ahead, NOW)
}

fn granted(scheduler: &mut Scheduler, request: Request) -> Slot {
    match ask(scheduler, request, 0) {
        Decision::Granted(slot) => slot,
        other => panic!("{other:?}"),
    }
}

/// A request from inside the attempt that has this slot.
fn inside(_: Slot) -> Request {
    Request { parent: Some(Arc::default()), ..call() }
}

fn wait_ms(milliseconds: u64) -> Decision {
    Decision::Wait(NOW.after(milliseconds * MILLISECOND))
}

/// An idle scheduler with an adaptive limit, and that limit.
fn overloaded(config: Config) -> (Scheduler, u64) {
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
            ..departure(granted(&mut scheduler, call()), Stage::Over)
        };
        scheduler.leave(end, none_uncounted(), Tick(NOW.0 - (8 - index) * SECOND));
    }
    let limit = scheduler.limit().unwrap();
    (scheduler, limit)
}

#[test]
fn a_call_behind_a_queue_is_refused_for_the_tightest_limit() {
    let (mut scheduler, limit) =
        overloaded(Config::new().max_concurrent(99).max_wait(Duration::ZERO));
    assert_eq!(ask(&mut scheduler, call(), 1), Decision::Refused(Refusal::Overloaded { limit }));
    let (mut scheduler, _) = overloaded(Config::new().max_concurrent(1).max_wait(Duration::ZERO));
    assert_eq!(
        ask(&mut scheduler, call(), 1),
        Decision::Refused(Refusal::Full { max_concurrent: 1 })
    );
}

#[test]
fn only_a_nested_attempt_that_needs_no_token_goes_past_the_queue() {
    let mut with_slots = scheduler(Config::new().max_concurrent(9));
    let nested = inside(granted(&mut with_slots, call()));
    assert!(matches!(ask(&mut with_slots, nested, 1), Decision::Granted(_)));

    let mut with_tokens = scheduler(ten_a_second().burst(9));
    let nested = inside(granted(&mut with_tokens, call()));
    assert_eq!(ask(&mut with_tokens, nested, 1), wait_ms(100));
}

#[test]
fn nothing_is_granted_at_the_deadline() {
    let mut scheduler = scheduler(Config::new().max_concurrent(9));
    let decision = ask(&mut scheduler, Request { deadline: NOW, ..call() }, 0);
    assert_eq!(decision, Decision::Refused(Refusal::Full { max_concurrent: 9 }));
}

#[test]
fn a_shared_rate_starts_at_an_even_part() {
    for (config, interval) in [(ten_a_second(), 100), (ten_a_second().shared(true), 400)] {
        let mut scheduler = scheduler(config);
        granted(&mut scheduler, call());
        assert_eq!(ask(&mut scheduler, call(), 0), wait_ms(interval));
    }
}

#[test]
#[cfg(feature = "fleet")]
fn the_fleet_s_share_stands_until_the_rate_changes() {
    for (tokens, interval) in [(10, 125), (20, 200)] {
        let mut scheduler = scheduler(ten_a_second().shared(true));
        let share = crate::limit::quota::sharing::Share {
            of_rate: 0.8,
            of_cost: 0.8,
            ..Default::default()
        };
        scheduler.quotas.as_mut().unwrap().set_share(share, Tick(0));
        let again =
            ten_a_second().shared(true).max_rate(tokens, Duration::from_secs(1)).max_concurrent(9);
        scheduler.configure(&again.limits, again.fleet(4, false), Tick(0));
        granted(&mut scheduler, call());
        assert_eq!(ask(&mut scheduler, call(), 0), wait_ms(interval));
    }
}

#[test]
fn under_a_shared_rate_a_call_waits_if_the_whole_rate_would_serve_it_in_time() {
    let mut scheduler = scheduler(ten_a_second().shared(true).max_wait(Duration::from_secs(5)));
    assert_eq!(ask(&mut scheduler, call(), 49), wait_ms(1_000), "when it looks for a sleeper");
    assert_eq!(
        ask(&mut scheduler, call(), 50),
        Decision::Refused(Refusal::NoToken { wait: 20 * SECOND })
    );
}

/// Its adaptive limit of 33 is full. It was started by a silence, so it is only a precaution, and it aims for 15 ms of queue.
fn cautious() -> Scheduler {
    let mut scheduler = scheduler(Config::new().adaptive(true));
    for index in 0..8 {
        let (sent, ran) = (Tick((90 + index) * SECOND), 10 * MILLISECOND);
        let sample = Sample { reply: Reply::Answered, sent, ran, waited: 0, time_limit: SECOND };
        let end = Departure {
            sample: Some(sample),
            slot: None,
            ..departure(slots::<1>()[0], Stage::Over)
        };
        scheduler.leave(end, none_uncounted(), sent.after(ran));
    }
    scheduler.slots.uncounted = 16;
    scheduler.advance(&call(), Tick(NOW.0 - SECOND));
    scheduler.slots.uncounted = 32;
    assert_eq!(
        scheduler.advance(&call(), NOW),
        Some(Shift::Started { limit: 33, sign: Sign::Silence })
    );
    scheduler.slots.uncounted = 0;
    (0..33).for_each(|_| _ = granted(&mut scheduler, call()));
    scheduler
}

#[test]
fn a_probe_passes_a_full_adaptive_limit_and_so_does_a_call_that_can_t_wait_if_it_is_a_precaution() {
    let immediate = || Request { wait: Wait::Never, ..call() };
    assert!(matches!(ask(&mut cautious(), immediate(), 0), Decision::Granted(_)));
    assert!(matches!(ask(&mut cautious(), call(), 0), Decision::Wait(_)));

    let (mut scheduler, limit) = overloaded(Config::new());
    (0..limit).for_each(|_| _ = granted(&mut scheduler, call()));
    assert_eq!(
        ask(&mut scheduler, immediate(), 0),
        Decision::Refused(Refusal::Overloaded { limit })
    );
    let mut probe = scheduler.arrive(Request { is_probe: true, ..call() }, NOW);
    assert!(matches!(scheduler.decide(&mut probe, 0, NOW), Decision::Granted(_)));
}

#[test]
fn a_waiter_looks_again_soon_only_while_attempts_from_before_the_limit_are_running() {
    for (uncounted, wait) in [(0, 9_000), (1, 100)] {
        let mut scheduler =
            scheduler(Config::new().max_concurrent(1).max_wait(Duration::from_secs(9)));
        granted(&mut scheduler, call());
        scheduler.slots.uncounted = uncounted;
        let mut ticket = scheduler.arrive(call(), NOW);
        assert_eq!(scheduler.decide(&mut ticket, 0, NOW), wait_ms(wait));
    }
}

#[test]
fn a_nested_call_takes_the_token_that_the_first_in_line_has_no_slot_for() {
    let config = Config::new().max_rate(10, Duration::from_secs(1)).burst(9).max_concurrent(5);
    for (priority, is_granted) in [(Priority::Low, true), (Priority::High, false)] {
        let mut scheduler = scheduler(config);
        let [slot, ..] = [(); 4].map(|()| granted(&mut scheduler, call()));
        scheduler.queue.wait(
            Position { priority: std::cmp::Reverse(priority), ..Position::LOWEST },
            NOW,
            None,
        );
        assert_eq!(
            matches!(ask(&mut scheduler, inside(slot), 1), Decision::Granted(_)),
            is_granted
        );
    }
}

#[test]
fn a_slot_is_lent_to_the_oldest_nested_call_and_not_after_its_attempt_has_ended() {
    let mut scheduler = scheduler(Config::new().max_concurrent(1));
    let nested = inside(granted(&mut scheduler, call()));
    let [elder, younger] = [(); 2].map(|()| scheduler.arrive(nested.clone(), NOW));
    scheduler.queue.wait(elder.position, NOW, None);
    assert_eq!([&elder, &younger].map(|it| scheduler.lent_at(it)), [Tick(0), NOW.after(PATIENCE)]);
    nested.parent.unwrap().end();
    assert_eq!(scheduler.lent_at(&elder), Tick::NEVER);
}

#[test]
fn with_no_limit_in_force_it_hears_of_attempts_only_now_and_then() {
    let mut scheduler = scheduler(Config::new().adaptive(true));
    scheduler.advance(&call(), NOW);
    assert_eq!(scheduler.wants_news_from(), (NOW.after(LOOK_AGAIN), Tick(1)));
}

#[test]
fn under_a_quota_of_cost_a_call_counts_for_its_cost() {
    let mut scheduler = scheduler(Config::new().max_cost(100, Duration::from_secs(1)));
    granted(&mut scheduler, Request { cost: 60, ..call() });
    ask(&mut scheduler, Request { cost: 70, ..call() }, 0);
    let Arrivals { calls, cost, granted } = scheduler.arrivals;
    assert_eq!([calls, cost, granted], [2, 130, 1]);
}

#[cfg(feature = "fleet")]
#[test]
fn it_lacks_only_slots_while_they_are_full_and_a_token_is_due() {
    let mut scheduler = scheduler(ten_a_second().max_concurrent(1));
    assert!(!scheduler.lacks_only_slots(NOW));
    granted(&mut scheduler, call());
    assert_eq!(
        [99, 100].map(|ms| scheduler.lacks_only_slots(NOW.after(ms * MILLISECOND))),
        [false, true]
    );
}

#[test]
fn only_the_first_in_line_says_what_room_is_being_waited_for() {
    let config = Config::new().max_cost(100, Duration::from_secs(1));
    let (mut scheduler, costing) = (scheduler(config), |cost| Request { cost, ..call() });
    granted(&mut scheduler, costing(60));
    let mut first = scheduler.arrive(costing(50), NOW);
    scheduler.decide(&mut first, 0, NOW);
    scheduler.queue.wait(first.position, NOW, None);
    assert!(matches!(ask(&mut scheduler, costing(70), 1), Decision::Wait(_)));
    assert!(matches!(ask(&mut scheduler, costing(10), 2), Decision::Granted(_)));
}

#[cfg(feature = "fleet")]
#[test]
fn a_pass_is_wished_for_only_by_the_first_in_line_and_only_with_a_slot_to_go_to() {
    let config = Config::new().max_rate(1, Duration::from_secs(9)).max_concurrent(1).shared(true);
    for (ahead, running, wishes) in [(0, 0, true), (1, 0, false), (0, 1, false)] {
        let (mut scheduler, fleet) =
            (Scheduler::default(), Sharing { members: 4, gets_passes: true });
        scheduler.configure(&config.limits, Some(fleet), Tick(0));
        scheduler.slots.uncounted = running;
        let mut ticket = scheduler.arrive(call(), NOW);
        scheduler.decide(&mut ticket, ahead, NOW);
        assert_eq!(scheduler.quotas.unwrap().pass_wish(NOW).is_some(), wishes);
    }
}
