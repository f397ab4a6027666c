//! When the limit starts and ends. The simulations show what its rules achieve together.

use super::*;
use crate::limit::fixtures::{assert_near, at_ms};

/// It aims for 0.15 s of queue, and so for a latency of 0.25 s.
fn calm() -> Adaptive {
    let pace = Some(Pace { low: 0.1, mean: 0.1, calm_mean: 0.1 });
    Adaptive { pace, calm_rounds: 99, time_limit: 10.0, ..Adaptive::default() }
}

fn starts(rounds: &[Summary]) -> Option<Shift> {
    let mut adaptive = calm();
    rounds.iter().zip(1..).find_map(|(round, load)| adaptive.watch(round, load, at_ms(0)))
}

fn hear(adaptive: &mut Adaptive, reply: Reply, ran_ms: u64, now_ms: u64) {
    let (sent, ran) = (at_ms(0), ran_ms * MILLISECOND);
    adaptive.learn(Sample { reply, sent, ran, waited: 0, time_limit: SECOND }, 0, 0, at_ms(now_ms));
}

#[test]
fn a_limit_starts_at_a_ramp_of_answers_that_are_alike_and_not_at_a_step() {
    let ramp = [0.3, 0.6, 0.9].map(|latency| Summary { answered: 100, ..Summary::at(latency) });
    assert_eq!(starts(&ramp), Some(Shift::Started { limit: 23, sign: Sign::Queue }));
    assert_eq!(starts(&ramp[..2]), None);
    assert_eq!(starts(&ramp.map(|round| Summary { mean: 2.0 * round.mean, ..round })), None);
    assert_eq!(starts(&[Summary::at(0.8); 9]), None);
}

#[test]
fn it_starts_at_timeouts_only_if_the_answers_are_near_them_too() {
    let late =
        |late_share, latency| starts(&[Summary { late_share, ..Summary::at(latency) }]).is_some();
    assert_eq!([late(0.2, 7.5), late(0.1, 7.5), late(0.6, 7.0)], [true, false, false]);
}

#[test]
fn the_pace_follows_calm_rounds_and_drifts_slowly_toward_slower_ones() {
    for (round, low) in [
        (Summary { lasted: 0.3, ..Summary::at(0.14) }, 0.1012),
        (Summary { lasted: 0.3, ..Summary::at(0.2) }, 0.101),
        (Summary { answered: 3, ..Summary::at(0.14) }, 0.1),
        (Summary::at(0.5), 0.1),
    ] {
        let mut adaptive = calm();
        adaptive.watch(&round, 5, at_ms(0));
        assert_near(adaptive.pace().low, low);
    }
    for (late_share, has_pace) in [(0.1, true), (0.2, false)] {
        let mut new = Adaptive::default();
        new.watch(&Summary { late_share, ..Summary::at(0.1) }, 1, at_ms(0));
        assert_eq!(new.pace.is_some(), has_pace);
    }
}

#[test]
fn a_hasty_caller_says_nothing_and_nor_does_an_attempt_from_before_the_limit() {
    for (ran_ms, is_limited, counts) in
        [(240, false, false), (260, false, true), (260, true, false)]
    {
        let mut adaptive = calm();
        if is_limited {
            adaptive.start(Control::at(7), Sign::Queue, at_ms(1));
        }
        hear(&mut adaptive, Reply::Abandoned, ran_ms, ran_ms);
        assert_eq!(!adaptive.round.is_empty(), counts);
    }
}

#[test]
fn a_stall_starts_it_just_above_the_load_and_an_idle_spell_lifts_it_once_the_backlog_has_gone() {
    let mut adaptive = calm();
    adaptive.advance(16, at_ms(0));
    adaptive.excuse_silence();
    assert_eq!(
        [0, 5_000].map(|ms| adaptive.advance(32 + ms / 100, at_ms(5_000 + ms))),
        [None, Some(Shift::Started { limit: 83, sign: Sign::Silence })]
    );
    adaptive.note_admission(83, at_ms(11_000));
    assert_eq!((adaptive.next_trickle(), adaptive.aim()), (at_ms(12_000), 150 * MILLISECOND));
    adaptive.note_full(adaptive.turn(), at_ms(11_000));
    adaptive.note_full(0, at_ms(12_000));
    let looks = [(0, 16_000), (167, 16_001), (166, 16_001)];
    assert_eq!(
        looks.map(|(load, ms)| adaptive.advance(load, at_ms(ms))),
        [None, None, Some(Shift::Lifted)]
    );
}

#[test]
fn a_lack_of_cpu_starts_it_once_there_is_a_pace() {
    let mut adaptive = calm();
    assert_eq!(
        [7, 9].map(|load| adaptive.note_short_of_cpu(load, at_ms(0))),
        [Some(Shift::Started { limit: 8, sign: Sign::Queue }), None]
    );
    assert_eq!(Adaptive::default().note_short_of_cpu(7, at_ms(0)), None);
}
