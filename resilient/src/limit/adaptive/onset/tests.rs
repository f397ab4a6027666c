use super::*;
use crate::limit::fixtures::{assert_near, at_ms};

/// Each round is its quickest answer, its answers, and the attempts in flight.
fn ramp(rounds: &[(f64, u64, u64)]) -> Ramp {
    let next = |so_far, &(quickest, answered, in_flight)| {
        Some(Ramp::after(
            so_far,
            &Summary { answered, lasted: 1.0, ..Summary::at(quickest) },
            in_flight,
        ))
    };
    rounds.iter().fold(None, next).unwrap()
}

#[test]
fn a_step_is_steep_with_more_in_flight_and_a_ramp_ends_if_answers_multiply() {
    for (third, steps) in [
        ((1.1, 10, 7), 2),
        ((1.0, 10, 7), 1),
        ((1.1, 10, 6), 1),
        ((1.1, 20, 7), 2),
        ((1.1, 21, 7), 0),
    ] {
        assert_eq!(ramp(&[(0.5, 10, 5), (0.8, 10, 6), third]).steps, steps, "{third:?}");
    }
    assert_eq!(ramp(&[(0.2, 10, 5), (0.3, 10, 6), (0.4, 10, 7)]).steps, 0);
    assert_eq!(
        [6, 5].map(|in_flight| ramp(&[(0.5, 10, 5), (0.8, 10, 6)]).is_rising(in_flight)),
        [true, false]
    );
}

#[test]
fn its_capacity_leaves_out_rounds_with_no_answer_and_has_no_upper_bound_if_many_are_late() {
    let (ramp, round) = (ramp(&[(1.0, 10, 5), (2.0, 20, 6), (3.0, 0, 7)]), Summary::at(3.0));
    assert_near(ramp.capacity(&round).least, 10.0);
    assert_near(ramp.capacity(&round).most, 15.0);
    assert_eq!(ramp.capacity(&Summary { late_share: 0.5, ..round }).most, f64::MAX);
}

#[test]
fn one_high_step_is_a_queue_only_if_the_backlog_is_deep() {
    for (quickest, in_flight, is_a_queue) in [(1.5, 60, true), (1.3, 60, false), (1.5, 40, false)] {
        let ramp = ramp(&[(1.0, 10, 30), (quickest, 10, in_flight)]);
        assert_eq!(ramp.is_a_queue(&Summary::at(quickest)), is_a_queue, "{quickest} {in_flight}");
    }
}

#[test]
fn a_ramp_with_no_step_for_seconds_is_not_rising() {
    assert_eq!([3, 4].map(|rounds| ramp(&vec![(0.5, 10, 0); rounds]).is_rising(0)), [true, false]);
}

#[test]
fn a_stall_is_a_long_silence_in_which_a_backlog_doubles() {
    for (first, then, mean, ms, is_a_stall) in [
        (16, 32, 0.001, 1_000, true),
        (16, 32, 0.001, 999, false),
        (15, 32, 0.001, 1_000, false),
        (16, 31, 0.001, 1_000, false),
        (16, 32, 0.5, 24_000, true),
        (16, 32, 0.5, 23_999, false),
    ] {
        let mut silence = Silence::default();
        silence.is_a_stall(first, mean, at_ms(0));
        assert_eq!(silence.is_a_stall(then, mean, at_ms(ms)), is_a_stall, "{first} {then} {ms}");
    }
}
