//! Each rule of the controller, one round at a time. The simulations show what they achieve together.

use super::super::fixtures::{assert_near, at_ms, round};
use super::*;
use crate::base::time::{MILLISECOND, SECOND};

/// It aims for 0.15 s of queue, and so for a latency of 0.25 s.
const PACE: Pace = Pace { low: 0.1, mean: 0.1, calm_mean: 0.1 };

fn calm(time_limit: f64) -> Adaptive {
    Adaptive { pace: Some(PACE), time_limit, ..Adaptive::default() }
}

/// Its limit is reached, and it has no other client to be fair to.
fn limited(limit: f64, time_limit: f64) -> Adaptive {
    let mut adaptive = calm(time_limit);
    adaptive.start(limit, 0.0, at_ms(0));
    adaptive.restart(limit as u64, at_ms(0));
    adaptive.with(|it| it.fairness = 0.0)
}

impl Adaptive {
    fn with(mut self, change: impl FnOnce(&mut InForce)) -> Self {
        change(self.in_force.as_mut().unwrap());
        self
    }

    fn after(&mut self, round: Summary) -> f64 {
        let next = self.adjust(self.in_force.unwrap(), &round);
        self.in_force.insert(next).limit
    }

    /// An attempt with a limit of 1 s ends. Gives whether that ended a round.
    fn hear(&mut self, reply: Reply, ran_ms: u64, now_ms: u64) -> bool {
        let sample = Sample {
            reply,
            sent: at_ms(0),
            ran: ran_ms * MILLISECOND,
            waited: 0,
            time_limit: SECOND,
        };
        self.learn(sample, 0, at_ms(now_ms));
        self.round.answered + self.round.late == 0
    }
}

#[test]
fn the_limit_moves_toward_the_load_that_would_give_the_target_latency() {
    for (latency, alone, among_others) in [
        (4.0, 50.0, 51.517),
        (0.4, 79.057, 82.674),
        (0.2, 111.803, 115.537),
        (0.15, 129.099, 132.862),
        (0.14, 178.571, 182.340),
        (0.1, 200.0, 203.792),
    ] {
        assert_near(limited(100.0, 10.0).after(round(latency)), alone);
        assert_near(
            limited(100.0, 10.0).with(|it| it.fairness = FAIRNESS).after(round(latency)),
            among_others,
        );
    }
}

#[test]
fn a_limit_that_is_not_reached_does_not_grow_and_is_cut_from_the_real_load() {
    for (latency, limit) in [(0.1, 100.0), (4.0, 20.0)] {
        let mut adaptive = limited(100.0, 10.0);
        adaptive.round.restart(40, at_ms(1));
        assert_near(adaptive.after(round(latency)), limit);
    }
}

#[test]
fn timeouts_cut_it_even_at_the_target_and_silence_drains_it() {
    let late = Summary { late_share: 0.2, ..round(0.8) };
    assert_near(limited(100.0, 1.0).after(late), 50.0);
    let pace = Some(Pace { low: 0.7, mean: 0.7, calm_mean: 0.7 });
    assert_near(Adaptive { pace, ..limited(100.0, 1.0) }.after(late), 85.0);
    assert_near(
        limited(100.0, 1.0).after(Summary { answered: 0, late_share: 1.0, ..round(1.0) }),
        20.0,
    );
}

#[test]
fn under_a_short_time_limit_a_few_quick_answers_add_at_most_one() {
    let few = Summary { answered: 8, ..round(0.1) };
    assert_near(limited(100.0, 1.0).after(few), 101.0);
    assert_near(limited(1.0, 1.0).with(|it| it.fairness = 0.1).after(few), 1.764);
    assert_near(limited(100.0, 1.0).after(round(0.1)), 200.0);
    assert_near(limited(100.0, 1.3).after(few), 200.0);
}

#[test]
fn quicker_answers_lower_the_pace_by_how_many_they_are() {
    for (latency, answered, low, mean) in
        [(0.05, 8, 0.075, 0.15), (0.05, 2, 0.0875, 0.175), (0.05, 1, 0.1, 0.2), (0.09, 8, 0.1, 0.2)]
    {
        let mut adaptive =
            Adaptive { pace: Some(Pace { mean: 0.2, ..PACE }), ..limited(100.0, 10.0) };
        adaptive.after(Summary { answered, ..round(latency) });
        assert_near(adaptive.pace().low, low);
        assert_near(adaptive.pace().mean, mean);
    }
}

#[test]
fn if_half_the_load_is_no_quicker_that_is_the_new_pace_and_the_limit_jumps() {
    let slowed = |throughput, late_share| {
        let mut adaptive = limited(100.0, 10.0).with(|it| it.throughput = throughput);
        let limits = [(); 2].map(|()| adaptive.after(Summary { late_share, ..round(1.0) }));
        (limits[1], adaptive)
    };
    assert_near(slowed(0.0, 0.0).0, 100.0);
    assert_near(slowed(200.0, 0.5).0, 266.0);
    assert_near(slowed(200.0, 0.6).0, 25.0);

    // The throughput at the onset stands until the dependency shows that it can't do so many.
    for (next, throughput) in [
        ([round(1.0); 2], 200.0),
        ([round(1.0), Summary { late_share: 0.1, ..round(1.0) }], 0.0),
        ([round(3.0), round(2.0)], 0.0),
    ] {
        let (_, mut adaptive) = slowed(200.0, 0.0);
        assert_near(adaptive.pace().mean, 1.0);
        next.into_iter().for_each(|round| _ = adaptive.after(round));
        assert_eq!(adaptive.in_force.unwrap().throughput, throughput);
    }
}

#[test]
fn a_pace_that_was_learnt_under_a_limit_is_checked_again_now_and_then() {
    let next = |mean, rounds| {
        let pace = Some(Pace { mean, ..PACE });
        Adaptive { pace, ..limited(100.0, 10.0).with(|it| it.rounds = rounds) }.after(round(0.2))
    };
    assert_near(next(0.2, 24), 46.667);
    assert!(next(0.2, 23) > 100.0 && next(0.12, 24) > 100.0);
}

#[test]
fn a_limit_starts_at_a_ramp_or_at_timeouts_and_not_at_a_step() {
    let starts = |rounds: &[Summary], time_limit| {
        let mut adaptive = calm(time_limit);
        rounds.iter().zip(1..).find_map(|(round, load)| adaptive.watch(round, load, at_ms(0)))
    };
    let ramp = [0.3, 0.4, 0.6, 0.8].map(|latency| Summary { answered: 100, ..round(latency) });
    assert_eq!(starts(&ramp, 10.0), Some(Shift::Started { limit: 23 }));
    assert_eq!(starts(&ramp[..3], 10.0), None);
    assert_eq!(starts(&[round(0.8); 9], 10.0), None);
    // The quickest answers must show it, and the queue must be twice the aim.
    let uneven =
        |quickest: [f64; 4], low| quickest.map(|quickest| Summary { quickest, ..round(low) });
    assert_eq!(starts(&uneven([0.17, 0.22, 0.28, 0.36], 0.5), 10.0), None);
    assert_eq!(starts(&uneven([0.18, 0.23, 0.29, 0.37], 0.38), 10.0), None);
    assert!(starts(&uneven([0.18, 0.23, 0.29, 0.37], 0.5), 10.0).is_some());

    let late = |late_share, quickest, low| {
        starts(&[Summary { late_share, quickest, ..round(low) }], 2.0).is_some()
    };
    assert_eq!(
        [late(0.5, 0.1, 0.3), late(0.5, 0.1, 0.2), late(0.4, 0.1, 0.3)],
        [true, false, false]
    );
    assert_eq!(
        [late(0.2, 1.2, 1.6), late(0.2, 1.0, 1.6), late(0.1, 1.2, 1.6)],
        [true, false, false]
    );
}

#[test]
fn the_pace_follows_calm_rounds_and_drifts_slowly_toward_slower_ones() {
    for (round, low) in [
        (Summary { lasted: 0.3, ..round(0.14) }, 0.1012),
        (Summary { lasted: 0.3, ..round(0.2) }, 0.101),
        (Summary { answered: 3, ..round(0.14) }, 0.1),
        (round(0.5), 0.1),
    ] {
        let mut adaptive = calm(10.0);
        adaptive.watch(&round, 5, at_ms(0));
        assert_near(adaptive.pace().low, low);
    }
    let mut distant = calm(10.0);
    [5, 4].into_iter().for_each(|in_flight| _ = distant.watch(&round(0.5), in_flight, at_ms(0)));
    assert_near(distant.pace().low, 0.112);

    for (late_share, has_pace) in [(0.1, true), (0.2, false)] {
        let mut new = Adaptive::default();
        new.watch(&Summary { late_share, ..round(0.1) }, 1, at_ms(0));
        assert_eq!(new.pace.is_some(), has_pace);
    }
}

#[test]
fn a_round_needs_enough_results_and_enough_time() {
    let results_for_a_round = |mut adaptive: Adaptive, reply, ran_ms, gap_ms: u64| {
        (1..).find(|number| adaptive.hear(reply, ran_ms, number * gap_ms)).unwrap()
    };
    assert_eq!(results_for_a_round(calm(1.0), Reply::Answered, 100, 100), 8);
    assert_eq!(results_for_a_round(calm(1.0), Reply::Answered, 100, 7), 16);
    assert_eq!(results_for_a_round(calm(1.0), Reply::Answered, 900, 7), 53);
    assert_eq!(results_for_a_round(calm(1.0), Reply::TimedOut, 1_000, 7), 37);
    for (limit, results) in [(1.0, 2), (3.0, 6), (5.0, 8), (50.0, 50), (500.0, 200)] {
        assert_eq!(results_for_a_round(limited(limit, 1.0), Reply::Answered, 100, 100), results);
    }
}

#[test]
fn a_hasty_caller_says_nothing_and_nor_does_an_attempt_from_before_the_limit_changed() {
    assert!(calm(1.0).hear(Reply::Abandoned, 240, 240));
    assert!(!calm(1.0).hear(Reply::Abandoned, 260, 260));
    assert!(Adaptive::default().hear(Reply::Abandoned, 900, 900));

    for (reply, ran_ms, has_changed) in
        [(Reply::TimedOut, 1_000, true), (Reply::Answered, 250, false)]
    {
        let mut adaptive = limited(8.0, 1.0);
        (0..8).for_each(|_| _ = adaptive.hear(reply, ran_ms, 1_000));
        assert_eq!(
            (adaptive.limit() != Some(8), adaptive.has_seen_timeouts()),
            (has_changed, has_changed)
        );
        assert_eq!(adaptive.hear(reply, ran_ms, 1_001), has_changed);
    }
}

#[test]
fn a_stall_starts_it_just_above_the_load_and_an_idle_spell_lifts_it() {
    let mut adaptive = calm(10.0);
    adaptive.advance(16, at_ms(0));
    adaptive.excuse_silence();
    assert_eq!(
        [0, 5_000].map(|ms| adaptive.advance(32 + ms / 100, at_ms(5_000 + ms))),
        [None, Some(Shift::Started { limit: 83 })]
    );
    adaptive.note_admission(83, at_ms(11_000));
    assert_eq!((adaptive.next_trickle(), adaptive.aim()), (at_ms(12_000), 150 * MILLISECOND));
    adaptive.note_full(at_ms(11_000));
    assert_eq!(
        [16_000, 16_001].map(|ms| adaptive.advance(0, at_ms(ms))),
        [None, Some(Shift::Lifted)]
    );

    let slow =
        Adaptive { pace: Some(Pace { low: 2.0, mean: 2.0, calm_mean: 2.0 }), ..limited(9.0, 60.0) };
    assert_eq!([25_000, 25_001].map(|ms| slow.has_lapsed(at_ms(ms))), [false, true]);
}

#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
#[test]
fn a_lack_of_cpu_starts_it_once_there_is_a_pace() {
    let mut adaptive = calm(1.0);
    assert_eq!(
        [7, 9].map(|load| adaptive.note_short_of_cpu(load, at_ms(0))),
        [Some(Shift::Started { limit: 8 }), None]
    );
    assert_eq!(Adaptive::default().note_short_of_cpu(7, at_ms(0)), None);
}

#[test]
fn at_a_new_pace_even_the_smallest_limit_doubles_and_slow_answers_alone_start_none() {
    let mut adaptive = limited(2.0, 10.0);
    let limits = [(); 3].map(|()| adaptive.after(round(0.277)));
    assert_near(limits[2], 3.61);
    assert_eq!(calm(2.0).watch(&Summary { late_share: 0.2, ..round(1.4) }, 1, at_ms(0)), None);
}
