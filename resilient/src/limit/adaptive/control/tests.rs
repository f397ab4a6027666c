use super::*;
use crate::limit::fixtures::assert_near;

/// It aims for 0.15 s of queue, and so for a latency of 0.25 s.
const PACE: Pace = Pace { low: 0.1, mean: 0.1, calm_mean: 0.1 };

fn alone(least: f64) -> Control {
    Control { is_shared: false, ..Control::new(100.0, Capacity { least, ..Capacity::UNKNOWN }) }
}

fn after(mut control: Control, rounds: &[Summary]) -> (f64, Pace) {
    let mut pace = PACE;
    rounds.iter().for_each(|round| control.adjust(&mut pace, round, true));
    (control.limit, pace)
}

#[test]
fn the_limit_moves_toward_the_load_that_would_give_the_target_latency() {
    let after = |control, rounds: &[Summary]| {
        after(Control { slow_start: SlowStart::Over, ..control }, rounds)
    };
    for (latency, by_itself, among_others) in [
        (4.0, 50.0, 51.517),
        (0.4, 79.057, 82.674),
        (0.2, 111.803, 115.537),
        (0.1, 158.114, 161.906),
    ] {
        assert_near(after(alone(0.0), &[Summary::at(latency)]).0, by_itself);
        assert_near(after(Control::at(99), &[Summary::at(latency)]).0, among_others);
    }
}

#[test]
fn a_limit_that_is_not_reached_does_not_grow_and_is_cut_from_the_real_load() {
    for (latency, limit) in [(0.1, 100.0), (4.0, 20.0)] {
        let (mut control, round) =
            (alone(0.0), Summary { most_in_flight: Some(40), ..Summary::at(latency) });
        control.adjust(&mut { PACE }, &round, false);
        assert_near(control.limit, limit);
    }
}

#[test]
fn near_the_time_limit_it_is_cut_by_the_share_that_is_late_even_at_the_target() {
    let (mut control, mut pace) = (alone(0.0), Pace { low: 8.0, mean: 8.0, calm_mean: 8.0 });
    control.adjust(&mut pace, &Summary { late_share: 0.1, ..Summary::at(8.0) }, true);
    assert_near(control.limit, 90.0);
}

#[test]
fn quicker_answers_lower_the_pace() {
    assert_near(after(alone(0.0), &[Summary::at(0.05)]).1.low, 0.075);
    assert_near(after(alone(0.0), &[Summary::at(0.09)]).1.low, 0.1);
    assert_near(after(alone(0.0), &[Summary { answered: 0, ..Summary::at(0.05) }]).1.low, 0.1);
}

#[test]
fn if_half_the_load_is_no_quicker_the_limit_jumps_unless_a_backlog_may_be_the_cause() {
    let slow = Summary::at(1.0);
    assert_near(after(alone(0.0), &[slow; 2]).0, 100.0);
    assert_near(after(alone(200.0), &[slow; 2]).0, 266.0);
    assert_near(after(alone(200.0), &[Summary { late_share: 0.2, ..slow }; 2]).0, 25.0);
    assert_near(
        after(alone(200.0), &[Summary { most_in_flight: Some(300), ..slow }, slow]).0,
        25.0,
    );
}

#[test]
fn fairness_does_not_hold_it_for_good_under_a_latency_that_no_load_changes() {
    let (_, pace) = after(Control::at(5), &[Summary::at(0.35); 20]);
    assert_near(pace.mean, 0.35);
}

#[test]
fn it_doubles_after_a_silence_until_a_queue_first_shows() {
    let (silent, calm) = (Summary { late_share: 1.0, ..Summary::at(10.0) }, Summary::at(0.1));
    assert_near(after(alone(0.0), &[silent, calm, calm]).0, 200.0);
    assert_near(after(alone(0.0), &[calm, Summary::at(0.4), calm]).0, 250.0);
}

/// A second in which so many were answered, each in 0.3 s.
fn serving(all_answers: u32) -> Summary {
    Summary { all_answers, ..Summary::at(0.3) }
}

fn saturated_at(capacity: f64) -> Control {
    Control::new(100.0, Capacity { least: capacity, most: capacity })
}

#[test]
fn the_pace_is_new_if_the_limit_gets_far_fewer_answers_than_the_queue_did() {
    assert_near(after(saturated_at(400.0), &[serving(250); 2]).1.mean, 0.3);
    assert_near(after(saturated_at(400.0), &[serving(270); 2]).1.mean, 0.1);
    assert_near(after(saturated_at(400.0), &[serving(250), serving(400)]).1.mean, 0.1);
}

#[test]
fn it_is_taken_back_if_it_gets_far_more_since_those_are_other_clients() {
    for (answers, mean) in [(500, 0.3), (600, 0.1)] {
        let rounds = [250, 250, answers, answers].map(serving);
        assert_near(after(saturated_at(400.0), &rounds).1.mean, mean);
    }
}
