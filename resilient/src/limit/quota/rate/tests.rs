//! The grid of tokens, to the nanosecond.

use super::*;

const fn ms(milliseconds: u64) -> Tick {
    Tick(milliseconds * MILLISECOND)
}

fn a_second(tokens: u32, burst: u32) -> Quota {
    Quota { tokens, per: SECOND, burst }
}

#[test]
fn a_share_stretches_the_interval_and_shrinks_the_burst_to_no_less_than_one() {
    let whole = a_second(10, 20);
    assert_eq!(whole.share(0.25), Quota { tokens: 10, per: 4 * SECOND, burst: 5 });
    assert_eq!(whole.share(0.0), Quota { tokens: 10, per: 1 << 61, burst: 1 });
}

#[test]
fn a_late_waiter_keeps_its_point_of_the_grid_for_ten_milliseconds() {
    for (taken, next) in [(1_010, 1_100), (1_015, 1_105)] {
        let mut rate = Rate::new(a_second(10, 1));
        rate.take(ms(1_000), ms(taken));
        assert_eq!(rate.token_after(0, ms(taken)), ms(next));
    }
}

#[test]
fn after_each_block_the_grid_moves_on_by_the_latest_turn_in_it() {
    let mut rate = Rate::new(a_second(2, 1));
    let next_turns = [1_004, 1_501, 2_004, 2_504].map(|taken| {
        rate.take(ms(1_000), ms(taken));
        rate.token_after(0, ms(taken))
    });
    assert_eq!(next_turns, [1_500, 2_004, 2_504, 3_004].map(ms));
}

#[test]
fn a_new_quota_keeps_the_turns_that_were_saved() {
    let mut rate = Rate::new(a_second(10, 5));
    (0..2).for_each(|_| rate.take(ms(9_000), ms(9_000)));
    rate.change(a_second(5, 8), ms(9_000));
    assert_eq!([2, 3].map(|ahead| rate.token_after(ahead, ms(9_000))), [9_000, 9_200].map(ms));
}

#[test]
fn a_pause_outlasts_new_quotas_and_ends_with_one_turn() {
    let mut rate = Rate::new(a_second(10, 1));
    rate.pause(5 * SECOND, ms(0));
    for burst in [3, 4] {
        rate.change(a_second(10, burst), ms(1_000));
        assert_eq!([0, 1].map(|ahead| rate.token_after(ahead, ms(1_000))), [5_000, 5_100].map(ms));
    }
}

#[test]
fn it_is_at_rest_once_its_last_turn_is_paid_for() {
    let mut rate = Rate::new(a_second(10, 1));
    rate.take(ms(0), ms(0));
    assert!(!rate.is_at_rest(ms(99)) && rate.is_at_rest(ms(100)));
}
