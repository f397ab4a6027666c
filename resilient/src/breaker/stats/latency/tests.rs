//! The delay that a percentile gives a hedge.

use super::*;
use crate::base::time::MILLISECOND;

const QUICK: Nanos = MILLISECOND;
const SLOW: Nanos = 100 * MILLISECOND;

fn add(latency: &Latency, calls: u64, each: Nanos) {
    (0..calls).for_each(|_| latency.add(each));
}

fn is_delay_slow(latency: &Latency, ms: u64) -> bool {
    latency.hedge_delay(90, Tick(ms * MILLISECOND)).unwrap() > SLOW
}

#[test]
fn attempts_that_lost_keep_the_tail_in_sight_and_the_delay_follows_within_100_ms() {
    let latency = Latency::new(Tick(0));
    add(&latency, 100, QUICK);
    assert!(!is_delay_slow(&latency, 100));
    (0..20).for_each(|_| latency.add_outrun(SLOW));
    assert!(!is_delay_slow(&latency, 199) && is_delay_slow(&latency, 200));
}

#[test]
fn the_delay_forgets_a_slow_spell_after_two_generations_of_two_seconds() {
    let latency = Latency::new(Tick(0));
    add(&latency, 500, SLOW);
    assert!(is_delay_slow(&latency, 2_000));
    add(&latency, 500, QUICK);
    assert!(is_delay_slow(&latency, 3_900) && !is_delay_slow(&latency, 4_000));
}

#[test]
fn after_twelve_fruitless_hedges_one_goes_each_second_until_one_wins() {
    let latency = Latency::new(Tick(0));
    for _ in 0..12 {
        assert!(!latency.is_hedging_futile(Tick(0)));
        latency.add_hedge(Tick(0));
    }
    assert!(latency.is_hedging_futile(Tick(SECOND - 1)));
    assert!(!latency.is_hedging_futile(Tick(SECOND)));
    latency.add_outrun(SLOW);
    assert!(!latency.is_hedging_futile(Tick(0)));
}
