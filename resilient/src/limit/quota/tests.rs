use std::time::Duration;

use super::*;
use crate::context::usage::{Refill, Remaining, Usage};
use crate::limit::fixtures::{Config, at_ms, departure, slots};

const SECONDS_10: Duration = Duration::from_secs(10);

/// In a fleet of four, if the config is shared.
fn configure(quotas: &mut Quotas, config: &Config, gets_passes: bool) {
    quotas.configure(&config.limits, config.fleet(4, gets_passes), at_ms(0));
}

fn quotas(config: &Config) -> Quotas {
    let mut quotas = Quotas::default();
    configure(&mut quotas, config, true);
    quotas
}

/// 100 in a second, and so 25 for each of four members.
fn by_cost() -> Config {
    Config::new().max_cost(1_000, SECONDS_10)
}

fn take(quotas: &mut Quotas, slot: Slot, cost: u64) {
    quotas.take(slot, cost, at_ms(0), at_ms(0));
}

fn settle(quotas: &mut Quotas, slot: Slot, usage: Usage) -> i128 {
    quotas.settle(slot, &Departure { usage, ..departure(slot, Stage::Over) }, at_ms(0))
}

fn spent(cost: u64) -> Usage {
    Usage { spent: Some(cost), ..Usage::default() }
}

#[test]
fn a_shared_cost_is_paced_and_those_ahead_are_taken_to_cost_the_usual() {
    let (mut quotas, [first, second]) = (quotas(&by_cost().shared(true)), slots());
    take(&mut quotas, first, 10);
    take(&mut quotas, second, 40);
    assert_eq!(
        [0, 3].map(|ahead| quotas.turn(1, ahead, at_ms(0)).at),
        [at_ms(2_000), at_ms(5_000)]
    );
    assert_eq!((settle(&mut quotas, second, spent(15)), quotas.weight(40)), (-25, 40));
    assert_eq!(quotas.turn(1, 0, at_ms(0)).at, at_ms(1_000));
    assert_eq!(quotas.per_second(), [None, Some(25.0)]);
}

#[test]
fn a_call_is_worth_its_wait_only_for_the_reservations_that_are_still_in_flight() {
    let (mut quotas, [ended, running]) = (quotas(&by_cost()), slots());
    take(&mut quotas, ended, 500);
    take(&mut quotas, running, 400);
    settle(&mut quotas, ended, Usage::default());
    assert_eq!(
        [500, 501].map(|cost| quotas.turn(cost, 0, at_ms(0)).at_best == at_ms(0)),
        [true, false]
    );
    assert!(!quotas.is_at_rest(at_ms(10_000)) && quotas.is_at_rest(at_ms(10_100)));
    assert_eq!(quotas.longest_wait(), 10 * SECOND + 3 * (10 * SECOND / 512));
}

#[test]
fn a_small_call_passes_only_the_large_one_that_is_known_to_be_waiting() {
    let (mut quotas, [slot]) = (quotas(&by_cost()), slots());
    quotas.note_first(7, 600);
    assert!(!quotas.can_pass(7, 100, at_ms(0)), "that one can go now");
    take(&mut quotas, slot, 500);
    assert_eq!(
        [(7, 100), (8, 100), (7, 401)].map(|(first, cost)| quotas.can_pass(first, cost, at_ms(0))),
        [true, false, false]
    );
}

#[test]
fn a_header_is_lowered_by_what_was_sent_since_and_by_corrections_until_a_reset() {
    let mut quotas = quotas(&Config::new().learn_quota(true));
    let [before, replied, after] = slots();
    [(before, 100), (replied, 7), (after, 30)]
        .into_iter()
        .for_each(|(slot, cost)| take(&mut quotas, slot, cost));
    let remaining = [
        None,
        Some(Remaining { left: 80, limit: None, lasts: 9 * SECOND, refill: Refill::AtReset }),
    ];
    settle(&mut quotas, replied, Usage { remaining, ..Usage::default() });
    let fits = |quotas: &Quotas, left: u64| {
        [left, left + 1].map(|cost| quotas.turn(cost, 0, at_ms(0)).at == at_ms(0))
    };
    assert_eq!(fits(&quotas, 50), [true, false]);
    settle(&mut quotas, after, spent(20));
    assert_eq!(fits(&quotas, 60), [true, false]);
    quotas.forget_what_was_learnt();
    assert_eq!(fits(&quotas, 60), [true, true]);
}

#[test]
fn a_call_needs_a_pass_if_it_takes_over_two_seconds_of_its_part_and_burst_does_not_cover_it() {
    let by_rate = |calls, burst| Config::new().max_rate(calls, SECONDS_10).burst(burst);
    for (config, cost, needs_one) in [
        (by_rate(19, 3), 0, true),
        (by_rate(20, 3), 1, false),
        (by_rate(19, 4), 1, false),
        (by_cost(), 50, false),
        (by_cost(), 51, true),
    ] {
        let (mut quotas, config) = (quotas(&config.shared(true)), config.shared(true));
        assert_eq!(
            quotas.turn(cost, 0, at_ms(0)).at,
            at_ms(if needs_one { 1_000 } else { 0 }),
            "{config:?}"
        );
        configure(&mut quotas, &config, false);
        assert_eq!(quotas.turn(cost, 0, at_ms(0)).at, at_ms(0));
    }
    assert_eq!(by_cost().limits.passes_from([1.0; 2]), None);
}

#[cfg(feature = "fleet")]
#[test]
fn a_pass_is_wished_for_once_all_else_is_there_and_serves_one_call_soon() {
    let (mut quotas, [small, large]) = (quotas(&by_cost().shared(true)), slots());
    quotas.note_held_back(80, at_ms(0));
    assert_eq!([999, 1_000].map(|ms| quotas.pass_wish(at_ms(ms))), [Some(80.0), None]);
    quotas.give_pass(at_ms(0));
    take(&mut quotas, small, 0);
    let is_held_back = |quotas: &Quotas, ms| quotas.turn(80, 0, at_ms(ms)).at > at_ms(ms);
    assert_eq!([1_999, 2_000].map(|ms| is_held_back(&quotas, ms)), [false, true]);
    assert_eq!(quotas.pass_wish(at_ms(0)), None);

    take(&mut quotas, large, 80);
    settle(&mut quotas, large, spent(20));
    assert_eq!([700, 900].map(|ms| quotas.turn(80, 0, at_ms(ms)).at), [at_ms(800), at_ms(1_900)]);
    let mut wish = |ms| {
        quotas.note_held_back(80, at_ms(ms));
        quotas.pass_wish(at_ms(ms))
    };
    assert_eq!([wish(700), wish(900)], [None, Some(65.0)]);
    quotas.passes.note_spent(80, 80);
    assert_eq!(quotas.pass_wish(at_ms(900)), Some(68.75));
}

#[cfg(feature = "fleet")]
#[test]
fn what_the_fleet_has_said_stands_until_the_quota_changes() {
    let (config, share) = (
        by_cost().shared(true),
        sharing::Share { of_cost: 0.5, pause: SECOND, ..Default::default() },
    );
    let mut quotas = quotas(&config);
    quotas.set_share(share, at_ms(0));
    configure(&mut quotas, &config.max_concurrent(9), true);
    assert_eq!((quotas.per_second()[1], quotas.passes.needed_from), (Some(50.0), None));
    assert_eq!(quotas.turn(1, 0, at_ms(0)).at, at_ms(1_000));
    configure(&mut quotas, &config.max_cost(4_000, SECONDS_10), true);
    assert_eq!((quotas.per_second()[1], quotas.passes.needed_from), (Some(100.0), Some(201)));
}

#[test]
fn a_cost_is_a_weight_only_under_a_quota_that_counts_it_and_no_wait_is_much_over_a_minute() {
    let (by_rate, learning) =
        (Config::new().max_rate(1, SECONDS_10), Config::new().learn_quota(true));
    assert_eq!([by_rate, learning].map(|config| quotas(&config).weight(9)), [1, 9]);
    assert_eq!(quotas(&by_cost().max_cost(1, 99 * SECONDS_10)).longest_wait(), 61 * SECOND);
}

#[test]
fn a_shared_cost_is_not_at_rest_until_what_was_taken_is_paid_for() {
    let (mut quotas, [slot]) = (quotas(&by_cost().shared(true)), slots());
    take(&mut quotas, slot, 500);
    assert_eq!([19_999, 20_000].map(|ms| quotas.is_at_rest(at_ms(ms))), [false, true]);
}
