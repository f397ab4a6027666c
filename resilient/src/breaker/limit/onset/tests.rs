use super::super::fixtures::{assert_near, at_ms, round};
use super::*;

/// Each round is its quickest answer, its answers, and the attempts in flight.
fn ramp(rounds: &[(f64, u64, u64)]) -> Ramp {
    let next = |so_far, &(quickest, answered, in_flight)| {
        Some(Ramp::after(so_far, &Summary { answered, lasted: 2.0, ..round(quickest) }, in_flight))
    };
    rounds.iter().fold(None, next).unwrap()
}

#[test]
fn a_step_is_slower_with_more_in_flight_and_a_ramp_ends_if_answers_quicken_or_multiply() {
    for (third, steps) in [
        ((1.1, 10, 7), 2),
        ((1.0, 10, 7), 1),
        ((1.1, 10, 6), 1),
        ((0.4, 10, 7), 1),
        ((0.39, 10, 7), 0),
        ((1.1, 20, 7), 2),
        ((1.1, 21, 7), 0),
    ] {
        assert_eq!(ramp(&[(0.5, 10, 5), (0.8, 10, 6), third]).steps, steps, "{third:?}");
    }
    assert_eq!(
        [6, 5].map(|in_flight| ramp(&[(0.5, 10, 5), (0.8, 10, 6)]).is_rising(in_flight)),
        [true, false]
    );
}

#[test]
fn its_throughput_leaves_out_rounds_with_no_answer() {
    assert_near(ramp(&[(1.0, 10, 5), (2.0, 20, 6), (3.0, 0, 7)]).throughput(), 6.0);
}

#[test]
fn fewer_steps_are_a_queue_near_the_time_limit() {
    let rounds = [(1.0, 10, 1), (2.0, 10, 2), (3.0, 10, 3), (4.0, 10, 4)];
    for (count, time_limit, is_a_queue) in [
        (4, 99.0, true),
        (3, 9.0, true),
        (3, 9.2, false),
        (2, 3.6, true),
        (2, 3.7, false),
        (1, 1.0, false),
    ] {
        assert_eq!(
            ramp(&rounds[..count]).is_a_queue(time_limit),
            is_a_queue,
            "{count} {time_limit}"
        );
    }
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
