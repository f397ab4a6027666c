use super::*;
use crate::base::time::SECOND;
use crate::limit::fixtures::at_ms;

fn add(round: &mut Round, reply: Reply, seconds: u64) {
    round.add(Sample {
        reply,
        sent: Tick(0),
        ran: seconds * SECOND,
        waited: 3 * SECOND,
        time_limit: 9 * SECOND,
    });
}

#[test]
fn a_summary_is_of_the_answers_and_a_batch_counts_only_after_one() {
    let mut round = Round::default();
    round.restart(at_ms(0));
    round.add_batch(5);
    [8, 1, 7, 2, 6, 3, 5, 4].into_iter().for_each(|ran| add(&mut round, Reply::Answered, ran));
    (0..4).for_each(|_| add(&mut round, Reply::TimedOut, 9));
    round.add_batch(4);
    let it = round.summary(at_ms(2_000));
    assert_eq!(
        [it.quickest, it.low, it.mean, it.late_share, it.answers_a_second()],
        [1.0, 3.0, 4.5, 0.25, 6.0]
    );
}

#[test]
fn with_no_answer_the_latency_is_the_time_limit_or_all_that_a_caller_waited() {
    for (reply, latency) in [(Reply::TimedOut, 9.0), (Reply::Abandoned, 5.0)] {
        let mut round = Round::default();
        add(&mut round, reply, 2);
        let it = round.summary(at_ms(0));
        assert_eq!([it.quickest, it.low, it.mean], [latency; 3]);
    }
}

#[test]
fn only_the_newest_answers_are_kept() {
    let mut round = Round::default();
    [1, 7]
        .into_iter()
        .for_each(|ran| (0..MOST_KEPT).for_each(|_| add(&mut round, Reply::Answered, ran)));
    assert_eq!(round.summary(at_ms(0)).mean, 7.0);
}

#[test]
fn a_round_needs_enough_results_and_enough_time() {
    let results = |limit, reply, ran, gap_ms: u64| {
        let mut round = Round::default();
        round.restart(at_ms(0));
        (1..).find(|number| {
            (add(&mut round, reply, ran), round.is_over(limit, 0, 0.1, at_ms(number * gap_ms))).1
        })
    };
    assert_eq!(results(None, Reply::Answered, 0, 100), Some(8));
    assert_eq!(results(None, Reply::Answered, 0, 7), Some(15));
    assert_eq!(results(None, Reply::Answered, 1, 7), Some(72));
    assert_eq!(results(None, Reply::TimedOut, 9, 70), Some(33));
    for (limit, expected) in [(1, 2), (3, 6), (5, 8), (50, 50), (500, 200)] {
        assert_eq!(results(Some(limit), Reply::Answered, 1, 100), Some(expected));
    }
}

#[test]
fn it_needs_half_as_many_while_attempts_pile_up() {
    let mut round = Round::default();
    round.restart(at_ms(0));
    (0..4).for_each(|_| add(&mut round, Reply::Answered, 1));
    let cases = [(32, 800), (31, 800), (32, 799)];
    let is_over = cases.map(|(in_flight, ms)| round.is_over(None, in_flight, 0.1, at_ms(ms)));
    assert_eq!(is_over, [true, false, false]);
}
