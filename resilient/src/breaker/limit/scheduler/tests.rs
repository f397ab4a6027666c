//! Decisions that need a queue, a fleet or an adaptive limit to be in one exact state.

use std::time::Duration;

use super::super::fixtures::{CALL, REQUEST, departure, none_uncounted, slots};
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

fn with(request: Request) -> Applicant {
    Applicant { request, ..CALL }
}

/// Its adaptive limit of 33 is full. It was started by a silence, so it is only a precaution, and it aims for 15 ms of queue.
fn cautious() -> Scheduler {
    let mut scheduler = scheduler(BreakerConfig::new());
    for index in 0..8 {
        let (sent, ran) = (Tick((90 + index) * SECOND), 10 * MILLISECOND);
        let sample = Sample { reply: Reply::Answered, sent, ran, waited: 0, time_limit: SECOND };
        let end = Departure {
            sample: Some(sample),
            slot: None,
            ..departure(slots::<1>()[0], Disposal::GiveBack)
        };
        scheduler.leave(end, none_uncounted(), sent.after(ran));
    }
    scheduler.advance(16, Tick(NOW.0 - SECOND));
    assert_eq!(scheduler.advance(32, NOW), Some(Shift::Started { limit: 33 }));
    (0..33).for_each(|_| _ = granted(&mut scheduler, CALL));
    scheduler
}

/// Calls outrun the limit for long enough.
fn overrun(scheduler: &mut Scheduler) {
    scheduler.futility = Futility::default();
    for call in 0..30_000 {
        scheduler.futility.note_arrival(
            33,
            10 * MILLISECOND,
            SECOND,
            Tick(NOW.0 - 3 * SECOND + call * SECOND / 10_000),
        );
    }
}

#[test]
fn a_probe_passes_a_full_adaptive_limit_and_so_does_a_call_that_can_t_wait_if_it_is_a_precaution() {
    let immediate = || with(Request { purpose: Purpose::Immediate, ..REQUEST });
    assert!(matches!(ask(&mut cautious(), immediate(), 0), Decision::Granted(_)));
    assert!(matches!(ask(&mut cautious(), CALL, 0), Decision::Wait(_)));

    let (mut scheduler, limit) = overloaded(BreakerConfig::new());
    (0..limit).for_each(|_| _ = granted(&mut scheduler, CALL));
    assert_eq!(
        ask(&mut scheduler, immediate(), 0),
        Decision::Refused(Refusal::Overloaded { limit })
    );
    let probe = scheduler.arrive(CALL, true, 0, NOW);
    assert!(matches!(scheduler.decide(&probe, 0, 0, NOW), Decision::Granted(_)));
}

#[test]
fn after_long_waits_in_vain_a_call_waits_only_for_half_the_aim_until_the_limit_starts_over() {
    let hurried = || with(Request { deadline: NOW.after(200 * MILLISECOND), ..REQUEST });
    for (waited_ms, is_futile) in [(15, false), (17, true)] {
        let mut scheduler = cautious();
        let ticket = scheduler.arrive(hurried(), false, 0, NOW);
        overrun(&mut scheduler);
        (0..4).for_each(|_| scheduler.give_up(&ticket, NOW.after(waited_ms * MILLISECOND)));
        let waits =
            |scheduler: &Scheduler| scheduler.waits_until(&ticket, 0).since(NOW) / MILLISECOND;
        assert_eq!(waits(&scheduler), if is_futile { 7 } else { 185 });
        scheduler.start_over(NOW);
        assert_eq!(waits(&scheduler), 185);
    }
}

#[test]
fn under_a_lasting_overrun_a_queue_that_outlasts_the_deadline_is_futile_before_anyone_has_given_up()
{
    for (queued, is_lasting, is_futile) in
        [(700, true, true), (600, true, false), (700, false, false)]
    {
        let mut scheduler = cautious();
        for arrival in 0..queued {
            scheduler.queue.wait(Position { rank: 3, arrival, ..Position::default() }, NOW, None);
        }
        if is_lasting {
            overrun(&mut scheduler);
        }
        let request = Request { deadline: NOW.after(200 * MILLISECOND), ..REQUEST };
        (0..4).for_each(|_| drop(scheduler.arrive(with(request), false, 0, NOW)));
        assert_eq!(scheduler.futility.holds_for(Priority::Normal), is_futile, "{queued}");
    }
}

#[test]
fn a_waiter_looks_again_soon_only_while_attempts_from_before_the_limit_are_running() {
    for (uncounted, wait) in [(0, 9_000), (1, 100)] {
        let mut scheduler =
            scheduler(BreakerConfig::classic().max_concurrent(1).max_wait(Duration::from_secs(9)));
        granted(&mut scheduler, CALL);
        let ticket = scheduler.arrive(CALL, false, uncounted, NOW);
        assert_eq!(scheduler.decide(&ticket, 0, uncounted, NOW), wait_ms(wait));
    }
}

#[test]
fn each_priority_s_nested_calls_rank_just_ahead_of_its_new_ones() {
    let mut scheduler = scheduler(BreakerConfig::classic().max_concurrent(1));
    let ranks = BY_RANK.map(|priority| {
        [Some(Arc::default()), None].map(|parent| {
            let applicant = Applicant { request: Request { priority, ..REQUEST }, parent };
            scheduler.arrive(applicant, false, 0, NOW).position.rank
        })
    });
    assert_eq!(ranks, [[0, 1], [2, 3], [4, 5]]);
}

#[test]
fn a_nested_call_takes_the_token_that_the_first_in_line_has_no_slot_for() {
    let config =
        BreakerConfig::classic().max_rate(10, Duration::from_secs(1)).burst(9).max_concurrent(5);
    for (rank, is_granted) in [(4, true), (1, false)] {
        let mut scheduler = scheduler(config.clone());
        let [slot, ..] = [(); 4].map(|()| granted(&mut scheduler, CALL));
        scheduler.queue.wait(Position { rank, ..Position::default() }, NOW, None);
        assert_eq!(
            matches!(ask(&mut scheduler, inside(slot), 1), Decision::Granted(_)),
            is_granted
        );
    }
}

#[test]
fn a_slot_is_lent_to_the_oldest_nested_call_and_not_after_its_attempt_has_ended() {
    let mut scheduler = scheduler(BreakerConfig::classic().max_concurrent(1));
    let nested = inside(granted(&mut scheduler, CALL));
    let [elder, younger] = [(); 2].map(|()| scheduler.arrive(nested.clone(), false, 0, NOW));
    scheduler.queue.wait(elder.position, NOW, None);
    assert_eq!([&elder, &younger].map(|it| scheduler.lent_at(it)), [Tick(0), NOW.after(PATIENCE)]);
    nested.parent.unwrap().end();
    assert_eq!(scheduler.lent_at(&elder), Tick::NEVER);
}

#[test]
fn with_no_limit_in_force_it_hears_of_attempts_only_now_and_then() {
    let mut scheduler = scheduler(BreakerConfig::new());
    scheduler.advance(0, NOW);
    assert_eq!(scheduler.wants_news_from(), (NOW.after(LOOK_AGAIN), Tick(1)));
}

#[test]
fn under_a_quota_of_cost_a_call_counts_for_its_cost() {
    let mut scheduler = scheduler(BreakerConfig::classic().max_cost(100, Duration::from_secs(1)));
    granted(&mut scheduler, with(Request { cost: 60, ..REQUEST }));
    ask(&mut scheduler, with(Request { cost: 70, ..REQUEST }), 0);
    let Arrivals { calls, cost, granted } = scheduler.arrivals;
    assert_eq!([calls, cost, granted], [2, 130, 1]);
}

#[cfg(feature = "fleet")]
#[test]
fn it_lacks_only_slots_while_they_are_full_and_a_token_is_due() {
    let mut scheduler = scheduler(ten_a_second().max_concurrent(1));
    assert!(!scheduler.lacks_only_slots(NOW));
    granted(&mut scheduler, CALL);
    assert_eq!(
        [99, 100].map(|ms| scheduler.lacks_only_slots(NOW.after(ms * MILLISECOND))),
        [false, true]
    );
}

#[test]
fn a_waiter_that_is_refused_has_waited_in_vain() {
    let mut scheduler = cautious();
    let hurried = with(Request { deadline: NOW.after(200 * MILLISECOND), ..REQUEST });
    let ticket = scheduler.arrive(hurried, false, 0, NOW);
    overrun(&mut scheduler);
    (0..4).for_each(|_| _ = scheduler.decide(&ticket, 0, 0, NOW.after(190 * MILLISECOND)));
    assert!(scheduler.futility.holds_for(Priority::Normal));
}

#[test]
fn a_backlog_s_latency_does_not_delay_the_sight_of_an_overrun() {
    let mut scheduler = cautious();
    (0..99).for_each(|_| scheduler.recent.add(SECOND, NOW));
    let is_lasting = |ms: &u64| {
        scheduler.arrive(CALL, false, 0, NOW.after(ms * MILLISECOND));
        scheduler.futility.is_lasting()
    };
    assert_eq!((0..9_999).find(is_lasting), Some(1_500));
}

#[test]
fn only_the_first_in_line_says_what_room_is_being_waited_for() {
    let config = BreakerConfig::classic().max_cost(100, Duration::from_secs(1));
    let (mut scheduler, costing) = (scheduler(config), |cost| with(Request { cost, ..REQUEST }));
    granted(&mut scheduler, costing(60));
    let first = scheduler.arrive(costing(50), false, 0, NOW);
    scheduler.decide(&first, 0, 0, NOW);
    scheduler.queue.wait(first.position, NOW, None);
    assert!(matches!(ask(&mut scheduler, costing(70), 1), Decision::Wait(_)));
    assert!(matches!(ask(&mut scheduler, costing(10), 2), Decision::Granted(_)));
}

#[cfg(feature = "fleet")]
#[test]
fn a_pass_is_wished_for_only_by_the_first_in_line_and_only_with_a_slot_to_go_to() {
    let config =
        BreakerConfig::classic().max_rate(1, Duration::from_secs(9)).max_concurrent(1).shared(true);
    for (ahead, running, wishes) in [(0, 0, true), (1, 0, false), (0, 1, false)] {
        let (mut scheduler, fleet) =
            (Scheduler::default(), Sharing { members: 4, gets_passes: true });
        scheduler.configure(&config.shown.settings(), Mode::Automatic, Some(fleet), Tick(0));
        let ticket = scheduler.arrive(CALL, false, running, NOW);
        scheduler.decide(&ticket, ahead, running, NOW);
        assert_eq!(scheduler.quotas.unwrap().pass_wish(NOW).is_some(), wishes);
    }
}
