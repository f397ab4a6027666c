//! Each rule of the controller alone. tests/outages.rs has what they achieve together.

use super::*;

const TIME_LIMIT: Nanos = 1_000;
const UNLOADED: f64 = 0.2;

#[track_caller]
fn assert_near(got: Option<f64>, expected: f64) {
    assert!(got.is_some_and(|got| (got - expected).abs() < 1e-9), "{got:?}, not {expected}");
}

fn round(answered: u32, late: u32, most_in_flight: u32) -> Round {
    Round { answered, late, most_in_flight, ..Round::default() }
}

fn refusing(round: Round) -> Round {
    Round { refused: 1, ..round }
}

fn controller(limit: Option<f64>, round: Round) -> Adaptive {
    Adaptive { limit, round, unloaded_latency: Some(UNLOADED), ..Adaptive::default() }
}

fn plateau(latency: f64, least_in_flight: f64, most_in_flight: f64, rounds: u32) -> Plateau {
    Plateau { latency, least_in_flight, most_in_flight, rounds }
}

fn answer(ran: Nanos) -> Sample {
    Sample { reply: Reply::After(ran), time_limit: TIME_LIMIT }
}

#[test]
fn the_target_is_higher_for_a_slow_dependency_and_for_a_small_limit() {
    for (unloaded, limit, expected) in
        [(0.0, 1.0, 0.55), (0.0, 100.0, 0.235), (0.2, 16.0, 0.4448), (0.6, 16.0, 0.7456)]
    {
        assert_near(Some(target(unloaded, limit)), expected);
    }
}

#[test]
fn a_round_needs_enough_results_and_a_tenth_of_the_time_limit() {
    for (limit, round, lasted, is_enough) in [
        (None, round(8, 0, 50), 100, true),
        (None, round(8, 0, 50), 99, false),
        (None, round(3, 4, 50), 900, false),
        (Some(10.0), round(0, 2, 1), 500, true),
        (Some(10.0), round(0, 2, 1), 499, false),
        (Some(10.0), round(1, 1, 1), 500, false),
        (Some(2.0), round(2, 2, 2), 100, true),
        (Some(20.0), round(4, 4, 20), 100, true),
        (Some(20.0), round(19, 0, 20), 100, false),
        (Some(20.0), round(20, 0, 30), 100, true),
        (Some(20.0), round(10, 0, 10), 100, true),
    ] {
        let it = controller(limit, round);
        assert_eq!(it.has_enough(lasted, TIME_LIMIT), is_enough, "{it:?} after {lasted}");
    }
}

#[test]
fn the_median_is_of_the_newest_answers() {
    let mut round = Round::default();
    assert_near(Some(round.median()), 1.0);
    [100, 5_000, 300, 200, 900].into_iter().for_each(|ran| round.add(answer(ran)));
    round.add(Sample { reply: Reply::Late, time_limit: TIME_LIMIT });
    assert_near(Some(round.median()), 0.3);
    (0..1_000).for_each(|index| round.add(answer(if index < 800 { 100 } else { 700 })));
    assert_near(Some(round.median()), 0.7);
    assert_eq!((round.answered, round.late, round.latencies.len()), (1_005, 1, MOST_KEPT));
}

#[test]
fn the_unloaded_latency_falls_quickly_and_rises_slowly_and_only_in_calm() {
    for (before, limit, late, latency, after) in [
        (None, None, 0, 0.3, Some(0.3)),
        (None, None, 1, 0.3, None),
        (None, Some(9.0), 0, 0.3, None),
        (Some(0.5), Some(9.0), 1, 0.3, Some(0.46)),
        (Some(0.5), None, 0, 0.9, Some(0.5008)),
        (Some(0.5), None, 1, 0.9, Some(0.5)),
    ] {
        let mut it = Adaptive { unloaded_latency: before, ..controller(limit, round(8, late, 9)) };
        it.track_unloaded(latency);
        assert_near(it.unloaded_latency.or(Some(-1.0)), after.unwrap_or(-1.0));
    }
}

#[test]
fn a_limit_starts_only_when_attempts_are_both_slow_and_timing_out() {
    let aim = target(UNLOADED, 16.0);
    let limit = |round, latency| controller(None, round).after_round(latency);
    assert_near(limit(round(16, 4, 16), 0.8), 16.0 * aim / 0.8);
    assert_eq!(limit(round(17, 4, 16), 0.8), None);
    assert_eq!(limit(round(16, 4, 16), aim), None);
    assert_near(limit(round(0, 8, 16), 1.0), 16.0 * DRAIN);
    assert_near(limit(round(0, 8, 2), 1.0), 1.0);
}

#[test]
fn the_limit_follows_the_target_and_only_halfway_on_few_results() {
    let aim = target(UNLOADED, 16.0);
    for (limit, round, latency, expected) in [
        (16.0, round(16, 0, 16), 2.0 * aim, 8.0),
        (16.0, round(15, 0, 16), 2.0 * aim, 128.0_f64.sqrt()),
        (16.0, round(15, 1, 16), 2.0 * aim, 8.0),
        (50.0, round(16, 0, 16), 2.0 * aim, 8.0),
        (50.0, round(16, 0, 16), aim, 50.0),
        (16.0, round(16, 0, 16), aim / 2.0, 16.0),
        (16.0, refusing(round(16, 0, 16)), aim / 2.0, 32.0),
        (16.0, refusing(round(15, 1, 16)), aim / 4.0, 32.0),
        (16.0, refusing(round(16, 0, 16)), aim / 9.0, 48.0),
    ] {
        assert_near(controller(Some(limit), round).after_round(latency), expected);
    }
}

#[test]
fn thirty_quiet_rounds_in_a_row_lift_the_limit() {
    for (round, latency, before, after, is_lifted) in [
        (round(16, 0, 16), 0.3, 28, 29, false),
        (round(16, 0, 16), 0.3, 29, 30, true),
        (round(16, 0, 16), 0.8, 29, 0, false),
        (refusing(round(16, 0, 16)), 0.3, 29, 0, false),
    ] {
        let mut it = Adaptive { quiet_rounds: before, ..controller(Some(16.0), round) };
        assert_eq!((it.after_round(latency).is_none(), it.quiet_rounds), (is_lifted, after));
    }
}

#[test]
fn a_plateau_takes_in_like_rounds_and_starts_again_after_unlike_ones() {
    for (rounds, latency, in_flight, expected) in [
        (1, 0.625, 2.0, plateau(0.5625, 2.0, 8.0, 2)),
        (7, 0.375, 9.0, plateau(0.484375, 4.0, 9.0, 8)),
        (8, 0.375, 6.0, plateau(0.5, 4.0, 8.0, 9)),
        (5, 0.3125, 6.0, Plateau::new(0.40625, 6.0)),
        (5, 0.25, 6.0, Plateau::new(0.375, 6.0)),
        (5, 0.125, 6.0, Plateau::new(0.125, 6.0)),
        (5, 0.75, 4.0, Plateau::new(0.53125, 4.0)),
        (5, 0.75, 5.0, plateau(0.5, 4.0, 8.0, 5)),
    ] {
        assert_eq!(plateau(0.5, 4.0, 8.0, rounds).with(latency, in_flight), expected);
    }
}

#[test]
fn a_latency_is_no_queue_if_it_holds_at_twice_the_load_or_at_the_least() {
    for (plateau, is_unloaded) in [
        (plateau(0.4, 4.0, 8.0, 3), true),
        (plateau(0.4, 4.0, 8.0, 2), false),
        (plateau(0.4, 4.0, 7.0, 3), false),
        (plateau(0.4, 1.0, 1.0, 3), true),
        (plateau(0.375, 1.0, 1.0, 3), false),
        (plateau(0.4, 1.5, 1.5, 3), false),
    ] {
        assert_eq!(plateau.is_unloaded(0.5), is_unloaded, "{plateau:?}");
    }
}

#[test]
fn only_a_round_that_is_mostly_answered_under_a_limit_extends_the_plateau() {
    for (limit, late, rounds) in [(Some(8.0), 7, Some(6)), (Some(8.0), 8, None), (None, 7, Some(1))]
    {
        let so_far = Some(plateau(0.8, 8.0, 8.0, 5));
        let mut it = Adaptive { plateau: so_far, ..controller(limit, round(8, late, 8)) };
        it.after_round(0.8);
        assert_eq!(it.plateau.map(|plateau| plateau.rounds), rounds);
    }
}

#[test]
fn it_climbs_boldly_while_no_queue_shows() {
    for (so_far, latency, expected) in [
        (plateau(0.5, 4.0, 8.0, 9), 0.5, 8.0 * BOLD_CLIMB),
        (plateau(0.5, 4.0, 20.0, 9), 0.5, 20.0),
        (plateau(0.6, 4.0, 8.0, 9), 0.65, 8.0 * BOLD_LATENCY / 0.65),
        (plateau(0.6, 4.0, 8.0, 9), 0.7, 8.0 * target(0.6, 8.0) / 0.7),
    ] {
        let mut it =
            Adaptive { plateau: Some(so_far), ..controller(Some(8.0), refusing(round(16, 0, 8))) };
        assert_near(it.after_round(latency), expected);
        assert_near(it.unloaded_latency, so_far.latency);
    }
}

#[test]
fn a_limit_that_hovers_at_the_target_tries_twice_the_load_once() {
    let (aim, busy) = (target(UNLOADED, 16.0), || round(16, 0, 16));
    for (so_far, round, expected) in [
        (plateau(aim, 12.0, 16.0, 7), refusing(busy()), 25.0),
        (plateau(aim, 16.0, 16.0, 7), refusing(busy()), 16.0 * BOLD_LATENCY / aim),
        (plateau(aim, 12.0, 16.0, 7), busy(), 16.0),
        (plateau(aim, 12.0, 16.0, 8), refusing(busy()), 16.0),
        (plateau(0.3, 12.0, 16.0, 8), refusing(busy()), 16.0),
        (plateau(aim, 8.0, 16.0, 7), refusing(busy()), 16.0 * BOLD_CLIMB),
    ] {
        let mut it = Adaptive { plateau: Some(so_far), ..controller(Some(16.0), round) };
        assert_near(it.after_round(aim), expected);
    }
}

#[test]
fn attempts_from_before_a_new_limit_say_nothing_of_it() {
    let late = Sample { reply: Reply::Late, time_limit: TIME_LIMIT };
    let mut it = Adaptive::default();
    it.note_in_flight(50);
    let shifts = Vec::from_iter((0..8).map(|at| it.learn(late, at, 50, Tick(at * 20))));
    assert_eq!(shifts, [&[None; 7][..], &[Some(Shift::Started { limit: 10 })]].concat());
    for attempt in 48..52 {
        it.learn(late, attempt, 60, Tick(200));
    }
    assert_eq!((it.limit(), it.round.late), (Some(10), 2));
}

#[test]
fn it_reports_the_round_that_lifts_the_limit_and_a_refusal_puts_that_off() {
    for (refusals, shift) in [(0, Some(Shift::Lifted)), (1, None)] {
        let mut it = Adaptive { quiet_rounds: 29, ..controller(Some(1.0), Round::default()) };
        (0..refusals).for_each(|_| it.note_refusal());
        assert_eq!([0, 100].map(|at| it.learn(answer(100), at, 200, Tick(at))), [None, shift]);
    }
}
